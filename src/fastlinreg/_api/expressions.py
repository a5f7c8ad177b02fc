"""The machinery of ``fastlinreg.polars``: expressions that hand many groups to one call of a fit.

Polars would call a Python function once for each group, which is slow, or else on arbitrary slices
of the rows, which is wrong. So each input column is first imploded: every group becomes one item of
a list column. An elementwise function of those lists then receives whole groups, as many at a time
as Polars likes.

The lists travel as the fields of one struct. A field's name records where it came from, as
"<argument> <place> <column>". For example, "X 1 price" is the second item of X. ``Call`` builds the
struct and the expression. ``GroupBatch`` turns a struct back into a flat frame for the fit.

A lazy query must know the result's type before it has any rows. That comes from a *trial run* on
one group of missing values.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from .._core import empty_series
from .._core.caching import cached_property
from .._core.checks import quoted
from .._core.constraints import read_bounds
from .._core.penalties import DEFAULT_FOLDS
from .._core.terms import distinct_names
from .._core.time_units import read_time_unit
from .._core.typing import AnyArray
from .._result.fit import Fit
from .fit import fit
from .groups import fit_groups
from .row_options import follows_the_problems, labels_the_rows

_ARRAY_FUNCTIONS = "fastlinreg.fit_groups or fit_rolling"
# The options that an expression cannot take, each with what to do instead.
_REFUSED = {
    "groups": "put the expression in group_by().agg or over",
    "data": "names are those of the frame that evaluates the expression",
    "path": f"an expression has one fit for each group or row; use {_ARRAY_FUNCTIONS}",
}
_KEY = "over"  # stands for the argument in the name of a field that is a key of ``over``
_MATCHED = "*"  # follows the place in the name of a field that a selector matched

Compute = Callable[["GroupBatch"], pl.Series]


class _Column(NamedTuple):
    """A field of the struct that carries the rows. A selector stands for any number of them."""

    expression: pl.Expr
    name: str  # of the field; for a selector, only the part before the column's name
    is_single: bool  # False for a selector


@dataclass(frozen=True)
class Call:
    """The arguments of one expression: its columns, and the options that are not columns."""

    columns: list[_Column]
    options: dict[str, Any]

    @classmethod
    def of(cls, X: Any, y: Any, options: dict[str, Any]) -> "Call":
        """Sort the arguments into columns and options, and refuse those that cannot work here."""
        columns, others = {"X": X, "y": y}, {}
        for name, value in options.items():
            if name in _REFUSED and value is not None and value is not False:
                raise TypeError(f"{name}= is not for expressions: {_REFUSED[name]}")
            if follows_the_problems(value):
                raise TypeError(
                    f"{name}=each(...) is not for expressions, whose groups come in any order; "
                    f"use {_ARRAY_FUNCTIONS}"
                )
            if labels_the_rows(name, value) or (name == "weights" and value is not None):
                columns[name] = value
            elif isinstance(value, pl.Expr):
                raise TypeError(f"{name} is the same for all rows, and cannot be an expression")
            elif name not in _REFUSED:
                others[name] = value
        fields = [
            _read_column(item, name, at)
            for name, value in columns.items()
            for at, item in enumerate(value if isinstance(value, list | tuple) else [value])
        ]
        return cls(fields, others)

    @property
    def rows(self) -> pl.Expr:
        """The struct that carries the rows, with one list for each group in each field."""
        # One list of structs would be simpler, but Polars gathers its fields on one thread.
        return pl.struct(column.expression.implode() for column in self.columns)

    @property
    def has_selectors(self) -> bool:
        return not all(column.is_single for column in self.columns)

    def for_each_group(self, compute: Compute) -> pl.Expr:
        """Build an expression with one value for each group. ``compute`` skips the empty groups."""
        return self._aware_of_keys(
            lambda call: call._map_groups(lambda batch: batch.with_empty_groups(compute(batch)))
        )

    def for_each_row(self, compute: Compute, dtype: Any = None) -> pl.Expr:
        """Build an expression with one value for each row, of type ``dtype`` if that is known."""

        def build(call: Call) -> pl.Expr:
            listed = call._map_groups(
                lambda batch: batch.as_lists(compute(batch)), dtype and pl.List(dtype)
            )
            return listed.explode(empty_as_null=False, keep_nulls=False)

        return self._aware_of_keys(build)

    def _aware_of_keys(self, build: Callable[["Call"], pl.Expr]) -> pl.Expr:
        """Build the expression so that ``over`` can keep its keys out of the selectors."""
        if not self.has_selectors:
            return build(self)
        return _WithSelectors.of(lambda keys: build(Call(self.columns + keys, self.options)))

    def _map_groups(self, compute: Compute, dtype: Any = None) -> pl.Expr:
        """Apply ``compute`` to batches of whole groups. It returns one item for each group."""

        # Bounds depend on the terms that selectors will match, and Polars hides any error while
        # it infers a type. So trials get a bound that fits any terms, with the same result type.
        trial_options = self.options
        if self.has_selectors and read_bounds(self.options.get("bounds"), "bounds"):
            trial_options = self.options | {"bounds": (None, np.finfo(float).max)}

        def nulls(groups: pl.Series) -> pl.Series:
            return _trial_run(compute, groups.struct.fields, trial_options).clear(len(groups))

        def evaluate(groups: pl.Series) -> pl.Series:
            batch = GroupBatch(groups, self.options)
            return compute(batch) if len(batch.frame) else nulls(groups)

        names = [column.name for column in self.columns if not column.name.startswith(_KEY)]
        if dtype is None and not self.has_selectors:
            dtype = _trial_run(compute, names, self.options).dtype
        if dtype is not None:
            return self.rows.map_batches(evaluate, dtype, is_elementwise=True)

        # The result's fields depend on what the selectors match, and Polars expands those by
        # context: agg leaves out the keys. So a first step appends an empty result, whose type
        # Polars infers in that context, and a second step of the same type fills it.
        def append_nulls(groups: pl.Series) -> pl.Series:
            return pl.DataFrame({"rows": groups, "result": nulls(groups)}).to_struct()

        def fill(pairs: pl.Series) -> pl.Series:
            groups = pairs.struct.field("rows")
            return pl.DataFrame({"rows": groups, "result": evaluate(groups)}).to_struct()

        _trial_run(compute, names, trial_options)  # check the options now, while errors show
        typed = self.rows.map_batches(append_nulls, is_elementwise=True)
        return typed.map_batches(fill, pl.self_dtype(), is_elementwise=True).struct.field("result")


class _WithSelectors(pl.Expr):
    """An expression whose selectors leave out the keys of ``over``, as they do those of ``agg``.

    Polars would let them match the keys, and tells a function nothing of its groups. So ``over``
    builds the expression again, with its keys as further columns.
    """

    _build: Callable[[list[_Column]], pl.Expr] | None = None  # a pickle does not keep this

    @classmethod
    def of(cls, build: Callable[[list[_Column]], pl.Expr]) -> "_WithSelectors":
        expression = cls()
        vars(expression).update(vars(build([])), _build=build)
        return expression

    def alias(self, name: str) -> pl.Expr:
        if (build := self._build) is None:
            return super().alias(name)
        return self.of(lambda keys: build(keys).alias(name))

    def over(self, partition_by: Any = None, *more: Any, **options: Any) -> pl.Expr:
        if self._build is None:
            return super().over(partition_by, *more, **options)
        is_one = isinstance(partition_by, str | pl.Series) or not isinstance(partition_by, Iterable)
        given = [*([partition_by] if is_one else partition_by), *more]
        # A computed key, such as a date's year, does not make its column constant in a group.
        keys = [
            _read_column(key, _KEY, at)
            for at, key in enumerate(given)
            if isinstance(key, str) or (isinstance(key, pl.Expr) and key.meta.is_column_selection())
        ]
        return self._build(keys).over(*given, **options)


def _trial_run(compute: Compute, fields: list[str], options: dict[str, Any]) -> pl.Series:
    """Compute one group of missing values, which checks the options and shows the result's type."""
    options = options | {"missing": "drop"}
    # The trial has no dates, so time_unit is checked apart. It has enough rows for folds and lags.
    read_time_unit(options.pop("time_unit", None), "time_unit")
    counts = [
        int(options[name]) for name in ("cv", "lags") if isinstance(options.get(name), Integral)
    ]
    labels = np.arange(max([DEFAULT_FOLDS, *counts]))
    rows = {field: labels if field.startswith("cv ") else labels * np.nan for field in fields}
    with empty_series.expected():
        return compute(
            GroupBatch(pl.DataFrame(rows).select(pl.all().implode()).to_struct(), options)
        )


def _read_column(value: Any, what: str, place: int) -> _Column:
    """Turn item number ``place`` of the argument ``what`` into a named field of the struct."""
    if not isinstance(value, str | pl.Expr):
        raise TypeError(
            f"{what} must be the name of a column or an expression, got {type(value).__name__}"
        )
    expression, prefix = pl.col(value) if isinstance(value, str) else value, f"{what} {place} "
    meta = expression.meta
    name = None if meta.has_multiple_outputs() else meta.output_name(raise_if_undetermined=False)
    if name is None:
        prefix = f"{what} {place}{_MATCHED} "
        return _Column(expression.name.prefix(prefix), prefix, is_single=False)
    return _Column(expression.alias(prefix + name), prefix + name, is_single=True)


def _without_keys(lists: pl.DataFrame) -> pl.DataFrame:
    """Drop the keys of ``over``, and the same columns where a selector matched them."""
    fields = {field: field.split(" ", 2) for field in lists.columns}
    keys = {name for argument, _, name in fields.values() if argument == _KEY}
    return lists.drop(
        field
        for field, (argument, place, name) in fields.items()
        if name in keys and (argument == _KEY or place.endswith(_MATCHED))
    )


def _flatten(lists: pl.DataFrame) -> tuple[pl.DataFrame, AnyArray]:
    """Explode list columns into a frame of rows, and return it with the size of each group.

    A list of length 1, as a literal or an aggregate gives, is repeated for all rows of its group.
    """
    own = [column.list.len().fill_null(0).to_numpy().astype(np.int64) for column in lists]
    sizes = reduce(lambda a, b: np.where(a == 1, b, a), own)
    columns = []
    for column, lengths in zip(lists, own, strict=True):
        values = column.explode(empty_as_null=False, keep_nulls=False)
        if (differs := lengths != sizes).any():
            if len(wrong := np.flatnonzero(differs & (lengths != 1))):
                argument, _, name = column.name.split(" ", 2)
                raise ValueError(
                    f"{argument} (column {quoted(name)}) has {lengths[wrong[0]]} rows where "
                    f"another column has {sizes[wrong[0]]}; filter all of them alike"
                )
            repeats = np.repeat(np.where(differs, sizes, 1), lengths)
            values = values.gather(np.repeat(np.arange(len(values)), repeats))
        columns.append(values)
    return pl.DataFrame(columns), sizes


class GroupBatch:
    """Some whole groups, as one frame in which each group's rows are adjacent.

    ``X``, ``y`` and the row options in ``options`` are names of columns of ``frame``. With several
    groups, the column named by ``key`` numbers them.
    """

    def __init__(self, groups: pl.Series, options: dict[str, Any]) -> None:
        self.frame, self.sizes = _flatten(_without_keys(groups.struct.unnest()))
        # Give the columns back their own names, made distinct, and sort those by argument.
        fields = [field.split(" ", 2) for field in self.frame.columns]
        *self.frame.columns, self.key = distinct_names([*(name for *_, name in fields), "group"])
        names: dict[str, list[str]] = {}
        for (argument, *_), name in zip(fields, self.frame.columns, strict=True):
            names.setdefault(argument, []).append(name)
        if len(names.get("y", ())) != 1:
            raise ValueError(
                f"y must be one column, got {quoted(names.get('y', []))}; "
                "make an expression for each"
            )
        self.X, self.y = names.pop("X", []), names.pop("y")[0]
        columns = {option: own if own[1:] else own[0] for option, own in names.items()}
        self.options: dict[str, Any] = options | columns
        self.is_grouped = len(self.sizes) != 1
        if self.is_grouped:
            self.frame = self.frame.with_columns(self._keys.alias(self.key))

    @cached_property
    def _keys(self) -> pl.Series:
        return pl.Series(np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes))

    @property
    def rows(self) -> dict[str, Any]:
        """The keywords ``data`` and, if there are several groups, ``groups``."""
        return {"data": self.frame} | ({"groups": self.key} if self.is_grouped else {})

    def fit(self) -> Fit:
        function: Any = fit_groups if self.is_grouped else fit
        result: Fit = function(self.X, self.y, **self.rows, **self.options)
        return result

    def with_empty_groups(self, values: pl.Series) -> pl.Series:
        """Given a value for each group that has rows, insert a null for each other group."""
        if (has_rows := self.sizes > 0).all():
            return values
        return values.gather(pl.Series(np.cumsum(has_rows) - 1).set(pl.Series(~has_rows), None))

    def as_lists(self, values: pl.Series) -> pl.Series:
        """Gather a value for each row into a list for each group."""
        if not self.is_grouped:
            return values.implode()
        frame = pl.DataFrame({"key": self._keys.set_sorted(), "values": values})
        return self.with_empty_groups(
            frame.group_by("key", maintain_order=True).agg("values")["values"]
        )


def as_struct(
    result: Fit, stats: str | Sequence[str] | None, level: float, prefix: str
) -> pl.Series:
    """Pack the columns of ``Fit.to_frame`` into a struct, without the group or row number."""
    frame: pl.DataFrame = result.to_frame(stats=stats, level=level, prefix=prefix, library="polars")
    return frame[:, len(result.shape) :].to_struct()
