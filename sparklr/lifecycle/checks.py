"""The result of one check, and how a person overrules it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sparklr.errors import keyword

NAMES = (
    *("leak", "features", "label_rate", "volume", "meaning", "segment"),
    *("converged", "holdout_rows", "base_rate", "training_rows", "as_of", "comparable", "regression"),
)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    reason: str
    allowed: bool = False  # it would have failed, but `allow` names it
    skipped: bool = False  # wholly or in part, because the champion did not record something


@dataclass(frozen=True)
class Anomaly:
    """One problem in the data, which fails the named check."""

    check: str
    subject: str  # anomalies with the same subject are reported in one sentence
    text: str  # has {when} where the periods go
    periods: Sequence[int] = ()


def apply_allow(checks: list[Check], allow: Collection[str]) -> list[Check]:
    """Let the allowed checks pass, and put the failed ones first, each with the way to accept it."""
    failed = [check.name for check in checks if not check.passed]
    advice = f"If that is intended, accept it with `sparklr promote`, or {keyword('allow', failed)} on a new run."
    checks = [
        replace(one, passed=True, allowed=True) if not one.passed and one.name in allow else one for one in checks
    ]
    rejections = [replace(one, reason=f"{one.reason} {advice}") for one in checks if not one.passed]
    return rejections + [one for one in checks if one.passed]
