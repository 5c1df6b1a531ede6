"""report.html: one page that holds all it needs and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from sparklr.metrics.summary import ClassMetrics, Metrics
from sparklr.model.result import FitResult
from sparklr.report import cells, charts, facts, terms
from sparklr.report.facts import Section

__all__ = ["Section", "render"]

_MOST_TERMS = 30
_MOST_FEATURES = 10


@dataclass(frozen=True)
class _Confusion:
    """Part or all of a confusion matrix, with each class's row."""

    classes: list[ClassMetrics]
    rows: list[list[float]]
    complete: bool


def render(
    result: FitResult,
    coefficients: pa.Table,
    predict_plane: charts.PredictPlane | None = None,
    sections: Sequence[Section] = (),
) -> str:
    """Render the page, to be saved as UTF-8.

    ``predict_plane(x, y)`` gives (n, K) probabilities over ``result.plane``'s two columns, for the decision
    boundary. ``sections`` go near the top.
    """
    sets = facts.metric_sets(result)
    main_name, main_metrics = list(sets.items())[-1] if sets else (None, None)
    shown, plane = terms.largest(coefficients, _MOST_TERMS), result.plane
    return _template().render(
        result=result,
        facts=facts,
        sections=sections,
        sets=sets,
        main_metrics=main_metrics,
        main_name=main_name,
        confusion=_confusion(main_metrics) if main_metrics else None,
        terms=_with_bars(shown),
        has_errors=terms.has_errors(coefficients),
        selection=terms.selection_note(coefficients, len(shown)),
        baseline=facts.baseline_note(result, len(pc.unique(coefficients["class"]))),
        features=sorted(result.single_features, key=lambda one: -abs(one.auc - 0.5))[:_MOST_FEATURES],
        quality=charts.quality(sets),
        fitting=charts.fitting(result),
        boundary=charts.boundary(plane, result.classes, predict_plane) if plane and plane.x and predict_plane else None,
    )


def _with_bars(coefficients: pa.Table) -> list[dict[str, Any]]:
    """Add to each row the positions of its estimate and interval, in percent, on an axis with zero at 50."""
    rows = coefficients.to_pylist()
    # Estimates set the axis and intervals are cut at its ends, so one vague term cannot flatten the rest.
    reach = 1.4 * max((abs((row["estimate"] or 0) * row["scale"]) for row in rows), default=0) or 1.0
    for row in rows:
        row["at"] = {
            name: round(min(max(50 + 50 * row[name] * row["scale"] / reach, 0), 100), 2)
            for name in ("estimate", "ci_low", "ci_high")
            if row[name] is not None and row["scale"]
        }
    return rows


def _confusion(metrics: Metrics) -> _Confusion:
    every = metrics.per_class
    kept = sorted(sorted(range(len(every)), key=lambda index: -every[index].weight)[: facts.MOST_CLASSES])
    rows = [[metrics.confusion[label][predicted] for predicted in kept] for label in kept]
    return _Confusion([every[index] for index in kept], rows, len(kept) == len(every))


def _printed(value: object) -> object:
    if value is None:
        return cells.UNDEFINED
    return cells.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sparklr.report"),
        autoescape=True,
        finalize=_printed,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=cells.number, decimal=cells.decimal, rows=cells.count, p_value=cells.p_value)
    return environment.get_template("report.html")
