"""Everything that a fit produces."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.spec import Split, Trials
from sparklr.model.posterior import Posterior
from sparklr.model.result import FitResult
from sparklr.model.scorer import Scorer

# A table with more rows has no covariance, which takes 50 MB at this size.
MAX_COVARIANCE_ROWS = 2_500


@dataclass(frozen=True)
class ReadSpec:
    """How the training rows were read, so that other rows can be read alike."""

    label: str
    weight: str | None
    split: Split | None
    negative_rate: float
    kinds: dict[str, str]  # each feature column's kind in training, such as "numeric" or "text"
    reading: dict[str, Any] = field(default_factory=dict)  # what the file's reader wants remembered
    types: dict[str, str] = field(default_factory=dict)  # each feature column's SQL type in training
    trials: Trials | None = None
    fields: dict[str, list[str]] = field(default_factory=dict)  # for each column that is a struct's field, its path
    drops_missing: bool = False  # `missing` was "drop"
    # Which rows these were, for a reader. Neither is used again.
    source: str | None = field(default=None, compare=False)
    filtered: bool = field(default=False, compare=False)  # by `where`, whose text may hold personal values


@dataclass(frozen=True)
class References:
    """What coefficients are compared with. The table leaves out those that are held at 0 for this reason."""

    columns: tuple[int, ...]
    first_class: bool  # a softmax's first class is held at 0
    levels: dict[str, str] = field(default_factory=dict)  # for each category


@dataclass(frozen=True)
class FittedModel:
    scorer: Scorer
    read_spec: ReadSpec
    result: FitResult
    references: References
    coefficients: pa.Table
    covariance: np.ndarray | None = None  # in the order of the table's rows
    means: np.ndarray | None = None  # of each design column over the training rows; format 1 has none
    mean_offset: float = 0.0
    adjustment: np.ndarray | None = None  # the scorer's coefficients less the table's; see `aliased_effects`
    posterior: Posterior | None = None  # with which it can be a prior

    def __post_init__(self) -> None:
        if "float" in self.read_spec.types.values():
            spec = self.scorer.spec
            levels = dict.fromkeys(name for each in (*spec.categories, *spec.vectors) for name in each.columns)
            names = tuple(name for name in levels if self.read_spec.types.get(name) == "float")
            if names != self.scorer.float32_levels:
                object.__setattr__(self, "scorer", replace(self.scorer, float32_levels=names))

    label_sums: dict[str, float] = field(default_factory=dict)  # of a maximum-likelihood fit; see `label_sums`
