"""Whose and when each row of a rolling fit is: what ``get`` and the plot of paths need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.layouts import Groups
from .._core.typing import AnyArray, Ints
from .groups import Key
from .keys import Keys


@dataclass(slots=True, frozen=True)
class Timeline:
    owners: AnyArray  # each row's place among the keys, 0 without keys, -1 if it was left out
    keys: Keys | None
    time: Key | None  # a number or an instant for each row

    @classmethod
    def of(cls, groups: Groups, n_rows: int, keys: Keys | None, time: Key | None) -> "Timeline":
        sizes = np.diff(groups.offsets)
        dtype = np.min_scalar_type(-len(sizes) - 1)
        owners = in_order = np.repeat(np.arange(len(sizes), dtype=dtype), sizes)
        if groups.order is not None:
            owners = np.full(n_rows, -1, dtype)
            owners[groups.order] = in_order
        return cls(owners, keys, time)

    def take(self, rows: Ints) -> "Timeline":
        time = self.time and self.time._replace(values=self.time.values[rows])
        return Timeline(self.owners[rows], self.keys, time)

    def present(self) -> Ints:
        """The owners that have rows, ascending. A slice of the rows may lack some."""
        return np.flatnonzero(np.bincount(self.owners[self.owners >= 0]))

    def rows_of(self, owner: int) -> Ints:
        return np.flatnonzero(self.owners == owner)

    def to_stored(self, arrays: dict[str, AnyArray]) -> dict[str, Any]:
        """Return what JSON can hold, and add the rest to ``arrays``."""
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
