"""``Accumulator``: a fit of data that comes in pieces.

Each piece is reduced to its count, means and centred cross-products, and those are merged into a
``Totals`` (see _layouts/totals.py). This class adds the public interface and the locking.
``Totals`` are immutable, so an update builds new ones and then replaces a single reference. That is
why a failed or interrupted update changes nothing.
"""

import os
import threading
from typing import Any, Self

import numpy as np

from .. import _plan
from .._core.typing import AnyArray
from .._data.arguments import read_data
from .._data.dependence import check_kind
from .._data.model import is_formula, read_piece, spec_for
from .._data.plain import read_plain
from .._layouts.totals import PieceLayout, Totals
from .._result import totals_file
from .._result.files import FilePath, refuse_unclaimed, write_file
from .._result.fit import Fit
from .._result.warning import warn_about
from .._spec import read_spec
from .run import fit_totals

KIND = "accumulator"  # in the header of a saved file
# The options that decide what is summed. They are fixed at the start, and must agree in a merge.
_SETTINGS = ("intercept", "degree", "time_unit", "missing")


class Accumulator:
    """Sums over pieces of data, from which to fit all their rows as exactly as in memory.

    Memory does not grow with the rows. An ``update`` or ``merge`` that raises, or is
    interrupted, leaves the accumulator as it was. Several threads may update one, and it pickles.

    Parameters
    ----------
    intercept : bool
        Fit a constant term.
    degree : int
        Fit all products of the features up to this degree.
    time_unit : str or timedelta, optional
        The unit in which dates and durations in X are counted, as for ``fit``.
    missing : {"raise", "drop"}
        Refuse missing values or leave out their rows, as for ``fit``.
    threads : int, optional
        The number of threads, as for ``fit``.

    See Also
    --------
    fastlinreg.dask.fit : The same sums, for Dask's arrays and frames.
    load : Reads what ``save`` wrote.

    Examples
    --------
    >>> Accumulator().update([1, 2], [3, 5]).update([3, 4], [7, 9]).fit().params
    array([1., 2.])
    """

    def __init__(
        self,
        *,
        intercept: bool = True,
        degree: int = 1,
        time_unit: Any = None,
        missing: str = "raise",
        threads: int | None = None,
    ) -> None:
        self._spec = read_spec(locals())
        self._totals: Totals | None = None
        self._locks: dict[int, threading.Lock] = {}

    @property
    def n_rows(self) -> int:
        """The number of rows added so far, dropped ones included. A resumed job starts there."""
        return 0 if self._totals is None else self._totals.n_rows

    def update(
        self, X: Any, y: Any = None, *, weights: Any = None, groups: Any = None, data: Any = None
    ) -> Self:
        """Add a piece, and return this accumulator.

        Parameters
        ----------
        X : array-like of shape (m, n), frame, column names or formula
            A formula's levels and transforms are those of the first piece.
        y : array-like of shape (m, *targets), frame or column names
            Every piece has the same features and targets. Frames are matched by column name.
        weights : array-like or column name, optional
            As for ``fit``. A piece without them has weights of 1.
        groups : array-like of shape (m,), a tuple of them, or column names
            As for ``fit_groups``, in every piece or in none. New keys may come at any time.
        data : frame, optional
            The frame that column names refer to.

        Raises
        ------
        ValueError, TypeError, MemoryError
            As for ``fit``, and for a piece that does not match the earlier ones.
        """
        if weights is groups is None and self._added_quickly(X, y, data):
            return self
        if is_formula(X, y, data):
            spec, rows, labels = read_piece(
                X, weights, data, self._spec, self._formula, groups=groups, y=y
            )
        else:
            if self._totals is not None:
                X, y = self._totals.columns.arrange(X, y, data)
            spec = self._spec
            rows, labels = read_data(X, y, weights, data, spec, stack=False)
        self._add(Totals.of(rows, labels, groups, data, spec, ranges=True))
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Add the rows of another accumulator, and return this one.

        Parameters
        ----------
        other : Accumulator
            It must have the same settings and columns, and stays as it is.
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, got {type(other).__name__}")
        ours, theirs = vars(self._spec), vars(other._spec)
        for name in _SETTINGS:
            if ours[name] != theirs[name]:
                raise ValueError(
                    f"cannot merge an accumulator with {name}={theirs[name]!r} "
                    f"into one with {name}={ours[name]!r}"
                )
        if other._totals is not None:
            self._add(other._totals)
        return self

    def fit(
        self,
        *,
        loss: str = "squared",
        tuning: float | None = None,
        ridge: Any = 0.0,
        lasso: Any = 0.0,
        bounds: Any = None,
        total: float | None = None,
        cv: Any = None,
        path: bool = False,
        scale: str | None = None,
        min_rows: int = 1,
        cov_type: str = "classical",
        clusters: Any = None,
        time: Any = None,
        lags: int | None = None,
        small_sample: str = "min",
        full_cov: bool = False,
        singular: str = "smallest",
        solver: str = "auto",
    ) -> Fit:
        """Fit all rows so far. Updating may go on afterwards.

        Parameters
        ----------
        loss : {"squared"}
            Robust losses are refused, because they need the rows.
        tuning : None
            Refused, as robust losses are.
        ridge : float, list of float, or each(values)
            As for ``fit``. A list needs ``path=True``, because judging its values needs the rows.
        lasso : float, list of float, "auto", or each(values)
            As for ``fit``. A list or "auto" needs ``path=True`` too.
        bounds : (lower, upper), optional
            Limits on ``coef``, as for ``fit``.
        total : float, optional
            What the coefficients must sum to.
        cv : False, optional
            Folds are refused, because they need the rows. The candidates of a path are not judged.
        path : bool
            Keep the fit of every candidate penalty, on a first axis.
        scale : {None, "standard", "range", "max"}
            The units in which coefficients are penalised.
        min_rows : int
            A problem with fewer usable rows gets the status ``TOO_FEW_ROWS``.
        cov_type : {"classical"}
            Robust, clustered and HAC errors are refused, because they need the rows.
        clusters : None
            Refused, as clustered errors are.
        time : None
            Refused, as HAC errors are.
        lags : None
            Refused, as HAC errors are.
        small_sample : {"min"}
            Other values are refused, as clustered and HAC errors are.
        full_cov : bool
            Keep each problem's covariance matrix, as for ``fit``.
        singular : {"smallest", "nan"}
            What to give where the data do not determine a value, as for ``fit``.
        solver : {"auto", "normal", "lapack", "descent"}
            How to solve, as for ``fit``.

        Returns
        -------
        Fit
            With ``coef`` of shape (*targets, n), or (groups, *targets, n).

        Raises
        ------
        ValueError
            Before the first piece, and for an option that needs the rows.

        Warns
        -----
        FitWarning
            Once, if any problem's status is not ``OK``.
        """
        settings = {name: getattr(self._spec, name) for name in (*_SETTINGS, "threads")}
        spec = read_spec(locals() | settings)
        _plan.check(spec, PieceLayout.traits)
        check_kind(clusters is not None, time is not None, spec)
        if self._totals is None:
            raise ValueError("there is nothing to fit yet; call update(X, y) first")
        result = fit_totals(spec_for(self._formula, spec), self._totals)
        warn_about(result)
        return result

    def save(self, path: FilePath) -> None:
        """Write the sums to one file, from which ``load`` makes an accumulator that can go on.

        Parameters
        ----------
        path : str or Path
            As for ``Fit.save``.
        """
        meta, arrays = self._stored()
        write_file(path, KIND, {"options": self._settings(), "totals": meta}, arrays)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"<Accumulator({settings}) of {self.n_rows:,} rows>"

    def __getstate__(self) -> dict[str, Any]:
        return {"_spec": self._spec, "_totals": self._totals}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _locks={})

    @property
    def _lock(self) -> threading.Lock:
        """The lock of this process.

        A child that is forked during another thread's update inherits a lock that nobody will
        release, so it takes its own. Its totals are whole, because they are only ever replaced.
        """
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @property
    def _formula(self) -> Any:
        """The formula as the first piece encoded it, or None."""
        return None if self._totals is None else self._totals.columns.labels.formula

    def _settings(self) -> dict[str, Any]:
        """Return the constructor's arguments that a file holds and ``repr`` shows."""
        return {name: value for name, value in self._spec.saved().items() if name in _SETTINGS}

    def _stored(self) -> tuple[dict[str, Any] | None, dict[str, AnyArray]]:
        """Return the header and the arrays that hold the totals in a file."""
        totals = self._totals
        return (None, {}) if totals is None else totals_file.to_stored(totals)

    def _added_quickly(self, X: Any, y: Any, data: Any) -> bool:
        """Add a few rows of plain numbers by a short way, and return whether that was possible.

        This makes small updates three to six times as fast. Any piece that it declines goes the
        general way, which has all the checks and messages.
        """
        if self._totals is None or self._spec.time_unit:
            return False
        if type(X) is type(y) is np.ndarray and data is None:
            rows, labels = read_data(X, y, None, None, self._spec, stack=False)
        elif plain := read_plain(X, y, None, data):
            rows, labels = plain.data(), plain.labels()
        else:
            return False
        with self._lock:
            totals = self._totals.with_few_rows(rows, labels)
            self._totals = totals or self._totals
        return totals is not None

    def _add(self, totals: Totals) -> None:
        """Merge these totals into the accumulator's own."""
        with self._lock:
            before = self._totals
            self._totals = before.merged(totals, self._spec.threads) if before else totals


def restore(meta: dict[str, Any], arrays: dict[str, AnyArray], trusted: bool) -> Accumulator:
    """Build an accumulator from the contents of a file that ``Accumulator.save`` wrote."""
    accumulator = Accumulator(**meta["options"])
    if meta["totals"] is not None:
        accumulator._totals = totals_file.from_stored(
            meta["totals"], arrays, accumulator._spec, trusted
        )
    refuse_unclaimed(arrays, accumulator._stored()[1])
    return accumulator
