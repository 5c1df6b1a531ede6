"""Values that a term cannot take: outside a transform's domain, or infinite where the term would hide that."""

from collections import Counter
from collections.abc import Iterable

from sparklr.data.block import Block
from sparklr.data.inputs import NumberColumn
from sparklr.data.spec import ModelSpec
from sparklr.data.statistics import RowCounts
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import DOMAINS, Bucket, Function, Interpolate, IsInvalid, spelled, walk

# Each check, with the number that it is about and what is wrong with a row that fails it.
Checks = dict[IsInvalid, tuple[str, str]]


def checks_for(terms: tuple[object, ...]) -> Checks:
    """Return the checks that some terms need, whether they are fitted or not."""
    checks: Checks = {}
    for op in walk(terms):
        if isinstance(op, Function) and op.function in DOMAINS:
            bound, inclusive = DOMAINS[op.function]
            wrong = (
                f"values {'below' if inclusive else 'at or below'} {spelled(bound)}, which {op.function} cannot take,"
            )
            checks[IsInvalid(op.value, bound, inclusive)] = op.value.name, wrong
        elif isinstance(op, Function | Bucket | Interpolate):
            for column in (each for each in walk(op.value) if isinstance(each, NumberColumn)):
                checks[IsInvalid(column)] = column.name, "infinite values"
    return checks


def failures(rows: Evaluator, checks: Checks) -> Counter[tuple[str, str]]:
    return +Counter({fault: int(rows.scalar(check).sum()) for check, fault in checks.items()})


def count_failures(blocks: Iterable[Block], spec: ModelSpec, checks: Checks) -> RowCounts:
    return RowCounts(faults=sum((failures(Evaluator(block, spec.slots), checks) for block in blocks), Counter()))
