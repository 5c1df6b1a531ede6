"""The fingerprint under which version 0.1.0 saved a fit's checkpoints, so that they still resume.

It hashed the rows with their products and crossed levels written out, and a description of the features.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparklr.data.aggregator import Blocks
from sparklr.data.arrays import Coded
from sparklr.data.block import Block
from sparklr.data.inputs import HashedColumns, LevelColumn, NumberColumn, VectorColumn
from sparklr.data.packing import row_hashes
from sparklr.data.spec import ModelSpec
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import inputs_of

SETTINGS = """
    label positive features exclude categorical hash hash_bits degree interactions missing weight offset
    class_weight negative_rate multiclass solver reg l1_ratio folds bounds standardize intercept tol
    learning_rate batch_size epochs seed time id as_of holdout window
""".split()  # noqa: SIM905


def fingerprint(blocks: Blocks, spec: ModelSpec, encoder: Encoder, settings: Mapping[str, Any]) -> str:
    assert blocks.fingerprint is not None
    features, split = [list(inputs_of(term.groups[0])) for term in encoder.terms], "None"
    rows = blocks.fingerprint[0], blocks.aggregate(_digest, spec, features) % 2**64
    if cut := spec.split:
        train, holdout = (f"Span(start={span.start!r}, end={span.end!r})" for span in (cut.train, cut.holdout))
        split = f"Split(column={cut.column!r}, by={cut.by!r}, train={train}, holdout={holdout})"
    layout = (
        f"Layout(features=({', '.join(map(_described, features))}{',' * (len(features) == 1)}), label={spec.label!r}, "
        f"weight={spec.weight!r}, offset={spec.offset!r}, split={split}, missing={spec.missing!r}, keyed={spec.keyed})"
    )
    return hashlib.sha256(f"({rows}, {layout}, {[(name, settings[name]) for name in SETTINGS]})".encode()).hexdigest()


def _described(inputs: list[Any]) -> str:
    match inputs[0]:
        case NumberColumn():
            return f"Number(columns={tuple(each.name for each in inputs)}, kind='number')"
        case VectorColumn(name):
            return f"Vector(name={name!r}, kind='vector')"
        case HashedColumns(columns, bits):
            return f"Hashed(columns={columns}, bits={bits}, name='(hashed)', kind='hashed')"
    keys, numeric = zip(*((each.name, each.numeric) for each in inputs if isinstance(each, LevelColumn)), strict=True)
    times = inputs[-1].name if isinstance(inputs[-1], NumberColumn) else None
    return f"Category(keys={keys}, numeric={numeric}, times={times!r}, kind='category')"


def _digest(blocks: Iterable[Block], spec: ModelSpec, features: list[list[Any]]) -> int:
    digest = 0
    for block in blocks:
        numbers, categories = [np.zeros((block.n_rows, 0))], []
        for inputs in features:
            if isinstance(inputs[0], NumberColumn):
                numbers.append(block.numbers[:, [spec.slots[each] for each in inputs]].prod(axis=1, keepdims=True))
            elif sides := [block.categories[spec.slots[each]] for each in inputs if isinstance(each, LevelColumn)]:
                joined = pc.binary_join_element_wise(*(side.levels.take(side.codes) for side in sides), "\x1f")
                categories.append(Coded(np.arange(block.n_rows), joined))
        digest += int(row_hashes(replace(block, numbers=np.hstack(numbers), categories=categories)).sum())
    return digest
