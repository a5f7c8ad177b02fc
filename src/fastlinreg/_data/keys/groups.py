"""From the argument ``groups`` to the rows in order of key, and the keys that occur.

``split_keys`` finds the columns that the argument stands for. ``group_rows`` gives each row one
integer *code* that ascends with its key, and sorts the rows by it. The data never move: the result
is a ``Groups``, which lists row numbers. With several columns, keys are ordered by the first
column, then by the second, and so on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import quoted
from ..._core.data import Chunk
from ..._core.grouping import MAX_SORTED_ROWS, Groups
from ..._core.typing import AnyArray, Flags, RowIndex
from ..frames import Frame, Series, check_index, recognise, resolve
from ..missing import describe_row
from .columns import KeyColumn, Origin, read_key_column
from .sorting import is_plain_integer, sort_integers

_FIRST_ITEMS = 8  # of a list, which tell whether it holds columns or a key for each row


class Key(NamedTuple):
    """One column of a set of keys, with a value for each group."""

    name: str
    values: AnyArray
    aware: bool = False  # the values are instants in UTC
    origin: Origin | None = None

    def take(self, index: AnyArray) -> "Key":
        return self._replace(values=self.values[index])


class RowContext(NamedTuple):
    """What a column of keys or times must agree with, and the options for reading it.

    ``n_rows`` and ``pandas_index`` are None until some argument has fixed them. ``drop`` is True if
    rows with a missing value are left out, and False if they are an error.
    """

    n_rows: int | None = None
    pandas_index: Any = None
    drop: bool = True
    threads: int | None = None

    def read(
        self,
        value: Any,
        what: str,
        reader: Callable[[Any, str, int | None], KeyColumn] = read_key_column,
    ) -> tuple[KeyColumn, "RowContext"]:
        """Read and check a column. Return it, and the context for later columns."""
        if (self.n_rows or 0) > MAX_SORTED_ROWS:
            raise ValueError(
                f"{what} can order at most {MAX_SORTED_ROWS:,} rows in a call, got "
                f"{self.n_rows:,}; split them, or feed them to an Accumulator"
            )
        column = reader(value, what, self.threads)
        if self.n_rows not in (None, len(column)):
            raise ValueError(f"{what} has {len(column)} values, but there are {self.n_rows} rows")
        return column, self.after(value, what)._replace(n_rows=len(column))

    def after(self, value: Any, what: str) -> "RowContext":
        """The context for later columns, which must share the pandas index of this one."""
        index = value.index if isinstance(value, Series) else None
        index = check_index(self.pandas_index, index, what, "the other arguments")
        return self._replace(pandas_index=index)

    def refuse_missing(self, missing: Flags, what: str) -> None:
        """Raise ValueError if any row is flagged, unless missing values are to be dropped."""
        if not self.drop and missing.any():
            place = describe_row(int(missing.argmax()), self.pandas_index)
            raise ValueError(
                f'{what} has a missing value at {place}; pass missing="drop" to leave such rows out'
            )


def split_keys(groups: Any, frame: Frame | None, what: str = "groups") -> list[Any]:
    """Return the one or several columns that ``groups`` stands for. Names refer to ``frame``."""
    if groups is None:
        raise TypeError(f"{what} must be an array of keys or a column's name, got None")
    several = isinstance(groups, list | tuple) and any(map(_is_column, groups[:_FIRST_ITEMS]))
    columns: list[Any] = []
    for item in groups if several else [groups]:
        value = resolve(item, frame, what)
        columns += value.columns() if isinstance(value, Frame) else [value]
    if not columns:
        raise ValueError(f"{what} must have at least one column of keys, got none")
    return columns


def _is_column(item: Any) -> bool:
    """Whether an item of a list is a column of keys, as opposed to one key."""
    # A tuple is a key, and any other collection a column of them.
    if isinstance(item, str | bytes | tuple):
        return False
    return hasattr(item, "__len__") or isinstance(recognise(item, "groups"), Series)


def default_names(count: int) -> list[str]:
    """The names of key columns that have none of their own."""
    return ["key"] if count == 1 else [f"key{at}" for at in range(count)]


def names_of_keys(columns: list[Any]) -> list[str]:
    """A distinct name for each column. A repeated name gets underscores at its end."""
    names: list[str] = []
    for column, default in zip(columns, default_names(len(columns)), strict=True):
        name = column.name if isinstance(column, Series) and column.name else default
        while name in names:
            name += "_"
        names.append(name)
    return names


def group_rows(
    columns: list[Any], rows: RowContext, absent: Flags | None = None
) -> tuple[Groups, list[Key]]:
    """Sort the rows by key, leaving out the ``absent`` ones and those whose key is missing.

    Returns the groups, and for each column its value in each group.
    """
    keys: list[Key] = []
    codes: RowIndex = np.empty(0, np.int32)
    for value, name in zip(columns, names_of_keys(columns), strict=True):
        what = "groups" if name == "key" else f"groups (column {quoted(name)})"
        column, rows = rows.read(value, what)
        if len(columns) == 1 and absent is None and (found := _sort_directly(column, rows)):
            return found[0], [Key(name, found[1], column.aware, column.origin)]
        codes, keys = with_column(codes, keys, column, name, what, rows)
    if absent is not None:
        codes[absent] = -1
    groups, used = _without_missing(*sort_integers([codes], rows.threads))
    return groups, [key.take(used) for key in keys]


def with_column(
    codes: RowIndex, keys: list[Key], column: KeyColumn, name: str, what: str, rows: RowContext
) -> tuple[RowIndex, list[Key]]:
    """Extend a key by one more column, which is called ``name``, and ``what`` in messages.

    ``keys`` lists the combinations of the earlier columns that occur, in ascending order, and
    ``codes`` has each row's place among them, or -1 where a value is missing. Returns the same
    two with the new column. For the first column, ``keys`` is empty.
    """
    ranks, levels = column.ranks(rows.threads)
    if not rows.drop and ranks.min(initial=0) < 0:
        rows.refuse_missing(ranks < 0, what)
    if keys:
        radix, missing = max(len(levels), 1), (codes < 0) | (ranks < 0)
        pairs = codes if len(keys[0].values) * radix < 2**31 else codes.astype(np.int64)
        pairs *= radix
        pairs += ranks
        ranks, used = KeyColumn([Chunk(pairs, missing)]).ranks(rows.threads)
        earlier, own = np.divmod(used, radix)
        keys, levels = [key.take(earlier) for key in keys], levels[own]
    return ranks, [*keys, Key(name, levels, column.aware, column.origin)]


def _sort_directly(column: KeyColumn, rows: RowContext) -> tuple[Groups, AnyArray] | None:
    """Sort one column of integers, codes or times as it is, which spares a pass over the rows.

    Returns the groups and their keys, or None if the column needs the general way, as it does to
    report a missing value.
    """
    arrays, dtype = column.arrays, column.arrays[0].dtype
    is_time = dtype.kind in "mM" and dtype.isnative
    if is_time:
        arrays = [array.view(np.int64) for array in arrays]
    if not is_plain_integer(arrays) or column.nulls() is not None:
        return None
    groups, used = sort_integers(arrays, rows.threads)
    if is_time:
        return None if np.isnat(used.view(dtype)[:1]).any() else (groups, used.view(dtype))
    if column.levels is None:
        return groups, used
    if not rows.drop and (used[:1] < 0).any():
        return None
    groups, used = _without_missing(groups, used)
    return groups, column.levels[used]


def _without_missing(groups: Groups, used: AnyArray) -> tuple[Groups, AnyArray]:
    """Remove the group of the code -1, which sorts first, from the groups and their codes."""
    if not len(used) or used[0] >= 0:
        return groups, used
    skipped, end = groups.offsets[1], groups.offsets[-1]
    if groups.order is None:
        order = np.arange(skipped, end, dtype=np.int32)
    else:
        order = groups.order[skipped:]
    return Groups(groups.offsets[1:] - skipped, order), used[1:]
