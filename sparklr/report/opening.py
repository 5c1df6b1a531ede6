"""What a reader needs first: what was predicted, from which rows, and a few figures that suit the outcome."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sparklr.errors import listing
from sparklr.metrics.summary import Metrics
from sparklr.model.outline import Holdout, Outlined
from sparklr.model.result import FitResult
from sparklr.report import cells, facts

_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    context: str = ""  # what it is to be compared with


def origin(model: Outlined) -> dict[str, str]:
    """Say what was predicted, from which data, and what was held out. Older models did not record their data."""
    result, outline = model.result, model.outline
    source = f" of {outline.source}" if outline.source else ""
    filtered = ", after a filter" * outline.filtered
    trained, held = _split(outline.holdout) if outline.holdout else ("", "")
    n_held = result.holdout_metrics.rows if result.holdout_metrics else 0
    return {
        "Predicts": _outcome(model),
        "Trained on": f"{cells.counted(result.rows, 'row')}{source}{filtered}{trained}",
        "Held out": cells.counted(n_held, "row") + held
        if held or n_held
        else "nothing, so the metrics are of the training rows",
    }


def _outcome(model: Outlined) -> str:
    result, outline = model.result, model.outline
    if len(result.classes) > 2:
        return f"{outline.label}, as one of {listing(result.classes, 6)}"
    if outline.trials:
        outcome = f"success, as counted by {outline.label} out of {outline.trials}"
    else:
        outcome = outline.label if result.positive is True else f"{outline.label} = {result.positive!r}"
    metrics = result.train_metrics
    return f"{outcome} ({cells.percent(_rate(metrics))} in training)" if metrics and metrics.weight else outcome


def _split(holdout: Holdout) -> tuple[str, str]:
    if holdout.share is not None:
        return "", f", which have {100 * holdout.share:g}% of the values of {holdout.column}" * bool(holdout.share)
    held = _period(holdout.column, holdout.cut, holdout.end) if holdout.cut != holdout.end else ""
    return _period(holdout.column, holdout.start, holdout.cut), held


def _period(column: str, start: datetime | None, end: datetime | None) -> str:
    # Unless it is given, the end is a microsecond after the latest row, and so the other edges are just after a time.
    just_after = any(edge and edge.microsecond % 1000 == 1 for edge in (start, end))
    words = ("after", "up to") if just_after else ("from", "before")
    edges = [
        f"{word} {_time(edge - just_after * _TICK)}" for word, edge in zip(words, (start, end), strict=True) if edge
    ]
    return f", with {column} {' and '.join(edges)} UTC" if edges else ""


def _time(moment: datetime) -> str:
    text = f"{moment:%Y-%m-%d %H:%M:%S}"
    return text.removesuffix(" 00:00:00") if text.endswith(" 00:00:00") else text.removesuffix(":00")


def _rate(metrics: Metrics) -> float:
    return metrics.per_class[-1].weight / metrics.weight


def headline(metrics: Metrics) -> list[Figure]:
    """Accuracy is given only when no class is so common that always predicting it would do as well."""
    if not metrics.weight:
        return []
    binary, commonest = len(metrics.per_class) == 2, facts.commonest_share(metrics)
    figures = [
        Figure("Log-loss", cells.decimal(metrics.log_loss), f"{cells.decimal(metrics.base_log_loss)} with no features"),
        Figure("AUC", cells.decimal(metrics.auc), "0.5 by chance" if binary else "the mean over classes"),
    ]
    if commonest < facts.LOPSIDED:
        figures.append(
            Figure("Accuracy", cells.percent(metrics.accuracy), f"{cells.percent(commonest)} with no features")
        )
    elif not binary or _rate(metrics) < 0.5:
        chance = _rate(metrics) if binary else 1 / len(metrics.per_class)
        precision = cells.decimal(metrics.average_precision)
        figures.append(Figure("Average precision", precision, f"{cells.decimal(chance)} by chance"))
    if metrics.lift and commonest >= facts.LOPSIDED and _rate(metrics) < 0.5:
        top = metrics.lift[0]
        figures.append(
            Figure("Lift in the top tenth", f"{top.lift:.2f}", f"{cells.percent(top.captured)} of the events")
        )
    elif metrics.ks is not None:
        figures.append(Figure("KS", cells.decimal(metrics.ks), f"Gini {cells.decimal(metrics.gini)}"))
    return figures


def shift_notes(model: Outlined) -> list[str]:
    """Say why the probabilities are not the data's own rates."""
    notes = [_class_weight_note(model.result)] if "class weights" in (model.result.method or "") else []
    if (rate := model.outline.negative_rate) < 1:
        notes.append(f"Probabilities are corrected for a sample that kept {100 * rate:g}% of the negatives.")
    return notes


def _class_weight_note(result: FitResult) -> str:
    note, metrics = "Class weights have shifted the probabilities, so do not read them as rates", result.train_metrics
    if not (metrics and metrics.weight):
        return f"{note}."
    raised = max(metrics.per_class, key=lambda one: (one.mean_probability or 0) - one.weight / metrics.weight)
    forecast, rate = cells.percent(raised.mean_probability), cells.percent(raised.weight / metrics.weight)
    return f"{note}: they average {forecast} for {raised.label!r}, which is {rate} of the training rows."
