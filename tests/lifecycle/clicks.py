"""Simulated click tables, ways to break them, and a store that retrains on them with no JVM."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from sparklr.lifecycle import records
from sparklr.lifecycle.profile import Profile
from sparklr.lifecycle.records import Version
from sparklr.settings.retraining import RetrainSettings
from sparklr.workflows.data.loading import load
from sparklr.workflows.fitting import fit_dataset
from sparklr.workflows.validation import Challenger, Champion
from tests.local import table_of

START = pd.Timestamp("2024-01-01", tz="UTC")  # a Monday
COUNTRIES = {"us": 0.45, "de": 0.22, "fr": 0.15, "jp": 0.1, "br": 0.05, "nz": 0.03}
FEATURES = ["score", "price", "visits", "promo", "device", "country"]


@dataclass(frozen=True)
class World:
    """About 9% of rows are clicks, and the best model has an AUC near 0.67."""

    seed: int = 0
    rows: int = 4000  # a period
    step: str = "D"  # or "h", "W", "MS"
    stamped: bool = False  # rows have a time of day, and not just a date
    intercept: float = -2.6
    season: float = 0.0  # of the volume, the label's log-odds and the price, over a week or, hourly, a day
    weekend: float = 1.0  # the volume then
    growth: float = 0.0  # a period
    drift: float = 0.0  # a period, of the features, their effects and the label's rate
    jitter: float = 0.03  # from one period to the next
    classes: int = 2

    def time(self, number):
        return START + (pd.DateOffset(months=number) if self.step == "MS" else pd.Timedelta(number, self.step))

    def table(self, first, end):
        return pd.concat([self.period(number) for number in range(first, end)], ignore_index=True)

    @cache  # noqa: B019
    def period(self, number):
        rng = np.random.default_rng([self.seed, number])
        wave = self.season * np.sin(2 * np.pi * (number + self.seed) / (24 if self.step == "h" else 7))
        dip = self.weekend if self.step == "D" and number % 7 >= 5 else 1
        n = rng.poisson(self.rows * (1 + wave) * dip * (1 + self.growth) ** number * np.exp(rng.normal(0, self.jitter)))
        moved = self.drift * number
        score, visits = rng.normal(moved, 1, n), rng.poisson(2, n).astype(float)
        price = np.round(np.exp(rng.normal(3 + moved / 2 + wave / 3, 0.6, n)), 2)
        device = rng.choice(["phone", "desktop", "tablet"], n, p=[0.55, 0.35, 0.1])
        country, promo = rng.choice(list(COUNTRIES), n, p=list(COUNTRIES.values())), 1.0 * (rng.random(n) < 0.1)
        # A third of the users are new, and campaigns last ten periods.
        user = np.where(
            rng.random(n) < 0.33, (number + 1) * 10**6 + rng.integers(10**5, size=n), rng.zipf(1.3, n) % 5000
        )
        margin = self.intercept + (0.5 - moved / 5) * (score - moved) - 0.012 * (price - 24) + 0.06 * visits
        margin += 0.3 * promo + 0.35 * (device == "desktop") + 0.4 * (country == "nz")
        margin += wave / 2 + moved / 2 + rng.normal(0, self.jitter)
        click = (rng.random(n) < expit(margin)).astype(int)
        if self.classes > 2:
            click = np.where(click, 1, 2 * (rng.random(n) < expit(0.6 * visits - 2)))
        within = rng.integers(0, (self.time(number + 1) - self.time(number)).total_seconds(), n) * self.stamped
        columns = {
            "dt": self.time(number) + pd.to_timedelta(within, "s"),
            "period": number,
            "key": number * 10**7 + np.arange(n),
            "score": score,
            "price": price,
            "visits": np.where(rng.random(n) < 0.05, np.nan, visits),
            "promo": promo,
            "device": device,
            "country": country,
            "user": user,
            "campaign": (number * 2 + rng.integers(20, size=n)).astype(str),
            "weekday": str(self.time(number).weekday()),
            "age": number + rng.uniform(0, 3, n),
            "w": rng.lognormal(0, 0.7, n),
            "click": click,
        }
        return pd.DataFrame(columns)


def _luck(rows):
    return np.random.default_rng(len(rows)).random(len(rows))


# Each takes the rows that are hit, and comes with the check that must object.
BREAKS = {
    "leak": ("leak", lambda t: t.assign(visits=t.visits + 20 * t.click)),
    "all null": ("features", lambda t: t.assign(score=np.nan)),
    "price in cents": ("features", lambda t: t.assign(price=t.price * 100)),
    "positives lost": ("label_rate", lambda t: t.assign(click=t.click * (_luck(t) < 0.1))),
    "positives tripled": ("label_rate", lambda t: pd.concat([t, *[t[t.click == 1]] * 2])),
    "loaded twice": ("volume", lambda t: pd.concat([t, t])),
    "missing": ("volume", lambda t: t[:0]),
    "2% loaded": ("volume", lambda t: t[_luck(t) < 0.02]),
    "weak leak": ("leak", lambda t: t.assign(score=t.score + 1.5 * t.click)),
    "leak by nulls": ("leak", lambda t: t.assign(price=t.price.where(t.click == 0))),
    "leak by a level": ("leak", lambda t: t.assign(device=t.device.where((t.click == 0) | (_luck(t) < 0.8), "app"))),
    "leak by a flag": ("leak", lambda t: t.assign(promo=t.click * 1.0)),
    "leak in a few rows": ("leak", lambda t: t.assign(score=t.score + 20 * t.click * (_luck(t) < 0.1))),
    "half null": ("features", lambda t: t.assign(price=t.price.where(_luck(t) < 0.5))),
    "category null": ("features", lambda t: t.assign(device=None)),
    "zeroed": ("features", lambda t: t.assign(score=0.0)),
    "flag stuck": ("features", lambda t: t.assign(promo=0.0)),
    "one level": ("features", lambda t: t.assign(country="us")),
    "sentinel": ("features", lambda t: t.assign(price=t.price.where(_luck(t) < 0.4, -999))),
    "pounds": ("features", lambda t: t.assign(price=t.price * 2.2)),
    "kilometres": ("features", lambda t: t.assign(visits=t.visits * 1.609)),
    "one source lost": ("features", lambda t: t[t.device != "desktop"]),
    "thousands": ("features", lambda t: t.assign(visits=t.visits / 1000)),
    "kelvin": ("features", lambda t: t.assign(score=t.score + 273)),
    "logged": ("features", lambda t: t.assign(price=np.log(t.price))),
    "negated": ("features", lambda t: t.assign(score=-t.score)),
    "columns swapped": ("features", lambda t: t.assign(score=t.price, price=t.score)),
    "capitals": ("features", lambda t: t.assign(country=t.country.str.upper())),
    "one level renamed": ("features", lambda t: t.assign(device=t.device.replace("desktop", "pc"))),
    "codes rotated": (
        "features",
        lambda t: t.assign(country=t.country.map(dict(zip(COUNTRIES, reversed(COUNTRIES), strict=True)))),
    ),
    "labels flipped": ("label_rate", lambda t: t.assign(click=1 - t.click)),
    "no positives": ("label_rate", lambda t: t.assign(click=0)),
    "negatives sampled": ("label_rate", lambda t: t[(t.click == 1) | (_luck(t) < 0.35)]),
    "half loaded twice": ("volume", lambda t: pd.concat([t, t[::2]])),
    "doubled by a join": ("volume", lambda t: pd.concat([t, t.assign(score=t.score + 1e-3)])),
}


def segment_loses_positives(rows):
    return rows.assign(click=rows.click * ((rows.country != "nz") | (_luck(rows) < 0.4)))


def broken(table, change, periods):
    hit = table.period.isin(periods)
    return pd.concat([table[~hit], *(change(rows) for _, rows in table[hit].groupby("period"))], ignore_index=True)


class Service:
    """A store in memory. It loads, fits and judges as `retrain` does, and profiles go through their JSON."""

    def __init__(self, world, champion=None, **job):
        daily = {"time": "dt", "window": "7d", "holdout": "1d"}
        self.job = {"label": "click", "features": FEATURES, "store": "-", "run_id": "-"} | daily | job
        self.world, self.champion, self.latest = world, champion, None

    def copy(self):
        return Service(self.world, self.champion, **self.job)

    def run(self, end, change=None, periods=(), table=None, **values):
        """Retrain on the periods before ``end``, with ``change`` made to the given ones."""
        values = self.job | values
        settings = RetrainSettings.of(values | {"as_of": self.world.time(end) if values["time"] else None})
        if table is None:
            first = next(
                (
                    n
                    for n in range(end)
                    if not settings.window or self.world.time(n + 1) > settings.as_of - settings.window
                ),
                0,
            )
            table = broken(self.world.table(first, end), change, periods)
        with load(_table(table, settings), settings, settings.segment) as dataset:
            fitted = fit_dataset(dataset, settings, self.champion and self.champion.fitted.scorer)
            findings, profile = Challenger(fitted, settings.as_of, dataset, settings).validate(self.champion)
        version = Version(1, "-", START, settings.as_of, findings.passed, None, (), {}, {})
        self.latest = Champion(version, fitted, records.decode(records.encode(profile, None), Profile, None))
        if findings.passed:
            self.promote()
        return findings

    def promote(self):
        self.champion = self.latest

    def forget(self):
        """Leave the champion with what a profile of format 1 has."""
        self.champion = replace(self.champion, profile=replace(self.champion.profile, history=None))


def failures(findings):
    return {check.name: check.reason for check in findings.checks if not check.passed}


def _table(frame, settings):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if "embedding" in settings.features:
        values = np.nan_to_num(frame[["score", "price", "visits"]].to_numpy(float))
        table = table.append_column("embedding", pa.FixedSizeListArray.from_arrays(values.ravel(), 3))
    return table_of(table, 2)


IDS = {"features": [*FEATURES, "user", "campaign"], "hash": ["user", "campaign"], "hash_bits": 18, "reg": 1e-3}
# Each is a world, a job, and the period at which the first run ends.
HEALTHY = {
    "steady": ({}, {}, 7),
    "weekly season": ({"season": 0.35, "jitter": 0.06}, {}, 7),
    "weekend dips": ({"weekend": 0.2, "season": 0.1, "stamped": True}, {}, 7),
    "closed at weekends": ({"weekend": 0.0, "rows": 1500}, {"window": "21d", "holdout": "3d"}, 21),
    "growth": ({"growth": 0.05, "rows": 1500, "season": 0.2}, {"window": "14d"}, 14),
    "slow drift": ({"drift": 0.02}, {"features": [*FEATURES, "age", "weekday"]}, 9),
    "new ids": ({"rows": 2000}, IDS, 7),
    "campaigns": ({"season": 0.2}, {"features": [*FEATURES, "campaign"], "segment": "campaign"}, 7),
    "small holdout": ({"rows": 300, "season": 0.15}, {"window": "14d"}, 14),
    "rare label": ({"rows": 8000, "intercept": -5.4}, {}, 7),
    "hourly": ({"step": "h", "rows": 900, "season": 0.6, "stamped": True}, {"window": "12h", "holdout": "1h"}, 12),
    "weekly": ({"step": "W", "rows": 2000, "growth": 0.03}, {"window": "56d", "holdout": "7d"}, 8),
    "monthly": ({"step": "MS", "rows": 2000, "drift": 0.02}, {"window": None, "holdout": "31d"}, 5),
    "by id": ({"rows": 700, "growth": 0.03}, {"time": None, "window": None, "holdout": 0.2, "id": "key"}, 5),
    "softmax": ({"classes": 3, "rows": 2000, "season": 0.2}, {}, 7),
    "weights": ({"season": 0.2}, {"weight": "w", "class_weight": "balanced"}, 7),
    "vector": ({"drift": 0.01, "rows": 2000}, {"features": ["embedding", "device"]}, 7),
    "segments": ({"season": 0.3, "drift": 0.01}, {"segment": "country"}, 7),
}


def healthy_runs(name, seed, n_runs):
    world, job, first = HEALTHY[name]
    service = Service(World(seed, **world), **job)
    return [service.run(end) for end in range(first + seed % 7, first + seed % 7 + n_runs)]
