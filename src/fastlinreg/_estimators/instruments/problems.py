"""The problems of a call with instruments: their columns, their fits and passes over their rows.

The package's docstring defines X, D and Z. Arrays with a value for each row have the shape (stacked
problems, rows, columns), where the first length is 1 unless the call is a stack. Linear functions
are stated in the *local basis* of a fit, which is about an origin near the data (_core/terms.py).
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, EPS, Array, Data, Dense, Operand, Table, in_place
from ..._core.grouping import Dependence
from ..._core.memory import require_memory
from ..._core.typing import AnyArray, Flags, Floats, Ints
from ..._data.columns import as_targets, join_columns, pick_columns
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.rows import Rows
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Solve

_BLOCK_VALUES = 2**17  # in one task for a thread, so that a copy of them stays in the cache


class Roles(NamedTuple):
    """Which columns of a design are X, D and Z."""

    exogenous: range
    endogenous: range
    instruments: range

    @classmethod
    def arranged(cls, data: Data, n_endogenous: int, n_instruments: int) -> tuple[Data, "Roles"]:
        """Turn the design [X D Z] of a call into [X Z D], and return it with its roles.

        A copy of those rows, such as demeaning makes, then has the columns of [X Z] side by side.
        """
        n = data.n_features
        n_exogenous = n - n_instruments - n_endogenous
        given = (
            range(n_exogenous),
            range(n - n_instruments, n),
            range(n_exogenous, n - n_instruments),
        )
        roles = cls(given[0], range(n - n_endogenous, n), range(n_exogenous, n - n_endogenous))
        return replace(data, X=join_columns([pick_columns(data.X, own) for own in given])), roles

    def structural(self, data: Data) -> Data:
        """Return the regression of y on [X D], which is the model that the caller asked for."""
        X = join_columns([pick_columns(data.X, own) for own in (self.exogenous, self.endogenous)])
        return replace(data, X=X, n_features=X.n_columns)

    def first_stage(self, data: Data) -> Data:
        """Return the regression of D on [X Z]. A single column of D has no axis of targets."""
        X = pick_columns(data.X, range(self.instruments.stop))
        y, count = as_targets(pick_columns(data.X, self.endogenous)), len(self.endogenous)
        return replace(data, X=X, y=y, target_shape=(count,) * (count > 1), n_features=X.n_columns)


class Linear(NamedTuple):
    """The function level + local @ (1, x - origin), with a row in each array for each problem."""

    local: Floats
    origin: Floats
    level: Floats

    @classmethod
    def of(cls, fitted: Estimates, entries: slice = ALL) -> "Linear":
        """Return the predictions of some entries of a fit. All entries give views of its arrays."""
        assert fitted.local is not None
        assert fitted.origin is not None
        assert fitted.target_origin is not None
        arrays = (fitted.local, fitted.origin, fitted.target_origin)
        return cls(*(np.ascontiguousarray(array[entries]) for array in arrays))


class Problems:
    """The rows of a call. Every regression that is run through this class uses the same rows.

    ``X``, ``D`` and ``Z`` are views of the design. ``first`` is the regression of D on [X Z].
    ``count`` is the number of problems, and ``ran`` the spec that the latest regression reported.
    """

    def __init__(
        self,
        spec: Spec,
        layout: RowLayout,
        dependence: Dependence | None,
        roles: Roles,
        solve: Solve,
    ) -> None:
        self.spec, self.groups, self.dependence = spec, layout.groups, dependence
        self.data, self.count, self._solve = layout.data, layout.n_problems, solve
        self.X, self.D, self.Z = (pick_columns(self.data.X, own) for own in roles)
        self.first, self.weights = roles.first_stage(self.data), self.data.weights
        if spec.drop and (is_missing := self._missing_rows()).any():
            # A weight of 0 takes a row out of every regression, whichever columns that has.
            weights = 1.0 if self.weights is None else self.weights.read()[..., 0]
            self.weights = self.as_operand(np.where(is_missing, 0, weights)[..., None])

    def _missing_rows(self) -> Flags:
        """Flag the rows that lack y, D, Z or a key. Every regression reads X for itself."""
        is_missing = np.isnan(self.data.y.read()[..., 0])
        for column in range(self.X.n_columns, self.data.n_features):
            is_missing |= np.isnan(self.data.X.read(ALL, ALL, slice(column, column + 1))[..., 0])
        if self.dependence:
            for codes in (*self.dependence.clusters, self.dependence.time):
                is_missing |= codes is not None and codes < 0
        return is_missing

    def solve(
        self,
        X: Operand,
        y: Dense,
        *,
        errors: bool = False,
        may_hold_noise: bool = True,
        **options: object,
    ) -> Estimates:
        """Regress y on X in every problem. ``options`` replace those of the call.

        With ``errors``, the fit has the call's own covariance. Otherwise it has the cheapest.
        ``may_hold_noise`` is as in ``Data``: False keeps every faint column.
        """
        spec = self.spec.changed(origins=True, progress=False)
        if not errors:
            spec = spec.changed(cov_type="classical", lags=None, small_sample="min", full_cov=False)
        layout = RowLayout(self.regression(X, y, may_hold_noise=may_hold_noise), self.groups)
        dependence = self.dependence if errors else None
        self.ran, out = self._solve(spec.changed(**options), layout, dependence)
        if self.data.weights is None:
            out.log_weights = None
        return out

    def regression(self, X: Operand, y: Dense, *, may_hold_noise: bool = True) -> Data:
        """Return the data for a regression of y on X, with the weights of the call."""
        count = y.n_columns
        return Data(
            X,
            y,
            self.weights,
            self.data.batch_shape,
            (count,) * (count > 1),
            self.data.n_rows,
            X.n_columns,
            may_hold_noise and self.data.may_hold_noise,
        )

    def as_operand(self, values: Floats) -> Array:
        """Wrap an array (stacked problems, rows, columns)."""
        batch = self.data.batch_shape
        return Array(values.reshape(*batch, *values.shape[1:]), len(batch))

    def second_design(self, fitted: Operand) -> Operand:
        """Return [X D^], where D^ carries the rounding of D for the rank rule."""
        rounding = self.D.rounding
        is_coarse = rounding.max() > EPS
        return join_columns(
            [self.X, fitted.with_rounding(rounding.clip(EPS)) if is_coarse else fitted]
        )

    @cached_property
    def owners(self) -> Ints | None:
        """The group of each row, or -1 if it has none. None unless the problems are groups."""
        if self.groups is None or self.groups.shared:
            return None
        owners = self.groups.group_of_positions()
        return self.groups.in_rows(owners, self.data.n_rows, otherwise=-1).astype(np.int64)

    def for_rows(self, values: AnyArray) -> AnyArray:
        """Make an array (problems, ...) broadcast to (stacked problems, rows, ...)."""
        return values[:, None] if self.owners is None else values[self.owners][None]

    def largest(self, of_first_stage: AnyArray) -> AnyArray:
        """Return each problem's largest value of a figure, over the columns of D."""
        shape = (self.count, self.D.n_columns, *of_first_stage.shape[1:])
        return np.asarray(of_first_stage.reshape(shape).max(axis=1))

    def total_weights(self, n_obs: Ints) -> AnyArray:
        """Return the sum of each problem's weights. It may include rows that were dropped."""
        if self.weights is None:
            return n_obs
        weights = self.weights.read()[..., 0]
        np.fmax(weights, 0, out=weights)  # replaces NaN
        if self.owners is None:
            return np.asarray(weights.sum(axis=1))
        return np.bincount(self.owners + 1, weights[0], self.count + 1)[1:]

    def evaluate(self, X: Operand, functions: list[Linear], y: Dense | None = None) -> Array:
        """Return a column for each function: its values at the rows of X, or y less those."""
        n_stacked, m, n = self.data.n_problems, self.data.n_rows, X.n_columns
        require_memory(8 * len(functions) * n_stacked * m, "the first stage")
        out = np.empty((len(functions), n_stacked, m))
        owners, is_solved = self.owners, np.ones(self.count, np.uint8)
        reader = (
            Rows(replace(self.data, X=X, n_features=n), False) if isinstance(X, Table) else None
        )

        def fill(block: tuple[slice, slice]) -> None:
            stacked, rows = block
            if reader is None:
                x = _block_of(X, stacked, rows)
            else:  # the kernels copy a table's columns faster than NumPy does
                x = np.empty((n, rows.stop - rows.start)).T[None]
                reader.read_features(0, rows.start, 0, x[0])
            observed = None if y is None else _block_of(y, stacked, rows)[..., 0]
            own, entries = None, stacked
            if owners is not None:  # the kernel then takes each row as a problem of its own
                own, entries, x = owners[rows], ALL, x.swapaxes(0, 1)
                observed = None if observed is None else observed.T
            for function, values in zip(functions, out, strict=True):
                local, origin, level = (array[entries] for array in function)
                written = values[block].reshape(x.shape[:2])
                build_of("results").predict(
                    x, observed, own, local, is_solved[entries], origin, level, written, None
                )

        step = _BLOCK_VALUES // self.data.n_features + 1  # X may be a view of the whole rows
        blocks = product(
            _parallel.slices(n_stacked, step // max(m, 1) or 1), _parallel.slices(m, step)
        )
        _parallel.run(fill, list(blocks) if self.count else [], self.spec.threads)
        return self.as_operand(np.moveaxis(out, 0, -1))


def _block_of(operand: Operand, stacked: slice, rows: slice) -> Floats:
    """As ``operand.read``, but without a copy where the values are float64 already."""
    if not isinstance(operand, Array) or (values := in_place(operand)) is None:
        return operand.read(stacked, rows)
    return values.reshape(-1, values.shape[operand.row_axis], operand.n_columns)[stacked, rows]
