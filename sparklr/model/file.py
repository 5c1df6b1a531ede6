"""The schema of a model's file. Every key and tag is written out here, so that no renaming in the code changes it."""

import json
import math
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from sparklr.data.classes import Classes
from sparklr.data.inputs import (
    EntriesColumn,
    HashedColumns,
    HashedEntries,
    LevelColumn,
    NumberColumn,
    TimePart,
    VectorColumn,
)
from sparklr.data.kinds import Kind
from sparklr.data.spec import Span, Split, Trials
from sparklr.errors import InputError
from sparklr.families.registry import FAMILIES
from sparklr.model import format_1
from sparklr.model.fitted import FittedModel, ReadSpec, References
from sparklr.model.io import Contents, opened, to_bytes
from sparklr.model.outline import Outline
from sparklr.model.outlining import outlined
from sparklr.model.posterior import Expansion, KeptPenalty, Posterior
from sparklr.model.result import FitResult
from sparklr.model.scorer import Scorer
from sparklr.model.table import listed_terms
from sparklr.terms import ops
from sparklr.terms.base import FittedTerm
from sparklr.terms.encoder import Encoder

# A node is stored as its tag and then its fields in order, so a new field goes last, with a default.
_NODES: dict[str, Any] = {
    "number": NumberColumn,
    "levels": LevelColumn,
    "vector": VectorColumn,
    "hashed": HashedColumns,
    "time_part": TimePart,
    "entries": EntriesColumn,
    "hashed_entries": HashedEntries,
    "function": ops.Function,
    "bucket": ops.Bucket,
    "named": ops.Named,
    "interpolate": ops.Interpolate,
    "impute": ops.Impute,
    "is_missing": ops.IsMissing,
    "multiply": ops.Multiply,
    "look_up": ops.LookUp,
    "cross": ops.Cross,
    "value": ops.Value,
    "indicators": ops.Indicators,
    "positions": ops.Positions,
    "term": FittedTerm,
    "encoder": Encoder,
    "split": Split,
    "span": Span,
    "trials": Trials,
    "posterior": Posterior,
    "expansion": Expansion,
    "kept_penalty": KeptPenalty,
}
_TAGS = {kind: tag for tag, kind in _NODES.items()}
_KINDS: dict[str, str] = {
    "number": Kind.NUMBER,
    "text": Kind.TEXT,
    "boolean": Kind.BOOLEAN,
    "time": Kind.TIME,
    "vector": Kind.VECTOR,
    "set": Kind.SET,
    "named_numbers": Kind.NAMED_NUMBERS,
    "named_levels": Kind.NAMED_LEVELS,
}


def encode(model: FittedModel) -> bytes:
    scorer, read_spec, references, writer = model.scorer, model.read_spec, model.references, _Writer()
    kind_tags = {kind: tag for tag, kind in _KINDS.items()}
    shown = outlined(model)
    footer = {
        "family": scorer.family.name,
        "classes": {"values": scorer.classes.values, "sql_type": scorer.classes.sql_type},
        "threshold": scorer.threshold,
        "offset": scorer.offset,
        "imputes": scorer.imputes,
        "encoder": writer.stored(scorer.encoder),
        "covariance": writer.stored(None if model.covariance is None else _upper_half(model.covariance)),
        "adjustment": writer.stored(model.adjustment),
        "means": writer.stored(model.means),
        "posterior": writer.stored(model.posterior),
        "label_sums": model.label_sums,
        "mean_offset": model.mean_offset,
        "reference_columns": writer.stored(np.array(references.columns, np.int64)),
        "reference_class": references.first_class,
        "reference_levels": references.levels,
        "label": read_spec.label,
        "weight": read_spec.weight,
        "trials": writer.stored(read_spec.trials),
        "split": writer.stored(read_spec.split),
        "negative_rate": read_spec.negative_rate,
        "drops_missing": read_spec.drops_missing,
        "kinds": {name: kind_tags[kind] for name, kind in read_spec.kinds.items()},
        "types": read_spec.types,
        "fields": read_spec.fields,
        "reading": read_spec.reading,
        "source": read_spec.source,
        "filtered": read_spec.filtered,
        "outline": json.loads(TypeAdapter(Outline).dump_json(shown.outline, exclude_defaults=True)),
        "row_shares": writer.stored(shown.shares),
        "result": json.loads(TypeAdapter(FitResult).dump_json(model.result)),  # as `--json` documents it
    }
    return to_bytes(Contents(model.coefficients, footer | {"nodes": writer.nodes}, writer.arrays))


def decode(content: bytes, name: object) -> FittedModel:
    """``name`` is what to call the file in a message."""
    with opened(content, name) as contents:
        saved = format_1.migrated(contents.footer) if contents.footer["format"] == 1 else _loaded(contents, name)
        encoder, family = saved["encoder"], FAMILIES[saved["family"]]
        classes = Classes(tuple(saved["classes"]["values"]), saved["classes"]["sql_type"])
        references = References(
            tuple(map(int, saved["reference_columns"])), saved["reference_class"], saved["reference_levels"]
        )
        coef = _coef(contents.table, encoder, references, family.n_outputs(len(classes)))
        if (adjustment := saved.get("adjustment")) is not None:
            coef += adjustment
        scorer = Scorer(encoder, classes, family, coef, saved["threshold"], saved["offset"], saved["imputes"])
        keys = ("label", "weight", "split", "negative_rate", "kinds", "reading", "types", "trials", "fields")
        optional = {key: saved[key] for key in ("drops_missing", "source", "filtered") if key in saved}
        read_spec = ReadSpec(**{key: saved[key] for key in keys}, **optional)
        inference = _symmetric(saved["covariance"]), saved.get("means"), saved.get("mean_offset", 0.0), adjustment
        table, posterior = contents.table, saved.get("posterior")
        return FittedModel(
            scorer, read_spec, contents.result(), references, table, *inference, posterior, saved.get("label_sums", {})
        )


def _upper_half(matrix: np.ndarray) -> np.ndarray:
    return matrix[~np.tri(len(matrix), k=-1, dtype=bool)]


def _symmetric(upper_half: np.ndarray | None) -> np.ndarray | None:
    if upper_half is None:
        return None
    upper = ~np.tri(math.isqrt(2 * len(upper_half)), k=-1, dtype=bool)
    matrix = np.empty(upper.shape)
    matrix[upper] = matrix.T[upper] = upper_half
    return matrix


class _Writer:
    """Flattens operations into a list of nodes, in which what several share is stored once, and a list of arrays."""

    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self.arrays: list[pa.Array] = []
        self._numbers: dict[object, int] = {}

    def stored(self, value: Any) -> Any:
        if type(value) in _TAGS:
            if value not in self._numbers:
                operands = [self.stored(getattr(value, field.name)) for field in fields(value)]
                self._numbers[value] = len(self.nodes)
                self.nodes.append([_TAGS[type(value)], *operands])
            return {"node": self._numbers[value]}
        if isinstance(value, np.ndarray):
            return self.stored(pa.array(value.ravel())) | {"shape": value.shape}
        if isinstance(value, bytes):
            return self.stored(pa.array([value], pa.large_binary())) | {"scalar": True}
        if isinstance(value, pa.Array):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        return list(map(self.stored, value)) if isinstance(value, tuple) else value


def _loaded(contents: Contents, name: object) -> dict[str, Any]:
    """Return the footer, with its nodes and arrays in the places that refer to them."""
    footer, nodes = contents.footer, list[Any]()

    def load(stored: Any) -> Any:
        match stored:
            case {"node": number}:
                return nodes[number]
            case {"array": number, "shape": shape}:
                return contents.arrays[number].to_numpy().reshape(shape)
            case {"array": number}:
                return contents.arrays[number][0].as_py() if "scalar" in stored else contents.arrays[number]
        return tuple(map(load, stored)) if isinstance(stored, list) else stored

    for tag, *operands in footer["nodes"]:
        if tag not in _NODES or len(operands) > len(fields(_NODES[tag])):
            raise InputError(f"{name} has a kind of term from a newer sparklr. Upgrade sparklr to read it.")
        nodes.append(_NODES[tag](*map(load, operands)))
    loaded = {key: load(footer[key]) for key in ("encoder", "covariance", "reference_columns", "trials", "split")}
    loaded |= {key: load(footer.get(key)) for key in ("means", "adjustment", "posterior")}
    return (
        {"fields": {}} | footer | loaded | {"kinds": {column: _KINDS[tag] for column, tag in footer["kinds"].items()}}
    )


def _coef(table: pa.Table, encoder: Encoder, references: References, n_outputs: int) -> np.ndarray:
    names, columns = listed_terms(encoder, references)
    coef = np.zeros((n_outputs, encoder.width))
    listed = coef[int(references.first_class) :]
    if not table["term"].equals(pa.chunked_array([names] * len(listed))):
        raise ValueError("the rows are not the encoder's terms")
    listed[:, columns] = table["estimate"].to_numpy().reshape(len(listed), -1)
    return encoder.with_unseen(coef)
