"""The functions of a formula. A new kind of term is one file, and one line here."""

from collections.abc import Callable

from sparklr.data.inputs import TIME_PARTS
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import Term
from sparklr.terms.bins import Bins
from sparklr.terms.category import Category
from sparklr.terms.curve import Curve
from sparklr.terms.hashed import Hashed
from sparklr.terms.number import Number
from sparklr.terms.ops import DOMAINS
from sparklr.terms.polynomial import Polynomial
from sparklr.terms.random import Random

FUNCTIONS: dict[str, Callable[[Arguments], Term]] = {
    **dict.fromkeys(DOMAINS, Number.of_transform),
    **dict.fromkeys(TIME_PARTS, Category.of_time),
    "clip": Number.of_clip,
    "poly": Polynomial.of,
    "C": Category.of,
    "bins": Bins.of,
    "s": Curve.of,
    "random": Random.of,
    "hash": Hashed.of_levels,
    "words": Hashed.of_words,
}
# The functions whose first argument may be an id or a code. A text file's column is then not held to be numeric.
OF_LEVELS = {"C", "hash", "words", "random"}
