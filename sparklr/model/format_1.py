"""Reading a model of format 1, which gives the predictions that it always gave.

Its text levels and buckets match only as they were spelled. A missing product takes the product's own mean, and an
unseen pair of crossed levels scores as the average of the pairs.
"""

import base64
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import HashedColumns, LevelColumn, NumberColumn, VectorColumn, VectorInput
from sparklr.data.spec import Span, Split
from sparklr.terms.base import FittedTerm
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Cross, Impute, Index, Indicators, IsMissing, LookUp, Multiply, Positions, Value, inputs_of

CROSS = "\x1f"  # joins the two levels of a crossed category


def migrated(footer: dict[str, Any]) -> dict[str, Any]:
    """Return what the footer of the present format would hold, once loaded."""
    look_ups: dict[str, LookUp] = {}
    builders = {"number": _number, "category": lambda saved: _category(saved, look_ups), "vector": _vector}
    terms = tuple(builders[saved["kind"]](saved) for saved in footer["encoder"]["terms"])
    encoder = Encoder(tuple(dict.fromkeys(inputs_of(terms))), terms)
    if split := footer["recipe"]["split"]:
        spans = (Span(split[name]["start"], split[name]["end"]) for name in ("train", "holdout"))
        split = Split(split["column"], split["by"], *spans)
    added: dict[str, Any] = {
        "imputes": True,
        "covariance": None,
        "reference_levels": {},
        "trials": None,
        "types": {},
        "fields": {},
    }
    return added | footer | footer["listing"] | footer["recipe"] | {"encoder": encoder, "split": split}


def _number(saved: dict[str, Any]) -> FittedTerm:
    names = saved["feature"]["columns"]
    name = ":".join(column if power == 1 else f"{column}^{power}" for column, power in Counter(names).items())
    raw = NumberColumn(name) if len(names) == 1 else Multiply(tuple(map(NumberColumn, names)))
    groups = Value(name, Impute(raw, saved["mean"])), Value(f"{name}={MISSING}", IsMissing(raw))
    return FittedTerm(name, groups[: 1 + saved["indicator"]])


def _category(saved: dict[str, Any], look_ups: dict[str, LookUp]) -> FittedTerm:
    """Each category comes before its interactions, which share its look-up."""
    keys, times, levels = saved["feature"]["keys"], saved["feature"]["times"], saved["levels"]
    if len(keys) == 1:
        column = LevelColumn(keys[0], saved["feature"]["numeric"][0], exact=True)
        index: Index = look_ups.setdefault(keys[0], LookUp(column, pa.array(levels, pa.string())))
    else:
        first, second = ({level: at for at, level in enumerate(look_ups[key].levels.to_pylist())} for key in keys)
        pairs = (level.split(CROSS, 1) for level in levels)
        cells = np.array([first[left] * (len(second) + 1) + second[right] for left, right in pairs], np.int64)
        index = Cross(tuple(look_ups[key] for key in keys), cells)
    slope = None if times is None else Value(times, Impute(NumberColumn(times), saved["mean"]))
    group = Indicators(index, np.array(saved["shares"]), slope, saved["mean"])
    return FittedTerm(group.name, (group,))


def _vector(saved: dict[str, Any]) -> FittedTerm:
    feature, seen = saved["feature"], saved["seen"] and base64.b64decode(saved["seen"])
    vector: VectorInput = VectorColumn(feature["name"])
    if feature["kind"] == "hashed":
        vector = HashedColumns(tuple(feature["columns"]), feature["bits"], exact=True)
    return FittedTerm(vector.name, (Positions(vector, saved["width"], saved["size"], seen),))
