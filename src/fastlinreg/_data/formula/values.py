"""What goes into one evaluation of an expression, and what comes out.

``Inputs`` hands a frame's columns to the expression as pandas series, which carry the frame's
index. It notes which rows were missing on the way in, since a comparison would turn them into
False. It then checks the result, and packs it as ``FactorValues``.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import quoted
from ..._core.typing import Flags
from ..._spec import Spec
from ..frames import Frame, Series, recognise
from .columns import as_pandas, counted, holds_periods, kind_of
from .transforms import Category


class FactorValues(NamedTuple):
    """A factor's columns in one frame, by their labels. A lone column has the label None."""

    columns: dict[Any, Series]
    missing: Flags | None = None  # rows whose input was missing, whatever the columns now hold
    metadata: Any = None  # formulaic's description of a transform's result, if it gave one
    declared_levels: list[Any] | None = None  # those of ``C(..., levels=...)``
    has_counted_times: bool = False  # a transform was given dates or durations
    unknown_level: str = ""  # describes a level that an ordered column did not have in the fit
    counts_periods: bool = False  # pandas Periods are dates in the time unit, and not a category
    references: list[Any] | None = None  # those of ``i(..., ref=...)``; None for any other factor

    @property
    def as_key(self) -> Series:
        """The one column of a category or an absorbed key, with nulls in its missing rows."""
        series, *others = self.columns.values()
        if others:
            raise ValueError(
                f"the formula's {quoted(series.name)} has several columns, so it cannot be a key"
            )
        if self.missing is None:
            return series
        nullable = {"b": "boolean", "i": "Int64", "u": "UInt64"}
        native = series.native.astype(nullable.get(series.native.dtype.kind, series.native.dtype))
        return Series(native.mask(self.missing), "pandas", series.name)

    @property
    def spans_constant(self) -> bool:
        """True if the columns sum to 1, as a category's indicators and some splines do."""
        return self.is_categorical if self.metadata is None else self.metadata.spans_intercept

    @property
    def is_categorical(self) -> bool:
        if self.metadata is not None and self.metadata.kind.value != "unknown":
            return bool(self.metadata.kind.value == "categorical")
        series, *others = self.columns.values()
        is_period = holds_periods(series) and not self.counts_periods
        return not others and (is_period or kind_of(series) == "categories")


class Inputs:
    """The columns that one expression reads from one frame. ``state`` is that of its factor."""

    def __init__(
        self, frame: Frame, names: tuple[str, ...], spec: Spec, state: dict[int | str, Any]
    ) -> None:
        import pandas

        self.columns = dict(zip(names, frame.select(names, "the formula").columns(), strict=True))
        self.spec, self.state, self.n_rows = spec, state, len(frame.native)
        self.index = pandas.RangeIndex(self.n_rows) if frame.index is None else frame.index
        self.missing: dict[str, Flags] = {}
        self.has_counted_times, self.unknown_level = False, ""

    def series(self, name: str, *, floats: bool, handles_missing: bool, needs_codes: bool) -> Any:
        """Return a column as a pandas series.

        ``floats`` converts integers. ``handles_missing`` means that the expression deals with this
        column's missing values itself, so that the result is not missing there. ``needs_codes``
        means that it reads ``.cat.codes``, for which even an unordered category has an order.
        """
        column = as_pandas(self.columns[name], floats=floats)
        if needs_codes and column.dtype == "category":
            column = column.cat.as_ordered()
        column = self._with_fitted_order(name, column)
        if not handles_missing:
            self.missing[name] = column.isna().to_numpy()
            if column.dtype == "boolean":  # NumPy's functions refuse its nulls
                column = column.fillna(False).astype(bool)
        column.index = self.index
        return column

    def _with_fitted_order(self, name: str, column: Any) -> Any:
        """Make ``size > 'medium'`` compare as it did in the fit, whatever the column's type is now.

        The first call for a column records the order of its levels in the state.
        """
        import pandas

        is_ordered = getattr(column.dtype, "ordered", False)
        if name not in self.state:
            order = column.dtype.categories.tolist() if is_ordered else None
            if kind_of(self.columns[name]) == "categories" and is_literal(order):
                self.state[name] = order
            return column
        if self.state[name] is None:
            return column.astype(object) if is_ordered else column
        order = pandas.CategoricalDtype(self.state[name], ordered=True)
        codes = order.categories.get_indexer(column.astype(object))
        if (unknown := (codes < 0) & column.notna().to_numpy()).any():
            row = unknown.argmax()
            self.unknown_level = (
                f"the column {quoted(name)} has the unknown level {quoted(column.iloc[row])}, "
                f"in row {row}"
            )
        return pandas.Series(pandas.Categorical.from_codes(codes, dtype=order))

    def as_numbers(self, value: Any) -> Any:
        """Count a column of dates or durations in the fit's unit. Other values pass unchanged."""
        series = recognise(value, "the formula")
        if not (isinstance(series, Series) and kind_of(series) == "times"):
            return value
        self.has_counted_times = True
        return counted(series, self.spec)

    def check_variables(self, variables: dict[str, Any]) -> None:
        """Refuse a frame of the caller's that holds our rows in another order.

        pandas would pair its rows with ours by label, but NumPy would pair them by position.
        """
        import pandas

        for name, value in variables.items():
            if isinstance(value, pandas.DataFrame) and len(value) == self.n_rows:
                theirs = value.index
                if not theirs.equals(self.index) and set(theirs) == set(self.index):
                    raise ValueError(
                        f"{name} has the rows of data in another order; name only columns of data, "
                        "as in x.groupby(firm).transform('mean')"
                    )

    def as_values(self, value: Any, text: str) -> FactorValues:
        """Check that the result of the expression with this text has a value for each row."""
        from formulaic.utils.cast import as_columns

        metadata, levels, references = getattr(value, "__formulaic_metadata__", None), None, None
        if isinstance(value, Category):
            value, metadata, levels, references = value
        if isinstance(value, Series):  # a column that went straight into C or i
            return FactorValues({None: value}, None, metadata, levels, references=references)
        found: Any = as_columns(value)
        columns = {
            label: self._as_column(getattr(part, "__wrapped__", part), text)
            for label, part in (found if isinstance(found, dict) else {None: found}).items()
            if not str(label).startswith("__")  # formulaic's own entries
        }
        missing = np.any(list(self.missing.values()), axis=0)
        return FactorValues(
            columns,
            missing if missing.any() else None,
            metadata,
            levels,
            self.has_counted_times,
            self.unknown_level,
            references=references,
        )

    def _as_column(self, values: Any, text: str) -> Series:
        import pandas

        if np.ndim(values) != 1 or len(values) != self.n_rows:
            raise ValueError(f"it has shape {np.shape(values)}, but there are {self.n_rows:,} rows")
        if isinstance(values, pandas.Series) and not values.index.equals(self.index):
            # A new series, made from an array, has the default index. That is a sign of sorting
            # only if our own labels are the same numbers.
            is_new = values.index.equals(pandas.RangeIndex(self.n_rows))
            if not is_new or set(values.index) == set(self.index):
                raise ValueError(
                    "its pandas index differs from that of data, so its rows may be in another "
                    "order; assign it to a column of data first"
                )
        return Series(pandas.Series(values, copy=False), "pandas", text)


def is_literal(value: Any) -> bool:
    """Return True if a file can hold the value: numbers, text, and containers of those."""
    if isinstance(value, dict):
        return all(map(is_literal, [*value, *value.values()]))
    if isinstance(value, list | tuple | range):
        return all(map(is_literal, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU" or (value.dtype == object and is_literal(value.tolist()))
    return value is None or isinstance(value, bool | int | float | str)
