"""A factor of a formula: a column, or an expression with what it learned from its first frame."""

import pickle
import zlib
from copy import deepcopy
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import Flags
from ..._spec import Spec
from ..frames import Frame, Series, recognise
from ..keys.keys import Keys
from .columns import as_pandas, counted, kind_of
from .expressions import Category, Expression, callers_variables, transforms

_ROWS_TRIED = 31  # a prime, which seldom starts where a run of rows does


class Values(NamedTuple):
    """A factor's columns in some frame. Most factors have one, under the name None."""

    columns: dict[Any, Series]
    missing: Flags | None = None  # besides those that the columns show
    metadata: Any = None  # formulaic's, if a transform gave any
    declared: Any = None  # the levels that ``C`` was given
    has_counted_times: bool = False  # a transform was given dates or durations

    @property
    def only(self) -> Series:
        """The one column of a category or a key, with all its missing values."""
        series, *others = self.columns.values()
        if others:
            raise ValueError(f"the formula's {series.name!r} has several columns, so it is no key")
        if self.missing is None:
            return series
        nullable = {"b": "boolean", "i": "Int64", "u": "UInt64"}
        native = series.native.astype(nullable.get(series.native.dtype.kind, series.native.dtype))
        return Series(native.mask(self.missing), "pandas", series.name)

    @property
    def is_categorical(self) -> bool:
        if self.metadata is not None and self.metadata.kind.value != "unknown":
            return bool(self.metadata.kind.value == "categorical")
        return [kind_of(series) for series in self.columns.values()] == ["categories"]


@dataclass(slots=True)
class Factor:
    """Never changed once its formula is made."""

    text: str
    is_column: bool
    columns: tuple[str, ...] = ()
    variables: dict[str, Any] = field(default_factory=dict)  # the caller's
    state: dict[int, Any] = field(default_factory=dict)
    # Of a category. Those past the first ``n_coded`` came only in rows that were left out.
    levels: Keys | None = None
    n_coded: int = 0
    # If a row's value depends on other rows, as in x - x.mean(): a checksum of what it read.
    checksum: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: one for name, one in self.variables.items() if _pickles(one)}
        rest = (self.state, self.levels, self.n_coded, self.checksum)
        return Factor, (self.text, self.is_column, self.columns, kept, *rest)

    @classmethod
    def learn(cls, text: str, is_column: bool, frame: Frame, spec: Spec) -> tuple["Factor", Values]:
        factor = cls(text, is_column)
        if is_column:
            return factor, factor.evaluate(frame, spec, True)
        factor.columns, factor.variables = Expression(text).resolve(frame)
        values = factor._run(frame, spec, factor.variables, factor.state)
        if factor.reads_other_rows(frame, spec, values):
            factor.checksum = factor.checksum_in(frame)
        return factor, values

    @property
    def is_harmless(self) -> bool:
        constants = {name for name, value in self.variables.items() if is_literal(value)}
        return self.is_column or Expression(self.text).is_harmless({*self.columns, *constants})

    @property
    def lags(self) -> bool:
        return not self.is_column and Expression(self.text).follows_order

    @property
    def unsavable(self) -> list[str]:
        """The caller's values that a file can neither hold nor look up again by name."""
        return [
            name for name, one in self.variables.items() if not (is_literal(one) or _is_code(one))
        ]

    def checksum_in(self, frame: Frame) -> int:
        from pandas.util import hash_pandas_object

        checksum = 0
        for column in frame.select(self.columns, "the formula").columns():
            hashes = hash_pandas_object(as_pandas(column, True), index=False)
            checksum = zlib.crc32(hashes.to_numpy().tobytes(), checksum)
        return checksum

    def evaluate(self, frame: Frame, spec: Spec, trusted: bool) -> Values:
        if self.is_column:
            return Values({None: frame.select([self.text], "the formula").columns()[0]})
        if not (trusted or self.is_harmless):
            raise ValueError(
                f"the formula in this file has {self.text!r}, which could run any code. If you "
                "trust the file, use load(path, trusted=True)"
            )
        variables = self.variables
        if trusted:  # a file holds no functions
            expression = Expression(self.text)
            wanted = {node.id for node in expression.names} - {*variables, *transforms()}
            if wanted - {*self.columns, *expression.quoted}:
                found = callers_variables()
                variables = {name: found[name] for name in wanted & found.keys()} | variables
        return self._run(frame, spec, variables, deepcopy(self.state))

    def reads_other_rows(self, frame: Frame, spec: Spec, values: Values) -> bool:
        """Tried on some rows by themselves. Ufuncs and formulaic's transforms need no trial."""
        if self.is_harmless:
            return False
        if Expression(self.text).summarises(self.columns):
            return True
        m = len(frame.native)
        count = min(m // 2, _ROWS_TRIED)
        trials = [slice(m - count, m), slice(count), slice(m // 2, m // 2 + 1)]
        return m > 1 and any(self._differ(frame, spec, values, rows) for rows in trials)

    def _differ(self, frame: Frame, spec: Spec, values: Values, rows: slice) -> bool:
        import pandas

        alone = recognise(_rows_of(frame, rows), "data")
        try:
            some = self._run(alone, spec, self.variables, deepcopy(self.state))
        except ValueError:  # as quantiles of one row do
            return True
        if some.columns.keys() != values.columns.keys():
            return True
        for name, series in values.columns.items():
            whole, part = _rows_of(series, rows), some.columns[name].native
            whole, part = (pandas.Series(np.asarray(one)) for one in (whole, part))
            if whole.dtype.kind in "fiub" and part.dtype.kind in "fiub":
                if not np.allclose(whole * 1.0, part * 1.0, rtol=1e-12, atol=0, equal_nan=True):
                    return True
            elif not whole.astype(object).equals(part.astype(object)):
                return True
        return False

    def _run(
        self, frame: Frame, spec: Spec, variables: dict[str, Any], state: dict[int, Any]
    ) -> Values:
        def as_numbers(value: Any) -> Any:
            series = recognise(value, self.text)
            if not (isinstance(series, Series) and kind_of(series) == "times"):
                return value
            times.append(series)
            return type(value)(counted(series, spec))

        times: list[Series] = []
        found = frame.select(self.columns, "the formula").columns()
        try:
            value, gaps = Expression(self.text).evaluate(
                dict(zip(self.columns, found, strict=True)), variables, state, as_numbers
            )
            values = _as_values(value, self.text, len(frame.native))
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            raise ValueError(
                f"the formula's {self.text!r} cannot be evaluated: {type(error).__name__}: {error}"
            ) from error
        # A comparison would turn a missing value into False.
        missing = np.any(gaps, axis=0)
        return values._replace(
            missing=missing if missing.any() else None, has_counted_times=bool(times)
        )


def is_literal(value: Any) -> bool:
    """Whether a file can hold it."""
    if isinstance(value, dict):
        return all(map(is_literal, [*value, *value.values()]))
    if isinstance(value, list | tuple | range):
        return all(map(is_literal, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU" or (value.dtype == object and is_literal(value.tolist()))
    return value is None or isinstance(value, bool | int | float | str)


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def _pickles(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):  # a module, or a local function
        return False
    return True


def _as_values(value: Any, text: str, n_rows: int) -> Values:
    import pandas
    from formulaic.utils.cast import as_columns

    metadata, declared = getattr(value, "__formulaic_metadata__", None), None
    if isinstance(value, Category):
        value, metadata, declared = value
    if isinstance(value, Series):
        return Values({None: value}, None, metadata, declared)
    found, columns = as_columns(value), {}
    parts: dict[Any, Any] = found if isinstance(found, dict) else {None: found}
    part: Any
    for name, part in parts.items():
        if not str(name).startswith("__"):
            part = getattr(part, "__wrapped__", part)
            if np.ndim(part) != 1 or len(part) != n_rows:
                raise ValueError(f"it has shape {np.shape(part)}, but there are {n_rows:,} rows")
            columns[name] = Series(pandas.Series(part, copy=False), "pandas", text)
    return Values(columns, None, metadata, declared)


def _rows_of(whole: Series | Frame, rows: slice) -> Any:
    return whole.native.iloc[rows] if whole.library == "pandas" else whole.native[rows]
