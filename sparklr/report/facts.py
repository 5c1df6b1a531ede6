"""The sentences and tables that describe a fit. The text summary and the HTML page both lay them out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparklr.errors import listing
from sparklr.metrics.summary import Metrics
from sparklr.model.result import FitResult
from sparklr.report.cells import count, decimal, percent

MOST_CLASSES = 30
# When one class has this share of the rows, accuracy mostly measures that.
LOPSIDED = 0.85
IMPORTANCE_NOTE = "Importance is the standard deviation of what a feature adds to the log-odds."
_LEAK_AUC = 0.99
WEIGHT_KINDS = {
    "frequency": "Weights are frequency weights: each row counts as that many rows.",
    "sampling": "Weights are sampling weights: only their ratios matter.",
}
_HEADLINE = {
    "log_loss": "Log-loss",
    "base_log_loss": "Log-loss of class shares",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "auc": "ROC AUC",
    "average_precision": "Average precision",
    "calibration_error": "Calibration error",
}


@dataclass(frozen=True)
class Section:
    """A block of plain text, then a table if it has rows. Nothing in it is read as markup."""

    title: str
    paragraphs: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


def description(result: FitResult) -> str:
    n_classes = len(result.classes)
    outcome = f"positive class {result.positive!r}" if n_classes == 2 else f"{n_classes:,} classes"
    # Format 1 does not record the method.
    method = result.method or (f"reg {result.reg:g}, l1_ratio {result.l1_ratio:g}" if result.reg else "no `reg`")
    weights = f" with {result.weight_kind} weights" if result.weight_kind else ""
    return f"{result.rows:,} rows{weights}, {outcome}, {method}"


def solver_note(result: FitResult) -> str:
    endings = {"converged": "converged", "epochs": "finished its epochs"}
    ending = endings.get(result.stop_reason, f"stopped on {result.stop_reason}")
    resumed = "" if result.resumed_from is None else f" Resumed from iteration {result.resumed_from:,}."
    return (
        f"Solver {result.solver} {ending}. Iterations: {result.iterations:,}, passes: {result.passes:,}, "
        f"time: {result.seconds:,.1f} s.{resumed}"
    )


def convergence_warning(result: FitResult) -> str | None:
    if result.converged:
        return None
    return f"DID NOT CONVERGE ({result.stop_reason}): these coefficients are not the optimum."


def cautions(result: FitResult) -> list[str]:
    """Return the warnings that a reader needs before trusting the coefficients."""
    ridge = f" of {result.ridge:.3g}" if result.ridge else ""
    ridged = set(result.ridged)
    leaks = [one.feature for one in result.single_features if max(one.auc, 1 - one.auc) >= _LEAK_AUC]
    named = {
        "Separated, so without a finite estimate": [name for name in result.separated if name not in ridged],
        f"Separated, and held finite by a weak ridge{ridge}": result.ridged,
        "Aliased, being constant or combinations of other terms": result.aliased,
        "Nearly decides a class alone, so check for a leak": leaks,
    }
    return [f"{what}: {listing(names, 20)}." for what, names in named.items() if names] + result.notes


def errors_note(result: FitResult) -> str | None:
    if result.std_errors_withheld:
        return f"Standard errors withheld: {result.std_errors_withheld.removesuffix('.')}."
    if result.std_errors == "clustered":
        return f"Standard errors allow for dependence within {result.clusters:,} clusters of {result.cluster!r}."
    return "Standard errors are robust (sandwich)." if result.std_errors == "robust" else None


def baseline_note(result: FitResult, n_modelled: int) -> str | None:
    """Name the reference class, when ``n_modelled`` classes have coefficients."""
    if len(result.classes) > 2 and n_modelled < len(result.classes):
        return f"Each class is compared with {result.classes[0]!r}."
    if result.reference_class is not None:
        return f"Odds ratios compare each class with {result.reference_class!r}."
    return "Each class is compared with the rest." if "one-vs-rest" in (result.method or "") else None


def commonest_share(metrics: Metrics) -> float:
    return max(one.weight for one in metrics.per_class) / metrics.weight if metrics.weight else 0.0


def likelihood(result: FitResult) -> list[tuple[str, str]]:
    fit = result.likelihood
    if fit is None:
        return []
    values = [
        ("Null deviance", fit.null_deviance, 2),
        ("Residual deviance", fit.deviance, 2),
        ("Parameters", fit.parameters, 0),
        ("AIC", fit.aic, 2),
        ("BIC", fit.bic, 2),
        ("Pseudo R-squared", fit.pseudo_r2, 4),
    ]
    return [(name, decimal(value, places)) for name, value, places in values if value is not None]


def metric_sets(result: FitResult) -> dict[str, Metrics]:
    """Return the metrics of the training rows and then of the holdout, by name, if they have rows."""
    sets = {"Training": result.train_metrics, "Holdout": result.holdout_metrics}
    return {name: metrics for name, metrics in sets.items() if metrics and metrics.rows}


def metrics_table(sets: Mapping[str, Metrics]) -> Section:
    every = list(sets.values())
    rows = [["Rows", *(count(one.rows) for one in every)]]
    if any(one.weight != one.rows for one in every):
        rows.append(["Weight", *(count(one.weight) for one in every)])
    if any(one.withheld for one in every):
        rows.append(["No prediction", *(count(one.withheld) for one in every)])
    rows += [[title, *(decimal(getattr(one, name)) for one in every)] for name, title in _HEADLINE.items()]
    if any(one.ks is not None for one in every):
        rows += [[title, *(decimal(getattr(one, title.lower())) for one in every)] for title in ("KS", "Gini")]
    macro = any(len(one.per_class) > 2 for one in every)
    note = ["AUC and average precision are means over classes, each against the rest."] if macro else []
    if (commonest := commonest_share(every[-1])) >= LOPSIDED:
        note.append(f"Accuracy says little here: always predicting the commonest class gets {percent(commonest)}.")
    return Section("Metrics", note, ["", *sets], rows)


def per_class(metrics: Metrics) -> Section:
    rows = [
        [
            one.label,
            count(one.rows),
            *map(decimal, (one.precision, one.recall, one.f1, one.auc, one.average_precision)),
        ]
        for one in metrics.per_class
    ]
    return Section("Classes", (), ["Class", "Rows", "Precision", "Recall", "F1", "AUC", "Avg. precision"], rows)


def thresholds(metrics: Metrics) -> Section:
    columns = {"selected": "Share selected", "precision": "Precision"}
    note = ["Predicting only when the likeliest class reaches the threshold."]
    if len(metrics.per_class) == 2:
        columns |= {"recall": "Recall", "f1": "F1", "false_positive_rate": "False positive rate"}
        note = []
    rows = [
        [f"{row.threshold:.2f}", *(decimal(getattr(row, name)) for name in columns)]
        for row in metrics.thresholds
        # The likeliest of K classes always reaches 1 / K, so lower thresholds say nothing.
        if len(metrics.per_class) == 2 or row.threshold > 1 / len(metrics.per_class)
    ]
    return Section("Thresholds", note, ["Threshold", *columns.values()], rows)


def lift(metrics: Metrics) -> Section:
    rows = [
        [one.decile, percent(one.rate), decimal(one.lift, 2), decimal(one.cumulative_lift, 2), percent(one.captured)]
        for one in metrics.lift
    ]
    note = ["Tenths of the rows, from the highest scores down."]
    return Section("Lift", note, ["Tenth", "Event rate", "Lift", "Cumulative lift", "Events captured"], rows)


def top_confusions(metrics: Metrics, most: int = 15) -> Section:
    """List the largest cells off the confusion matrix's diagonal."""
    wrong = np.array(metrics.confusion)
    np.fill_diagonal(wrong, 0)
    cells = np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:most], wrong.shape)
    rows = [
        [metrics.per_class[label].label, metrics.per_class[predicted].label, count(wrong[label, predicted])]
        for label, predicted in zip(*cells, strict=True)
        if wrong[label, predicted]
    ]
    return Section("Commonest mistakes", (), ["Actual", "Predicted", "Rows"], rows)


def data_notes(result: FitResult, most: int = 15) -> Section:
    kinds = {
        "Dropped": result.data.dropped,
        "Imputed": result.data.imputed,
        "Unseen level": result.data.unseen,
    }
    rows, paragraphs = [], []
    for kind, counts in kinds.items():
        ranked = sorted((item for item in counts.items() if item[1]), key=lambda item: -item[1])
        rows += [[f"{kind}: {name}", count(n_rows)] for name, n_rows in ranked[:most]]
        if len(ranked) > most:
            paragraphs.append(f"{kind}: the {most} commonest of {len(ranked):,} are shown.")
    return Section(
        "Data notes", paragraphs if rows else ["Nothing was dropped, imputed or unseen."], ["", "Rows"], rows
    )
