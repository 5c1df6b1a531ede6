"""A model as an ONNX graph over the raw columns, in double precision throughout."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from sparklr import __version__
from sparklr.data.arrays import MISSING
from sparklr.data.spec import Hashed
from sparklr.errors import InputError, listing
from sparklr.export.spellings import spellings, with_no_break_spaces
from sparklr.export.sql import by_position
from sparklr.model.column_types import ColumnType
from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.terms.base import CategoryTerms, NumberTerms, VectorTerms

MARK = b"\x12\x07sparklr"  # the producer's name, as it is serialised at the start of the file
_ML = "ai.onnx.ml"
# Version 4 of the ML operators is the first to look up doubles.
_OPSETS, _IR_VERSION = {"": 19, _ML: 4}, 9
_OUTPUTS = ("prediction", "probability")
_AS_DOUBLES = ("numeric", "boolean")


class _Graph:
    """Values are referred to by name. Anything else given as an operand becomes a constant."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.inputs: dict[str, Any] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in columns):
            self._prefix += "_"

    def column(self, name: str, kind: int = TensorProto.DOUBLE, width: int | None = None) -> str:
        self.inputs[name] = helper.make_tensor_value_info(name, kind, ["rows"] if width is None else ["rows", width])
        return name

    def op(self, kind: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        output = output or f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def look_up(self, value: str, codes: Mapping[Any, int], default: int) -> str:
        keys = np.array(list(codes), object if isinstance(next(iter(codes)), str) else None)
        tables = {"keys_tensor": keys, "values_tensor": np.array(list(codes.values()), np.int64)}
        tables["default_tensor"] = np.array([default], np.int64)
        tensors = {name: numpy_helper.from_array(table) for name, table in tables.items()}
        return self.op("LabelEncoder", value, domain=_ML, **tensors)

    def imputed(self, value: str, mean: float) -> str:
        return self.op("Where", self.op("IsNaN", value), float(mean), value)

    def upright(self, value: str) -> str:
        """From shape (rows,) to (rows, 1)."""
        return self.op("Unsqueeze", value, [1])

    def _constant(self, value: Any) -> str:
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def model(fitted: FittedModel) -> ModelProto:
    scorer = fitted.scorer
    _check(scorer, fitted.read_spec.kinds)
    graph = _Graph(scorer.spec.columns)
    _outcome(graph, scorer, _margin(graph, scorer, fitted.read_spec.kinds))
    outputs = [
        helper.make_tensor_value_info("prediction", TensorProto.INT64, ["rows"]),
        helper.make_tensor_value_info("probability", TensorProto.DOUBLE, ["rows", len(scorer.classes)]),
    ]
    inputs = [graph.inputs[name] for name in scorer.spec.columns]
    built = helper.make_model(
        helper.make_graph(graph.nodes, "logistic regression", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="sparklr",
        producer_version=__version__,
    )
    helper.set_model_props(built, {"format": "1", "classes": json.dumps(scorer.classes.values)})
    return built


def _check(scorer: Scorer, kinds: Mapping[str, str]) -> None:
    for name, types in scorer.level_types.items():
        if kinds[name] == "numeric" and ColumnType.DOUBLE not in types:
            raise InputError(
                f"ONNX cannot express this model: some levels of {name!r} are too large to be told apart as doubles. "
                "Train with that column as text."
            )
    for feature in scorer.spec.vectors:
        if isinstance(feature, Hashed):
            raise InputError(
                f"ONNX cannot express this model: it has no operator that hashes {listing(feature.columns)} as "
                "sparklr does. Train without `hash`, or score with sparklr."
            )
    if taken := [name for name in scorer.spec.columns if name in (*_OUTPUTS, "")]:
        raise InputError(f"ONNX cannot express this model: no input can be named {listing(taken)}. Rename it.")


def _margin(graph: _Graph, scorer: Scorer, kinds: Mapping[str, str]) -> str:
    """Shaped (rows, outputs)."""
    encoder, coef = scorer.encoder, scorer.coef
    addends = []
    if numbers := encoder.placed(NumberTerms):
        values = [graph.upright(value) for _, terms in numbers for value in _number(graph, terms)]
        columns = [start + index for start, terms in numbers for index in range(terms.size)]
        addends.append(graph.op("MatMul", graph.op("Concat", *values, axis=1), coef[:, columns].T))
    places = []  # of each category: a row's place among its levels, and their count
    for spare, (start, category) in enumerate(encoder.placed(CategoryTerms), encoder.starts[-1]):
        places.append((_level_index(graph, category, kinds), category.size))
        table = coef[:, [*range(start, start + category.size), spare]].T
        picked = graph.op("Gather", table, places[-1][0])
        if (times := category.feature.times) is not None:
            picked = graph.op("Mul", picked, graph.upright(graph.imputed(graph.column(times), category.mean)))
        addends.append(picked)
    for index, pairs in scorer.unseen_pairs.items():
        unseen, sides = graph.upright(graph.op("Equal", *places[index])), [places[side] for side in pairs.sides]
        for table, (own, size), other in zip(pairs.tables, sides, sides[::-1], strict=True):
            entry = graph.op("Add", own, graph.op("Where", graph.op("Equal", *other), size + 1, 0))
            addends.append(graph.op("Where", unseen, graph.op("Gather", table.T, entry), 0.0))
    for start, vector in encoder.placed(VectorTerms):
        value = graph.column(vector.feature.name, width=vector.width)
        addends.append(graph.op("MatMul", value, by_position(coef, start, vector).T))
    if scorer.offset is not None:
        addends.append(graph.upright(graph.column(scorer.offset)))
    for name in () if scorer.imputes else scorer.scalar_columns:
        addends.append(graph.upright(graph.op("Where", _is_missing(graph, name, kinds[name]), np.nan, 0.0)))
    return graph.op("Add", reduce(lambda a, b: graph.op("Add", a, b), addends), coef[:, 0])


def _is_missing(graph: _Graph, name: str, kind: str) -> str:
    if kind in _AS_DOUBLES:
        return graph.op("IsNaN", graph.column(name))
    return graph.op("Cast", graph.look_up(graph.column(name, TensorProto.STRING), {MISSING: 1}, 0), to=TensorProto.BOOL)


def _number(graph: _Graph, terms: NumberTerms) -> list[str]:
    given = list(map(graph.column, terms.feature.columns))
    imputed = [graph.imputed(value, mean) for value, mean in zip(given, terms.factor_means, strict=False)]
    product = reduce(lambda a, b: graph.op("Mul", a, b), imputed or given)
    values = [graph.imputed(product, terms.mean)]
    if terms.indicator:
        values.append(graph.op("Cast", graph.op("IsNaN", product), to=TensorProto.DOUBLE))
    return values


def _level_index(graph: _Graph, terms: CategoryTerms, kinds: Mapping[str, str]) -> str:
    """The level's place among those of training, or their count if it is new."""
    parts = zip(*map(terms.split, terms.levels), strict=True)
    keys = zip(terms.feature.keys, parts, strict=True)
    codes = [_codes(graph, key, kinds[key], levels, terms.feature.exact) for key, levels in keys]
    if len(codes) == 1:
        return codes[0][0]
    (first, of_first), (second, of_second) = codes
    base = terms.size + 1
    pairs = {a * base + b: index for index, (a, b) in enumerate(zip(of_first, of_second, strict=True))}
    return graph.look_up(graph.op("Add", graph.op("Mul", first, base), second), pairs, terms.size)


def _codes(graph: _Graph, name: str, kind: str, levels: Sequence[str], exact: bool) -> tuple[str, list[int]]:
    """The code of each row's value, and of each of ``levels``. A new value's is their count."""
    codes = {level: index for index, level in enumerate(levels)}
    if kind in _AS_DOUBLES:
        value = graph.column(name)
        found = graph.look_up(value, _by_number(codes), len(levels))
        found = graph.op("Where", graph.op("IsNaN", value), codes.get(MISSING, len(levels)), found)
    else:
        spelled = codes if exact or kind != "text" else _by_spelling(codes)
        found = graph.look_up(graph.column(name, TensorProto.STRING), spelled, len(levels))
    return found, [codes[level] for level in levels]


def _by_spelling(codes: Mapping[str, int]) -> dict[str, int]:
    return {text: code for level, code in codes.items() for text in (*spellings(level), *with_no_break_spaces(level))}


def _by_number(codes: Mapping[str, int]) -> dict[float, int]:
    spelled = {"true": "1", "false": "0", MISSING: "nan"}
    numbers = {float(spelled.get(level, level)): code for level, code in codes.items()}
    with np.errstate(over="ignore"):
        # A float's level 0.1 arrives widened, as 0.10000000149.
        widened = {float(np.float32(number)): code for number, code in numbers.items() if _is_float32(number)}
    return widened | numbers


def _is_float32(number: float) -> bool:
    return number % 1 > 0 and float(str(np.float32(number))) == number


def _outcome(graph: _Graph, scorer: Scorer, margin: str) -> None:
    op, logits = graph.op, margin
    if scorer.family == "binary":
        logits = op("Mul", margin, [0.0, 1.0])
    elif scorer.family == "ovr":
        tail = op("Log", op("Add", op("Exp", op("Neg", op("Abs", margin))), 1.0))
        logits = op("Sub", op("Min", margin, 0.0), tail)
    # Zero, unless a margin is infinite or NaN.
    broken = op("IsNaN", op("ReduceSum", op("Sub", margin, margin), [1], keepdims=0))
    probability = op("Where", graph.upright(broken), np.nan, op("Softmax", logits, axis=1), output="probability")
    if len(scorer.classes) == 2:
        reached = op("GreaterOrEqual", op("Gather", probability, 1, axis=1), scorer.cutoff)
        op("Where", broken, -1, op("Cast", reached, to=TensorProto.INT64), output="prediction")
    else:
        withheld = op("Less", op("ReduceMax", probability, [1], keepdims=0), scorer.cutoff)
        op("Where", op("Or", broken, withheld), -1, op("ArgMax", probability, axis=1, keepdims=0), output="prediction")
