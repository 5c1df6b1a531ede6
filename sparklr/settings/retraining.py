"""The settings of a scheduled retraining."""

from typing import Any, Self

from pydantic import model_validator

from sparklr.errors import listing, suggestion
from sparklr.lifecycle.checks import NAMES
from sparklr.model.fitted import FittedModel
from sparklr.settings.base import Group, Names, Path, setting
from sparklr.settings.training import FitSettings


class RetrainSettings(FitSettings):
    group = Group.GATE

    features: Names | None = setting(
        None, "Numeric, boolean, string, array or Vector columns. Required, or `formula`.", group=Group.MAIN
    )
    store: Path = setting(..., "The store of versions. A new or empty folder becomes one.", "DIR")
    run_id: str = setting(..., "Names this run. Running it again resumes it, or repeats its decision.", "ID")
    max_regression: float = setting(
        0.005,
        "How much worse, relatively, the challenger's holdout log-loss may be. If given, luck is no excuse.",
        "SHARE",
        ge=0,
    )
    min_class_rows: int = setting(10, "The fewest holdout rows that each class needs for a promotion.", "N", ge=0)
    segment: str | None = setting(None, "A column; each of its values is measured and checked apart.", "COL")
    allow: Names = setting((), "Checks that only warn, for this run.", "CHECK,...")
    promote: bool = setting(True, "Put a challenger that passes in service. Otherwise `sparklr promote` does.")
    incremental: bool = setting(False, "Read only the rows that the champion has not seen, with it as the prior.")
    refit: bool = setting(False, "After passing, fit again with the holdout's rows too, and serve that.")
    fail_on_reject: bool = setting(False, "Exit with code 4 when the challenger is rejected.")

    @model_validator(mode="after")
    def _safe_to_leave_alone(self) -> Self:
        if not (self.names_every_feature and (self.features or self.formula)):
            raise ValueError(
                "Retraining needs `features` or a `formula` with no dot, so that a column "
                "added to the table never enters the model unasked."
            )
        if not (self.time or self.id):
            raise ValueError("Retraining needs a holdout to judge on. Set `time` or `id`.")
        self.needs("incremental", self.time, "without `time`, which tells the new rows from the old")
        if not self.run_id.strip():
            raise ValueError("`run_id` is empty. Give each run its own, such as the date it is scheduled for.")
        if unknown := [name for name in self.allow if name not in NAMES]:
            raise ValueError(
                f"`allow` names {unknown[0]!r}, which is not a check.{suggestion(unknown[0], NAMES)} "
                f"The checks are {listing(NAMES, len(NAMES))}."
            )
        return self

    @property
    def makes_a_prior(self) -> bool:
        return self.incremental

    @property
    def deciding(self) -> dict[str, Any]:
        """What a retry must repeat. Defaults are left out, so that a release may add a setting between attempts."""
        names = set(type(self).model_fields) - {"store", "run_id", "fail_on_reject"}
        given = {name: getattr(self, name) for name in sorted(names) if self.given(name)}
        if isinstance(self.prior, FittedModel):
            given["prior"] = self.prior.result.trained_at, self.prior.result.objective
        return given
