"""The leave-one-out errors of many ridges, from one eigendecomposition.

Let R'R be the inverse under the least ridge, whose penalty is P, and R P R' = Q diag(s) Q'. The
columns Z = X R' Q are then orthogonal under every ridge, and one that is c times as large shrinks
them by f = 1 / (1 + (c - 1) s). So the fit is Z f Z'y, and the leverage Z**2 f. Since R is as
accurate whatever the columns' units, so is this, which the eigenvectors of X'X are not.
"""

from collections.abc import Sequence

import numpy as np

from ... import _parallel
from ..._core.data import EPS
from ..._core.typing import Floats
from ..._data.source.dense import Columns
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, Matrix, multiply, transposed
from .equations import Equations, Factor

_MOST_SHRINKAGE = 1e5  # times the rounding of s, this is the error of f
_MARGIN = 1e7  # of a residual and of 1 - leverage over their errors
_BLOCK = 2**19  # values


def leave_one_out(
    equations: Equations,
    factor: Factor,
    penalty: Floats,
    multiples: Floats,
    tiles: Sequence[Columns],
) -> Floats:
    """Sums of squared errors (candidates, targets), for the first ascending ``multiples`` of the
    factor's penalty. Those that would have under 7 digits are NaN."""
    basis, root = equations.basis, factor.root
    if len(factor.nulls) or not np.isfinite(multiples[:2]).all():
        return np.empty((0, sum(tile.count for tile in tiles)))
    weighted = root[0] * np.sqrt(penalty)
    shares, rotation = np.linalg.eigh(weighted @ weighted.T)
    growth = np.outer(multiples - 1, np.maximum(shares, 0))
    growth = growth[growth.max(axis=1, initial=0) <= _MOST_SHRINKAGE]
    filters = 1 / (1 + growth)
    parts = len(root)
    error = factor.error + 4 * EPS * (1 + growth.max(axis=1, initial=0))

    def in_basis(block: Matrix) -> Floats:
        if parts == DOUBLE_DOUBLE:
            return np.asarray(multiply(block, transposed(root), equations.threads)[0] @ rotation)
        return np.asarray((block.real if basis.sparse else block[0]) @ to_basis)

    to_basis = root[0].T @ rotation
    moments = [equations.moments(tile, None, parts) for tile in tiles]
    crosses = [multiply(one.cross, transposed(root), equations.threads) for one in moments]
    projections = [cross[0] @ rotation for cross in crosses]
    scores = [np.zeros((len(filters), tile.count)) for tile in tiles]
    least = np.ones(len(filters))
    for part in _parallel.slices(len(basis.rows), max(_BLOCK // basis.width, 256)):
        columns = in_basis(basis.block(part, parts))
        one_minus_h = 1 - filters @ np.square(columns).T
        least = np.minimum(least, one_minus_h.min(axis=1))
        for tile, projected, total in zip(tiles, projections, scores, strict=True):
            y = tile.block(part, FLOAT64)[0]
            _add_errors(total, columns, y, projected, filters, one_minus_h**-2)
    found, squares = np.hstack(scores), np.concatenate([one.squares for one in moments])
    doubt = (_MARGIN * error / np.where(least > 0, least, np.nan))[:, None]
    return np.where((doubt < 1) & (found >= doubt**2 * squares), found, np.nan)


def _add_errors(
    total: Floats, columns: Floats, y: Floats, projected: Floats, filters: Floats, weights: Floats
) -> None:
    """Several candidates go into one product while the targets are few."""
    n_rows, n_targets = y.shape
    for some in _parallel.slices(len(filters), max(_BLOCK // (n_rows * n_targets), 1)):
        shrunk = (filters[some, None] * projected).reshape(-1, columns.shape[1])
        errors = (columns @ shrunk.T).reshape(n_rows, -1, n_targets)
        errors -= y[:, None]
        errors *= errors
        total[some] += (weights[some, None] @ errors.swapaxes(0, 1))[:, 0]
