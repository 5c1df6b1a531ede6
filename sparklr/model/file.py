"""The model's file: the table of coefficients, with everything else in its Parquet footer."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from sparklr.features.classes import Classes
from sparklr.features.encoder import Encoder
from sparklr.model.envelope import FORMAT, opened, sealed
from sparklr.model.fitted import Fitted, Listing, Recipe
from sparklr.model.result import FitResult
from sparklr.model.scorer import Family, Scorer
from sparklr.model.table import listed_terms


@dataclass(frozen=True)
class _Footer:
    format: int
    family: Family
    classes: Classes
    threshold: float | None
    offset: str | None
    encoder: Encoder
    listing: Listing
    recipe: Recipe
    result: FitResult


@cache
def _footers() -> TypeAdapter[_Footer]:
    return TypeAdapter(_Footer)


def encode(fitted: Fitted) -> pa.Buffer:
    scorer, table = fitted.scorer, fitted.coefficients
    footer = _Footer(
        FORMAT,
        scorer.family,
        scorer.classes,
        scorer.threshold,
        scorer.offset,
        scorer.encoder,
        fitted.listing,
        fitted.recipe,
        fitted.result,
    )
    return sealed(table, _footers().dump_json(footer))


def decode(content: bytes | pa.Buffer, name: object) -> Fitted:
    """``name`` is what to call the file in a message."""
    with opened(content, name) as (table, text):
        footer = _footers().validate_json(text)
        coef = _coef(footer, table)
    scorer = Scorer(footer.encoder, footer.classes, footer.family, coef, footer.threshold, footer.offset)
    return Fitted(scorer, footer.recipe, footer.result, footer.listing, table)


def _coef(footer: _Footer, table: pa.Table) -> np.ndarray:
    names, columns = listed_terms(footer.encoder, footer.listing)
    coef = np.zeros((1 if footer.family == "binary" else len(footer.classes), footer.encoder.width))
    listed = coef[int(footer.listing.reference_class) :]
    if not table["term"].equals(pa.chunked_array([names] * len(listed))):
        raise ValueError("the rows are not the encoder's terms")
    listed[:, columns] = table["estimate"].to_numpy().reshape(len(listed), -1)
    return footer.encoder.with_unseen(coef)
