"""The model's file: the table of coefficients, with everything else in its Parquet footer."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from sparklr.data.classes import Classes
from sparklr.data.spec import Category, Hashed
from sparklr.model.fitted import FittedModel, Listing, ReadSpec
from sparklr.model.io import FORMAT, opened, sealed
from sparklr.model.result import FitResult
from sparklr.model.scorer import Family, Scorer
from sparklr.model.table import listed_terms
from sparklr.terms.base import Terms
from sparklr.terms.encoder import Encoder


@dataclass(frozen=True)
class _Footer:
    format: int
    family: Family
    classes: Classes
    threshold: float | None
    offset: str | None
    encoder: Encoder
    listing: Listing
    recipe: ReadSpec
    result: FitResult
    imputes: bool = True  # as every format 1 model does


@cache
def _footers() -> TypeAdapter[_Footer]:
    return TypeAdapter(_Footer)


def encode(fitted: FittedModel) -> pa.Buffer:
    scorer, table = fitted.scorer, fitted.coefficients
    footer = _Footer(
        FORMAT,
        scorer.family,
        scorer.classes,
        scorer.threshold,
        scorer.offset,
        scorer.encoder,
        fitted.listing,
        fitted.read_spec,
        fitted.result,
        scorer.imputes,
    )
    return sealed(table, _footers().dump_json(footer))


def decode(content: bytes | pa.Buffer, name: object) -> FittedModel:
    """``name`` is what to call the file in a message."""
    with opened(content, name) as (table, text):
        footer = _footers().validate_json(text)
        coef = _coef(footer, table)
    encoder = Encoder(tuple(map(_matching_exactly, footer.encoder.terms))) if footer.format == 1 else footer.encoder
    scorer = Scorer(encoder, footer.classes, footer.family, coef, footer.threshold, footer.offset, footer.imputes)
    return FittedModel(scorer, footer.recipe, footer.result, footer.listing, table)


def _matching_exactly(terms: Terms) -> Terms:
    """Format 1 has levels and buckets for text as it was spelled, so respelling it would change predictions."""
    if not isinstance(terms.feature, Category | Hashed):
        return terms
    feature: Any = replace(terms.feature, exact=True)
    return replace(terms, feature=feature)


def _coef(footer: _Footer, table: pa.Table) -> np.ndarray:
    names, columns = listed_terms(footer.encoder, footer.listing)
    coef = np.zeros((1 if footer.family == "binary" else len(footer.classes), footer.encoder.width))
    listed = coef[int(footer.listing.reference_class) :]
    if not table["term"].equals(pa.chunked_array([names] * len(listed))):
        raise ValueError("the rows are not the encoder's terms")
    listed[:, columns] = table["estimate"].to_numpy().reshape(len(listed), -1)
    return footer.encoder.with_unseen(coef)
