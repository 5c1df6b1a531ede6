"""The results of validating a challenger. They are saved with the decision, so a repeated run reports the same."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from sparklr.lifecycle.checks import Check
from sparklr.lifecycle.drift import Drift
from sparklr.lifecycle.segments import SegmentScores

Selected = TypeVar("Selected", "Scores", "Training")


@dataclass(frozen=True)
class Scores:
    rows: int
    weight: float
    log_loss: float | None
    brier: float | None
    accuracy: float | None
    auc: float | None
    average_precision: float | None
    calibration_error: float | None


@dataclass(frozen=True)
class Training:
    converged: bool
    stop_reason: str
    objective: float | None  # JSON has no infinity
    iterations: int
    passes: int
    rows: int
    resumed_from: int | None
    approximate: bool = False


@dataclass(frozen=True)
class Findings:
    checks: list[Check]
    training: Training
    challenger_metrics: Scores
    champion_metrics: Scores | None  # on the same rows
    drift: Drift | None  # None when there is no profile to compare with
    warnings: list[str] = field(default_factory=list)  # the fit's, and those of checks that were allowed to fail
    segments: list[SegmentScores] = field(default_factory=list)
    prior: int | None = None  # the version that stood for the earlier rows
    refit: Training | None = None  # of the model that is served, if that has seen the holdout too
    rows_before: int | None = None  # that the table had before the end of training, for the next run to find late ones

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """The reasons of the checks that failed or, if none did, of all the checks."""
        return [check.reason for check in self.checks if check.passed == self.passed]


def select_fields(kind: type[Selected], whole: Any) -> Selected:
    """Copy the few fields of a fit's result, or of its metrics, that a log entry has room for."""
    return kind(**{one.name: getattr(whole, one.name) for one in fields(kind)})
