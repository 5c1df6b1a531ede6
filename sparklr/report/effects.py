"""Drawing a feature's effect: on the page, and as a figure of its own."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from sparklr.model.outline import Curve
from sparklr.report import cells, charts
from sparklr.report.features import Z_95, FeatureView, Row, strongest_curves

_MOST_CURVES, _MOST_BARS = 10, 36
WIDEST_LOG_RATIO = 7.0  # a separated level would otherwise flatten the rest
_THIN_TAIL = 0.005


def curve_chart(view: FeatureView, by_class: bool) -> charts.Chart:
    curves = strongest_curves(view.term.curves, _MOST_CURVES)
    colours = _colours(len(curves))
    svg = charts.to_svg(lambda axes: _draw_curves(axes, curves, colours), size=(5.4, 3.0))
    legend = [
        (curve.label if by_class else "Effect" + " and 95% band" * bool(curve.std_error), colour)
        for curve, colour in zip(curves, colours, strict=True)
    ]
    legend += [("Training rows", charts.GREY)] * bool(curves[0].shares)
    return charts.Chart(view.name, view.term.variable, "Odds ratio", svg, legend)


def curve_figure(view: FeatureView, variable: str, curves: Sequence[Curve], by_class: bool) -> Figure:
    figure, curves = _Figure(figsize=(6.4, 4.0), layout="constrained"), strongest_curves(curves, _MOST_CURVES)
    axes = figure.add_subplot()
    _draw_curves(axes, curves, _colours(len(curves)))
    axes.set_title(cells.visible(view.name), parse_math=False, usetex=False)
    _label_x(axes, variable, ["This is the main effect alone."] * bool(view.term.interactions) + view.caveats)
    axes.set_ylabel("Odds ratio, against the average training row")
    if by_class:
        _legend(axes, axes.lines[: len(curves)], [curve.label for curve in curves])
    return figure


def rows_figure(view: FeatureView, by_class: bool) -> Figure:
    """Draw each row's odds ratio and interval, from the top down."""
    rows, labels = view.rows, sorted({row.label for row in view.rows if row.label}) or [""]
    places = {term: place for place, term in enumerate(dict.fromkeys(row.term for row in rows))}
    figure = _Figure(figsize=(6.4, 1.4 + 0.22 * max(len(rows), 4)), layout="constrained")
    axes, marks = figure.add_subplot(), []
    for index, (label, colour) in enumerate(zip(labels, _colours(len(labels)), strict=True)):
        own, shift = [row for row in rows if row.label in (label, "")], 0.7 * ((index + 0.5) / len(labels) - 0.5)
        y, logs = [places[row.term] + shift for row in own], np.array([log_ratios(row) for row in own])
        marks += axes.plot(logs[:, 0], y, "o", color=colour)
        for side, arrow in ((-1, "<"), (1, ">")):
            beyond = np.array(y)[side * logs[:, 0] > WIDEST_LOG_RATIO]
            axes.scatter([side * WIDEST_LOG_RATIO] * len(beyond), beyond, marker=arrow, color=colour, clip_on=False)
        axes.hlines(y, logs[:, 1], logs[:, 2], color=colour)
    axes.axvline(0, color=charts.GREY, linewidth=1, zorder=0)
    names = [_shortened(view.short(term)) for term in places]
    axes.set_yticks(range(len(names)), names, parse_math=False, usetex=False)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlim=np.clip(axes.get_xlim(), -WIDEST_LOG_RATIO, WIDEST_LOG_RATIO))
    _mark_ratios(axes.xaxis, *axes.get_xlim())
    axes.set_title(cells.visible(view.name), parse_math=False, usetex=False)
    _label_x(axes, "Odds ratio", view.notes)
    if by_class:
        _legend(axes, marks, labels)
    return figure


def log_ratios(row: Row) -> np.ndarray:
    """Return the logarithms of a row's odds ratio and its interval's ends, with NaN for what it lacks."""
    values = np.array([np.inf if row.odds_ratio is None else row.odds_ratio, *(row.interval or (np.nan, np.nan))])
    return np.log(values.clip(1e-300, 1e300))


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a figure by itself only once pyplot has been used."""
        return charts.to_png(self)


def _label_x(axes: Axes, label: str, caption: Sequence[str]) -> None:
    lines = [cells.visible(label), *textwrap.wrap(cells.visible(" ".join(caption)), 50)]
    axes.set_xlabel("\n".join(lines), parse_math=False, usetex=False)


def _legend(axes: Axes, marks: Sequence, labels: Sequence[str]) -> None:
    legend = axes.legend(marks, ["class"] * len(labels), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    # The texts are set afterwards, as a legend leaves out one that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=_shortened(label), parse_math=False, usetex=False)


def _shortened(name: str, most: int = 40) -> str:
    return cells.visible(name if len(name) <= most else f"{name[: most - 3]}...")


def _colours(count: int) -> list[str]:
    return charts.class_colours(max(count, 2))[:count]


def _draw_curves(axes: Axes, curves: Sequence[Curve], colours: Sequence[str]) -> None:
    x = np.array(curves[0].x)
    shown = _bulk(x, curves[0].shares)
    for curve, colour in zip(curves, colours, strict=True):
        axes.plot(x[shown], curve.effect[shown], color=colour)
    low, high = axes.get_ylim()
    for curve, colour in zip(curves, colours, strict=True):
        if curve.std_error:
            effect, margin = np.array(curve.effect[shown]), Z_95 * np.array(curve.std_error[shown])
            axes.fill_between(x[shown], effect - margin, effect + margin, color=colour, alpha=0.18, linewidth=0)
    # A band is cut where it would flatten the curve.
    reach = max(high - low, 0.5) / 2
    low, high = np.clip(axes.get_ylim(), low - reach, high + reach)
    axes.axhline(0, color=charts.GREY, linewidth=1, zorder=1)
    if shares := curves[0].shares:
        strip, edges = 0.22 * (high - low), np.linspace(x[shown][0], x[shown][-1], min(len(x[shown]), _MOST_BARS) + 1)
        # Each point stands for the rows up to halfway to its neighbours.
        reaches = np.concatenate([x[:1], (x[:-1] + x[1:]) / 2, x[-1:]])
        density = np.diff(np.interp(edges, reaches, np.cumsum([0, *shares])))
        low -= strip
        tops = low + 0.9 * strip * density / density.max()
        axes.stairs(tops, edges, baseline=low, fill=True, color=charts.GREY, alpha=0.55)
    axes.set_ylim(low, high)
    _mark_ratios(axes.yaxis, low, high)


def _bulk(x: np.ndarray, shares: list[float] | None) -> slice:
    """Leave out the thin tails if they would take most of the axis."""
    if shares:
        first, last = np.searchsorted(np.cumsum(shares) / sum(shares), [_THIN_TAIL, 1 - _THIN_TAIL])
        if 0 < x[last] - x[first] < (x[-1] - x[0]) / 3:
            return slice(first, last + 1)
    return slice(0, len(x))


def _mark_ratios(axis: Axis, low: float, high: float) -> None:
    """Put round odds ratios along an axis of log-odds."""
    ends = np.exp(np.clip([low, high], -700, 700))
    locator = MaxNLocator(6) if high - low < 1.6 else LogLocator(subs=(1, 2, 5) if high - low < 6 else (1,), numticks=9)
    ratios = np.asarray(locator.tick_values(*ends))
    axis.set_ticks(np.log(ratios[(ratios >= ends[0]) & (ratios <= ends[1])]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{np.exp(value):.6g}"))
