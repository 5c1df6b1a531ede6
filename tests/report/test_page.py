import pickle
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow as pa
import pytest

import sparklr
from sparklr.metrics.summary import summarise
from sparklr.metrics.sums import Scored, tally
from sparklr.model.result import DataNotes, Plane, SingleFeature
from sparklr.report.page import Section, render
from tests.report.fits import fit, hashed_table


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture(scope="module")
def binary():
    return fit()


def test_the_page_has_every_part_and_needs_nothing_else(binary):
    decision = Section("Decision", ["Promoted."], ["Feature", "Drift"], [["age", 0.25]])
    source = render(binary.model(), binary.predict, [decision])
    page = Page(source)
    assert {
        *("Convergence", "Features", "ROC", "Precision and recall", "Calibration", "Tuning"),
        *("Confusion matrix (holdout)", "Data notes", "Strongest single features", "Decision boundary"),
        *("Promoted.", "0.25", "Dropped: missing label", f"{binary.result.holdout_metrics.auc:.4f}"),
    } <= set(page.texts)
    assert page.texts.index("Decision") < page.texts.index("Features")
    assert page.tags.count("svg") == 6 and "text" in page.tags and "script" not in page.tags
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(link.startswith(("#", "data:")) for link in links + re.findall(r"url\((.*?)\)", source))


def test_names_stay_text():
    tag, quoted, maths = "<script>alert(1)</script>", '"><img src=x>', r"$\nonsense{$ 年齢"
    made = fit(classes=("{{ 1 }}", quoted, tag), names=(tag, maths))
    model = made.model(separated=[tag], notes=[tag], std_errors_withheld=tag)
    page = Page(render(model, made.predict, [Section(tag, [tag], [tag], [[tag]])]))
    assert not {"script", "img"} & set(page.tags)
    assert {tag, quoted, maths, "{{ 1 }}"} <= set(page.texts)


def test_a_wide_model_gives_a_small_page_with_its_warnings(binary):
    model = binary.model(
        hashed_table(200_000),
        converged=False,
        std_errors_withheld="the fit is penalised",
        single_features=[SingleFeature("paid", 1.0)],
    )
    source = render(model)
    assert next(text for text in Page(source).texts if re.fullmatch(r"#\d+", text)) == "#7"
    assert all(words in source for words in ("DID NOT CONVERGE", "the fit is penalised", "check for a leak"))
    assert len(source) < 150_000


def test_a_hundred_classes_show_the_commonest(binary):
    rng = np.random.default_rng(0)
    label, log_proba = rng.integers(99, size=3000), np.log(rng.dirichlet(np.ones(100), 3000)).T
    classes = list(range(100))
    metrics = summarise(tally([Scored(label, log_proba, log_proba.argmax(axis=0))], 100), classes)
    source = render(binary.model(hashed_table(50), classes=classes, train_metrics=metrics, holdout_metrics=None))
    assert source.count('style="--share') == 30 * 30 and "Commonest mistakes (training)" in source


@pytest.mark.filterwarnings("error")
def test_a_bare_or_degenerate_fit_still_renders(binary):
    absent = dict.fromkeys(("train_metrics", "holdout_metrics", "likelihood", "tuning"))
    table = hashed_table(8).slice(0, 1).set_column(2, "estimate", pa.nulls(1, pa.float64()))
    model = binary.model(
        table, **absent, history=[], single_features=[], data=DataNotes(), plane=Plane(("a", "b"), [0], [2], [1])
    )
    page = Page(render(model, lambda x, y: np.full((len(x), 2), 0.5)))
    assert page.tags.count("svg") == 1 and {"NA", "Nothing was dropped, imputed or unseen."} <= set(page.texts)


def test_matplotlib_settings_are_neither_used_nor_changed(binary):
    plain = render(binary.model())
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert render(binary.model()) == plain
        assert matplotlib.rcParams["text.usetex"] and matplotlib.rcParams["svg.fonttype"] == "path"


def test_it_renders_from_a_zip(binary, tmp_path):
    archive = shutil.make_archive(tmp_path / "package", "zip", Path(sparklr.__file__).parents[1], "sparklr")
    code = (
        "import pickle, sys; sys.path.insert(0, sys.argv[1]); from sparklr.report import page;"
        "assert page.__file__.startswith(sys.argv[1]);"
        "sys.stdout.buffer.write(page.render(*pickle.load(sys.stdin.buffer)).encode())"
    )
    inputs = (binary.model(),)
    run = subprocess.run([sys.executable, "-c", code, archive], input=pickle.dumps(inputs), capture_output=True)
    assert run.stdout.decode() == render(*inputs), run.stderr.decode()
