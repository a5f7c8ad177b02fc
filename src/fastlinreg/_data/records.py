"""One row with named values, which ``predict`` and its kin accept in place of a frame.

Such a *record* is a dict, a named tuple, a row of a structured array or a pandas series. A series
is ambiguous: ``frame.iloc[0]`` is a row, and ``frame["x"]`` is a column. It counts as a row if its
index holds the names of the fit's features.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import quoted
from .._core.typing import AnyArray
from .frames import Series, recognise
from .keys.objects import object_array
from .names import find_names, require_names

# Matching labels as text is slow, so a longer index is only asked for the exact label.
_LONGEST_SEARCHED = 10_000


class Record(NamedTuple):
    """The labels and values of one row, in the caller's order."""

    labels: list[Any]
    values: list[Any]

    def has(self, names: Sequence[str]) -> bool:
        """Return True if every one of these names matches a label."""
        return all(find_names(self.labels, names))

    def take(self, names: Sequence[str], what: str) -> AnyArray:
        """Return the values of these names as an array of objects. Each must be a single value."""
        places = require_names(self.labels, names, "the fit", what)
        items = [self.values[at] for at in places]
        for name, item in zip(names, items, strict=True):
            if not isinstance(item, tuple) and np.ndim(item):
                raise TypeError(
                    f"{what} is one row, but has several values of {quoted(name)}; "
                    "pass several rows as a frame"
                )
        return object_array(items)


def as_record(
    value: Any, names: tuple[str, ...] | None, others: tuple[str, ...] = ()
) -> Record | None:
    """Return the value as one row, or None if it is something else, such as an array.

    ``names`` are the columns that the fit reads. ``others`` are further columns that a row of the
    fitted frame would have, such as the targets.
    """
    if not names or type(value) is np.ndarray:
        return None
    if isinstance(value, Mapping):
        return Record(list(value), list(value.values()))
    if isinstance(value, np.void) and value.dtype.names:
        return Record(list(value.dtype.names), list(value.item()))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        record = Record(list(value._fields), list(value))
        return record if record.has(names) else None
    series = recognise(value, "X")
    if not isinstance(series, Series) or series.index is None:
        return None
    index = series.index
    if len(names) == 1:  # the series may be the column of the fit's only feature
        if index.dtype.kind in "iu":
            return _numbered_row(series, names[0], others)
        if series.name == names[0]:
            return None
        if len(index) > _LONGEST_SEARCHED and getattr(names[0], "label", names[0]) not in index:
            return None
    record = Record(list(index), list(series.native.array))
    return record if record.has(names) else None


def _numbered_row(series: Series, name: str, others: tuple[str, ...]) -> Record | None:
    """Decide whether a series with an integer index is a row or the column called ``name``.

    pandas numbers both rows and columns by default, so such an index proves little. The series is a
    row if its index is exactly the fit's columns, and a column if it bears that name. If both hold
    or neither does, the caller is asked for a frame.
    """
    index = series.index
    if series.name is None or not name.removeprefix("-").isdecimal() or int(name) not in index:
        return None
    is_row = len(index) == len({name, *others}) and set(map(str, index)) == {name, *others}
    if is_row and (series.name != name or len(index) == 1):
        return Record(list(index), list(series.native.array))
    if series.name == name and not is_row:
        return None
    raise ValueError(
        f"a series named {series.name} with {name} in its index may be one row or the column "
        f"{name}; pass a frame, such as frame.iloc[[i]] or frame[[{name}]]"
    )
