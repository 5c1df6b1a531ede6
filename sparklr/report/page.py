"""report.html: one page that holds all it needs and runs no script."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from sparklr.metrics.summary import ClassMetrics, Metrics
from sparklr.model.outline import Outlined
from sparklr.report import cells, charts, effects, facts, opening
from sparklr.report.facts import Section
from sparklr.report.features import Features, FeatureView

__all__ = ["Section", "render", "render_fragment"]

# The rows that the features share, and the fewest and most that one of them gets.
_ROWS, _FEWEST_ROWS, _MOST_ROWS, _NOTEBOOK_ROWS = 3000, 10, 120, 30
# A longer table starts folded, or it would push the other features out of sight.
_OPEN_FEATURES, _OPEN_ROWS = 8, 16
_MOST_CURVES = 24  # a chart takes a while to draw, and later curves have a table
_MOST_SINGLE_FEATURES = 10


@dataclass(frozen=True)
class _Confusion:
    """Part or all of a confusion matrix, with each class's row."""

    classes: list[ClassMetrics]
    rows: list[list[float]]
    complete: bool


@dataclass(frozen=True)
class _Forest:
    """The places of some rows' odds ratios and intervals, in percent, on a log axis that has 1 at 50."""

    low: float
    high: float
    unit: str
    places: list[dict[str, float]]


@dataclass(frozen=True)
class _Entry:
    view: FeatureView
    bar: float  # its importance, in percent of the greatest
    open: bool
    chart: charts.Chart | None
    forest: _Forest | None


def render(model: Outlined, predict_plane: charts.PredictPlane | None = None, sections: Sequence[Section] = ()) -> str:
    """Render the page, to be saved as UTF-8.

    ``predict_plane(x, y)`` gives (n, K) probabilities over ``result.plane``'s two columns, for the decision
    boundary. ``sections`` go near the top.
    """
    result, shared = model.result, _shared(model, _MOST_ROWS, _OPEN_FEATURES)
    main_metrics, plane = shared["main_metrics"], result.plane
    return _template("report.html").render(
        **shared,
        sections=sections,
        confusion=_confusion(main_metrics) if main_metrics else None,
        single_features=sorted(result.single_features, key=lambda one: -abs(one.auc - 0.5))[:_MOST_SINGLE_FEATURES],
        quality=charts.quality(shared["sets"]),
        fitting=charts.fitting(result),
        boundary=charts.boundary(plane, result.classes, predict_plane) if plane and plane.x and predict_plane else None,
    )


def render_fragment(model: Outlined) -> str:
    """Render the page's opening and its features, folded, as a notebook's output."""
    return _template("notebook.html").render(_shared(model, _NOTEBOOK_ROWS, 0))


def _shared(model: Outlined, most: int, n_open: int) -> dict[str, Any]:
    most = min(max(_ROWS // max(len(model.outline.terms), 1), _FEWEST_ROWS), most)
    result, features, sets = model.result, Features(model, most), facts.metric_sets(model.result)
    main_name, main_metrics = list(sets.items())[-1] if sets else (None, None)
    notes = facts.IMPORTANCE_NOTE, *features.notes, facts.errors_note(result)
    return {
        "model": model,
        "result": result,
        "facts": facts,
        "origin": opening.origin(model),
        "sets": sets,
        "main_name": main_name,
        "main_metrics": main_metrics,
        "headline": opening.headline(main_metrics) if main_metrics else [],
        "cautions": opening.shift_notes(model) + facts.cautions(result),
        "features": features,
        "entries": list(_entries(features, n_open)),
        "feature_notes": notes,
    }


def _entries(features: Features, n_open: int) -> Iterator[_Entry]:
    greatest, n_charts = 0.0, 0
    for place, view in enumerate(features):
        greatest, curves = max(greatest, view.term.importance), view.term.curves
        n_charts += bool(curves)
        chart = effects.curve_chart(view, features.by_class) if curves and n_charts <= _MOST_CURVES else None
        # The line of a plain number says all that its one row does.
        unfolded = place < n_open and (1 < len(view.rows) <= _OPEN_ROWS or chart is not None)
        forest = None if chart or len(view.rows) < 2 else _forest(view)
        yield _Entry(view, round(100 * view.term.importance / (greatest or 1), 1), unfolded, chart, forest)


def _forest(view: FeatureView) -> _Forest:
    per_unit = view.term.kind in ("levels", "curve")
    logs = np.array([effects.log_ratios(row) * (1 if per_unit else row.scale) for row in view.rows])
    # Estimates set the axis and intervals are cut at its ends, so one vague term cannot flatten the rest.
    ordinary = np.abs(logs[:, 0])[np.abs(logs[:, 0]) < effects.WIDEST_LOG_RATIO]
    reach = 1.4 * ordinary.max(initial=0) or 1.0
    places = [
        {name: at for name, at in zip(("estimate", "ci_low", "ci_high"), row, strict=True) if not np.isnan(at)}
        for row in (50 + 50 * logs / reach).clip(0, 100).round(2).tolist()
    ]
    return _Forest(np.exp(-reach), np.exp(reach), "1" if per_unit else "per std. deviation", places)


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
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sparklr.report"),
        autoescape=True,
        finalize=_printed,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=cells.number, decimal=cells.decimal, rows=cells.count, p_value=cells.p_value)
    environment.filters.update(ratio=cells.ratio, interval=cells.interval, percent=cells.percent, df=cells.df)
    return environment.get_template(name)
