"""``Fit``: the methods that users call. Each hands its work to a module of this folder."""

from collections.abc import Iterator
from typing import Any

from . import selection
from .figures import Figures


class Fit(Figures):
    """The result of every way of fitting.

    Each array has one entry for each problem, so its shape begins with ``Fit.shape``; for a
    single problem it is a scalar. Below, k is the number of parameters. Figures are derived
    on first use and are read-only. A ``Fit`` keeps no reference to the data.

    ``fit[i]`` is the ``Fit`` of one problem. An index may also hold slices, an integer array
    or a mask, as in ``fit[fit.ok]``.
    """

    def __getitem__(self, index: Any) -> "Fit":
        return selection.select(self, index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Fit of a single problem has no length and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return True  # else `if fit:` would ask for the length

    def get(self, key: Any) -> "Fit":
        """Return the fit of one group.

        Parameters
        ----------
        key
            One of ``keys``; a tuple if the groups have several.

        Raises
        ------
        KeyError
            If no group has this key.
        """
        if self._keys is None:
            raise TypeError("get(key) is for fits by group; index this one by position: fit[i]")
        return self[self._keys.find(key)]

    def best(self) -> "Fit":
        """Keep each problem's best learning rate, and drop the axis of rates.

        The best rate is the one that converged to the least cost in the fewest steps. If
        none converged, it is the one that ended at the lowest cost. A fit without an axis of
        rates is returned as it is.
        """
        return selection.best_rates(self)
