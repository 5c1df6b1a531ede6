"""A folder that MLflow serves as a ``python_function``. It holds the model's file and this package, and no pickle."""

import json
import platform
from pathlib import Path
from typing import Any

import numpy as np

from sparklr.export.archive import package_archive
from sparklr.model import file
from sparklr.model.fitted import FittedModel
from sparklr.model.io import MODEL_FILE
from sparklr.model.local import LocalScorer

INDEX_FILE = "MLmodel"
MARK = b'{"metadata": {"generator": "sparklr", "format": 1'
_DATA_FILE = f"sparklr-model/{MODEL_FILE}"
_REQUIREMENTS = ["mlflow", "numpy", "pandas", "pyarrow", "pydantic", "scipy"]
_LOADER = '''"""MLflow's way in. Where sparklr is not installed, the copy beside this file is used."""

import os
import sys

sys.path.append(os.path.join(os.path.dirname(__file__), "sparklr.zip"))

from sparklr.export.mlflow import load_pyfunc as _load_pyfunc
'''


def files(fitted: FittedModel) -> dict[str, bytes]:
    """Return the files in the order to write them: nothing loads until the index is there."""
    python, scorer = platform.python_version(), fitted.scorer
    flavor = {
        "loader_module": "sparklr_mlflow_loader",
        "code": "code",
        "data": _DATA_FILE,
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": python,
    }
    metadata = {"generator": "sparklr", "format": 1, "columns": scorer.spec.columns, "classes": scorer.classes.values}
    conda = [f"python={python}", "pip", {"pip": _REQUIREMENTS}]
    # JSON is YAML too.
    documents = {
        "conda.yaml": {"name": "sparklr", "channels": ["conda-forge"], "dependencies": conda},
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]},
        INDEX_FILE: {"metadata": metadata, "flavors": {"python_function": flavor}},
    }
    return {
        _DATA_FILE: bytes(file.encode(fitted)),
        "code/sparklr.zip": package_archive(),
        "code/sparklr_mlflow_loader.py": _LOADER.encode(),
        "requirements.txt": "".join(f"{name}\n" for name in _REQUIREMENTS).encode(),
        **{name: json.dumps(document).encode() for name, document in documents.items()},
    }


class Served:
    """What ``mlflow.pyfunc.load_model`` wraps."""

    def __init__(self, fitted: FittedModel) -> None:
        self._local, self._scorer = LocalScorer(fitted), fitted.scorer

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Return a pandas DataFrame of ``prediction`` and ``probability``, with None where a row has none."""
        import pandas as pd

        probability, labels = self._local.predict_proba(_plain(model_input)), [*self._scorer.classes.values, None]
        with np.errstate(divide="ignore"):
            predicted = [labels[index] for index in self._scorer.predict(np.log(probability.T))]
        columns = {
            "prediction": np.array(predicted, object) if None in predicted else predicted,
            "probability": [row if row[0] == row[0] else None for row in probability.tolist()],
        }
        return pd.DataFrame(columns, index=model_input.index if isinstance(model_input, pd.DataFrame) else None)


def _plain(given: Any) -> Any:
    """MLflow's server makes an array of each value in a request's "inputs", which are rows or else columns."""
    if isinstance(given, dict) and given and all(isinstance(x, np.ndarray) and x.ndim for x in given.values()):
        given = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    return _without_arrays(given)


def _without_arrays(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {name: _without_arrays(each) for name, each in value.items()}
    return list(map(_without_arrays, value)) if isinstance(value, list) else value


def load_pyfunc(path: str) -> Served:
    """Every exported folder imports this by name."""
    return Served(file.decode(Path(path).read_bytes(), path))
