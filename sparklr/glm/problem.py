"""What is to be fitted, apart from how. The fields are the settings of the same names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Response:
    """How the labels and weights are taken. This shapes the encoded rows, so all the fits of a dataset share it."""

    positive: Any = None
    weight_kind: str | None = None
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    negative_rate: float = 1.0


@dataclass(frozen=True)
class Problem:
    multiclass: str = "softmax"
    intercept: bool = True
    reg: tuple[float, ...] | Literal["cv"] | None = None
    l1_ratio: float = 0.0
    standardize: bool = True
    folds: int = 5
    bounds: Mapping[str, Any] | None = None
    threshold: float | None = None
    std_errors: str = "auto"

    @property
    def tuned(self) -> bool:
        return self.reg is not None and (self.reg == "cv" or len(self.reg) > 1)
