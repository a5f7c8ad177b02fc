"""The keys of a fit by groups: showing them, finding them, and joining two sets of them.

A ``Keys`` has one array for each key column, with one item for each group. The keys ascend, by the
first column and then by later ones, so they are found by binary search. Keys of different types are
compared exactly: the integer 2**53 + 1 does not match the float 2.0**53, and a date matches the
instant of its midnight.
"""

from typing import Any

import numpy as np

from ..._core.caching import cached_property
from ..._core.checks import quoted, shortened
from ..._core.data import Data
from ..._core.grouping import Groups
from ..._core.typing import AnyArray, Flags, Ints
from ..._spec import Spec
from ..frames import read_frame
from ..labels import Labels
from . import export as key_export
from .columns import renumbered
from .groups import Key, RowContext, group_rows, split_keys, with_column
from .objects import comparable, contents, in_type_of, in_utc, narrow, object_array, since_midnight


def read_groups(
    groups: Any, frame: Any, data: Data, labels: Labels, spec: Spec
) -> tuple[Groups, "Keys"]:
    """Sort the rows by key, and return the groups and their keys. ``frame`` is ``data=``."""
    rows = RowContext(data.n_rows, labels.index, spec.drop, spec.threads)
    layout, columns = group_rows(split_keys(groups, read_frame(frame)), rows)
    return layout, Keys(columns)


class Keys:
    """One key for each group, in one or several columns. An instance never changes."""

    def __init__(self, columns: list[Key], ascending: bool = True) -> None:
        self.columns = columns
        self.ascending = ascending  # only ``take`` can disturb the order

    def __reduce__(self) -> tuple[Any, ...]:
        return Keys, (self.columns, self.ascending)

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def library(self) -> str | None:
        """The frame library that the keys came from, if any."""
        return next((column.origin.library for column in self.columns if column.origin), None)

    @cached_property
    def values(self) -> AnyArray:
        """The keys as a read-only array, of tuples for several columns. Zoned times are in UTC."""
        if len(self.columns) == 1:
            values = self.columns[0].values.view()
        else:
            items = (_items(column.values) for column in self.columns)
            values = object_array(list(zip(*items, strict=True)))
        values.flags.writeable = False
        return values

    def take(self, index: Any) -> "Keys":
        """The keys at an array of positions, none of them negative."""
        index = np.asarray(index, np.int64)
        in_order = bool((np.diff(index) > 0).all())
        return Keys([column.take(index) for column in self.columns], self.ascending and in_order)

    def renamed(self, names: tuple[str, ...]) -> "Keys":
        pairs = zip(self.columns, names, strict=True)
        return Keys([column._replace(name=name) for column, name in pairs], self.ascending)

    def describe(self, at: int) -> str:
        """The key at this position, as text for a message or a label."""
        words = [_in_words(column, at) for column in self.columns]
        return words[0] if len(words) == 1 else f"({', '.join(words)})"

    def find(self, key: Any) -> int:
        """Return the position of one key, a tuple for several columns, or raise KeyError."""
        width = len(self.columns)
        parts = key if isinstance(key, tuple) and len(key) == width else (key,)
        if len(parts) != width:
            raise KeyError(
                f"{quoted(key)} is not a key: keys are tuples of {', '.join(self.names)}"
            )
        try:
            wanted = [_as_key(*pair) for pair in zip(parts, self.columns, strict=True)]
            at = int(self.match(Keys(wanted))[0])
        except (TypeError, ValueError) as error:
            raise KeyError(f"no group has the key {quoted(key)}: {shortened(str(error))}") from None
        if at < 0:
            raise KeyError(f"no group has the key {quoted(key)}")
        return at

    def locate(self, groups: Any, frame: Any, pandas_index: Any = None) -> Ints:
        """Return the position of each row's key, or -1 where it is unknown or missing.

        ``groups`` is given as to ``fit_groups``, or as one column of tuples. Columns that have the
        names of the key columns may come in any order.
        """
        given = split_keys(groups, read_frame(frame))
        if len(given) == 1 and len(self.columns) > 1 and _holds_tuples(given[0]):
            given = [list(column) for column in zip(*given[0], strict=True)]
        names = [getattr(column, "name", None) for column in given]
        if len(given) == len(self.columns) and set(names) == set(self.names):
            given = [given[names.index(name)] for name in self.names]
        keys: list[Key] = []
        rows, codes = RowContext(None, pandas_index), np.empty(0, np.int32)
        for value in given:
            column, rows = rows.read(value, "groups")
            codes, keys = with_column(codes, keys, column, "", "groups", rows)
        return renumbered(codes, self.match(Keys(keys))).astype(np.int64)

    def match(self, other: "Keys") -> Ints:
        """Return the position here of each of the other's keys, or -1 where it is absent.

        The time grows with the number of the other's keys, and only by a logarithm with ours.
        """
        if not self.ascending:
            order, ordered = self._sorted
            return np.append(order, np.int64(-1))[ordered.match(other)]
        if not self.can_compare(other):
            return np.full(len(other), -1, np.int64)
        pairs, possible = [], np.ones(len(other), np.bool_)
        for ours, theirs in zip(self._searchable, other.columns, strict=True):
            ours, wanted = _alike(ours, theirs.values)
            wanted, exact = in_type_of(ours, wanted)
            pairs.append((ours, wanted))
            possible &= exact
        at, equal = _search(pairs)
        return np.where(equal & possible, at, -1)

    def union(self, other: "Keys") -> tuple["Keys", Ints, Ints]:
        """Return the keys of both, ascending, and where ours and the other's lie among them."""
        if not (self.ascending and other.ascending):
            raise ValueError("only ascending keys can be joined")
        if not self.can_compare(other):
            return self if len(self) else other, np.arange(len(self)), np.arange(len(other))
        pairs = self._paired(other)
        at, equal = _search(pairs)
        inserted = at[~equal]
        ours = np.arange(len(self)) + np.bincount(inserted, minlength=len(self) + 1).cumsum()[:-1]
        theirs = np.empty(len(other), np.int64)
        theirs[equal] = ours[at[equal]]
        theirs[~equal] = inserted + np.arange(len(inserted))
        columns = [
            Key(
                mine.name,
                np.insert(old, inserted, new[~equal]),
                mine.aware or yours.aware,
                key_export.common_origin(mine.origin, yours.origin),
            )
            for mine, yours, (old, new) in zip(self.columns, other.columns, pairs, strict=True)
        ]
        return Keys(columns), ours, theirs

    def to_series(self, library: str) -> dict[str, Any]:
        """A narwhals series for each column, of the type that it came in."""
        return {column.name: key_export.to_series(column, library) for column in self.columns}

    def to_stored(self) -> tuple[dict[str, Any], dict[str, AnyArray]]:
        """Return the keys for a file: metadata for JSON, and named arrays without objects."""
        metas, arrays = [], {}
        for at, column in enumerate(self.columns):
            meta, arrays[f"key{at}"] = key_export.to_stored(column)
            metas.append(meta)
        return {"columns": metas, "ascending": self.ascending}, arrays

    def store(self, prefix: str, arrays: dict[str, AnyArray]) -> dict[str, Any]:
        """Add the arrays of ``to_stored`` to ``arrays`` under a prefix, and return the metadata."""
        meta, own = self.to_stored()
        arrays |= {prefix + name: array for name, array in own.items()}
        return meta

    @classmethod
    def from_stored(
        cls, meta: dict[str, Any], arrays: dict[str, AnyArray], prefix: str = ""
    ) -> "Keys":
        """The reverse of ``to_stored``, or with a prefix of ``store``."""
        columns = [
            key_export.from_stored(column, arrays[f"{prefix}key{at}"])
            for at, column in enumerate(meta["columns"])
        ]
        if len({column.values.shape for column in columns}) != 1 or columns[0].values.ndim != 1:
            raise ValueError("the columns of the keys differ in length")
        return cls(columns, bool(meta["ascending"]))

    @cached_property
    def _searchable(self) -> list[AnyArray]:
        """The columns, contiguous and in native byte order, so that no search copies them."""
        columns = (column.values for column in self.columns)
        return [np.ascontiguousarray(one, one.dtype.newbyteorder("=")) for one in columns]

    @cached_property
    def _sorted(self) -> tuple[Ints, "Keys"]:
        """The order that sorts these keys, and the sorted keys."""
        order = np.arange(len(self))
        for column in reversed(self.columns):
            order = order[np.argsort(column.values[order], kind="stable")]
        return order, Keys(self.take(order).columns)

    def can_compare(self, other: "Keys") -> bool:
        """Return whether both have keys. Raise if their columns differ in number or in kind."""
        if len(other.columns) != len(self.columns):
            raise ValueError(
                f"groups must have {len(self.columns)} column(s) of keys "
                f"({', '.join(self.names)}), got {len(other.columns)}"
            )
        if not (len(self) and len(other)):
            return False
        for ours, theirs in zip(self.columns, other.columns, strict=True):
            # NumPy has no zones, so its times pass for UTC: that is how ``values`` shows them.
            zones = theirs.aware or theirs.origin is not None
            held = [
                "zone-aware " * (key.aware and zones) + contents(values)
                for key, values in zip(
                    (ours, theirs), _alike(ours.values[:1], theirs.values[:1]), strict=True
                )
            ]
            if held[0] != held[1]:
                raise TypeError(f"the keys ({ours.name}) are {held[0]}, but groups holds {held[1]}")
        return True

    def _paired(self, other: "Keys") -> list[tuple[AnyArray, AnyArray]]:
        """Each column of ours beside the other's, converted to a type that holds both exactly."""
        pairs = zip(self.columns, other.columns, strict=True)
        return [comparable(*_alike(ours.values, theirs.values)) for ours, theirs in pairs]


def _alike(ours: AnyArray, theirs: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Convert times of day to durations if the other side has durations.

    Times of day are read as durations where some have nanoseconds, which ``datetime.time`` lacks.
    """
    if "m" in (ours.dtype.kind, theirs.dtype.kind):
        return since_midnight(ours), since_midnight(theirs)
    return ours, theirs


def _search(pairs: list[tuple[AnyArray, AnyArray]]) -> tuple[Ints, Flags]:
    """Return where each wanted key belongs among the known ones, and whether it is there.

    ``pairs`` holds the known and the wanted values of each column. The known keys ascend.
    """
    (known, wanted), *rest = pairs
    if all(np.array_equal(*pair) for pair in pairs):  # as when every piece has every key
        return np.arange(len(known)), np.ones(len(known), np.bool_)
    low = np.searchsorted(known, wanted).astype(np.int64, copy=False)
    if not rest:
        return low, known[np.minimum(low, len(known) - 1)] == wanted
    high = np.searchsorted(known, wanted, side="right")
    for known, wanted in rest:  # keys that agree so far are sorted by this column
        low = _bisect(known, wanted, low, high, np.less)
        high = _bisect(known, wanted, low, high, np.less_equal)
    return low, low < high


def _bisect(known: AnyArray, wanted: AnyArray, low: Ints, high: Ints, before: np.ufunc) -> Ints:
    """Search each wanted value in its own range ``known[low:high]``, all at once.

    Returns the first position in the range at which ``before(known, wanted)`` is False.
    """
    low, high = low.copy(), high.copy()
    open_ = np.flatnonzero(low < high)
    while len(open_):
        middle = (low[open_] + high[open_]) // 2
        above = before(known[middle], wanted[open_])
        low[open_[above]] = middle[above] + 1
        high[open_[~above]] = middle[~above]
        open_ = open_[low[open_] < high[open_]]
    return low


def _items(values: AnyArray) -> list[Any]:
    # tolist() would turn nanoseconds into integers.
    return list(values if values.dtype.kind in "mM" else values.tolist())


def _in_words(column: Key, at: int) -> str:
    item = column.values[at]
    if isinstance(item, np.datetime64):
        zone: Any = "UTC" if column.aware else "naive"
        return str(np.datetime_as_string(item, unit="auto", timezone=zone))
    if isinstance(item, str):
        return repr(str(item))
    return repr(bytes(item)) if isinstance(item, bytes) else str(item)


def _as_key(item: Any, like: Key) -> Key:
    """One value from the caller as a column of keys, read as the column ``like`` would mean it."""
    if isinstance(item, str) and like.values.dtype.kind == "M" and not like.aware:
        item = np.datetime64(item)
    values, aware = narrow(object_array([in_utc(item)]))
    if like.aware and not aware and not isinstance(item, np.datetime64):
        raise TypeError("the keys are zone-aware times")
    if like.values.dtype.kind == values.dtype.kind == "f":
        with np.errstate(over="ignore"):  # 0.1 means the float32 that prints so
            rounded = values.astype(like.values.dtype)
        values = rounded if float(str(rounded[0])) == item else values
    return Key(like.name, values, aware)


def _holds_tuples(column: Any) -> bool:
    plain = isinstance(column, list | tuple | np.ndarray)
    return plain and len(column) > 0 and isinstance(column[0], tuple)
