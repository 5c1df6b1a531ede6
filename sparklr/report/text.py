"""Plain-text summaries for the terminal. The coefficients are laid out after R's ``summary(glm)``."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from sparklr.errors import listing
from sparklr.metrics.summary import Metrics
from sparklr.model.outline import Outlined
from sparklr.model.result import FitResult
from sparklr.report import cells, facts, opening
from sparklr.report.facts import Section
from sparklr.report.features import Features, FeatureView, Row

Wording = Callable[[str], str]  # restates the settings that a message names

MOST_ROWS = 20
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_STARS_KEY = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
# A longer name pushes its own line out, and leaves the rest of the table alone.
_WIDEST_COLUMN = 60
_WIDEST_CONFUSION = 12
_BRIEF_FEATURES, _BRIEF_CAUTIONS = 12, 4


def summary(model: Outlined, most: int | None = MOST_ROWS, wording: Wording = str) -> str:
    """Describe a fit, with every feature, and under each up to ``most`` of its largest coefficients."""
    result, features = model.result, Features(model, most)
    views, sets, notes = list(features), facts.metric_sets(result), facts.data_notes(result)
    errors_note = facts.errors_note(result)
    return _joined(
        _opening_lines(model),
        map(wording, opening.shift_notes(model) + facts.cautions(result)),
        [*_feature_lines(views, features), facts.IMPORTANCE_NOTE] if views else [],
        [*_coefficient_lines(views, features), errors_note and wording(errors_note)],
        _aligned([[f"{name}:", value] for name, value in facts.likelihood(result)]),
        _section(facts.metrics_table(sets)) if sets else [],
        _section(notes) if notes.rows else [],
        [_tuning(result), facts.solver_note(result), facts.convergence_warning(result)],
    )


def brief(model: Outlined, more: str, wording: Wording = str) -> str:
    """Describe a fit on one screen. ``more`` says where to find the rest."""
    result, features = model.result, Features(model, MOST_ROWS)
    views = list(islice(features, _BRIEF_FEATURES))
    rest = sorted(model.outline.terms, key=lambda term: -term.importance)[len(views) :]
    cautions = opening.shift_notes(model) + facts.cautions(result)
    n_left = len(cautions) - _BRIEF_CAUTIONS
    others = f"Less important: {listing((term.name for term in rest), 30)}." if rest else ""
    return _joined(
        _opening_lines(model),
        [*map(wording, cautions[:_BRIEF_CAUTIONS]), f"And {n_left:,} more." if n_left > 0 else None],
        [*_feature_lines(views, features), *textwrap.wrap(others, 110)] if views else [],
        [_tuning(result), facts.solver_note(result), more, facts.convergence_warning(result)],
    )


def metrics_text(metrics: Metrics) -> str:
    """Describe one evaluation."""
    few = len(metrics.per_class) <= _WIDEST_CONFUSION
    sections = (
        facts.metrics_table({"": metrics}),
        facts.per_class(metrics),
        _confusion(metrics) if few else facts.top_confusions(metrics),
        facts.thresholds(metrics),
        facts.lift(metrics),
    )
    return _joined(*(_section(section) for section in sections if section.rows))


def sections_text(sections: Iterable[Section], left: int = 1, wording: Wording = str) -> str:
    worded = (replace(section, paragraphs=list(map(wording, section.paragraphs))) for section in sections)
    return _joined(*(_section(section, left) for section in worded))


def _opening_lines(model: Outlined) -> list[str | None]:
    result, lines = model.result, [[f"{name}:", text] for name, text in opening.origin(model).items()]
    for name, metrics in list(facts.metric_sets(result).items())[-1:]:
        figures = [
            f"{one.name}: {one.value} ({one.context})" if one.context else f"{one.name}: {one.value}"
            for one in opening.headline(metrics)
        ]
        lines += [
            [f"{name}:" * (not start), "   ".join(figures[start : start + 2])] for start in range(0, len(figures), 2)
        ]
    return [f"Logistic regression: {facts.description(result)}", facts.convergence_warning(result), *_aligned(lines, 2)]


def _feature_lines(views: Sequence[FeatureView], features: Features) -> list[str]:
    tested = any(view.test for view in views)
    table = [["Feature", "Importance", *["df", "Chi-squared", "p-value"] * tested]]
    for view in views:
        test = view.test
        cells_of_test = (
            [cells.df(test.df), cells.decimal(test.statistic, 1), cells.p_value(test.p_value)] if test else [""] * 3
        )
        table.append([view.name, cells.decimal(view.term.importance, 3), *cells_of_test * tested])
    effects = ["Odds ratio (95% interval)" if features.has_errors else "Odds ratio"]
    effects += [view.effect(features.by_class) for view in views]
    lines = _aligned(table)
    return [f"{line.ljust(len(lines[0]))}  {effect}" for line, effect in zip(lines, effects, strict=True)]


def _coefficient_lines(views: Sequence[FeatureView], features: Features) -> list[str | None]:
    """A feature with several rows has a heading, which is no part of the table's columns."""
    by_class, errors = features.by_class, features.has_errors
    shares = any(row.share is not None for view in views for row in view.rows)
    header = ["", *["Class"] * by_class, *["Share"] * shares, "Estimate"]
    header += ["Std. Error", "z value", "Pr(>|z|)", "", "Odds ratio", "95% interval"] if errors else ["Odds ratio"]

    def listed(rows: Iterable[Row], indent: str = "") -> list[list[str]]:
        return [
            [
                indent + row.term,
                *[row.label] * by_class,
                *[cells.percent(row.share, "")] * shares,
                *_statistics(row, errors),
            ]
            for row in rows
        ]

    table, headings = [header, *listed(features.intercepts())], dict[int, list[str]]()
    for view in views:
        plain = not view.notes and {row.term for row in view.rows} == {view.name}
        if not plain:
            headings.setdefault(len(table), []).append(" ".join([f"{view.name}:", *view.notes]))
        table += listed(view.rows, "" if plain else "  ")
    lines = [*_aligned(table, left=1 + by_class), ""]
    return [
        "Coefficients:",
        *features.notes,
        *(text for index, line in enumerate(lines) for text in (*headings.get(index, ()), line)),
        *(["---", _STARS_KEY] if errors else []),
    ]


def _statistics(row: Row, errors: bool) -> list[str]:
    estimate = "reference" if row.is_reference and row.estimate is None else cells.number(row.estimate, 5)
    ratio = row.ratio_cell
    if not errors:
        return [estimate, ratio]
    if row.is_reference:
        return [estimate, "", "", "", "", ratio, ""]
    stars = next((mark for level, mark in _STARS if row.p_value is not None and row.p_value < level), "")
    test = ["", ""] if row.z is None else [f"{row.z:.3f}", cells.p_value(row.p_value)]
    return [estimate, cells.number(row.std_error, 5), *test, stars.ljust(3), ratio, cells.interval(row.interval)]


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
