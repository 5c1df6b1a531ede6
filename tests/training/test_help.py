import ast
import inspect
import pydoc
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparklr
from scripts import editor_stub
from sparklr.cli.flags import flag_of, with_flags
from sparklr.cli.main import COMMANDS, load_command, run
from sparklr.errors import keyword
from sparklr.settings.applying import EvaluateSettings
from sparklr.settings.base import split_list
from sparklr.settings.retraining import RetrainSettings
from sparklr.settings.training import TrainSettings
from tests.local import T


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_flag_once(name, capsys):
    assert run([name, "--help"]) == 0
    listed = re.findall(r"^  (--[\w-]+)", capsys.readouterr().out.partition("Main settings:")[2], re.M)
    assert sorted(listed) == sorted(one.opts[0] for one in load_command(name).params if one.name != "first")


def test_help_starts_with_the_few_flags_that_most_people_need(capsys):
    run(["train", "--help"])
    first = capsys.readouterr().out.partition("Main settings:")[2].partition("\n\n")[0]
    listed = set(re.findall(r"^  (--[\w-]+)", first, re.M))
    assert {"--data", "--label", "--model"} <= listed and len(listed) <= 8


@pytest.mark.parametrize(
    ("function", "kind"),
    [(sparklr.fit, TrainSettings), (sparklr.retrain, RetrainSettings), (sparklr.Model.evaluate, EvaluateSettings)],
)
def test_python_shows_every_setting(function, kind):
    names, text = kind.model_fields.keys() - {"fail_on_reject"}, pydoc.render_doc(function)
    assert inspect.signature(function).parameters.keys() - {"self"} == names
    assert all(f" {name}: " in text for name in names - {"data"})


def test_the_stub_for_editors_is_current():
    assert editor_stub.STUB.read_text() == editor_stub.stub(), "run `make docs`"


def test_an_error_uses_the_names_of_where_it_is_read():
    with pytest.raises(sparklr.InputError, match=r'Add `exclude=\["user_id"\]`') as raised:
        sparklr.fit(pd.DataFrame({"user_id": range(40), "x": [0, 1, 2, 3] * 10, "label": [0, 1] * 20}))
    assert "--" not in str(raised.value) and "Add --exclude user_id." in with_flags(str(raised.value))


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("`l1_ratio` needs the model's `reg`, and it's 0.", "--l1-ratio needs the model's --reg, and it's 0."),
        ("`header=True` or `header=False`", "--header or --no-header"),
        ("Use `solver='lbfgs'`, not `newton`.", "Use --solver lbfgs, not `newton`."),
        ("The label '`id` > 1' is not `weight`.", "The label '`id` > 1' is not --weight."),
    ],
)
def test_settings_become_flags_and_quoted_text_is_left(python, command):
    assert with_flags(python) == command


@given(st.lists(st.text("ab ,\"'`$\\=é").map(lambda text: f"c{text}"), min_size=1, max_size=3))
def test_advice_can_be_pasted_into_python_or_a_shell(columns):
    advice = keyword("exclude", columns)
    assert ast.literal_eval(advice.removeprefix("`exclude=")[:-1]) == columns
    flag, value = shlex.split(with_flags(advice))
    assert (flag, split_list(value)) == ("--exclude", columns)


def test_no_message_of_a_fit_names_a_flag():
    names = TrainSettings.model_fields.keys() | RetrainSettings.model_fields.keys()
    flags = re.compile(rf"(?<!sparklr promote )(?<!sparklr retrain )({'|'.join(map(flag_of, names))})\b")
    root = Path(sparklr.__file__).parent
    # The messages about a job file are only ever read on the command line.
    files = set(root.rglob("*.py")) - {*root.glob("cli/*.py"), root / "settings" / "base.py"}
    assert [(file.name, found[0]) for file in files if (found := flags.search(file.read_text()))] == []


def test_results_print_briefly(tmp_path):
    rows = pd.DataFrame(T)
    model = sparklr.fit(rows)
    many = pd.concat([rows] * 50, ignore_index=True).assign(key=range(400))
    retrained = sparklr.retrain(many, store=tmp_path, run_id="1", features=["x"], id="key")
    assert all(len(repr(one)) < 500 for one in (model, model.result, model.evaluate(rows), retrained))
    assert f"log_loss={model.evaluate(rows).log_loss:.4f}" in repr(model.evaluate(rows))
