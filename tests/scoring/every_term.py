"""Fitted models that between them have every kind of term, and ugly rows for them to score."""

from functools import cache

import numpy as np
import pyarrow as pa

import sparklr
from tests.features.test_formulas import nested

SCALARS = "poly(log(price), 2) * c + sqrt(clip(x, 0, 2)) + log1p(`odd name`) + bins(x, 5) * a + a:b:x + x:price"
FORMULAS = {
    "scalars": f"y ~ {SCALARS}",
    "three classes": "b ~ x * price + a * c + C(`odd name`)",
    "learned": "y ~ s(x) + s(log(price), monotone='up') + random(a) + random(b, x)",
    "years": "y ~ poly(year, 2)",
    "times": "y ~ hour(t) + weekday(t) + month(t)",
    "sets": "y ~ x + tags",
    "maps": "y ~ amounts + sizes",
    "fields": "y ~ user.age + user.home.city",
    "hashed": "y ~ hash(text) + hash(a:c) + hash(`odd name`) + hash(t) + hash(tags:b)",
    "hashed maps": "y ~ hash(amounts:a) + hash(sizes)",
    "words": "b ~ words(text)",
}


@cache
def model_of(name):
    return sparklr.fit(
        nested(n_rows=600), formula=FORMULAS[name], reg=None if name == "learned" else 0.001, hash_bits=12
    )


@cache
def ugly_rows():
    table = nested(n_rows=600).slice(0, 100)
    rows = table.to_pydict()
    rows["price"][:4], rows["x"][4:8] = [0.0, -1.0, None, np.inf], [None, np.nan, np.inf, -np.inf]
    rows["t"][8], rows["a"][9], rows["tags"][10] = None, "new", ["new", "cafe\u0301", "café", None]
    rows["x"][11:17], rows["price"][11:17] = [1e308, -1e308, 5e-324, 1e-200, 1e200, 1e4], [1, 9, 1, 1e-200, 1e200, 1]
    rows["text"][17:23] = [
        "CAFE\u0301\u00a0",
        "",
        "x" * 150,
        "ΟΔΟΣ İz 3",
        "\u1112\u1161\u11ab e\u0323\u0302",
        "a\u00a0b",
    ]
    rows["amounts"][23:26] = [[("red", np.nan), ("big", None)], [("new", np.inf)], [("cafe\u0301", 2.0)]]
    rows["sizes"][26], rows["user"][27], rows["c"][28], rows["odd name"][29] = [("red", None)], None, None, None
    return pa.table(rows, table.schema)
