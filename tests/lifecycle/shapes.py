"""Tables and jobs drawn at random, so that the gate meets shapes that none of its limits was chosen for."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tests.lifecycle.clicks import World

# Each makes a column from standard normal values.
NUMBERS = {
    "normal": lambda z: 50 + 10 * z,
    "centred": lambda z: z,
    "skewed": lambda z: np.exp(z),
    "count": lambda z: np.floor(np.exp(0.7 * z + 0.5)),
    "mostly zero": lambda z: np.where(z > 0.8, np.exp(z), 0),
    "share": expit,
    "flag": lambda z: 1.0 * (z > 1),
    "rare flag": lambda z: 1.0 * (z > 2.6),
}


@dataclass(frozen=True)
class RandomWorld(World):
    @cached_property
    def shape(self):
        rng = np.random.default_rng([self.seed, 7])
        kinds = ["normal", *rng.choice(list(NUMBERS), rng.integers(1, 7))]
        n_levels = rng.choice([2, 5, 20, 200], rng.integers(1, 4))
        rate = rng.choice([0.02, 0.09, 0.3, 0.6])
        return {
            "rate": rate,
            "rows": rng.choice([60, 200, 1000]) / min(rate, 1 - rate),
            "numbers": [(kind, rng.normal(0, 0.3), rng.choice([0, 0, 0.03, 0.4])) for kind in kinds],
            "levels": [(rng.dirichlet(np.ones(size)), rng.normal(0, 0.25, size)) for size in n_levels],
            "week": rng.choice([0, 1, 1]) * np.array([np.sin(np.arange(7) * 0.9), np.arange(7) >= 5][rng.integers(2)]),
            "by_week": rng.uniform([-0.7, -0.4, -0.4], [0.4, 0.4, 0.4]),  # of the volume, the label and the features
            "growth": rng.choice([0, 0.01, 0.03, -0.01]),
            "drift": rng.choice([0, 0.005, 0.015]) * rng.choice([-1, 1]),
            "jitter": rng.choice([0, 0.04, 0.1]),
            "window": int(rng.choice([7, 7, 14, 30])),
            "holdout": int(rng.choice([1, 1, 2, 3])),
            "every": int(rng.choice([1, 1, 1, 3, 7])),
            "ids": rng.random() < 0.3,
            "segment": rng.random() < 0.3,
        }

    @property
    def job(self):
        shape = self.shape
        names = [name for name in self.period(0) if name[0] in "xg"] + ["user"] * shape["ids"]
        job = {"features": names, "window": f"{shape['window']}d", "holdout": f"{shape['holdout']}d"}
        job |= {"hash": ["user"], "hash_bits": 14} if shape["ids"] else {}
        job |= {"reg": 0.03} if shape["ids"] or any(len(shares) > 20 for shares, _ in shape["levels"]) else {}
        return job | ({"segment": "g0"} if shape["segment"] else {})

    def ends(self, n_runs):
        """The periods before which successive runs end."""
        return [self.shape["window"] + self.seed % 7 + run * self.shape["every"] for run in range(n_runs)]

    @cache  # noqa: B019
    def period(self, number):
        shape, rng = self.shape, np.random.default_rng([self.seed, 8, number])
        volume, level, moved = shape["week"][number % 7] * shape["by_week"] + rng.normal(0, shape["jitter"], 3)
        n = rng.poisson(shape["rows"] * np.exp(volume + shape["growth"] * (number - shape["window"])))
        drift = shape["drift"] * number
        margin, columns = np.full(n, logit(shape["rate"]) + level + drift / 2), {}
        for at, (kind, slope, n_missing) in enumerate(shape["numbers"]):
            z = rng.normal(size=n)
            margin += (slope if at else 0.7 + drift / 4) * z
            columns[f"x{at}"] = np.where(rng.random(n) < n_missing * bool(at), np.nan, NUMBERS[kind](z + moved + drift))
        for at, (shares, effects) in enumerate(shape["levels"]):
            tilted = shares * np.exp((moved + drift) * np.cos(np.arange(len(shares))))
            codes = rng.choice(len(shares), n, p=tilted / tilted.sum())
            margin += effects[codes]
            columns[f"g{at}"] = np.char.add("v", codes.astype(str))
        user = rng.integers(200 * number, 200 * number + 3000, n)
        click = (rng.random(n) < expit(margin)).astype(int)
        return pd.DataFrame({"dt": self.time(number), "period": number, "user": user, "click": click} | columns)


def _some(rows, share):
    return np.random.default_rng(len(rows)).random(len(rows)) < share


BREAKS = {
    "leak": lambda t: t.assign(x0=t.x0 + 200 * t.click),
    "all null": lambda t: t.assign(x0=np.nan),
    "constant": lambda t: t.assign(x0=0.0),
    "another unit": lambda t: t.assign(x0=t.x0 * 100),
    "other codes": lambda t: t.assign(g0=t.g0.str.upper()),
    "leak by a level": lambda t: t.assign(g0=t.g0.where(t.click == 0, "sold")),
    "positives lost": lambda t: t.assign(click=t.click * _some(t, 0.1)),
    "positives tripled": lambda t: pd.concat([t, *[t[t.click == 1]] * 2]),
    "loaded twice": lambda t: pd.concat([t, t]),
    "missing": lambda t: t[:0],
    "2% loaded": lambda t: t[_some(t, 0.02)],
}
