"""The machinery of ``fastlinreg.polars``: expressions that hand many groups to one call of a fit.

Polars would call a Python function once for each group, which is slow, or else on arbitrary slices
of the rows, which is wrong. So each input column is first imploded: every group becomes one item of
a list column. An elementwise function of those lists then receives whole groups, as many at a time
as Polars likes.

The lists travel as the fields of one struct. A field's name records where it came from, as
"<argument> <place> <column>". For example, "X 1 price" is the second item of X. ``Call`` builds the
struct and the expression. ``GroupBatch`` turns a struct back into a flat frame for the fit.

Gathering groups into lists costs more than fitting them. So where an expression gives a value for
each row, ``over`` does not let Polars group the rows. Its keys become further fields, each list is
then a whole column, which takes no copy, and fastlinreg's own grouping finds the groups.

A lazy query must know the result's type before it has any rows. That comes from a *trial run* on
one group of missing values.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
from .._core.typing import AnyArray, RowIndex
from .._data.arguments import read_design
from .._data.frames import Series
from .._data.keys.codes import encode_keys
from .._data.keys.groups import RowContext
from .._result import observed, prediction
from .._result.fit import Fit
from .._result.new_data import read_points
from .._result.points import Points
from .fit import fit
from .groups import fit_groups
from .row_options import INSTRUMENTS, follows_the_problems, labels_the_rows

_ARRAY_FUNCTIONS = "fastlinreg.fit_groups or fit_rolling"
# The options that an expression cannot take, each with what to do instead.
_REFUSED = {
    "groups": "put the expression in group_by().agg or over",
    "data": "names are those of the frame that evaluates the expression",
    "path": f"an expression has one fit for each group or row; use {_ARRAY_FUNCTIONS}",
    **dict.fromkeys(INSTRUMENTS, "pass the frame to fastlinreg.fit or fit_groups as data="),
}
# These two stand for the argument in the name of a field that holds a key of ``over``.
_BY = "by"  # a key by which the batch groups its rows
_HIDDEN = "over"  # a key that selectors must leave out
_MATCHED = "*"  # follows the place in the name of a field that a selector matched
# Besides integers, the types of key that fastlinreg groups exactly as Polars does.
_PLAIN_KEYS = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime, pl.Duration)

Compute = Callable[["GroupBatch"], pl.Series]


class _Column(NamedTuple):
    """A field of the struct that carries the rows. A selector stands for any number of them."""

    expression: pl.Expr
    name: str  # of the field; for a selector, only the part before the column's name
    is_elementwise: bool  # True if its values are the same within groups as in the whole frame
    is_single: bool  # False for a selector


@dataclass(frozen=True)
class Call:
    """The arguments of one expression: its columns, and the options that are not columns."""

    columns: list[_Column]
    options: dict[str, Any]
    taken: tuple[str, ...] = ()  # the fields of the resulting struct that the query takes, if known
    # The type that a trial run gave for each ``taken``. Copies of a call share this dict.
    trial_types: dict[tuple[str, ...], Any] = field(default_factory=dict)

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

        def build(call: Call) -> pl.Expr:
            return call._map_groups(lambda batch: batch.with_empty_groups(compute(batch)))

        return _Regression.of(self, build, can_group=False)

    def for_each_row(self, compute: Compute, dtype: Any = None) -> pl.Expr:
        """Build an expression with one value for each row, of type ``dtype`` if that is known."""

        def build(call: Call) -> pl.Expr:
            listed = call._map_groups(
                lambda batch: batch.as_lists(compute(batch)), dtype and pl.List(dtype)
            )
            return listed.explode(empty_as_null=False, keep_nulls=False)

        return _Regression.of(self, build, can_group=all(c.is_elementwise for c in self.columns))

    def with_keys(self, keys: list[Any], argument: str) -> "Call":
        """Return the call with keys of ``over`` as further columns."""
        added = [_read_column(key, argument, at) for at, key in enumerate(keys)]
        return replace(self, columns=self.columns + added)

    def _map_groups(self, compute: Compute, dtype: Any = None) -> pl.Expr:
        """Apply ``compute`` to batches of whole groups. It returns one item for each group."""

        # Bounds depend on the terms that selectors will match, and Polars hides any error while
        # it infers a type. So trials get a bound that fits any terms, with the same result type.
        trial = self
        if self.has_selectors and read_bounds(self.options.get("bounds"), "bounds"):
            trial = replace(self, options=self.options | {"bounds": (None, np.finfo(float).max)})

        def nulls(groups: pl.Series) -> pl.Series:
            return _trial_run(compute, groups.struct.fields, trial).clear(len(groups))

        def evaluate(groups: pl.Series) -> pl.Series:
            batch = GroupBatch(groups, self.options, self.taken)
            return compute(batch) if len(batch.frame) else nulls(groups)

        # With selectors, this trial only checks the options, while errors still show.
        if dtype is None and self.taken not in self.trial_types:
            names = [one.name for one in self.columns if not one.name.startswith(_HIDDEN)]
            self.trial_types[self.taken] = _trial_run(compute, names, trial).dtype
        if dtype is None and not self.has_selectors:
            dtype = self.trial_types[self.taken]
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

        typed = self.rows.map_batches(append_nulls, is_elementwise=True)
        return typed.map_batches(fill, pl.self_dtype(), is_elementwise=True).struct.field("result")


class _Regression(pl.Expr):
    """An expression that its methods ``over``, ``alias`` and ``struct.field`` build again.

    Polars tells a function nothing of its groups, or of which fields the query will use. Knowing
    the keys, the call can keep them out of its selectors, and can group the rows by itself. Knowing
    the fields, it can skip the others. Any other method returns an ordinary expression.
    """

    _call: Call | None = None  # a pickle does not keep this
    _build: Callable[[Call], pl.Expr]
    _can_group: bool  # whether ``over`` may pass whole columns, and leave the grouping to the batch

    @classmethod
    def of(cls, call: Call, build: Callable[[Call], pl.Expr], *, can_group: bool) -> "_Regression":
        expression = cls()
        vars(expression).update(vars(build(call)), _call=call, _build=build, _can_group=can_group)
        return expression

    def _then(self, call: Call, step: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        """Build the expression for ``call``, and apply one more method to it."""
        build = self._build
        return self.of(call, lambda call: step(build(call)), can_group=self._can_group)

    def alias(self, name: str) -> pl.Expr:
        if self._call is None:
            return super().alias(name)
        return self._then(self._call, lambda unnamed: unnamed.alias(name))

    @property
    def struct(self) -> Any:
        namespace: Any = super().struct
        call, ordinary_field = self._call, namespace.field

        def take(name: Any, *more: str) -> Any:
            names = (*(name if isinstance(name, list) else [name]), *more)
            if call is None or call.taken:
                return ordinary_field(name, *more)
            narrower = replace(call, taken=names)
            return self._then(narrower, lambda whole: whole.struct.field(name, *more))

        namespace.field = take
        return namespace

    def over(self, partition_by: Any = None, *more: Any, **options: Any) -> pl.Expr:
        if (call := self._call) is None or partition_by is None:
            return super().over(partition_by, *more, **options)
        is_one = isinstance(partition_by, str | pl.Series) or not isinstance(partition_by, Iterable)
        keys = [*([partition_by] if is_one else partition_by), *more]
        if call.has_selectors:
            # A computed key, such as a date's year, does not make its column constant in a group.
            call = call.with_keys(list(filter(_selects_columns, keys)), _HIDDEN)
        build = self._build
        are_columns = keys and all(isinstance(key, str | pl.Expr) for key in keys)
        if self._can_group and are_columns and not options:
            return self.of(call.with_keys(keys, _BY), build, can_group=False)
        return self.of(call, lambda call: build(call).over(*keys, **options), can_group=False)


def _trial_run(compute: Compute, fields: list[str], call: Call) -> pl.Series:
    """Compute one group of missing values, which checks the options and shows the result's type."""
    options = call.options | {"missing": "drop"}
    # The trial has no dates, so time_unit is checked apart. It has enough rows for folds and lags.
    read_time_unit(options.pop("time_unit", None), "time_unit")
    counts = [
        int(options[name]) for name in ("cv", "lags") if isinstance(options.get(name), Integral)
    ]
    labels = np.arange(max([DEFAULT_FOLDS, *counts]))
    rows = {
        name: labels if name.startswith("cv ") else labels * np.nan
        for name in fields
        if not name.startswith(_BY)
    }
    group = pl.DataFrame(rows).select(pl.all().implode()).to_struct()
    with empty_series.expected():
        return compute(GroupBatch(group, options, call.taken))


def _read_column(value: Any, what: str, place: int) -> _Column:
    """Turn item number ``place`` of the argument ``what`` into a named field of the struct."""
    if not isinstance(value, str | pl.Expr):
        raise TypeError(
            f"{what} must be the name of a column or an expression, got {type(value).__name__}"
        )
    expression, prefix = pl.col(value) if isinstance(value, str) else value, f"{what} {place} "
    meta = expression.meta
    name = None if meta.has_multiple_outputs() else meta.output_name(raise_if_undetermined=False)
    is_elementwise = meta.is_column_selection(allow_aliasing=True)
    if name is None:
        prefix = f"{what} {place}{_MATCHED} "
        return _Column(expression.name.prefix(prefix), prefix, is_elementwise, is_single=False)
    if not is_elementwise and hasattr(meta, "is_row_separable"):  # older Polars cannot tell
        with suppress(pl.exceptions.PolarsError):  # as for a selector within the expression
            is_elementwise = meta.is_row_separable() and meta.is_length_preserving()
    return _Column(expression.alias(prefix + name), prefix + name, is_elementwise, is_single=True)


def _selects_columns(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, pl.Expr) and key.meta.is_column_selection())


def _without_hidden(lists: list[pl.Series]) -> list[pl.Series]:
    """Drop the hidden keys of ``over``, and the same columns where a selector matched them."""
    fields = [column.name.split(" ", 2) for column in lists]
    keys = {name for argument, _, name in fields if argument == _HIDDEN}

    def is_hidden(argument: str, place: str, name: str) -> bool:
        was_matched = place.endswith(_MATCHED) and argument != _BY
        return argument == _HIDDEN or (was_matched and name in keys)

    return [column for column, parts in zip(lists, fields, strict=True) if not is_hidden(*parts)]


def _flatten(lists: list[pl.Series]) -> tuple[list[pl.Series], AnyArray]:
    """Explode list columns into columns of rows, and return those with the size of each group.

    A list of length 1, as a literal or an aggregate gives, is repeated for all rows of its group.
    """
    if len(lists[0]) == 1:
        # Indexing takes microseconds, whereas each method of lists runs a query of its own.
        whole = [column[0] for column in lists]
        if all(rows is not None and len(rows) == len(whole[0]) for rows in whole):
            named = [rows.alias(column.name) for rows, column in zip(whole, lists, strict=True)]
            return named, np.array([len(whole[0])])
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
    return columns, sizes


def _number_groups(keys: list[pl.Series]) -> RowIndex:
    """Number the groups from 0 without gaps, and return each row's number.

    As in Polars, null and NaN are keys like any other.
    """
    columns = {}
    for at, key in enumerate(keys):
        is_plain = key.dtype.is_integer() or key.dtype in _PLAIN_KEYS
        if key.has_nulls() or not is_plain:  # each group's first row then stands for its key
            numbered = key.to_frame("key").with_row_index("row")
            key = numbered.select(pl.col("row").first().over("key")).to_series()
        columns[str(at)] = Series(key, "polars", None)
    return encode_keys(columns, _BY, RowContext())[0]


class GroupBatch:
    """Some whole groups of Polars, as one frame in which each such group's rows are adjacent.

    ``X``, ``y`` and the row options in ``options`` are names of columns of ``frame``. Keys that
    came as columns divide Polars' groups further. ``taken`` is as in ``Call``.
    """

    def __init__(
        self, groups: pl.Series, options: dict[str, Any], taken: tuple[str, ...] = ()
    ) -> None:
        self.taken = taken
        flat, self.sizes = _flatten(_without_hidden(groups.struct.unnest().get_columns()))
        by = [column for column in flat if column.name.startswith(_BY)]
        flat = [column for column in flat if not column.name.startswith(_BY)]
        # Give the columns back their own names, made distinct, and sort those by argument.
        fields = [column.name.split(" ", 2) for column in flat]
        titles = distinct_names(name for *_, name in fields)
        names: dict[str, list[str]] = {}
        for (argument, *_), title in zip(fields, titles, strict=True):
            names.setdefault(argument, []).append(title)
        if len(names.get("y", ())) != 1:
            raise ValueError(
                f"y must be one column, got {quoted(names.get('y', []))}; "
                "make an expression for each"
            )
        self.X, self.y = names.pop("X", []), names.pop("y")[0]
        columns = {option: own if own[1:] else own[0] for option, own in names.items()}
        self.options: dict[str, Any] = options | columns
        self.frame = pl.DataFrame(dict(zip(titles, flat, strict=True)))
        # For each row, its group's place among those that have rows. None for a single group.
        self.numbers: RowIndex | None = None
        if by:
            self.numbers = _number_groups(by if len(self.sizes) == 1 else [self._lists, *by])
        elif len(self.sizes) != 1:
            self.numbers = self._lists.to_numpy()

    @cached_property
    def _lists(self) -> pl.Series:
        """For each row, the place of its list among those that are not empty."""
        sizes = self.sizes[self.sizes > 0]
        return pl.Series(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))

    @property
    def rows(self) -> dict[str, Any]:
        """The keywords ``data`` and, if there are several groups, ``groups``."""
        return {"data": self.frame} | ({} if self.numbers is None else {"groups": self.numbers})

    def fit(self) -> Fit:
        function: Any = fit if self.numbers is None else fit_groups
        result: Fit = function(self.X, self.y, **self.rows, **self.options)
        return result

    def predictions(self) -> pl.Series:
        result = self.fit()
        return pl.Series(prediction.predict(result, self._points(result)), nan_to_null=True)

    def residuals(self) -> pl.Series:
        result, y = self.fit(), self.frame[self.y]
        points = self._points(result)
        # The kernel that predicts can subtract from an array of float64 in the same pass.
        given = y.to_numpy() if y.dtype == pl.Float64 else y
        return pl.Series(observed.residuals(result, points, given, None), nan_to_null=True)

    def _points(self, result: Fit) -> Points:
        """The batch's rows, at which to evaluate their own fit."""
        if self.numbers is None or "absorb" in self.options:
            return read_points(result, self.X, self.numbers, None, "nan", self.frame)
        # The numbers already index the groups of the fit, so no key needs to be looked up.
        design, _, n_rows = read_design(
            self.X, self.frame, len(self.X), tuple(self.X), result._spec.time_unit
        )
        return Points(design, n_rows, owners=self.numbers.astype(np.int64))

    def with_empty_groups(self, values: pl.Series) -> pl.Series:
        """Given a value for each group that has rows, insert a null for each other group."""
        if (has_rows := self.sizes > 0).all():
            return values
        return values.gather(pl.Series(np.cumsum(has_rows) - 1).set(pl.Series(~has_rows), None))

    def as_lists(self, values: pl.Series) -> pl.Series:
        """Gather a value for each row into a list for each group."""
        if len(self.sizes) == 1:
            return values.implode()
        frame = pl.DataFrame({"key": self._lists.set_sorted(), "values": values})
        return self.with_empty_groups(
            frame.group_by("key", maintain_order=True).agg("values")["values"]
        )


def as_struct(
    result: Fit,
    stats: str | Sequence[str] | None,
    level: float,
    prefix: str,
    taken: tuple[str, ...],
) -> pl.Series:
    """Pack the columns of ``Fit.to_frame`` into a struct, without the group or row number.

    If all fields in ``taken`` are parameters, the struct holds only those. For a rolling fit, the
    other columns would take more time and memory than the fit itself.
    """
    places = {f"{prefix}{name}": at for at, name in enumerate(result.names)}
    if taken and set(taken) <= set(places):
        params = {name: np.ravel(result.params[..., places[name]]) for name in taken}
        return pl.DataFrame(params, nan_to_null=True).to_struct()
    frame: pl.DataFrame = result.to_frame(stats=stats, level=level, prefix=prefix, library="polars")
    return frame[:, len(result.shape) :].to_struct()
