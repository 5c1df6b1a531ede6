"""The objective that any side's coefficients reach, computed here so that no side marks its own work."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow.dataset
from scipy import sparse, special


@dataclass(frozen=True)
class Answer:
    """What a side hands back: coefficients, each row's intercept first, or else a figure to compare."""

    coef: np.ndarray | None = None
    figure: float | None = None
    passes: int | None = None


def read(path: str) -> tuple[Any, np.ndarray]:
    table = pyarrow.dataset.dataset(path, format="csv" if path.endswith("csv") else "parquet").to_table()
    label = table["label"].to_numpy().astype(int)
    if "features" in table.column_names:
        vectors = table["features"].combine_chunks()
        indices, values = vectors.field("indices"), vectors.field("values")
        arrays = values.flatten().to_numpy(), indices.flatten().to_numpy(), indices.offsets.to_numpy()
        return sparse.csr_array(arrays, shape=(len(label), vectors[0]["size"].as_py())), label
    names = [name for name in table.column_names if name.startswith("x")]
    return table.select(names).to_pandas().to_numpy(), label


@lru_cache(maxsize=1)
def _data(path: str) -> tuple[Any, np.ndarray, np.ndarray]:
    matrix, label = read(path)
    if sparse.issparse(matrix):
        variance = (matrix.multiply(matrix).mean(axis=0) - matrix.mean(axis=0) ** 2) * len(label) / (len(label) - 1)
        return matrix, label, np.sqrt(variance)
    return matrix, label, matrix.std(axis=0, ddof=1, dtype=float)


def objective(path: str, coef: np.ndarray, reg: float, l1_ratio: float, one_vs_rest: bool, standardize: bool) -> float:
    matrix, label, deviation = _data(path)
    margin = matrix @ coef[:, 1:].T + coef[:, 0]
    if len(coef) == 1 or one_vs_rest:
        positive = label[:, None] == (np.arange(len(coef)) if one_vs_rest else 1)
        loss = -special.log_expit(np.where(positive, margin, -margin)).sum() / len(label)
    else:
        loss = -special.log_softmax(margin, axis=1)[np.arange(len(label)), label].mean()
    scaled = coef[:, 1:] * (deviation if standardize else 1)
    return float(loss + reg * (l1_ratio * np.abs(scaled).sum() + (1 - l1_ratio) / 2 * (scaled**2).sum()))
