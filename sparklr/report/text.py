"""Plain-text summaries for the terminal, laid out after R's ``summary(glm)``."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparklr.metrics.summary import Metrics
from sparklr.model.result import FitResult
from sparklr.report import cells, facts, terms
from sparklr.report.facts import Section

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_STARS_KEY = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
# A longer name pushes its own line out, and leaves the rest of the table alone.
_WIDEST_COLUMN = 60
_WIDEST_CONFUSION = 12


def summary(
    result: FitResult, coefficients: pa.Table, most: int | None = 40, wording: Callable[[str], str] = str
) -> str:
    """Describe a fit. With over ``most`` coefficients, only that many of the largest are listed."""
    withheld = result.std_errors_withheld and wording(result.std_errors_withheld)
    result = replace(result, notes=list(map(wording, result.notes)), std_errors_withheld=withheld)
    sets, notes = facts.metric_sets(result), facts.data_notes(result)
    return _joined(
        [f"Logistic regression: {facts.description(result)}", facts.convergence_warning(result)],
        _coefficient_lines(result, coefficients, most),
        facts.cautions(result),
        _aligned([[f"{name}:", value] for name, value in facts.likelihood(result)]),
        _section(facts.metrics_table(sets)) if sets else [],
        _section(notes) if notes.rows else [],
        [_tuning(result), facts.solver_note(result), facts.convergence_warning(result)],
    )


def metrics_text(metrics: Metrics) -> str:
    """Describe one evaluation."""
    few = len(metrics.per_class) <= _WIDEST_CONFUSION
    sections = (
        facts.metrics_table({"": metrics}),
        facts.per_class(metrics),
        _confusion(metrics) if few else facts.top_confusions(metrics),
        facts.thresholds(metrics),
    )
    return _joined(*(_section(section) for section in sections if section.rows))


def sections_text(sections: Iterable[Section], left: int = 1, wording: Callable[[str], str] = str) -> str:
    """``wording`` restates the settings that paragraphs name."""
    worded = (replace(section, paragraphs=list(map(wording, section.paragraphs))) for section in sections)
    return _joined(*(_section(section, left) for section in worded))


def _coefficient_lines(result: FitResult, coefficients: pa.Table, most: int | None) -> list[str | None]:
    shown = coefficients if most is None or len(coefficients) <= most else terms.largest(coefficients, most)
    by_class, errors = len(result.classes) > 2, terms.has_errors(coefficients)
    names = ["class", "term"] if by_class else ["term"]
    header = [*[""] * len(names), "Estimate"]
    header += ["Std. Error", "z value", "Pr(>|z|)", ""] if errors else ["Odds ratio"]
    rows = [[*(row[name] for name in names), *_statistics(row, errors)] for row in shown.to_pylist()]
    return [
        "Coefficients:",
        terms.selection_note(coefficients, len(shown)),
        facts.baseline_note(result, len(pc.unique(coefficients["class"]))),
        *_aligned([header, *rows], left=len(names)),
        *(["---", _STARS_KEY] if errors else []),
        facts.errors_note(result),
    ]


def _statistics(row: dict[str, Any], errors: bool) -> list[str]:
    estimate, p_value = cells.number(row["estimate"], 5), row["p_value"]
    if not errors:
        return [estimate, cells.number(row["odds_ratio"])]
    stars = next((mark for level, mark in _STARS if p_value is not None and p_value < level), "")
    z = cells.UNDEFINED if row["z"] is None else f"{row['z']:.3f}"
    return [estimate, cells.number(row["std_error"], 5), z, cells.p_value(p_value), stars.ljust(3)]


def _tuning(result: FitResult) -> str | None:
    tuning = result.tuning
    if tuning is None:
        return None
    return f"{tuning.folds}-fold cross-validation chose reg {tuning.chosen:g} from {len(tuning.reg)} values."


def _confusion(metrics: Metrics) -> Section:
    labels = [str(one.label) for one in metrics.per_class]
    rows = [[label, *map(cells.count, row)] for label, row in zip(labels, metrics.confusion, strict=True)]
    return Section("Confusion matrix", (), ["Actual \\ predicted", *labels], rows)


def _section(section: Section, left: int = 1) -> list[str]:
    header = [section.columns] if any(section.columns) else []
    return [f"{section.title}:", *_aligned([*header, *section.rows], left), *section.paragraphs]


def _aligned(table: Sequence[Sequence[object]], left: int = 1) -> list[str]:
    """One line per row, with the first ``left`` columns flush left and the rest flush right."""
    rows = [[cells.visible(str(cell)) for cell in row] for row in table]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _joined(*blocks: Iterable[str | None]) -> str:
    texts = ("\n".join(cells.visible(line) for line in block if line) for block in blocks)
    return "\n\n".join(text for text in texts if text)
