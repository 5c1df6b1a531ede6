"""The summary, the page and the plots of real fits, by feature."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import sparklr
from sparklr.cli.main import run
from sparklr.model.outlining import outlined
from sparklr.report.cells import visible
from sparklr.report.features import Features
from sparklr.report.page import render
from sparklr.report.text import brief
from sparklr.workflows.opening import source_name
from tests.report.test_page import Page

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "k": rng.integers(1, 13, n)})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=n), "D")
    frame["city"] = [f"city{number}" for number in rng.integers(60, size=n)]
    margin = frame.x - 0.3 * frame.x**2 + frame.g.map({"a": 0, "b": 0.8, "c": -0.5}) + rng.logistic(size=n)
    return frame.assign(y=(margin > 0) * 1, rare=(margin > 4.5) * 1, three=np.digitize(margin, [-1, 1]))


@pytest.fixture(scope="module")
def model(rows):
    return sparklr.fit(rows, formula="y ~ x + g + C(k) + city")


def views(model, most=None):
    return {view.name: view for view in Features(outlined(model.fitted), most)}


def test_levels_are_together_with_statsmodels_odds_ratios_and_test(rows, model):
    reference, text = smf.logit("y ~ x + g + C(k) + city", rows).fit(disp=0), model.summary()
    lines = text.partition("g: Reference: g=a.\n")[2].splitlines()[:3]
    assert [line.split()[0] for line in lines] == ["g=b", "g=a", "g=c"] and "reference" in lines[1]
    ratio, low, _, high = lines[0].split()[-4:]
    expected = np.exp([reference.params["g[T.b]"], *reference.conf_int().loc["g[T.b]"]])
    assert [float(ratio), float(low), float(high)] == approx(expected, abs=0.006)
    _, df, statistic = re.search(r"^g +(\S+) +(\S+) +(\S+)", text, re.M).groups()
    assert (df, float(statistic)) == (
        "2",
        approx(reference.wald_test_terms(scalar=True).table.statistic["g"], abs=0.06),
    )
    assert re.findall(r"^  k=(\d+)", text, re.M) == [str(number) for number in range(1, 13)]
    shares = {row.term: row.share for row in views(model)["g"].rows}
    assert shares == approx(rows.g.value_counts(normalize=True).add_prefix("g=").to_dict())


def test_many_levels_or_features_crowd_no_feature_out(model):
    text = model.summary(3)
    assert len(re.findall("^  city=", text, re.M)) == 4 and "The 3 largest of 59" in text and "  g=c" in text
    rng, names = np.random.default_rng(1), [f"v{number}_" for number in range(120)]
    wide = sparklr.fit(pd.DataFrame(rng.normal(size=(900, 120)), columns=names).assign(label=rng.integers(2, size=900)))
    assert set(re.findall(r"^(v\d+_) ", wide.summary(1), re.M)) == set(names)
    assert set(names) <= set(Page(render(outlined(wide.fitted))).texts)
    assert len(brief(outlined(wide.fitted), "").splitlines()) <= 30


def test_a_penalised_fit_has_ratios_against_the_reference_and_no_intervals(rows):
    model = sparklr.fit(rows, formula="three ~ g", reg=0.01)
    a, b = model.predict_proba(pd.DataFrame({"g": ["a", "b"]}))
    [row] = [row for row in views(model)["g"].rows if (row.term, row.label) == ("g=b", "2")]
    assert row.odds_ratio == approx(b[2] / b[0] / (a[2] / a[0])) and row.interval is None


def test_the_opening_says_which_rows_were_held_out(rows, tmp_path):
    text = sparklr.fit(rows, label="y", features=["x"], time="day", where="k > 1", model=tmp_path).summary()
    assert not any(b"k > 1" in file.read_bytes() or b"k &gt; 1" in file.read_bytes() for file in tmp_path.glob("*.*"))
    kept = rows[rows.k > 1]
    held = int((kept.day > "2024-02-22").sum())
    assert f"{len(kept) - held:,} rows of a pandas DataFrame, after a filter, with day up to 2024-02-22 UTC" in text
    assert f"{held:,} rows, with day after 2024-02-22 and up to 2024-02-29 UTC" in text and "y = 1" in text
    text = sparklr.fit(rows, label="y", features=["x"], time="day", as_of="2024-02-20", holdout="5d").summary()
    assert "with day from 2024-02-15 and before 2024-02-20 UTC" in text
    assert "30% of the values of city" in sparklr.fit(rows, formula="y ~ x", id="city", holdout=0.3).summary()


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ("s3a://AKIA:se/cret@bucket/t?endpoint_override=h&x-pass=cret", "s3a://bucket/t"),
        (Path("out/t.csv"), "out/t.csv"),
        ("db.flights", "db.flights"),
    ],
)
def test_the_data_is_named_without_credentials(data, name):
    assert source_name(data) == name


def test_the_headline_suits_the_outcome(rows, model):
    rare = sparklr.fit(rows, formula="rare ~ x", class_weight="balanced")
    top = rare.summary().partition("Importance")[0]
    assert "Accuracy" not in top and "Average precision" in top and "Lift" in top
    forecast = rare.predict_proba(rows)[:, 1].mean()
    assert f"shifted the probabilities, so do not read them as rates: they average {forecast:.1%}" in top
    assert "Accuracy" in model.summary().partition("Importance")[0] and "shifted" not in model.summary()


def test_show_prints_the_summary_without_the_slow_libraries(model, tmp_path):
    model.save(tmp_path)
    code = (
        "import sys; from sparklr.cli.main import run; assert run(['show', sys.argv[1]]) == 0;"
        "assert not {'pandas', 'scipy', 'pyspark', 'matplotlib'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.rstrip() == model.summary() == sparklr.load(tmp_path).summary()


@pytest.mark.parametrize("name", ["model-v1", "model-v1-spellings", "model-v2"])
def test_older_models_show_by_feature(name, capsys):
    assert run(["show", str(FIXTURES / name), "--terms", "0"]) == 0
    text, model = capsys.readouterr().out, sparklr.load(FIXTURES / name)
    assert all(f"{visible(term)} " in text for term in model.coefficients["term"].to_pylist())
    assert "Reference: g=a" in text or name != "model-v1"
    for feature in views(model):
        assert feature in Page(model._repr_html_()).texts and model.plot(feature).axes


def test_intervals_are_drawn_in_proportion(rows):
    source = render(outlined(sparklr.fit(rows, formula="y ~ g").fitted))
    drawn = re.findall(r'class="interval[^"]*" style="left: ([\d.]+)%; right: ([\d.]+)%', source)
    ends = np.array([(float(left) - 50, 50 - float(right)) for left, right in drawn])
    expected = smf.logit("y ~ g", rows).fit(disp=0).conf_int().to_numpy()[1:]
    assert ends / ends[0].sum() == approx(expected / expected[0].sum(), abs=1e-3)


def test_a_polynomial_is_plotted_whole_with_its_band(rows):
    [axes] = sparklr.fit(rows, formula="y ~ poly(x, 2) + g").plot("x").axes
    reference, (x, effect) = smf.logit("y ~ x + I(x**2) + g", rows).fit(disp=0), axes.lines[0].get_data()
    expected = reference.t_test(np.c_[np.zeros((len(x), 3)), x - rows.x.mean(), x**2 - (rows.x**2).mean()])
    assert effect == approx(expected.effect, abs=1e-6)
    band = axes.collections[0].get_paths()[0].vertices
    assert np.unique(band[band[:, 0] == x[0], 1]) == approx(expected.conf_int()[0], abs=1e-6)


def test_levels_are_plotted_and_a_wrong_name_is_refused(model):
    [axes] = model.plot("g").axes
    estimates = dict(zip(*model.coefficients.select(["term", "estimate"]).to_pydict().values(), strict=True))
    assert [label.get_text() for label in axes.get_yticklabels()] == ["b", "a", "c"]
    assert axes.lines[0].get_xdata() == approx([estimates["g=b"], 0, estimates["g=c"]])
    with pytest.raises(sparklr.InputError, match="no feature 'cty'. Did you mean 'city'"):
        model.plot("cty")


def test_names_stay_text_in_a_notebook_and_in_a_plot(rows):
    tag, maths = "<img src=x onerror=alert(1)>", r"_$\nonsense{$"
    odd = rows.assign(**{tag: rows.g.replace({"a": tag, "b": maths}), maths: rows.x})
    odd["three"] = odd.three.map({0: "</style>", 1: maths, 2: tag})
    model = sparklr.fit(odd, label="three", features=[tag, maths])
    for page in (Page(model._repr_html_()), Page(render(outlined(model.fitted)))):
        assert "img" not in page.tags and {tag, maths} <= set(page.texts)
    for name in (tag, maths):
        figure = model.plot(name)
        figure.savefig(io.BytesIO())
        assert {text.get_text() for text in figure.axes[0].get_legend().get_texts()} == {maths, tag}


@pytest.mark.parametrize("formula", ["y ~ g - 1", "y ~ one + flat", "three ~ g * x", "split ~ g + x"])
@pytest.mark.parametrize("settings", [{}, {"reg": 0.1, "l1_ratio": 1.0}])
def test_degenerate_fits_are_shown(rows, formula, settings):
    model = sparklr.fit(rows[:300].assign(one="same", flat=2.0, split=(rows.g == "b") * 1), formula=formula, **settings)
    text, page = model.summary(None), model._repr_html_()
    assert all(f"{term} " in text for term in model.coefficients["term"].to_pylist())
    assert not re.search(r"\bnan\b", text + page)
    for name in views(model):
        model.plot(name).savefig(io.BytesIO(), dpi=20)


def test_a_curve_is_what_the_model_predicts_with_a_band_and_the_density(rows):
    model = sparklr.fit(rows, formula="y ~ s(x) + random(city)")
    [axes], [curve] = model.plot("x").axes, views(model)["s(x)"].term.curves
    x, effect = axes.lines[0].get_data()
    assert effect == approx(model.explain(pd.DataFrame({"x": x, "city": "city0"}))["s(x)"].to_numpy(), abs=1e-8)
    assert np.dot(curve.shares, curve.x) == approx(rows.x.mean(), abs=0.01) and axes.patches
    # The truth is inside the band, which is widest where the rows are fewest.
    truth = x - 0.3 * x**2 - (rows.x - 0.3 * rows.x**2).mean()
    assert np.mean(np.abs(effect - truth) < 1.96 * np.array(curve.std_error)) > 0.8
    assert curve.std_error[0] > 3 * curve.std_error[len(x) // 2]
    text = model.summary()
    assert "  x at " in text and f"standard deviation {model.result.random_effects['random(city)']:#.3g}" in text


def test_a_main_effect_names_its_interactions(rows):
    notes = {name: " ".join(view.notes) for name, view in views(sparklr.fit(rows, formula="y ~ g * x + k")).items()}
    assert [name for name, text in notes.items() if "also depends on 'g:x'" in text] in (["g", "x"], ["x", "g"])


def test_a_polynomial_stays_within_the_data_and_a_main_effect_has_a_caption(rows):
    skewed = rows.assign(x=np.exp(rows.x / rows.x.std()))
    model = sparklr.fit(skewed, formula="y ~ poly(x, 2) + k * g")
    for x in (views(model)["poly(x, 2)"].term.curves[0].x, model.plot("x").axes[0].lines[0].get_xdata()):
        assert skewed.x.min() <= min(x) < skewed.x.quantile(0.01) and max(x) <= skewed.x.max()
    assert "main effect alone" in model.plot("k").axes[0].get_xlabel()
    assert model.plot("x").axes[0].get_xlabel() == "x"


def test_a_separated_term_has_a_mark_in_place_of_an_odds_ratio(rows):
    model = sparklr.fit(rows.assign(leak=rows.y * (rows.index < 40) * 1), formula="y ~ x + leak")
    lines = re.findall(r"^ *leak  .*", model.summary(), re.M)
    assert len(lines) == 2 and all(line.rstrip().endswith("separated") for line in lines)
    assert "separated" in Page(render(outlined(model.fitted))).texts
    assert "Separated" in model.plot("leak").axes[0].get_xlabel()
