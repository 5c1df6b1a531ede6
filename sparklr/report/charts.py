"""The page's plots, as inline SVG.

Matplotlib draws only marks and tick numbers. Titles, axis names and legends go in the page's HTML, so that
users' names never meet its math syntax or lack a glyph in its fonts.
"""

import io
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sparklr.metrics.summary import Metrics
from sparklr.model.result import FitResult, Plane, Tuning
from sparklr.report.cells import decimal

PredictPlane = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BLUE, _ORANGE, GREY = "#2563b0", "#d9730d", "#98a2b0"
_SET_COLOURS = {"Training": _BLUE, "Holdout": _ORANGE}
_GRID_POINTS = 120
_MOST_MARKERS = 3000
_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sparklr",
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "#c9cfd8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceff3",
    "xtick.color": "#5b6574",
    "ytick.color": "#5b6574",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.7,
    "lines.markersize": 3.5,
}
# Matplotlib's settings belong to the process, so two threads must not swap them at once.
_SETTINGS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    y_name: str
    svg: Markup
    legend: Sequence[tuple[str, str]] = ()  # name and colour


def quality(sets: Mapping[str, Metrics]) -> list[Chart]:
    """Draw the ROC, precision-recall and calibration curves, where they are defined."""
    charts = []
    if rocs := {name: one.roc for name, one in sets.items() if one.roc}:
        lines = {name: (roc.false_positive_rate, roc.true_positive_rate) for name, roc in rocs.items()}
        legend = [(f"{name}, AUC {decimal(sets[name].auc)}", _SET_COLOURS[name]) for name in lines]
        svg = to_svg(partial(_draw_rates, lines=lines, diagonal=True))
        charts.append(Chart("ROC", "False positive rate", "True positive rate", svg, legend))
    if curves := {name: one.precision_recall for name, one in sets.items() if one.precision_recall}:
        lines = {name: ([0.0, *one.recall], [one.precision[0], *one.precision]) for name, one in curves.items()}
        legend = [(f"{name}, AP {decimal(sets[name].average_precision)}", _SET_COLOURS[name]) for name in lines]
        svg = to_svg(partial(_draw_rates, lines=lines, drawstyle="steps-pre"))
        charts.append(Chart("Precision and recall", "Recall", "Precision", svg, legend))
    if binned := {name: one for name, one in sets.items() if one.calibration}:
        charts.append(_calibration(binned))
    return charts


def _calibration(sets: Mapping[str, Metrics]) -> Chart:
    lines = {
        name: ([each.predicted for each in one.calibration], [each.observed for each in one.calibration])
        for name, one in sets.items()
    }
    # Rare events would otherwise huddle in one corner.
    top = min(1.0, 1.1 * max(max(*x, *y) for x, y in lines.values())) or 1.0
    svg = to_svg(partial(_draw_rates, lines=lines, diagonal=True, top=top, marker="o"))
    legend = [(f"{name}, error {decimal(one.calibration_error)}", _SET_COLOURS[name]) for name, one in sets.items()]
    if any(len(one.per_class) > 2 for one in sets.values()):
        return Chart("Calibration", "Probability of the likeliest class", "Share right", svg, legend)
    return Chart("Calibration", "Predicted probability", "Share positive", svg, legend)


def _draw_rates(
    axes: Axes,
    lines: Mapping[str, tuple[list[float], list[float]]],
    diagonal: bool = False,
    top: float = 1.0,
    marker: str = "",
    drawstyle: str = "default",
) -> None:
    if diagonal:
        axes.plot([0, top], [0, top], color=GREY, linewidth=1, linestyle="--")
    for name, (x, y) in lines.items():
        axes.plot(x, y, color=_SET_COLOURS[name], marker=marker, drawstyle=drawstyle)
    axes.set(xlim=(-0.01 * top, 1.02 * top), ylim=(-0.01 * top, 1.02 * top))


def fitting(result: FitResult) -> list[Chart]:
    """Draw the convergence curve and the tuning curve, where there are any."""

    def draw_history(axes: Axes) -> None:
        iterations = [point.iteration for point in result.history]
        objective = [point.objective for point in result.history]
        axes.plot(iterations, objective, color=_BLUE, marker="o" if len(iterations) <= 50 else "")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    charts = [Chart("Convergence", "Iteration", "Objective", to_svg(draw_history))] if result.history else []
    if tuning := result.tuning:
        legend = [
            (f"Mean of {tuning.folds} folds ± standard error", _BLUE),
            (f"Chosen: {tuning.chosen:.3g}", _ORANGE),
        ]
        svg = to_svg(partial(_draw_tuning, tuning=tuning))
        charts.append(Chart("Tuning", "reg", "Cross-validated log-loss", svg, legend))
    return charts


def _draw_tuning(axes: Axes, tuning: Tuning) -> None:
    # A log axis has no place for no penalty, which is drawn a decade below the weakest.
    floor = min((reg for reg in tuning.reg if reg > 0), default=1.0) / 10
    x = np.log10(np.maximum(tuning.reg, floor))
    axes.errorbar(x, tuning.log_loss, tuning.std_error, color=_BLUE, marker="o", elinewidth=1)
    axes.axvline(np.log10(max(tuning.chosen, floor)), color=_ORANGE, linewidth=1.2)
    step = -(-len(x) // 5)
    axes.set_xticks(x[::step], [f"{reg:.2g}" for reg in tuning.reg[::step]])


def boundary(plane: Plane, classes: Sequence[object], predict: PredictPlane) -> Chart:
    """Draw the training points, over the regions where each class is the likeliest."""
    colours = class_colours(len(classes))
    x, y = np.meshgrid(_span(plane.x), _span(plane.y))
    proba = predict(x.ravel(), y.ravel()).T.reshape(len(classes), *x.shape)
    step = -(-len(plane.x) // _MOST_MARKERS)
    points, class_index = np.array([plane.x, plane.y])[:, ::step], np.array(plane.class_index[::step])

    def draw(axes: Axes) -> None:
        for index in np.unique(proba.argmax(axis=0)):
            lead = proba[index] - np.delete(proba, index, axis=0).max(axis=0)
            axes.contourf(x, y, lead, levels=[0, 2], colors=[colours[index]], alpha=0.14)
            if lead.min() < 0 < lead.max():
                axes.contour(x, y, lead, levels=[0], colors="#39424e", linewidths=0.9)
        for index in np.unique(class_index):
            axes.plot(*points[:, class_index == index], "o", color=colours[index], alpha=0.75, markeredgewidth=0)

    legend = [(str(label), colour) for label, colour in zip(classes, colours, strict=True)]
    return Chart("Decision boundary", *plane.columns, to_svg(draw, size=(7.5, 4.6)), legend)


def _span(values: Sequence[float]) -> np.ndarray:
    low, high = min(values), max(values)
    border = 0.05 * (high - low) or 0.05 * abs(high) or 1.0
    return np.linspace(low - border, high + border, _GRID_POINTS)


def class_colours(n_classes: int) -> list[str]:
    if n_classes == 2:
        return [_BLUE, _ORANGE]
    if n_classes <= 10:
        return [to_hex(matplotlib.colormaps["tab10"](index)) for index in range(n_classes)]
    return [to_hex(colour) for colour in matplotlib.colormaps["turbo"](np.linspace(0, 1, n_classes))]


def to_svg(draw: Callable[[Axes], None], size: tuple[float, float] = (3.6, 3.0)) -> Markup:
    width, height = size
    buffer = io.StringIO()
    with _SETTINGS_LOCK, matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure(figsize=size)
        draw(figure.add_axes((0.5 / width, 0.25 / height, 1 - 0.65 / width, 1 - 0.42 / height)))
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
