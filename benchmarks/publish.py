"""Put the latest results into docs/benchmarks.md, and draw their chart. Rows that were not run stay as they are."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks import sparse, tables
from benchmarks.rows import against_all
from benchmarks.run import RESULTS, ROWS

DOCS = Path(__file__).resolve().parent.parent / "docs"


def _ratio(side: dict[str, Any], ours: dict[str, Any]) -> float:
    return side["seconds"] / ours["seconds"]


def _time(side: dict[str, Any]) -> str:
    """Spell the median and, if there were several runs, their range."""
    digits = 2 if side["seconds"] < 10 else 1
    spread = " ({:.{n}f}–{:.{n}f})".format(*side["range"], n=digits) if side["runs"] > 1 and "range" in side else ""
    return f"{side['seconds']:.{digits}f} s{spread}"


def _published(name: str, page: str) -> list[str]:
    return [line for line in page.splitlines() if line.startswith(f"| `{name}` |")]


def _gap(side: dict[str, Any], ours: dict[str, Any]) -> str:
    if side["objective"] is None or ours["objective"] is None:
        return ""
    gap = side["objective"] / ours["objective"] - 1
    return "same" if abs(gap) < 1e-12 else f"{gap:+.0e}"


def against_mllib(results: dict[str, Any], page: str) -> list[str]:
    lines = [
        "| Row | Workload | sparklr | MLlib | Ratio | Passes | MLlib's objective |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for row in (row for row in ROWS if row not in (*tables.ROWS, *sparse.SCALING)):
        if "MLlib" not in results.get(row.name, ()):
            lines += _published(row.name, page)
            continue
        ours, theirs = results[row.name]["sparklr"], results[row.name]["MLlib"]
        passes = " / ".join(str(side["passes"]) for side in (ours, theirs) if side["passes"])
        times = f"{_time(ours)} | {_time(theirs)} | **{_ratio(theirs, ours):.1f}x**"
        lines.append(f"| `{row.name}` | {row.title} | {times} | {passes} | {_gap(theirs, ours)} |")
    return lines


def against_bare_path(results: dict[str, Any], page: str) -> list[str]:
    lines = ["| Row | Workload | Source | Time | Over the first |", "|---|---|---|--:|--:|"]
    for row in (*tables.ROWS, *sparse.SCALING):
        sides = results.get(row.name, {})
        lines += [
            f"| `{row.name}` | {row.title} | {name} | {_time(side)} | {_ratio(side, next(iter(sides.values()))):.2f}x |"
            for name, side in sides.items()
        ] or _published(row.name, page)
    return lines


def against_others(results: dict[str, Any]) -> list[str]:
    rows = [row for row in ROWS if row.sides is against_all]
    if not all("floor" in results.get(row.name, ()) for row in rows):
        return []
    lines = ["| | " + " | ".join(row.title for row in rows) + " |", "|---|" + "--:|" * len(rows)]
    for name in results[rows[0].name]:
        cells = []
        for sides in (results[row.name] for row in rows):
            side, ours = sides.get(name), sides["sparklr"]
            gap = "" if side is None or name.startswith(("sparklr", "floor")) else f", {_gap(side, ours)}"
            cells.append("no softmax" if side is None else f"{side['seconds']:.2f} s ({_ratio(side, ours):.2f}x{gap})")
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return lines


def against_liblinear(results: dict[str, Any], page: str) -> list[str]:
    lines = ["| Workload | sparklr | LIBLINEAR | Ratio | LIBLINEAR's objective |", "|---|--:|--:|--:|--:|"]
    for row in sparse.ROWS:
        if "LIBLINEAR" not in results.get(row.name, ()):
            lines += [line for line in page.splitlines() if line.startswith(f"| {row.title} |")]
            continue
        ours, theirs = results[row.name]["sparklr"], results[row.name]["LIBLINEAR"]
        figures = _time(ours), _time(theirs), f"{_ratio(theirs, ours):.1f}x", _gap(theirs, ours)
        lines.append(f"| {row.title} | {' | '.join(figures)} |")
    return lines


def chart(page: str) -> None:
    cells = re.findall(r"(?m)^\| `.*?` \| (.*?) \|.*\*\*([\d.]+)x\*\*", page)
    ratios = sorted((float(ratio), title) for title, ratio in cells)
    figure = Figure(figsize=(8, 0.26 * len(ratios) + 0.7), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([title for _, title in ratios], [ratio for ratio, _ in ratios], color="#2f6fb3")
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="MLlib's time divided by sparklr's", ymargin=0.01, xmargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sparklr"}):
        figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None})


def main() -> None:
    results, page = json.loads(RESULTS.read_text()), DOCS / "benchmarks.md"
    text = page.read_text()
    parts = against_mllib(results, text), against_bare_path(results, text), against_others(results)
    for name, lines in zip(
        ("mllib", "tables", "others", "liblinear"), (*parts, against_liblinear(results, text)), strict=True
    ):
        if lines:
            text = re.sub(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", "\n".join(lines) + "\n", text, count=1)
    page.write_text(text)
    chart(text)


if __name__ == "__main__":
    main()
