"""A model as an ONNX graph over the raw columns, in double precision throughout."""

import json
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from sparklr import __version__
from sparklr.data.arrays import MISSING
from sparklr.data.inputs import HashedInput, NumberColumn, TimePart
from sparklr.data.kinds import Kind
from sparklr.errors import InputError, listing
from sparklr.export.spellings import spellings, with_no_break_spaces
from sparklr.model.column_types import ColumnType
from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.terms.ops import (
    Bucket,
    Cross,
    Function,
    Impute,
    Index,
    Indicators,
    Interpolate,
    IsInvalid,
    IsMissing,
    IsUnseen,
    LookUp,
    Multiply,
    Named,
    Positions,
    Scalar,
    Value,
)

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

    def column(self, name: str, kind: int = TensorProto.DOUBLE, width: int | str | None = None) -> str:
        declared = helper.make_tensor_value_info(name, kind, ["rows"] if width is None else ["rows", width])
        if self.inputs.setdefault(name, declared) != declared:
            raise InputError(f"ONNX cannot express this model: it reads {name!r} both as a number and as text.")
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

    def upright(self, value: str) -> str:
        """Reshape (rows,) to (rows, 1)."""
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
        if isinstance(feature, HashedInput):
            raise InputError(
                f"ONNX cannot express this model: it has no operator that hashes {listing(feature.columns)} as "
                "sparklr does. Export it to sql or mlflow, or train with those columns as categories."
            )
    if maps := [name for name, kind in kinds.items() if kind in (Kind.NAMED_NUMBERS, Kind.NAMED_LEVELS)]:
        raise InputError(f"ONNX cannot express this model: a tensor cannot hold the map {maps[0]!r}. Export it to sql.")
    if taken := [name for name in scorer.spec.columns if name in (*_OUTPUTS, "")]:
        raise InputError(f"ONNX cannot express this model: no input can be named {listing(taken)}. Rename it.")


class _Lowering:
    """The operations in ONNX. Each returns the name of a value that has one entry for each row."""

    def __init__(self, graph: _Graph, kinds: Mapping[str, str]) -> None:
        self.graph, self.kinds = graph, kinds
        self._indices: dict[Index, str] = {}

    def scalar(self, op: Scalar) -> str:
        graph = self.graph
        match op:
            case NumberColumn(name):
                return graph.column(name)
            case Function("clip", value, (low, high)):
                given = self.scalar(value)
                raised = graph.op("Where", graph.op("Less", given, low), low, given)
                return graph.op("Where", graph.op("Greater", given, high), high, raised)
            case Function("log1p", value):
                # Dividing by the sum as it was rounded keeps the digits of a small value.
                given = self.scalar(value)
                total = graph.op("Add", given, 1.0)
                scaled = graph.op("Mul", graph.op("Log", total), graph.op("Div", given, graph.op("Sub", total, 1.0)))
                return graph.op("Where", graph.op("Equal", total, 1.0), given, scaled)
            case Function("minus", value, (constant,)):
                return graph.op("Sub", self.scalar(value), constant)
            case Function(function, value):
                return graph.op(function.title(), self.scalar(value))
            case IsInvalid(value, bound, inclusive):
                given = self.scalar(value)
                below = graph.op("Less" if inclusive else "LessOrEqual", given, -np.inf if bound is None else bound)
                return graph.op("Cast", graph.op("Or", below, graph.op("Equal", given, np.inf)), to=TensorProto.DOUBLE)
            case Impute(value, fill):
                given = self.scalar(value)
                return graph.op("Where", graph.op("IsNaN", given), float(fill), given)
            case IsMissing(value):
                return graph.op("Cast", graph.op("IsNaN", self.scalar(value)), to=TensorProto.DOUBLE)
            case Multiply(factors):
                return reduce(partial(graph.op, "Mul"), map(self.scalar, factors))
            case IsUnseen(index):
                return graph.op("Cast", graph.op("Equal", self.index(index), index.size), to=TensorProto.DOUBLE)

    def index(self, op: Index) -> str:
        if op not in self._indices:
            self._indices[op] = (
                self._cross(op)
                if isinstance(op, Cross)
                else self._bucket(op)
                if isinstance(op, Bucket)
                else self._look_up(op)
            )
        return self._indices[op]

    def addend(self, group: Indicators | Positions | Named | Interpolate, coef: np.ndarray) -> str:
        """Return the group's part of the margin, shaped (rows, outputs)."""
        graph = self.graph
        if isinstance(group, Positions):
            return graph.op("MatMul", graph.column(group.vector.name, width=group.width), group.by_position(coef).T)
        if isinstance(group, Named):
            return self._set(group, coef)
        if isinstance(group, Interpolate):
            knots = group.knots
            value = self.scalar(Function("clip", group.value, (knots[0], knots[-1])))  # type: ignore[arg-type]
            left = self._interval(value, knots[1:-1])
            along = graph.op(
                "Div", graph.op("Sub", value, graph.op("Gather", knots, left)), graph.op("Gather", np.diff(knots), left)
            )
            rise = graph.op("Mul", graph.op("Gather", np.diff(coef).T, left), graph.upright(along))
            return graph.op("Add", graph.op("Gather", coef.T, left), rise)
        picked = graph.op("Gather", coef.T, self.index(group.index))
        return picked if group.slope is None else graph.op("Mul", picked, graph.upright(self.scalar(group.slope.value)))

    def _set(self, group: Named, coef: np.ndarray) -> str:
        """The input has a row of texts for each row, padded with any that is no level. A repeat counts once."""
        graph, name = self.graph, group.column.name
        levels = _by_spelling({level: place for place, level in enumerate(group.levels.to_pylist())})
        places = graph.look_up(graph.column(name, TensorProto.STRING, f"{name} entries"), levels or {"": 0}, group.size)
        shape = graph.op("Concat", graph.op("Shape", places, end=1), [group.size + 1], axis=0)
        ones = graph.op("Expand", 1.0, graph.op("Shape", places))
        present = graph.op("ScatterElements", graph.op("Expand", 0.0, shape), places, ones, axis=1)
        return graph.op("MatMul", present, np.pad(coef, ((0, 0), (0, 1))).T)

    def _interval(self, value: str, edges: np.ndarray) -> str:
        graph = self.graph
        reached = graph.op("GreaterOrEqual", graph.upright(value), np.append(edges, np.nan))
        return graph.op("ReduceSum", graph.op("Cast", reached, to=TensorProto.INT64), [1], keepdims=0)

    def _bucket(self, op: Bucket) -> str:
        graph, value = self.graph, self.scalar(op.value)
        interval = graph.op("Where", graph.op("IsNaN", value), len(op.edges) + 1, self._interval(value, op.edges))
        return graph.op("Gather", op.places.astype(np.int64), interval)

    def _time_part(self, source: TimePart) -> str:
        """The input is in seconds since 1970."""
        op = self.graph.op

        def whole(value: str, unit: float) -> str:
            return op("Floor", op("Div", value, unit))

        def cycle(value: str, length: float) -> str:
            return op("Sub", value, op("Mul", whole(value, length), length))

        seconds = self.graph.column(source.column)
        if source.part == "hour":
            return cycle(whole(seconds, 3600.0), 24.0)
        if source.part == "weekday":
            return op("Add", cycle(op("Add", whole(seconds, 86400.0), 3.0), 7.0), 1.0)
        # The calendar repeats every 400 years, so a table of one cycle's months gives any day's.
        starts = np.arange(4800).astype("M8[M]").astype("M8[D]").astype(float)
        day = cycle(whole(seconds, 86400.0), 146097.0)
        guess = op(
            "Cast", op("Where", op("IsNaN", day), 0.0, whole(op("Add", day, 15.0), 146097 / 4800)), to=TensorProto.INT64
        )
        early = op("Cast", op("Less", day, op("Gather", np.append(starts, 146097.0), guess)), to=TensorProto.INT64)
        month = op("Cast", op("Mod", op("Sub", guess, early), 12), to=TensorProto.DOUBLE)
        return op("Where", op("IsNaN", day), day, op("Add", month, 1.0))

    def _cross(self, op: Cross) -> str:
        graph, key = self.graph, self.index(op.factors[0])
        for factor, radix in zip(op.factors[1:], op.radices[1:], strict=True):
            key = graph.op("Add", graph.op("Mul", key, radix), self.index(factor))
        return graph.look_up(key, {cell: place for place, cell in enumerate(op.keys.tolist())}, op.size)

    def _look_up(self, op: LookUp) -> str:
        graph, kind = self.graph, self.kinds[op.column.columns[0]]
        places = {level: place for place, level in enumerate(op.levels.to_pylist())}
        if kind in _AS_DOUBLES or isinstance(op.column, TimePart):
            value = self._time_part(op.column) if isinstance(op.column, TimePart) else graph.column(op.name)
            place = graph.look_up(value, _by_number(places), op.size)
            return graph.op("Where", graph.op("IsNaN", value), places.get(MISSING, op.size), place)
        spelled = places if op.column.exact or kind != "text" else _by_spelling(places)
        return graph.look_up(graph.column(op.name, TensorProto.STRING), spelled, op.size)


def _margin(graph: _Graph, scorer: Scorer, kinds: Mapping[str, str]) -> str:
    """Return the margin, shaped (rows, outputs)."""
    lowering, values, slopes, addends = _Lowering(graph, kinds), [], [], []
    for group, coef in scorer.addends():
        if isinstance(group, Value):
            values.append(graph.upright(lowering.scalar(group.value)))
            slopes.append(coef)
        else:
            addends.append(lowering.addend(group, coef))
    if values:
        addends.append(graph.op("MatMul", graph.op("Concat", *values, axis=1), np.hstack(slopes).T))
    if scorer.offset is not None:
        addends.append(graph.upright(graph.column(scorer.offset)))
    unscorable = [graph.op("Greater", lowering.scalar(check), 0.0) for check in scorer.checks]
    unscorable += [
        _is_missing(graph, name) for name in scorer.scalar_columns if not scorer.imputes and kinds[name] != Kind.SET
    ]
    addends += [graph.upright(graph.op("Where", rows, np.nan, 0.0)) for rows in unscorable]
    return graph.op("Add", reduce(partial(graph.op, "Add"), addends), scorer.coef[:, 0])


def _is_missing(graph: _Graph, name: str) -> str:
    if graph.inputs[name].type.tensor_type.elem_type == TensorProto.DOUBLE:
        return graph.op("IsNaN", graph.column(name))
    return graph.op("Cast", graph.look_up(graph.column(name, TensorProto.STRING), {MISSING: 1}, 0), to=TensorProto.BOOL)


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
    if scorer.family.one_output:
        logits = op("Mul", margin, [0.0, 1.0])
    elif scorer.family.sigmoid_first:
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
