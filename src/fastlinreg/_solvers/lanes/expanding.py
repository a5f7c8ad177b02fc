"""HC0 and HC1 errors of long expanding windows, in time that grows only with the rows.

Every window has its own residuals, so reading each window's rows would take quadratic time. But the
meat of the sandwich, sum_i e_i**2 z_i z_i', is a quadratic in the window's coefficients. Let r_i be
the residuals of some *reference* fit, and d the window's coefficients less the reference's. Then
e_i = r_i - z_i'd, and the meat follows from d and from running sums of the products of four values
of (z_i, r_i): the *fourth moments*.

Those sums would cancel if the reference were far from the window's fit. So the reference is the fit
of the group's first s rows, which serves the windows of s to 2s rows, and z is taken in a basis
that is orthonormal on those s rows. Each variance is then checked against a bound on its rounding.
Windows that fail a check, and short ones, are left to the routes that read their rows.

All other figures come from the sliding route. An *entry* is one target of one window.
"""

from itertools import pairwise

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Data, about
from ..._core.status import Status
from ..._core.typing import Floats, Ints, RowIndex
from ..._estimates import Estimates
from ..._layouts.layout import Problems
from ..._layouts.windows import WindowLayout
from ..._linalg.blas_threads import one_blas_thread
from ..._spec import Spec
from .windows import fit_sliding

_FIRST_REFERENCE = 2048  # rows. A shorter window is read as quickly as its moments are summed.
_BLOCK_VALUES = 2**17  # of fourth moments, which stay in the cache

# Each limit keeps one source of rounding under about 1e-9 of a variance.
_MAX_CONDITION = 1e6  # of the reference's columns, once they are scaled
_MAX_GROWTH = 1e4  # the trace of a window's Gram matrix, in the reference's basis
_MAX_EXPLAINED = 1e11  # the squares that the residuals are the difference of, over their own
_MAX_CANCELLATION = 1e3  # the terms that a variance is summed from, over the variance
_MIN_SHARE_OF_CLASSICAL = 1e-4  # a smaller variance rests on a few small residuals


def fit_expanding(spec: Spec, layout: WindowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit the long windows whose errors the fourth moments give accurately, and return the rest."""
    if not layout.slides_with_moments(spec) or len(problems) < layout.n_problems:
        return problems
    fit_sliding(spec.changed(cov_type="classical"), layout, problems, out)
    rows, starts, stops = layout.ranges()
    entries = rows[:, None] * layout.n_targets + np.arange(layout.n_targets)
    status = out.status[entries]
    is_done = (status == Status.TOO_FEW_ROWS.value) | (status == Status.NONFINITE.value)
    order = layout.windows.groups.in_positions(np.arange(layout.data.n_rows, dtype=np.int32))

    def fit_stage(task: tuple[slice, int, int]) -> None:
        windows, n_reference, target = task
        own, start = entries[windows, target], starts[windows.start]
        with np.errstate(all="ignore"), one_blas_thread():
            stage = _Stage(spec, layout.data, target, order[start:], n_reference)
            errors = stage.errors(stops[windows] - start, out.resid_norm[own])
            is_good = (errors**2 > _MIN_SHARE_OF_CLASSICAL * out.stderr[own] ** 2).all(axis=1)
            if spec.cov_type == "hc1":
                errors *= np.sqrt(out.n_obs[own] / (out.n_obs[own] - out.rank[own]))[:, None]
        is_good &= status[windows, target] == Status.OK.value
        out.stderr[own[is_good]] = errors[is_good]
        is_done[windows, target] |= is_good

    # A *stage* is a run of windows with one start and one reference.
    doublings = np.frexp((stops - starts) // _FIRST_REFERENCE)[1]
    firsts = np.flatnonzero(np.diff(starts, prepend=-1) | np.diff(doublings, prepend=-1))
    tasks = [
        (slice(first, stop), _FIRST_REFERENCE << int(doublings[first]) - 1, target)
        for first, stop in pairwise([*firsts.tolist(), len(rows)])
        for target in range(layout.n_targets if doublings[first] else 0)
    ]
    _parallel.run(fit_stage, tasks[::-1], spec.threads)
    is_left = ~is_done.all(axis=1)
    layout.refuse_quadratic_work(spec, int((stops - starts)[is_left].sum()))
    out.aliased[entries[is_left]] = False
    return np.sort(rows[is_left])


class _Stage:
    """One target's reference fit, on the first ``n_reference`` of a group's ``rows``.

    ``basis`` (parameters, parameters) makes the reference's design orthonormal, and is None if that
    design is too near singular. ``coef`` is the reference's fit, and ``unit`` its residuals' norm.
    """

    def __init__(
        self, spec: Spec, data: Data, target: int, rows: RowIndex, n_reference: int
    ) -> None:
        self.data, self.target, self.rows, self.intercept = data, target, rows, spec.intercept
        self.n_params = k = data.n_features + spec.intercept
        self.origin = np.zeros(k + 1)
        if spec.intercept:
            sample = self._read(slice(n_reference))
            self.origin[1:] = sample[:, 0] @ sample[:, 1:] / (sample[:, 0] @ sample[:, 0])
        triangle = np.asarray(np.linalg.qr(self._read(slice(n_reference)), "r"))
        scaled = triangle[:k, :k] / np.abs(triangle[:k, :k]).max(axis=0)
        self.basis = None
        if np.isfinite(scaled).all() and np.linalg.cond(scaled) < _MAX_CONDITION:
            self.basis = np.linalg.inv(triangle[:k, :k])
            self.coef, self.unit = self.basis @ triangle[:k, k], abs(triangle[k, k])

    def _read(self, part: slice) -> Floats:
        """Return some rows of (1, X, y) about the origin, times the roots of their weights.

        The constant is there only with an intercept. A row that does not count holds zeros.
        """
        data, rows, n = self.data, self.rows[part], self.data.n_features
        own = slice(self.target, self.target + 1)
        X = about(self.origin[-1 - n : -1], data.X, rows)[0]
        y = about(self.origin[-1:], data.y, rows, own)[0]
        block = np.hstack([np.ones((len(rows), int(self.intercept))), X, y])
        if data.weights is not None:
            block *= np.sqrt(
                data.weights.read(ALL, rows, own if data.weights.n_columns > 1 else ALL)[0]
            )
        block[np.isnan(block).any(axis=1)] = 0
        return block

    def errors(self, lengths: Ints, resid_norms: Floats) -> Floats:
        """Return the HC0 errors of windows of these ascending lengths, or NaN where in doubt."""
        k, errors = self.n_params, np.full((len(lengths), self.n_params), np.nan)
        if self.basis is None:
            return errors
        # The pairs of (z, r) are listed so that those of z alone come first.
        first, second = np.tril_indices(k + 1)
        n_pairs, n_of_design = len(first), k * (k + 1) // 2
        seconds, fourths, explained = np.zeros(n_pairs), np.zeros((n_of_design, n_pairs)), 0.0
        # The rows before the first window's last are only summed, so they come in longer blocks.
        step, lead = _BLOCK_VALUES // fourths.size + 1, int(lengths[0]) - 1
        cuts = [*range(0, lead, step * n_of_design), *range(lead, lengths[-1], step), lengths[-1]]
        for start, stop in pairwise(cuts):
            _parallel.poll()
            block = self._read(slice(start, stop))
            design, y = block[:, :k], block[:, k]
            values = np.column_stack([design @ self.basis, (y - design @ self.coef) / self.unit])
            pairs = values[:, first] * values[:, second]
            sizes = np.square((np.abs(y) + np.abs(design) @ np.abs(self.coef)) / self.unit)
            if start < lead:
                fourths += pairs[:, :n_of_design].T @ pairs
                seconds, explained = seconds + pairs.sum(axis=0), explained + sizes.sum()
                continue
            windows = slice(*lengths.searchsorted([start + 1, stop + 1]))
            ends = lengths[windows] - 1 - start
            running = [
                before + new.cumsum(axis=0)
                for before, new in (
                    (seconds, pairs),
                    (fourths, pairs[:, :n_of_design, None] * pairs[:, None]),
                    (explained, sizes),
                )
            ]
            seconds, fourths, explained = (sums[-1] for sums in running)
            found = self._from_moments(running[0][ends], running[1][ends])
            is_noise = ~(
                running[2][ends] < _MAX_EXPLAINED * (resid_norms[windows] / self.unit) ** 2
            )
            errors[windows] = np.where(is_noise[:, None], np.nan, found)
        return errors

    def _from_moments(self, seconds: Floats, fourths: Floats) -> Floats:
        """Return errors (windows, parameters), from sums over pairs and over pairs of pairs."""
        assert self.basis is not None
        k, n_of_design = self.n_params, fourths.shape[1]
        first, second = np.tril_indices(k + 1)
        gram = np.empty((len(seconds), k + 1, k + 1))
        gram[:, first, second] = gram[:, second, first] = seconds
        is_tame = np.trace(gram[:, :k, :k], axis1=1, axis2=2) < _MAX_GROWTH
        inverse = np.linalg.inv(np.where(is_tame[:, None, None], gram[:, :k, :k], np.eye(k)))
        # In a window, a row has the residual mix @ (z, r). That residual times influence @ z is how
        # far the row moves the parameters.
        mix = np.append(-(inverse @ gram[:, :k, k:])[..., 0], np.ones((len(gram), 1)), axis=1)
        to_parameters = self.basis.copy()
        if self.intercept:
            to_parameters[0] -= self.origin[1:k] @ self.basis[1:]
        scales = np.abs(to_parameters).max(axis=1)  # so that no square leaves the range of float64
        influence = (to_parameters / scales[:, None]) @ inverse

        counts = np.where(first == second, 1.0, 2.0)  # how often each pair occurs in a square
        meats = fourths @ (counts * mix[:, first] * mix[:, second])[..., None]
        own = slice(n_of_design)
        squares = counts[own] * influence[..., first[own]] * influence[..., second[own]]
        variances = (squares @ meats)[..., 0]
        # By Cauchy and Schwarz, the moments of squares bound all the terms of that sum.
        diagonal = np.flatnonzero(first == second)
        roots = np.sqrt(fourths[:, diagonal[:k, None], diagonal])
        bounds = np.square(np.abs(influence) @ (roots @ np.abs(mix)[..., None]))[..., 0]
        is_accurate = is_tame[:, None] & (bounds < _MAX_CANCELLATION * variances)
        return np.asarray(np.sqrt(np.where(is_accurate, variances, np.nan)) * scales * self.unit)
