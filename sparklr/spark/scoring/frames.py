"""Adding predictions to a DataFrame. One of three routes finds the margins, and SQL does the rest."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparklr.data.inputs import VectorColumn
from sparklr.export import sql
from sparklr.export.sql_text import NAN, column
from sparklr.model.explanation import FoundReasons, Reasons
from sparklr.model.fitted import ReadSpec
from sparklr.model.margins import margin_rows
from sparklr.model.scorer import Scorer
from sparklr.spark.compat import jvm_model
from sparklr.spark.scoring.plan import REASONS_COLUMN, REASONS_TYPE, ScoringPlan
from sparklr.spark.selection import Selection, arrow_column, is_vector
from sparklr.spark.session import is_connect
from sparklr.spark.shipping import ship
from sparklr.terms.ops import Positions, inputs_of

# SQL searches levels one by one, and spells out every product. Beyond these counts, NumPy is faster.
_SQL_LEVELS = 1_000
_SQL_PRODUCTS = 500
# Beyond this count, the Java method that Spark generates for a whole stage may be too long for the JIT compiler.
_FUSED_PRODUCTS = 25
# MLlib's model is dense, and travels with every stage.
_MLLIB_COEFFICIENTS = 1 << 21


@dataclass(frozen=True)
class Scored:
    """A table with working columns after its own."""

    frame: DataFrame
    outcome: str  # the struct of prediction and probability
    unseen: dict[str, str]  # for each category, the SQL condition that a row's level is new
    missing: dict[str, str]  # for each column that is not a vector, the condition that a row has no value
    names: list[str]  # of the table's own columns
    renamed: bool
    reasons: str | None  # the list of each row's reasons, if those were asked for

    def finished(self, frame: DataFrame) -> DataFrame:
        """Replace the working columns of ``frame``, which is this one or an observed copy, by the outputs."""
        working = self.frame.columns[len(self.names) :]
        outputs = {name: f"{self.outcome}.{name}" for name in ("prediction", "probability")}
        outputs |= {} if self.reasons is None else {REASONS_COLUMN: self.reasons}
        frame = frame.selectExpr("*", *(f"{value} as {name}" for name, value in outputs.items())).drop(*working)
        return frame.toDF(*self.names, *outputs) if self.renamed else frame


@dataclass(frozen=True)
class _Table:
    frame: DataFrame
    sql: dict[str, str]  # how to refer to each of the model's columns
    types: dict[str, T.DataType]
    prefix: str  # which no column's name starts with


_Margins = tuple[DataFrame, str, dict[str, str]]  # a frame, and over it the SQL of the margin and of `unseen`


def scored(plan: ScoringPlan) -> Scored:
    """Add the working columns by the fastest route that suits the model. No job is run on the data."""
    scorer, kinds, selection = plan.fitted.scorer, plan.fitted.read_spec.kinds, plan.selection
    table, renamed = _table(selection, scorer.spec.columns)
    if plan.reasons is not None:
        frame, margin, unseen = _by_numpy(scorer, table, plan.reasons)
    elif _suits_sql(scorer, kinds, selection):
        frame, margin, unseen = _by_sql(scorer, plan.fitted.read_spec, table)
    else:
        frame, margin, unseen = _by_mllib(scorer, table) or _by_numpy(scorer, table)
    name, outcome = f"{table.prefix}margin", f"{table.prefix}outcome"
    frame = frame.selectExpr("*", f"{margin} as {name}").selectExpr("*", f"{sql.outcome(scorer, name)} as {outcome}")
    missing = {name: sql.missing(table.sql[name], _is_floating(table.types[name])) for name in scorer.scalar_columns}
    reasons = None if plan.reasons is None else f"{table.prefix}scores.{REASONS_COLUMN}"
    return Scored(frame, outcome, unseen, missing, selection.names, renamed, reasons)


def _is_floating(data_type: T.DataType) -> bool:
    return isinstance(data_type, T.FloatType | T.DoubleType)


def _table(selection: Selection, columns: list[str]) -> tuple[_Table, bool]:
    folded, prefix = [name.casefold() for name in selection.names], "_sparklr_"
    while any(name.startswith(prefix) for name in folded):
        prefix += "_"
    # Renaming is a last resort, as the caller's own references, such as df["x"], do not outlive it.
    renamed = len(set(folded)) < len(folded) or any("${" in name for name in columns)
    fields = {name: selection.field(name) for name in columns}
    names = {name: f"c{selection.position(name)}" if renamed else column(fields[name].name) for name in columns}
    frame = selection.by_position() if renamed else selection.frame
    return _Table(frame, names, {name: field.dataType for name, field in fields.items()}, prefix), renamed


def _suits_sql(scorer: Scorer, kinds: Mapping[str, str], selection: Selection) -> bool:
    encoder = scorer.encoder
    small = sum(group.size for group in encoder.unseen_columns) <= _SQL_LEVELS and _n_products(scorer) <= _SQL_PRODUCTS
    as_trained = all(selection.kind(name) == kinds[name] for each in scorer.spec.categories for name in each.columns)
    as_trained &= all(selection.sql_type(name) == "float" for name in scorer.float32_levels)
    return small and as_trained and not scorer.spec.vectors and all(map(sql.lists_every_spelling, encoder.look_ups))


def _n_products(scorer: Scorer) -> int:
    return len(scorer.coef) * sum(1 for term in scorer.encoder.terms for _ in inputs_of(term.groups[0]))


def _by_sql(scorer: Scorer, read_spec: ReadSpec, table: _Table) -> _Margins:
    lowering = sql.Lowering(scorer, read_spec, table.sql.__getitem__, table.prefix)
    frame, margin = table.frame, lowering.margin
    # Looking for no-break spaces in a column takes as much code as one more product.
    n_texts = sum(read_spec.kinds.get(category.name) == "text" for category in scorer.spec.categories)
    if _n_products(scorer) + n_texts > _FUSED_PRODUCTS:
        name, value = next(iter(lowering.stages[0].items()))
        lowering.stages[0][name], margin = _unfused(value), _unfused(margin)
    for values in filter(None, lowering.stages):
        frame = frame.selectExpr("*", *(f"{value} as {table.prefix}{name}" for name, value in values.items()))
    return frame, margin, {group.name: lowering.is_unseen(group.index) for group in scorer.encoder.unseen_columns}


def _unfused(value: str) -> str:
    """Wrap a value in a sort, which has no generated code, so that Spark compiles this step alone, in short methods."""
    return f"if(array_sort(array(true))[0], {value}, null)"


def _by_mllib(scorer: Scorer, table: _Table) -> _Margins | None:
    """Score a single Vector column with MLlib's own model. Return None for any other model, or on Spark Connect."""
    if len(scorer.encoder.groups) != 1 or scorer.offset is not None or not scorer.encoder.placed(Positions):
        return None
    [(span, group)] = scorer.encoder.placed(Positions)
    is_small, spark = group.width * len(scorer.coef) <= _MLLIB_COEFFICIENTS, table.frame.sparkSession
    is_column = isinstance(group.vector, VectorColumn) and is_vector(table.types[group.vector.name])
    if not (is_small and is_column) or is_connect(spark):
        return None
    binary = scorer.family.one_output
    if (model := jvm_model(spark, group.by_position(scorer.coef[:, span]), scorer.coef[:, 0], not binary)) is None:
        return None
    from pyspark.ml.functions import array_to_vector, vector_to_array

    features, raw = f"{table.prefix}features", f"{table.prefix}raw"
    model.setFeaturesCol(features).setRawPredictionCol(raw).setProbabilityCol("").setPredictionCol("")
    # MLlib fails on a null vector, but carries NaN through to the margin. As a constant, the stand-in would
    # be spelled out in the plan.
    vector = table.sql[group.vector.name]
    unusable = array_to_vector(F.expr(f"array_repeat(if({vector} is null, {NAN}, 0D), {group.width})"))
    frame = model.transform(table.frame.withColumn(features, F.coalesce(vector, unusable)))
    return frame.withColumn(raw, vector_to_array(F.col(raw))), f"{raw}[1]" if binary else raw, {}


def _by_numpy(scorer: Scorer, table: _Table, reasons: Reasons | None = None) -> _Margins:
    ship(table.frame.sparkSession)
    columns, name = scorer.spec.columns, f"{table.prefix}scores"
    flags = {group.name: f"unseen{index}" for index, group in enumerate(scorer.encoder.unseen_columns)}
    returned = T.StructType().add("margin", T.ArrayType(T.DoubleType()))
    for flag in flags.values():
        returned.add(flag, T.BooleanType())
    if reasons is not None:
        returned.add(REASONS_COLUMN, REASONS_TYPE)

    fields = returned.names

    def margins(rows: pa.Array) -> pa.Array:
        found = None if reasons is None else FoundReasons(reasons)
        scores = margin_rows(scorer, pa.RecordBatch.from_arrays(rows.flatten(), columns), found)
        return scores if found is None else pa.StructArray.from_arrays([*scores.flatten(), found.joined()], fields)

    frame = _with_arrow_column(table.frame, name, margins, _features(table), returned)
    margin = f"{name}.margin[0]" if scorer.family.one_output else f"{name}.margin"
    return frame, margin, {feature: f"{name}.{flag}" for feature, flag in flags.items()}


def _features(table: _Table) -> Column:
    if not any(map(is_vector, table.types.values())):
        return F.expr(f"struct({', '.join(f'{name} as v{index}' for index, name in enumerate(table.sql.values()))})")
    crossing = [arrow_column(F.col(table.sql[name]), data_type) for name, data_type in table.types.items()]
    return F.struct(*(value.alias(f"v{index}") for index, value in enumerate(crossing)))


def _with_arrow_column(
    frame: DataFrame, name: str, function: Callable[[pa.Array], pa.Array], argument: Column, returned: T.DataType
) -> DataFrame:
    arrow_udf: Any = getattr(F, "arrow_udf", None)
    if arrow_udf is not None:
        return frame.select("*", arrow_udf(function, returned)(argument).alias(name))

    # Before Spark 4.1, a function on columns needs pandas on the executors, so whole rows cross instead.
    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            *kept, last = batch.columns
            yield pa.RecordBatch.from_arrays([*kept, function(last)], batch.schema.names)

    # Spark 3.5's `mapInArrow` looks its columns up by name, which fails on dots, backticks and repeats.
    schema = T.StructType([*frame.schema.fields, T.StructField(name, returned)])
    by_position = frame.select("*", argument).toDF(*(f"c{index}" for index in range(len(schema))))
    return by_position.mapInArrow(each, schema)
