"""Numbers and dates as people write them. These tests count, type and convert cells as tasks do, with no JVM."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa
import pytest

from sparklr.errors import InputError
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.splitting import CsvSplitter
from sparklr.spark.formats.times import UTC
from sparklr.spark.formats.types import Conventions, TypeInference, all_nulls

ARROW = {"long": pa.int64(), "double": pa.float64(), "date": pa.date32(), "timestamp": UTC, "string": pa.string()}


def read(*columns, delimiter=";", remembered=None, unused=False, **options):
    """Return the values of the first column, and what a model would remember. Rows come in two partitions."""
    lines = pa.array([delimiter.join(f'"{cell}"' for cell in row) for row in zip(*columns, strict=True)])
    splitter, batch = CsvSplitter(len(columns), "data.csv", delimiter), pa.record_batch([lines], ["value"])
    first, second = (splitter.statistics(all_nulls(None), [part[:2], part[2:]]) for part in (batch[:1], batch[1:]))
    expected = Expected(remembered or {}, (), (), lambda name: unused, remembered is not None)
    conventions = Conventions(first.merge(second).columns, ReadOptions(**options), expected.remembered, delimiter)
    typing = TypeInference("data.csv", conventions, expected)
    typed = [typing.column(position, f"x{position}") for position in range(len(columns))]
    values = splitter.typed(lines, pa.schema({"x0": ARROW[typed[0].type]}), {"x0": typed[0].conversion})
    return values["x0"].to_pylist(), json.loads(json.dumps(typing.remembered(typed)))


@pytest.mark.parametrize(
    ("columns", "delimiter", "values"),
    [
        ([["3,041.1", "950", "1,234"]], ",", [3041.1, 950.0, 1234.0]),
        ([["3.041,1", "950", "4.418"]], ";", [3041.1, 950.0, 4418.0]),
        ([["1,234,567", "-4,418", "NA"]], ",", [1234567, -4418, None]),
        ([["1.234.567", "4.418"]], ";", [1234567, 4418]),
        ([["1\u202f234,5", "−2\xa0000", "1e-04"]], ";", [1234.5, -2000.0, 0.0001]),
        ([["1'234.5", "+12,34,567"]], ";", [1234.5, 1234567.0]),
        ([["950", "4.418"], ["2,5", "1"]], ";", [950, 4418]),
        ([["950", "4.418"], ["2.5", "1"]], ";", [950.0, 4.418]),
        ([["950", "4,418"], ["2.5", "1"]], ",", [950, 4418]),
        ([["950", "4,418"], ["2,5", "1"]], ";", [950.0, 4.418]),
        ([["950", "4.418"]], ",", [950.0, 4.418]),
        ([["1.250", "4.418"]], "\t", [1.25, 4.418]),
        ([["0.950", "4.418"]], ";", [0.95, 4.418]),
    ],
)
def test_numbers_that_can_mean_one_thing(columns, delimiter, values):
    assert repr(read(*columns, delimiter=delimiter)[0]) == repr(values)


@pytest.mark.parametrize(
    ("columns", "delimiter", "message"),
    [
        ([["950", "4.418"]], ";", "'4.418'.*thousands or decimals.*`decimal"),
        ([["1.250", "4.418"]], ";", "'1.250'.*thousands or decimals"),
        ([["950", "4.418"]], "\t", "'4.418'.*thousands or decimals"),
        ([["950", "4,418"]], ",", "'4,418'.*thousands or decimals"),
        ([["950", "4.418"], ["2,5", "1"], ["2.5", "1"]], ";", "'4.418'.*thousands or decimals"),
        ([["2.5", "3.5", "4.5", "5.5", "2,5"]], ";", "both '2.5' and '2,5'"),
        ([["1,234.5", "12,34.5", "3", "4"]], ",", "numbers.*'12,34.5'"),
        ([["01/02/2024", "03/04/2024"]], ",", "'01/02/2024'.*day or the month.*`day_first"),
        ([["13/02/2024", "02/13/2024"]], ",", "day first, '13/02/2024'.*month first, '02/13/2024'"),
        ([["20-Jun-45", "21-Jun-24"]], ",", "'20-Jun-45'.*two digits"),
        ([["28/02/2023", "27/02/2023", "26/02/2023", "29/02/2023"]], ",", "dates.*'29/02/2023'"),
        ([["2024-01-31", "2024-01-30", "2024-01-29", "2024-01-31 25:00"]], ",", "dates.*'2024-01-31 25:00'"),
    ],
)
def test_doubt_is_refused_unless_the_column_is_unused(columns, delimiter, message):
    with pytest.raises(InputError, match=message):
        read(*columns, delimiter=delimiter)
    assert read(*columns, delimiter=delimiter, unused=True)[0] == columns[0]


def test_settings_settle_a_doubt_but_never_overrule_a_cell():
    assert read(["950", "4.418"], decimal=",")[0] == [950, 4418]
    assert read(["950", "4.418"], decimal=".")[0] == [950, 4.418]
    assert read(["01/02/2024"], day_first=False)[0] == [dt.date(2024, 1, 2)]
    with pytest.raises(InputError, match="'2.5', but `decimal"):
        read(["2.5"], decimal=",")
    with pytest.raises(InputError, match="'13/02/2024', against `day_first=False`"):
        read(["13/02/2024"], day_first=False)


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\xa0.", "'."])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_any_row_of_numbers_reads_alone_as_it_did_in_training(marks, delimiter):
    rng = np.random.default_rng(0)
    numbers = [0.5] + [round(rng.normal() * 10.0 ** rng.integers(8), int(rng.integers(4))) for _ in range(30)]
    numbers += [4418.0, 4.418]
    cells = [f"{number:,}".removesuffix(".0").translate(str.maketrans(",.", marks)) for number in numbers]
    values, remembered = read(cells, delimiter=delimiter)
    assert values == numbers
    assert [read([cell], delimiter=delimiter, remembered=remembered)[0][0] for cell in cells] == numbers


def test_columns_with_different_marks_keep_them():
    _, remembered = read(["1.234", "2.5"], ["2,5", "1,5"])
    assert read(["1.234"], ["2,5"], remembered=remembered)[0] == [1.234]


def test_training_decides_only_for_files_like_its_own():
    _, clean = read(["950", "2.5"], delimiter=",")
    _, european = read(["950", "2,5"])
    assert read(["4.418"], delimiter=",", remembered=european)[0] == [4.418]
    assert read(["4.418", "3.041,1"], remembered=clean)[0] == [4418, 3041.1]
    for cell, remembered in (("4.418", clean), ("4,418", clean), ("4.418", european)):
        with pytest.raises(InputError, match="ambiguous"):
            read([cell], remembered=remembered)


def test_what_the_first_release_remembered():
    def released(type_, decimal_comma=False):
        return {"types": {"x0": type_}, "na_is_level": [], "decimal_comma": decimal_comma}

    assert read(["1,234"], remembered=released("double", True))[0] == [1.234]
    assert read(["1.234"], delimiter=",", remembered=released("double", True))[0] == [1.234]
    assert read(["1.234"], remembered=released("double"))[0] == [1.234]
    assert read(["31/01/2024", "1,234,567"], remembered=released("string"))[0] == ["31/01/2024", "1,234,567"]


DAYS = ["%d %b %Y", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%B %d, %Y", "%d%b%Y", "%a, %d-%b-%Y", "%Y-%m-%d"]
CLOCKS = ["", " %H:%M", "T%H:%M:%S.%f", " %I:%M:%S %p", " %H:%M:%S %z"]


@pytest.mark.parametrize("day", DAYS)
@pytest.mark.parametrize("clock", CLOCKS)
def test_dates_agree_with_strptime_whole_and_row_by_row(day, clock):
    zone = dt.timezone(-dt.timedelta(hours=3, minutes=30))
    moments = [dt.datetime.fromtimestamp(s, zone) for s in np.random.default_rng(0).uniform(-2e9, 4e9, 200)]
    cells = [moment.strftime(day + clock) for moment in [dt.datetime(2024, 2, 1, 0, 5, tzinfo=zone), *moments]]
    parsed = [dt.datetime.strptime(cell, day + clock) for cell in cells]
    expected = [moment.replace(tzinfo=moment.tzinfo or dt.UTC) if clock else moment.date() for moment in parsed]
    values, remembered = read(cells)
    assert values == expected
    assert read(cells[:1], remembered=remembered)[0] == expected[:1]


def test_one_column_may_mix_clear_spellings():
    cells = ["20 Jun 2024", "2024/6/20", "20/06/2024", "June 20th, 2024", "20JUN2024", "2024-06-20", "NaT"]
    assert read(cells)[0] == [dt.date(2024, 6, 20)] * 6 + [None]
