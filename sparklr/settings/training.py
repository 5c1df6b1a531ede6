"""The settings of a fit."""

from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import model_validator

from sparklr.formula import parse
from sparklr.settings.base import Group, Names, Path, Settings, setting
from sparklr.settings.reading import DataSettings
from sparklr.settings.values import Bounds, ClassWeights, Duration, Holdout, Moment, Penalties


class ColumnSettings(Settings):
    group = Group.TERMS

    formula: str | None = setting(
        None, "The label and the terms, as in 'late ~ s(hour) + carrier * origin'.", "TEXT", group=Group.MAIN
    )
    label: str = setting(
        "label", "A column of any type, or a SQL expression such as 'arr_delay > 15'.", "COL", group=Group.MAIN
    )
    positive: Any = setting(
        None, "Which of two classes is positive.", "CLASS", "the second in sorted order", group=Group.ROWS
    )
    features: Names | None = setting(
        None,
        "Numeric, boolean, string, array, map or Vector columns, or fields such as a.b.",
        shown="every column with no other role",
        group=Group.MAIN,
    )
    exclude: Names = setting((), "Columns to leave out of the features.", group=Group.MAIN)
    categorical: Names = setting((), "Numeric or date columns to treat as categories.")
    hash: Names = setting((), "Columns to hash, instead of listing their levels.")
    hash_bits: int = setting(20, "Hashed columns share 2^N buckets.", "N", ge=1, le=24)
    degree: int = setting(1, "Add all products of the numeric columns, up to this degree.", "N", ge=1, le=20)
    interactions: Names = setting((), "Pairs of features to multiply or cross.", "A:B,...")
    smooth: bool = setting(False, "Give every number a curve and shrink every category, by learned amounts.")
    missing: Literal["impute", "drop", "error"] = setting(
        "impute",
        "For missing values: use the mean plus an indicator, or a (missing) level; drop the row; or stop.",
    )
    weight: str | None = setting(None, "A column of row weights.", "COL", group=Group.ROWS)
    weight_kind: Literal["frequency", "sampling"] | None = setting(
        None,
        "Whether weights count repeated rows, or undo unequal sampling. Sampling weights get sandwich errors.",
        shown="frequency if every weight is whole, else sampling",
        group=Group.ROWS,
    )
    trials: str | None = setting(
        None, "A column of trials; the label is then the count or share of successes.", "COL", group=Group.ROWS
    )
    cluster: str | None = setting(
        None, "A column; standard errors allow for dependence within its values.", "COL", group=Group.MODEL
    )
    offset: str | None = setting(
        None, "A column added to the log-odds, in training and in scoring.", "COL", group=Group.ROWS
    )
    class_weight: ClassWeights | None = setting(
        None, "'balanced', or a weight per class.", "CLASS=W,...", group=Group.ROWS
    )
    negative_rate: float = setting(
        1.0,
        "The share of negatives kept by earlier sampling; probabilities are corrected for it.",
        "SHARE",
        gt=0,
        le=1,
        group=Group.ROWS,
    )

    @model_validator(mode="before")
    @classmethod
    def _from_formula(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A formula sets the label and the intercept, and takes the place of the settings that choose terms."""
        if not isinstance(values.get("formula"), str):
            return values
        formula = parse(values["formula"])
        replaced = ["features", "categorical", "hash", "degree", "interactions"] + ["label"] * bool(formula.label)
        if both := [name for name in replaced if name in values]:
            raise ValueError(f"`formula` takes the place of `{both[0]}`. Give one of them.")
        return (
            values
            | ({"label": formula.label} if formula.label else {})
            | ({} if formula.intercept else {"intercept": False})
        )

    @property
    def names_every_feature(self) -> bool:
        """Whether a column that is added to the table stays out of the model."""
        return self.features is not None or (self.formula is not None and not parse(self.formula).has_dot)

    @model_validator(mode="after")
    def _columns_take_effect(self) -> Self:
        self.needs("hash_bits", self.hash or self.formula, "without `hash`")
        self.needs("exclude", not (self.formula and self.names_every_feature), "on a formula that has no dot")
        self.needs("weight_kind", self.weight, "without `weight`")
        self.needs("positive", not self.trials, "with `trials`, where a success is the positive class")
        if self.trials is not None and self.trials == self.weight:
            raise ValueError(f"Column {self.trials!r} is both `trials` and `weight`, so it would count twice.")
        if both := set(self.hash) & set(self.categorical):
            raise ValueError(f"Column {min(both)!r} is in both `hash` and `categorical`. Choose one.")
        return self


class SolverSettings(Settings):
    group = Group.SOLVER

    multiclass: Literal["softmax", "ovr", "multinomial"] = setting(
        "softmax", "The model for three or more classes. 'multinomial' is a softmax even for two.", group=Group.MODEL
    )
    solver: Literal["auto", "newton", "gd", "sgd", "lbfgs"] = setting("auto", "How the objective is minimised.")
    reg: Penalties | None = setting(
        None,
        "The penalty's strength; 0 is none. Several values, or 'cv', are tuned by cross-validation.",
        "X,...|cv",
        "none; terms with no finite estimate are given finite values",
        group=Group.MODEL,
    )
    l1_ratio: float = setting(0.0, "The share of the penalty that is L1.", "SHARE", ge=0, le=1, group=Group.MODEL)
    folds: int = setting(5, "Folds of cross-validation.", "N", ge=2, le=100, group=Group.MODEL)
    bounds: Bounds | None = setting(None, "Lower and upper limits per term.", "TERM=LOW:HIGH,...", group=Group.MODEL)
    standardize: bool = setting(
        True, "Penalise each numeric term in units of its standard deviation.", group=Group.MODEL
    )
    intercept: bool = setting(True, "Fit an intercept.", group=Group.MODEL)
    max_iter: int | None = setting(None, "The most iterations.", "N", "100; 1,000 for lbfgs; 5,000 for gd", ge=0)
    tol: float | None = setting(
        None,
        "Stop when the objective is within this share of its minimum.",
        "X",
        "1e-12; see the solver guide",
        ge=0,
    )
    learning_rate: float | None = setting(None, "A fixed step for gd or sgd.", "X", "chosen by the solver", gt=0)
    batch_size: int | None = setting(None, "Rows per step of sgd.", "N", "by the data's size", ge=1)
    epochs: int | None = setting(None, "Epochs of sgd.", "N", "20", ge=1)
    seed: int = setting(0, "Seeds sgd's shuffling and the sample that other solvers start from.", "N", ge=0)
    threshold: float | None = setting(
        None,
        "Predict the positive class when p ≥ this. With more classes, predict none when the best p is below it.",
        "P",
        "0.5 for two classes",
        ge=0,
        le=1,
        group=Group.MODEL,
    )
    std_errors: Literal["auto", "model", "robust", "none"] = setting(
        "auto",
        "Standard errors. 'auto' gives them when the fit is unpenalised and they are affordable.",
        group=Group.MODEL,
    )

    @property
    def tuned(self) -> bool:
        return self.reg is not None and (self.reg == "cv" or len(self.reg) > 1)

    @model_validator(mode="after")
    def _solver_settings_take_effect(self) -> Self:
        self.needs("offset negative_rate", self.multiclass != "multinomial", "on a 'multinomial' model")
        self.needs("l1_ratio", self.reg not in (None, (0.0,)), "without a `reg` above 0")
        self.needs("folds", self.tuned, "unless `reg` is 'cv' or several values")
        self.needs("learning_rate", self.solver in ("gd", "sgd"), "unless `solver` is gd or sgd")
        self.needs("batch_size epochs", self.solver == "sgd", "unless `solver` is sgd")
        self.needs("max_iter tol", self.solver != "sgd", "on sgd, which runs for `epochs`")
        return self


class HoldoutSettings(Settings):
    group = Group.HOLDOUT

    time: str | None = setting(None, "A time column or SQL expression: the latest rows are held out.", "COL")
    id: str | None = setting(None, "A key column or SQL expression: rows are held out by its hash.", "COL")
    as_of: Moment | None = setting(None, "Ignore rows from this time on (UTC).", "TIME", "just after the latest row")
    holdout: Holdout | None = setting(None, "How much to hold out.", "7d|0.2", "7d by time, 0.2 by id")
    window: Duration | None = setting(None, "Ignore rows older than this, counted back from as_of.", "90d", "all")
    label_delay: Duration | None = setting(
        None, "Ignore rows younger than this at as_of, as their labels may not have arrived.", "2d"
    )
    half_life: Duration | None = setting(None, "A row counts half as much as one that is this much newer.", "14d")

    @model_validator(mode="after")
    def _holdout_takes_effect(self) -> Self:
        self.needs("id", not self.time, "together with `time`: hold out by one of them")
        self.needs("as_of window label_delay half_life", self.time, "without `time`")
        self.needs("holdout", self.time or self.id, "without `time` or `id`")
        if self.holdout is not None and isinstance(self.holdout, timedelta) != bool(self.time):
            raise ValueError("`holdout` should be a length such as 7d with `time`, and a share such as 0.2 with `id`.")
        if self.window is not None and self.window <= self.holdout_length:
            raise ValueError("`window` includes the holdout, so it should be longer than `holdout`.")
        if self.window and self.label_delay and self.window <= self.holdout_length + self.label_delay:
            raise ValueError("`window` is counted from `as_of`, so it should be longer than `holdout` + `label_delay`.")
        return self

    @property
    def holdout_length(self) -> timedelta:
        return self.holdout if isinstance(self.holdout, timedelta) else timedelta(days=7)

    @property
    def holdout_share(self) -> float:
        return self.holdout if isinstance(self.holdout, float) else 0.2


class FitSettings(HoldoutSettings, SolverSettings, ColumnSettings, DataSettings):
    """Everything that decides which model comes out."""

    prior: Any = setting(None, "A model or store whose fit stands for all the earlier rows.", "DIR", group=Group.MODEL)

    @property
    def makes_a_prior(self) -> bool:
        """Whether the model is sure to be a later fit's prior, and so is worth a pass for its exact precision."""
        return False

    @model_validator(mode="after")
    def _cluster_takes_effect(self) -> Self:
        self.needs("cluster", self.reg in (None, (0.0,)), "with a `reg` above 0, which leaves no standard errors")
        self.needs("cluster", self.std_errors in ("auto", "robust"), f"when `std_errors` is {self.std_errors!r}")
        return self


class TrainSettings(FitSettings):
    group = Group.RUN

    model: Path | None = setting(None, "The folder to save the model and its report in.", "DIR", group=Group.MAIN)
    overwrite: bool = setting(False, "Replace a model that is already there.")
    checkpoint_dir: Path | None = setting(None, "Where checkpoints go.", "DIR", "DIR/checkpoints, beside the model")
    warm_start: Any = setting(None, "Start from this model or store; terms and classes match by name.", "DIR")

    @model_validator(mode="after")
    def _output_settings_take_effect(self) -> Self:
        self.needs("overwrite", self.model, "without `model`")
        self.needs("warm_start window", self.prior is None, "with `prior`, from which the fit goes on")
        return self
