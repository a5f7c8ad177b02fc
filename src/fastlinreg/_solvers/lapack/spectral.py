"""The leave-one-out errors of many ridges, from one eigendecomposition.

Let R'R be the inverse under the least ridge, whose penalty is P, and R P R' = Q diag(s) Q'. The
columns Z = X R' Q are then orthogonal under every ridge, and one that is c times as large shrinks
them by f = 1 / (1 + (c - 1) s). So the fit is Z f Z'y, and the leverage Z**2 f. Since R is as
accurate whatever the columns' units, so is this, which the eigenvectors of X'X are not.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ... import _parallel
from ..._core.data import EPS
from ..._core.typing import Flags, Floats
from ..._data.source.dense import Columns
from ..._data.source.passes import in_waves
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, float64_product, kernels, multiply, transposed
from .equations import Equations, Factor

_MOST_SHRINKAGE = 1e5  # times the rounding of s, this is the error of f
_MARGIN = 1e7  # of a residual and of 1 - leverage over their errors
_ROWS, _WIDTH = 256, 128  # of a product


def leave_one_out(
    equations: Equations,
    factor: Factor,
    penalty: Floats,
    multiples: Floats,
    tiles: Sequence[Columns],
    all_wanted: bool,
) -> Floats:
    """Sums of squared errors (candidates, targets), for the first ascending ``multiples`` of the
    factor's penalty. Those that would have under 7 digits are NaN. Unless ``all_wanted``, some
    that cannot be the least are infinite."""
    basis, root = equations.basis, factor.root
    if len(factor.nulls) or not np.isfinite(multiples[:2]).all():
        return np.empty((0, sum(tile.count for tile in tiles)))
    weighted = root[0] * np.sqrt(penalty)
    shares, rotation = linalg.eigh(float64_product(weighted, weighted.T), driver="evd")
    growth = np.outer(multiples - 1, np.maximum(shares, 0))
    growth = growth[growth.max(axis=1, initial=0) <= _MOST_SHRINKAGE]
    filters = 1 / (1 + growth)
    parts = len(root)
    error = factor.error + 4 * EPS * (1 + growth.max(axis=1, initial=0))

    def in_basis(part: slice) -> Floats:
        block = basis.block(part, parts)
        if parts == DOUBLE_DOUBLE:
            return float64_product(multiply(block, transposed(root), 1)[0], rotation)
        return block.real @ to_basis if basis.sparse else float64_product(block[0], to_basis)

    def gaps_of(columns: Floats) -> Floats:
        """1 - leverage, as (candidates, rows)."""
        return 1 - float64_product(np.square(columns), filters.T).T

    def score(part: slice) -> tuple[Floats, Floats]:
        columns = np.ascontiguousarray(in_basis(part))
        gaps, sums = gaps_of(columns), []
        with np.errstate(all="ignore"):
            for tile, own, kept in zip(tiles, projections, contenders, strict=True):
                y = tile.block(part, FLOAT64)[0]
                sums.append(np.full((len(filters), tile.count), np.inf))
                sums[-1][kept] = _errors(columns, y, own, filters[kept], gaps[kept] ** -2)
        return np.hstack(sums), gaps.min(axis=1)

    @np.errstate(all="ignore")
    def project(tile: Columns) -> tuple[Floats, Floats]:
        cross, squares = equations.moments(tile, None, parts)
        if parts == FLOAT64:
            return multiply(to_basis.T[None], transposed(cross[:1]), threads)[0], squares
        cross = multiply(cross, transposed(root), threads)
        return multiply(rotation.T[None], transposed(cross[:1]), threads)[0], squares

    to_basis, threads = float64_product(root[0].T, rotation), equations.threads
    projections, squares = zip(*_parallel.run(project, tiles, threads), strict=True)
    found, least = np.zeros(1), np.ones(1)
    height = max(_ROWS, 2**17 // (basis.width + min(len(filters) * tiles[0].count, 4 * _WIDTH)))
    n_pieces = 8 * -(-len(basis.rows) // (8 * height))  # which threads share evenly
    pieces = _parallel.slices(len(basis.rows), max(-(-len(basis.rows) // n_pieces), height // 4))
    contenders = [np.ones(len(filters), np.bool_)] * len(tiles)
    if not all_wanted and sum(tile.count for tile in tiles) >= basis.width:  # which repays a pass
        gaps = np.hstack(_parallel.run(lambda part: gaps_of(in_basis(part)), pieces, threads))
        contenders = [
            _may_win(*own, filters, shares, gaps, _MARGIN * error)
            for own in zip(projections, squares, strict=True)
        ]
    for sums, lowest in in_waves(score, pieces, threads):
        found, least = found + sums, np.minimum(least, lowest)
    doubt = (_MARGIN * error / np.where(least > 0, least, np.nan))[:, None]
    return np.where((doubt < 1) & (found >= doubt**2 * np.concatenate(squares)), found, np.nan)


@np.errstate(all="ignore")
def _may_win(
    projected: Floats, squares: Floats, filters: Floats, shares: Floats, gaps: Floats, slack: Floats
) -> Flags:
    """The candidates that may be best for some target.

    A sum lies between the RSS over the largest and over the least (1 - leverage)**2, and the RSS
    needs no rows, since column j of Z has the squared norm 1 - s[j].
    """
    rss = squares - float64_product(filters * (2 - filters * (1 - shares)), projected**2)
    doubt = slack[:, None] * squares
    lower = (rss - doubt) / (gaps.max(axis=1) + slack)[:, None] ** 2
    upper = (rss + doubt) / np.maximum(gaps.min(axis=1) - slack, 0)[:, None] ** 2
    return np.asarray(~(lower > upper.min(axis=0)).all(axis=1))


def _errors(
    columns: Floats, y: Floats, projected: Floats, filters: Floats, weights: Floats
) -> Floats:
    """Weighted sums of squared residuals (candidates, targets), in products of a useful width."""
    n_rows, n_targets = y.shape
    sums = np.empty((len(filters), n_targets))
    step = min(max(_WIDTH // n_targets, 1), len(filters))
    room, shrunk = np.empty(step * y.size), np.empty_like(columns)  # fresh pages are slow
    for some in _parallel.slices(len(filters), step):
        errors = room[: len(filters[some]) * y.size].reshape(n_rows, -1, n_targets)
        errors[:] = y[:, None]
        if step == 1:
            left, right = np.multiply(columns, -filters[some], out=shrunk), projected
        else:
            left, right = columns, -filters[some].T[:, :, None] * projected[:, None]
        right = right.reshape(len(projected), -1)
        kernels().add_float64_product(left, right, errors.reshape(n_rows, -1))
        sums[some] = np.einsum("ikt,ikt,ki->kt", errors, errors, weights[some])
    return sums
