"""The leave-one-out errors of many ridges on a tall design, from one eigendecomposition.

A row's leave-one-out error is its residual divided by 1 - leverage. This module finds both for
every ridge of a list, where ``tall.py`` would need a factorisation for each.

Let X be the design, and P the penalty of the least ridge. Let R'R be the inverse of X'X + P, and
let R P R' = Q diag(s) Q' be an eigendecomposition. The columns of Z = X R' Q are then orthogonal
under every ridge. A ridge that is c times the least one shrinks them by the *filter*
f = 1 / (1 + (c - 1) s). So its fitted values are Z diag(f) Z'y, and its leverages are Z**2 @ f.
R is accurate whatever the units of the columns, and so this method is too, unlike one that uses the
eigenvectors of X'X.

A *tile* is a set of targets, and a *candidate* is one ridge of the list. A row's *gap* is one minus
its leverage.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ... import _parallel
from ..._core.data import ALL, EPS, Pick
from ..._core.typing import Flags, Floats
from ..._data.source.dense import Columns
from ..._data.source.passes import in_waves
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, float64_product, multiply, transposed
from ..._linalg.blas_threads import blas_threads_for
from .equations import Equations, GramInverse

_MOST_SHRINKAGE = 1e5  # of (c - 1) s; the error of f is this times the rounding of s
_MARGIN = 1e7  # a residual and 1 - leverage must be this many times their errors
_ROWS, _WIDTH = 256, 128  # a product of at least this size runs at full speed
_SCREEN_SLACK = 1e-6  # candidates whose sums are this close are all scored in full
_LEAST_SCREENED = 4  # with fewer candidates, screening them costs more than scoring them all


def leave_one_out(
    equations: Equations,
    factor: GramInverse,
    penalty: Floats,
    multiples: Floats,
    tiles: Sequence[Columns],
    *,
    all_wanted: bool,
) -> Floats:
    """Return the sums of squared leave-one-out errors, as (candidates, targets).

    ``factor`` is that of the least ridge, and the candidates are ascending ``multiples`` of its
    ``penalty``. Only the leading candidates that it can serve accurately come back. A sum that
    would have under 7 digits is NaN. Unless ``all_wanted``, a sum that cannot be a target's least
    may be infinite instead.
    """
    basis, root = equations.basis, factor.root
    if len(factor.nulls) or not np.isfinite(multiples[:2]).all():
        return np.empty((0, sum(tile.count for tile in tiles)))
    weighted = root[0] * np.sqrt(penalty)
    with blas_threads_for(len(weighted)):
        eigenvalues, rotation = linalg.eigh(float64_product(weighted, weighted.T), driver="evd")
    growth = np.outer(multiples - 1, np.maximum(eigenvalues, 0))
    growth = growth[growth.max(axis=1, initial=0) <= _MOST_SHRINKAGE]
    filters = 1 / (1 + growth)
    parts = len(root)
    error = factor.error + 4 * EPS * (1 + growth.max(axis=1, initial=0))

    def in_basis(part: slice) -> Floats:
        """Return some rows of Z."""
        block = basis.block(part, parts)
        if parts == DOUBLE_DOUBLE:
            return float64_product(multiply(block, transposed(root), 1)[0], rotation)
        return block.real @ to_basis if basis.sparse else float64_product(block[0], to_basis)

    def gaps_of(columns: Floats) -> Floats:
        """Return 1 - leverage for these rows of Z, as (candidates, rows)."""
        return 1 - float64_product(np.square(columns), filters.T).T

    def score(part: slice) -> tuple[Floats, Floats]:
        """Return the contenders' sums over some rows, and each candidate's least gap there."""
        columns = np.ascontiguousarray(in_basis(part))
        gaps, sums = gaps_of(columns), []
        with np.errstate(all="ignore"):
            for tile, own, kept in zip(tiles, projections, contenders, strict=True):
                y = tile.block(part, FLOAT64)[0]
                sums.append(np.zeros((len(filters), tile.count)))
                for at in _candidates_and_targets(kept):
                    some, targets = at
                    sums[-1][at] = _errors(
                        columns, y[:, targets], own[:, targets], filters[some], gaps[some] ** -2
                    )
        return np.hstack(sums), gaps.min(axis=1)

    @np.errstate(all="ignore")
    def project(tile: Columns) -> tuple[Floats, Floats]:
        """Return Z'y and y'y for a tile of targets."""
        cross, squares = equations.moments(tile, None, parts)
        if parts == FLOAT64:
            return multiply(to_basis.T[None], transposed(cross[:1]), threads)[0], squares
        cross = multiply(cross, transposed(root), threads)
        return multiply(rotation.T[None], transposed(cross[:1]), threads)[0], squares

    @np.errstate(all="ignore")
    def screened() -> list[Floats]:
        """Return, for each tile, the sums that one pass with ``_Screen`` settles."""
        screens = [
            _Screen(own, total, filters, eigenvalues, len(basis.rows))
            for own, total in zip(projections, squares, strict=True)
        ]

        @np.errstate(all="ignore")
        def survey(part: slice) -> tuple[list[Floats], Floats]:
            columns = np.ascontiguousarray(in_basis(part))
            gaps = gaps_of(columns)
            weights = gaps**-2
            return [
                screen.sums(columns, tile.block(part, FLOAT64)[0], weights)
                for screen, tile in zip(screens, tiles, strict=True)
            ], np.c_[gaps.min(axis=1), gaps.max(axis=1)]

        totals, ends = [np.zeros(1)] * len(tiles), []
        for sums, own_ends in in_waves(survey, pieces, threads):
            totals = list(map(np.add, totals, sums))
            ends.append(own_ends)
        extremes, slack = np.hstack(ends), _MARGIN * error
        return [
            screen.known(total, extremes, slack)
            for screen, total in zip(screens, totals, strict=True)
        ]

    to_basis, threads = float64_product(root[0].T, rotation), equations.threads
    projections, squares = zip(*_parallel.run(project, tiles, threads), strict=True)
    height = max(_ROWS, 2**17 // (basis.width + min(len(filters) * tiles[0].count, 4 * _WIDTH)))
    n_pieces = 8 * -(-len(basis.rows) // (8 * height))  # which threads share evenly
    pieces = _parallel.slices(len(basis.rows), max(-(-len(basis.rows) // n_pieces), height // 4))
    known = [np.full((len(filters), tile.count), np.nan) for tile in tiles]
    is_long = len(filters) >= _LEAST_SCREENED and sum(tile.count for tile in tiles) >= basis.width
    if is_long and not all_wanted:  # with so many targets, the screen repays its own pass
        known = screened()
    contenders = list(map(np.isnan, known))
    found, least = np.where(np.hstack(contenders), 0, np.hstack(known)), np.ones(1)
    for sums, lowest in in_waves(score, pieces, threads):
        found, least = found + sums, np.minimum(least, lowest)
    error_bound = (_MARGIN * error / np.where(least > 0, least, np.nan))[:, None]
    return np.where(
        (error_bound < 1) & (found >= error_bound**2 * np.concatenate(squares)), found, np.nan
    )


class _Screen:
    """Bounds on every candidate's sum, from the residuals r of one candidate, the *reference*.

    Another candidate has the residuals r + d, and its sum has the weights w = gap**-2, which lie
    near a typical value c. That sum is w.r**2 + 2 c r.d + 2 (w - c).(r d) + w.d**2. The spectrum
    gives r.d and d.d without the rows, since column j of Z has the squared norm 1 - s[j]. The
    Cauchy-Schwarz inequality bounds the third term. Most candidates can thus be ruled out without
    computing their residuals.
    """

    def __init__(
        self, projected: Floats, squares: Floats, filters: Floats, eigenvalues: Floats, n_rows: int
    ) -> None:
        self.projected, self.squares, norms = projected, squares, 1 - eigenvalues
        self.typical = (1 - (filters * norms).sum(axis=1, keepdims=True) / n_rows) ** -2
        rss = squares - float64_product(filters * (2 - filters * norms), projected**2)
        self.reference = np.bincount((self.typical * rss).argmin(axis=0)).argmax()
        self.filter = filters[self.reference]
        self.distances = float64_product((filters - self.filter) ** 2 * norms, projected**2)
        self.twice_cross = rss - rss[self.reference] - self.distances

    def sums(self, columns: Floats, y: Floats, weights: Floats) -> Floats:
        """Return w.r**2 for each candidate over some rows, above (w - c)**2.r**2 for each."""
        errors = float64_product(columns * -self.filter, self.projected)
        errors += y
        factors = np.vstack([weights, (weights - self.typical) ** 2])
        return float64_product(factors, np.square(errors, out=errors))

    def known(self, sums: Floats, gaps: Floats, slack: Floats) -> Floats:
        """Return the sums that are known without scoring.

        The reference has its own sums. Any that cannot be least are infinite, and the rest are NaN.

        ``gaps`` holds the extremes of each candidate's gaps, and ``slack`` bounds their errors.
        """
        near, scatter = np.split(sums, 2)
        least = gaps.min(axis=1)
        low, high = np.array([gaps.max(axis=1), np.where(least > slack, least, np.nan)]) ** -2
        middle = near + self.typical * self.twice_cross
        error_bound = 2 * np.sqrt(scatter * self.distances) + _SCREEN_SLACK * near
        error_bound += 4 * (slack * high)[:, None] * self.squares
        lower = middle + low[:, None] * self.distances - error_bound
        upper = middle + high[:, None] * self.distances + error_bound
        known = np.where(lower > np.fmin.reduce(upper, axis=0), np.inf, np.nan)
        known[self.reference] = near[self.reference]
        return known


def _candidates_and_targets(wanted: Flags) -> list[tuple[slice, Pick]]:
    """Index the wanted sums: all at once, or else each candidate with its own targets."""
    if wanted.all():
        return [(ALL, ALL)]
    return [(slice(at, at + 1), np.flatnonzero(own)) for at, own in enumerate(wanted) if own.any()]


def _errors(
    columns: Floats, y: Floats, projected: Floats, filters: Floats, weights: Floats
) -> Floats:
    """Return the weighted sums of squared residuals on some rows of Z, as (candidates, targets).

    With few targets, several candidates share one product, so that it is wide enough to be quick.
    """
    n_rows, n_targets = y.shape
    sums = np.empty((len(filters), n_targets))
    step = min(max(_WIDTH // n_targets, 1), len(filters))
    room, shrunk = np.empty(step * y.size), np.empty_like(columns)  # fresh pages are slow
    for some in _parallel.slices(len(filters), step):
        errors = room[: len(filters[some]) * y.size].reshape(n_rows, -1, n_targets)
        if step == 1:
            left, right = np.multiply(columns, -filters[some], out=shrunk), projected
        else:
            left, right = columns, -filters[some].T[:, :, None] * projected[:, None]
        right = right.reshape(len(projected), -1)
        float64_product(left, right, out=errors.reshape(n_rows, -1))
        errors += y[:, None]
        sums[some] = np.einsum("ikt,ikt,ki->kt", errors, errors, weights[some])
    return sums
