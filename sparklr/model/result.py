"""What a fit found out, as saved in the model and printed by ``--json``."""

from dataclasses import dataclass, field

from sparklr.metrics.summary import Metrics

Label = bool | int | float | str
MAXIMUM_LIKELIHOOD = "maximum likelihood"


@dataclass(frozen=True)
class Progress:
    """One point of the convergence curve."""

    iteration: int
    objective: float
    seconds: float


@dataclass(frozen=True)
class Tuning:
    """Cross-validated log-loss for each penalty, from the strongest penalty down."""

    folds: int
    reg: list[float]
    log_loss: list[float]
    std_error: list[float]
    chosen: float


@dataclass(frozen=True)
class Likelihood:
    """Goodness of fit on the training rows. The criteria are null unless it is a maximum-likelihood fit."""

    deviance: float
    null_deviance: float
    pseudo_r2: float | None
    parameters: int | None
    aic: float | None
    bic: float | None


@dataclass(frozen=True)
class DataNotes:
    """Rows and values that did not go in as they were."""

    dropped: dict[str, int] = field(default_factory=dict)  # reason -> rows
    imputed: dict[str, int] = field(default_factory=dict)  # column -> missing values
    unseen: dict[str, int] = field(default_factory=dict)  # column -> rows with a level new to the model


@dataclass(frozen=True)
class SingleFeature:
    """How well one feature alone ranks one class against the rest, on a sample of the rows."""

    feature: str
    auc: float


@dataclass(frozen=True)
class Feature:
    """One term of the model. The Wald test is that all its coefficients are 0, and is null if it would mislead."""

    name: str
    importance: float  # the standard deviation, over the training rows, of what it adds to the log-odds
    df: float | None
    statistic: float | None
    p_value: float | None
    # Where its coefficients are among each class's rows of the table.
    first_row: int
    n_rows: int
    # For a number or a polynomial, the least and greatest values in a sample of the training rows.
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Plane:
    """Where the classes lie over a model's only two features. Points are snapped to a grid."""

    columns: tuple[str, str]
    x: list[float]
    y: list[float]
    class_index: list[int]


@dataclass(frozen=True)
class LearnedPenalty:
    """How much a curve or a term's levels were shrunk. For one-vs-rest, these are means over the classes."""

    term: str
    kind: str  # "curve", or "up" or "down" if monotone; "random"; or "levels" for a category that `smooth` shrinks
    strength: float  # one over the prior variance: of a level's coefficient, or of a curve's value over the rows
    df: float  # the effective degrees of freedom


@dataclass(frozen=True)
class PriorRows:
    """The earlier rows that a prior stood for. The rest of a result counts and measures only the fit's own."""

    rows: int
    weight: float  # as they have aged
    new_terms: int
    gain: float = 0.0  # by how much the fits to those rows beat a constant forecast, in mean log-loss


@dataclass(frozen=True)
class FitResult:
    converged: bool
    stop_reason: str
    solver: str
    objective: float
    reg: float | None
    l1_ratio: float
    iterations: int
    passes: int
    rows: int
    classes: list[Label]
    positive: Label | None
    resumed_from: int | None
    separated: list[str]
    aliased: list[str]
    # Terms that had no finite estimate, and the weak penalty that they were given instead.
    ridged: list[str]
    ridge: float | None
    # "model", "robust", "clustered" or "none"; when there are none, `std_errors_withheld` says why.
    std_errors: str
    std_errors_withheld: str | None
    likelihood: Likelihood | None
    train_metrics: Metrics | None
    holdout_metrics: Metrics | None
    tuning: Tuning | None
    history: list[Progress]
    data: DataNotes
    single_features: list[SingleFeature]
    plane: Plane | None
    notes: list[str]
    seconds: float
    trained_at: str
    weight_kind: str | None = None  # "frequency" or "sampling", when the rows have weights
    method: str | None = None  # what was optimised, in words
    # What odds ratios and bounds are against: a level of each category, and for a softmax a class.
    reference_levels: dict[str, str] = field(default_factory=dict)
    reference_class: Label | None = None
    features: list[Feature] = field(default_factory=list)  # in the model's order
    cluster: str | None = None  # the column within whose values the errors allow for dependence
    clusters: int | None = None
    penalties: list[LearnedPenalty] = field(default_factory=list)
    random_effects: dict[str, float] = field(default_factory=dict)  # each term's standard deviation
    approximate: bool = False  # a prior stood for some of the rows
    prior: PriorRows | None = None

    def __repr__(self) -> str:
        names = ("converged", "method", "rows", "iterations", "train_metrics", "holdout_metrics")
        return f"FitResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)}, ...)"
