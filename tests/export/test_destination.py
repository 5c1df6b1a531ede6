import pytest

from sparklr import InputError
from sparklr.api import Model
from tests.scoring import models

FORMATS = ("mllib", "onnx", "sql")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("to", FORMATS)
def test_an_export_is_replaced_only_with_overwrite(to, tmp_path):
    Model(models.fixed_margins([1], "binary")).export(to, tmp_path / "m")
    before, other = contents(tmp_path), Model(models.fixed_margins([2], "binary"))
    with pytest.raises(InputError, match="overwrite=True"):
        other.export(to, tmp_path / "m")
    assert contents(tmp_path) == before
    other.export(to, tmp_path / "m", overwrite=True)
    assert contents(tmp_path).keys() == before.keys() and contents(tmp_path) != before


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("target", ["", "notes.txt"])
def test_other_files_are_never_replaced(to, target, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError):
        Model(models.fixed_margins([1], "binary")).export(to, tmp_path / target, overwrite=True)
    assert contents(tmp_path) == {tmp_path / "notes.txt": b"mine"}
