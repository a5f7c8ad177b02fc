"""One row whose values have names: a pandas series, a dict or a named tuple."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.typing import AnyArray
from .frames import Series, recognise
from .keys.objects import object_array
from .names import find_names, require_names

_LONGEST_SEARCHED = 10_000  # labels, where they must be compared as text


class Record(NamedTuple):
    labels: list[Any]
    values: list[Any]

    def has(self, names: Sequence[str]) -> bool:
        return all(find_names(self.labels, names))

    def take(self, names: Sequence[str], what: str) -> AnyArray:
        """The values of these names, as objects."""
        places = require_names(self.labels, names, "the fit", what)
        items = [self.values[at] for at in places]
        for name, item in zip(names, items, strict=True):
            if not isinstance(item, tuple) and np.ndim(item):
                raise TypeError(
                    f"{what} is one row, but has several values of {name!r}; "
                    "pass several rows as a frame"
                )
        return object_array(items)


def as_record(
    value: Any, names: tuple[str, ...] | None, others: tuple[str, ...] = ()
) -> Record | None:
    """The value as one row, if it has these names. A row may well have the others too."""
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
    if len(names) == 1:  # so it may be that column
        if index.dtype.kind in "iu":
            return _numbered_row(series, names[0], others)
        if series.name == names[0]:
            return None
        if len(index) > _LONGEST_SEARCHED and getattr(names[0], "label", names[0]) not in index:
            return None
    record = Record(list(index), list(series.native.array))
    return record if record.has(names) else None


def _numbered_row(series: Series, name: str, others: tuple[str, ...]) -> Record | None:
    """pandas numbers both rows and columns by default, so such an index says little."""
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
