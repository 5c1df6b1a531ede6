import re
import subprocess
import sys

import pytest

from sparklr.metrics.summary import summarise
from sparklr.metrics.sums import tally
from sparklr.report.text import metrics_text, summary
from tests.report.fits import fit, hashed_table


def fields_after(text, start):
    return next(line for line in text.splitlines() if line.startswith(start)).removeprefix(start).split()


def test_the_summary_shows_what_statsmodels_found():
    made = fit(names=("a", "b", "c", "d", "e"), n_rows=150)
    text, reference = summary(made.model()), made.reference
    assert "Estimate  Std. Error  z value  Pr(>|z|)" in text
    for index, term in enumerate(made.coefficients["term"].to_pylist()):
        estimate, error, z, p_value, *stars = fields_after(text.partition("Coefficients:")[2], f"{term} ")
        expected = [table[index, 0] for table in (reference.params, reference.bse, reference.pvalues)]
        assert [float(estimate), float(error), float(p_value)] == pytest.approx(expected, rel=5e-3)
        assert float(z) == pytest.approx(reference.tvalues[index, 0], abs=1e-3)
        assert "".join(stars).count("*") == sum(expected[2] < level for level in (0.05, 0.01, 0.001))
    assert fields_after(text, "AIC:") == [f"{reference.aic:.2f}"]
    assert fields_after(text, "ROC AUC")[1] == f"{made.result.holdout_metrics.auc:.4f}"
    assert "NOT CONVERGE" not in text


def test_trouble_is_named():
    made = fit()
    model = made.model(converged=False, stop_reason="max_iter", separated=["NV"], aliased=["copy"])
    lines = summary(model).splitlines()
    assert lines[1] == lines[-1] and "DID NOT CONVERGE (max_iter)" in lines[1]
    assert any(line.startswith("Separated") and "NV" in line for line in lines)
    assert any(line.startswith("Aliased") and "copy" in line for line in lines)


def test_a_wide_model_lists_its_largest_effects_and_why_it_has_no_errors():
    changes = {"std_errors_withheld": "the fit is penalised", "aliased": [f"#{n}" for n in range(9999)]}
    text = summary(fit().model(hashed_table(200_000), **changes))
    listed = re.findall(r"^  (#\d+)", text, re.M)
    assert len(listed) == 20 and listed[0] == "#7" and "#1" not in listed
    assert "20 largest of 200,000" in text and "withheld: the fit is penalised" in text
    assert "Std. Error" not in text and len(text) < 5000
    assert summary(fit().model(hashed_table(100)), most=None).count("\n  #") == 100


def test_softmax_names_each_class_and_the_reference():
    made = fit(classes=("academic", "general", "vocation"))
    text = summary(made.model())
    assert "compared with 'academic'" in text
    assert float(re.search(r"^age +vocation +(\S+)", text, re.M)[1]) == pytest.approx(
        made.reference.params[1, 1], rel=1e-4
    )


def test_control_characters_are_spelled_out():
    made = fit(classes=("a\x1b[2J", "b\nc", "d\x9b"), names=("x\r\x07", "größe\u202e"))
    model = made.model(notes=["one\x1b]0;title"])
    text = summary(model) + metrics_text(model.result.train_metrics)
    assert text.replace("\n", "").isprintable()
    assert "b\\nc" in text and "größe\\u202e" in text


def test_metrics_text_has_the_confusion_matrix_or_the_commonest_mistakes():
    metrics = fit().result.train_metrics
    confusion = metrics_text(metrics).partition("Confusion matrix")[2]
    assert [float(cell) for cell in fields_after(confusion, "yes")] == metrics.confusion[1]
    wide = fit(classes=tuple("abcdefghijklmn"), n_rows=2000).result.train_metrics
    worst = max(
        (weight for i, row in enumerate(wide.confusion) for j, weight in enumerate(row) if i != j),
    )
    assert float(metrics_text(wide).partition("Commonest mistakes")[2].splitlines()[2].split()[2]) == worst


def test_undefined_metrics_print_as_na():
    assert fields_after(metrics_text(summarise(tally([], 2), [0, 1])), "ROC AUC") == ["NA"]


def test_importing_it_loads_no_heavy_library():
    code = "import sys, sparklr.report.text; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"matplotlib", "scipy", "pandas", "pyspark", "jinja2"} & set(loaded.split())
