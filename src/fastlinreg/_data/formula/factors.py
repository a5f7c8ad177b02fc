"""One factor of a formula: a column, or a Python expression with what it has learned.

``FormulaFactor.learn`` evaluates a factor on the fitted frame. It records the columns and the
caller's variables that the expression reads, and the state of its transforms. ``evaluate`` repeats
the same computation on any later frame. Both give ``FactorValues``: one or several columns that
are not yet encoded or multiplied into terms, which is the job of ``encoding.py``.

Some expressions cannot be repeated on new rows, since a row's value depends on the other rows.
``x - x.mean()`` is one. Such a factor keeps a checksum of its input, and accepts only that input.
"""

import pickle
import zlib
from copy import deepcopy
from dataclasses import dataclass, field, fields
from types import ModuleType
from typing import Any

import numpy as np

from ..._core.checks import quoted, shortened
from ..._core.data import Pick
from ..._spec import Spec
from ..frames import Frame, Series, recognise
from ..keys.keys import Keys
from . import untrusted
from .columns import as_pandas
from .expressions import Expression, inspected
from .transforms import callers_variables, replaces_transform, transforms
from .values import FactorValues, Inputs, is_literal

_ROWS_TRIED = 31  # a prime, so that a trial seldom starts where a run of similar rows does
_SAME_ARITHMETIC = 1e-12  # the relative difference that is allowed when a value is computed again
_OTHER_ORDER_OF_SUMS = 1e-3  # the same, relative to the largest value, for shuffled float32 rows


@dataclass(slots=True)
class FormulaFactor:
    """A factor with all that is needed to evaluate it again. Only ``learning.py`` changes one."""

    text: str
    is_column: bool  # otherwise the text is a Python expression
    columns: tuple[str, ...] = ()  # those that the expression reads
    variables: dict[str, Any] = field(default_factory=dict)  # the caller's, as they were in the fit
    # Under a number, the state of the transform at that place in ``Expression.calls``. Under the
    # name of a column of text or categories, the order of its levels, or None if it had no order.
    state: dict[int | str, Any] = field(default_factory=dict)
    # The levels of a category. The first ``n_coded`` are encoded. The rest occurred only in rows
    # that the fit left out, so a later row with such a level is missing and not unknown.
    levels: Keys | None = None
    n_coded: int = 0
    checksum: int | None = None  # of the columns, if a row's value depends on other rows
    replaced: tuple[str, ...] = ()  # the transforms for which the caller had their own function

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the variables that cannot be pickled. ``evaluate`` looks them up again."""
        own = {one.name: getattr(self, one.name) for one in fields(self)}
        own["variables"] = {name: one for name, one in self.variables.items() if _pickles(one)}
        return FormulaFactor, tuple(own.values())

    @classmethod
    def learn(
        cls, text: str, frame: Frame, spec: Spec, *, is_column: bool
    ) -> tuple["FormulaFactor", FactorValues]:
        """Return the factor and its values in the fitted frame. A category has no levels yet."""
        factor = cls(text, is_column)
        if is_column:
            return factor, factor.evaluate(frame, spec, trusted=True)
        factor.columns, factor.variables = inspected(text).resolve(frame)
        own = {name for name, value in factor.variables.items() if callable(value)}
        factor.replaced = tuple(sorted(own & transforms().keys()))
        values = factor._run(frame, spec, factor.variables, factor.state)
        if factor.reads_other_rows(frame, spec, values):
            factor.checksum = factor._checksum_in(frame)
        return factor, values

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the columns that the factor reads."""
        return (self.text,) if self.is_column else self.columns

    @property
    def constants(self) -> dict[str, Any]:
        """The caller's variables that a file can hold."""
        return {name: value for name, value in self.variables.items() if is_literal(value)}

    @property
    def unsavable(self) -> list[str]:
        """The caller's variables that a file can neither hold nor look up again by name."""
        return [
            name
            for name, value in self.variables.items()
            if not (is_literal(value) or callable(value) or isinstance(value, ModuleType))
        ]

    @property
    def is_harmless(self) -> bool:
        """True if the factor may be evaluated although it came from an untrusted file."""
        return self.is_column or (
            not self.replaced and inspected(self.text).is_harmless({*self.columns, *self.constants})
        )

    def evaluate(self, frame: Frame, spec: Spec, *, trusted: bool) -> FactorValues:
        """Return the factor's values in a frame, computed as they were in the fit."""
        if self.is_column:
            column = frame.select([self.text], "the formula").columns()[0]
            return FactorValues({None: column}, counts_periods=bool(spec.time_unit))
        if not (trusted or self.is_harmless):
            raise ValueError(
                f"the formula in this file has {quoted(self.text)}, which could run any code. "
                + untrusted.ADVICE
            )
        if self.checksum is not None and self.checksum != self._checksum_in(frame):
            raise ValueError(
                f"each row of the formula's {quoted(self.text)} depends on the others, so new rows "
                "cannot be encoded as the fitted ones were; use center(), scale() or another "
                "transform that remembers, or make it a column"
            )
        variables = self._with_callers_functions() if trusted else self.variables
        return self._run(frame, spec, variables, deepcopy(self.state), trusted=trusted)

    def _with_callers_functions(self) -> dict[str, Any]:
        """Return the variables, with those that a file or a pickle left out looked up again."""
        names = {node.id for node in inspected(self.text).names}
        visible = {name: value for name, value in callers_variables().items() if name in names}
        for name in set(self.replaced) - self.variables.keys():
            if not replaces_transform(name, visible.get(name)):
                raise ValueError(
                    f"the formula's {quoted(self.text)} was fitted with your own {name}, which is "
                    "not saved; define it again before you use the fit"
                )
        built_in = transforms().keys() - set(self.replaced)
        return {name: visible[name] for name in visible.keys() - built_in} | self.variables

    def _checksum_in(self, frame: Frame) -> int:
        from pandas.util import hash_pandas_object

        checksum = 0
        for column in frame.select(self.columns, "the formula").columns():
            hashes = hash_pandas_object(as_pandas(column, floats=True), index=False)
            checksum = zlib.crc32(hashes.to_numpy().tobytes(), checksum)
        return checksum

    def reads_other_rows(self, frame: Frame, spec: Spec, values: FactorValues) -> bool:
        """Return True if a row's value depends on other rows, given the values in a whole frame.

        The test is to evaluate a few runs of rows by themselves. That could miss the mean of a
        column that happens to be constant, so such calls are also recognised by name.
        """
        if self.is_harmless:  # elementwise functions, and transforms that remember
            return False
        if inspected(self.text).summarises(self.columns):
            return True
        m = len(frame.native)
        count = min(m // 2, _ROWS_TRIED)
        trials = [slice(m - count, m), slice(count), slice(m // 2, m // 2 + 1)]
        try:
            return m > 1 and any(self._differs(frame, spec, values, rows) for rows in trials)
        except ValueError:  # as for the quantiles of one row
            return True

    def follows_row_order(self, frame: Frame, spec: Spec, values: FactorValues) -> bool:
        """Return True if the factor steps from row to row, without regard to any key.

        Calls like ``lag`` are recognised by name. A function of the caller's is tried on shuffled
        rows, unless the expression reads a second column, which could be the key.
        """
        if self.is_column:
            return False
        expression = inspected(self.text)
        if expression.follows_row_order:
            return True
        if self.checksum is None or len(self.columns) != 1 or "groupby" in expression.words:
            return False
        if frame.library != "pandas":  # Arrow cannot shuffle every type of column
            column = as_pandas(frame.select(self.columns, "data").columns()[0], floats=False)
            frame = Frame(column.to_frame(self.columns[0]), "pandas", column.index)
        shuffled = np.random.default_rng(0).permutation(len(frame.native))
        try:
            return self._differs(frame, spec, values, shuffled, slack=_OTHER_ORDER_OF_SUMS)
        except ValueError:  # it reads one of the caller's frames, in the original order
            return False

    def _differs(
        self, frame: Frame, spec: Spec, values: FactorValues, rows: Pick, slack: float = 0.0
    ) -> bool:
        """Return True if these rows get other values when they are evaluated by themselves.

        ``slack`` is a further difference to allow, as a share of the largest value.
        """
        import pandas

        alone = recognise(_rows_of(frame, rows), "data")
        again = self._run(alone, spec, self._with_callers_functions(), deepcopy(self.state))
        if again.columns.keys() != values.columns.keys():
            return True
        for label, series in values.columns.items():
            natives = _rows_of(series, rows), again.columns[label].native
            before, after = (pandas.Series(np.asarray(native)) for native in natives)
            if before.dtype.kind in "fiub" and after.dtype.kind in "fiub":
                before, after = before * 1.0, after * 1.0
                margin = slack * np.abs(before[np.isfinite(before)].to_numpy()).max(initial=0)
                if not np.allclose(before, after, _SAME_ARITHMETIC, margin, equal_nan=True):
                    return True
            elif not before.astype(object).equals(after.astype(object)):
                return True
        return False

    def _run(
        self,
        frame: Frame,
        spec: Spec,
        variables: dict[str, Any],
        state: dict[int | str, Any],
        *,
        trusted: bool = True,
    ) -> FactorValues:
        """Evaluate the expression. Transforms add to ``state`` whatever they have yet to learn."""
        inputs = Inputs(frame, self.columns, spec, state)
        try:
            inputs.check_variables(variables)
            value = Expression(self.text).evaluate(inputs, variables, trusted=trusted)
            return inputs.as_values(value, self.text)
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            raise ValueError(
                f"the formula's {quoted(self.text)} cannot be evaluated: "
                f"{type(error).__name__}: {shortened(error)}"
            ) from error


def _pickles(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):  # a module, or a local function
        return False
    return True


def _rows_of(whole: Series | Frame, rows: Pick) -> Any:
    return whole.native.iloc[rows] if whole.library == "pandas" else whole.native[rows]
