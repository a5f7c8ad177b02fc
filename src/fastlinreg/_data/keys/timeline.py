"""The group and the time of each row of a rolling fit.

A rolling fit has one result for each input row, in the input's order. Its ``Timeline`` lets ``get``
and ``last`` find a group's rows and plots draw them against time. It also lets ``predict`` notice a
frame whose rows are in another order than those that were fitted.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.caching import cached_property
from ..._core.typing import AnyArray, Flags, Ints
from ..frames import Frame, Series
from .clock import ORDER_OF, read_clock
from .groups import Key, RowContext
from .keys import Keys
from .objects import comparable, contents


@dataclass(frozen=True)
class Timeline:
    """The keys and times of a rolling fit's rows. A row's *owner* is the number of its group."""

    owners: AnyArray  # each row's place among the keys, 0 without keys, -1 if it was left out
    keys: Keys | None
    time: Key | None  # a number or an instant for each row

    def __reduce__(self) -> tuple[Any, ...]:
        return Timeline, (self.owners, self.keys, self.time)

    def take(self, rows: Ints) -> "Timeline":
        return Timeline(self.owners[rows], self.keys, self.time and self.time.take(rows))

    def present(self) -> Ints:
        """The groups that have rows, in ascending order. A slice of a fit may lack some."""
        return np.flatnonzero(np.bincount(self.owners[self.owners >= 0]))

    def last_rows(self) -> Ints:
        """The latest row of each group that has rows. Of rows with one time, the last counts."""
        rows = np.flatnonzero(self.owners >= 0)
        n_groups = int(self.owners.max(initial=-1)) + 1
        if self.time is not None:
            ticks = read_clock(self.time.values[rows], "time", RowContext()).ticks
            latest = np.full(n_groups, np.iinfo(np.int64).min)
            np.maximum.at(latest, self.owners[rows], ticks)
            rows = rows[ticks == latest[self.owners[rows]]]
        last = np.full(n_groups, -1)
        np.maximum.at(last, self.owners[rows], rows)
        return last[last >= 0]

    def rows_of(self, owner: int) -> Ints:
        """The rows of one group, in ascending order."""
        order, owners = self._by_owner
        wanted = owners.dtype.type(owner)
        return order[owners.searchsorted(wanted) : owners.searchsorted(wanted, "right")]

    @cached_property
    def _by_owner(self) -> tuple[Ints, AnyArray]:
        order = np.argsort(self.owners, kind="stable")
        return order, self.owners[order]

    def refuse_reordered(self, frame: Frame, what: str) -> None:
        """Raise ValueError if the frame has the fitted keys or times, but in other rows.

        Columns are found by name. One that holds other values altogether is accepted, since the
        fitted keys or times may have been computed from it.
        """
        if not 0 < len(frame.native) == len(self.owners):
            return
        keys = [] if self.keys is None else self.keys.columns
        checks = [(key.name, key, self._key_pair) for key in keys]
        if self.time is not None:
            checks.append((self.time.name.removeprefix(ORDER_OF), self.time, self._time_pair))
        for name, fitted, pair in checks:
            if (column := frame.column_named(name)) is None:
                continue
            row = None
            with suppress(TypeError, ValueError):  # it is of another kind
                row = self._first_moved(*pair(fitted, column))
            if row is not None:
                raise ValueError(
                    f"{what} has the column {name!r} in another order than the rolling fit, from "
                    f"row {row} on. Row i's fit applies to row i, so pass the rows in the order "
                    "that was fitted"
                )

    def _key_pair(self, fitted: Key, column: Series) -> tuple[AnyArray, AnyArray, Flags]:
        """Return the fitted and the given keys as like codes, and flags for the known ones."""
        levels, places = fitted.values, np.arange(len(fitted.values))
        if self.keys is None or len(self.keys.columns) > 1 or not self.keys.ascending:
            levels, places = np.unique(levels, return_inverse=True)
        given = Keys([fitted._replace(values=levels)]).locate(column, None)
        return np.append(places, -1)[self.owners], given, given >= 0

    def _time_pair(self, fitted: Key, column: Series) -> tuple[AnyArray, AnyArray, Flags]:
        """Return the fitted and the given times in one type, and which given times are present."""
        clock = read_clock(column, "time", RowContext())
        present = np.ones(len(clock.ticks), np.bool_) if clock.missing is None else ~clock.missing
        given = clock.kept(str(column.name))
        if given.name != fitted.name or contents(given.values) != contents(fitted.values):
            raise TypeError("the column is not of the kind that was fitted")
        ours, theirs = comparable(fitted.values, given.values)
        if given.name != column.name and not np.array_equal(ours, theirs):
            # A slice of a fit keeps its places in the order of the whole.
            ours, theirs = (np.unique(one, return_inverse=True)[1] for one in (ours, theirs))
        return ours, theirs, present

    def _first_moved(self, ours: AnyArray, theirs: AnyArray, present: Flags) -> int | None:
        """The first fitted row whose value differs, if ``theirs`` is a rearrangement of ``ours``.

        ``theirs`` may also have values in the rows that the fit left out.
        """
        fitted = self.owners >= 0
        differs = fitted & ~(present & (ours == theirs))
        if not differs.any():
            return None
        levels, counts = np.unique(ours[fitted], return_counts=True)
        theirs = np.sort(theirs[present])
        found = theirs.searchsorted(levels, "right") - theirs.searchsorted(levels)
        return int(differs.argmax()) if (found >= counts).all() else None

    def to_stored(self, arrays: dict[str, AnyArray]) -> dict[str, Any]:
        """Return the metadata for a file's JSON header, and add the arrays to ``arrays``."""
        meta: dict[str, Any] = {"keys": None, "time": None}
        arrays["owners"] = self.owners
        if self.keys is not None:
            meta["keys"], key_arrays = self.keys.to_stored()
            arrays |= key_arrays
        if self.time is not None:
            meta["time"] = {"name": self.time.name, "aware": self.time.aware}
            arrays["time"] = self.time.values
        return meta

    @classmethod
    def from_stored(cls, meta: dict[str, Any], arrays: dict[str, AnyArray]) -> "Timeline":
        """The reverse of ``to_stored``. Raises ValueError if the parts do not agree."""
        owners, time = arrays["owners"], None
        keys = None if meta["keys"] is None else Keys.from_stored(meta["keys"], arrays)
        if meta["time"] is not None:
            time = Key(str(meta["time"]["name"]), arrays["time"], bool(meta["time"]["aware"]))
        if (
            owners.dtype.kind != "i"
            or owners.max(initial=-1) >= (1 if keys is None else len(keys))
            or (time is not None and time.values.shape != owners.shape)
        ):
            raise ValueError("array 'owners' does not agree with the rest")
        return cls(owners, keys, time)
