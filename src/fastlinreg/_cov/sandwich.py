"""Robust, clustered and leave-one-out errors of one large problem, for the LAPACK route.

These figures need each row's residual e_i or leverage h_i, so each takes another pass over the
rows, block by block. A robust covariance is the *sandwich* B M B, with the *bread* B = (X'X)^-1 and
the *meat* M = sum_i c_i e_i**2 x_i x_i' (White, 1980, "A heteroskedasticity-consistent covariance
matrix estimator and a direct test for heteroskedasticity"). The factor c_i tells HC0 from HC3.
bartlett.py has the meat of clustered and HAC errors. Weights are already multiplied into the rows.

The functions share these arguments:

- ``basis`` gives blocks of the design X, centred and scaled (_data/source/design.py).
- ``factor.root`` is a matrix R with R'R = B. So X R' has orthonormal columns.
- ``targets`` gives blocks of y, and ``slots`` holds each target's coefficients in the basis.

Matrices have a leading axis of *parts*: one for float64, or two for double-double, where a number
is the sum of its parts (see _linalg/).
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from .. import _parallel
from .._core.typing import AnyArray, Floats
from .._data.source.dense import Columns
from .._data.source.design import Basis
from .._data.source.passes import float64_square, in_waves, residuals
from .._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    Matrix,
    as_double_double,
    float64_product,
    multiply,
    multiply_add,
    squared_norms,
    transposed,
)
from .bartlett import BartlettSum
from .rounding import root_of_meat

Result = TypeVar("Result")
_MAX_POOLED = 512  # terms times targets, up to which each thread takes blocks of its own
# A block has at least this many rows, so that its products can be shared among the threads.
# Rows of over _WIDE values come in blocks of a quarter of that, to bound the memory.
_MIN_BLOCK_ROWS, _WIDE = 1024, 2048
_WELL_CONDITIONED = 1e-11  # a solve with less error than this allows a meat in the basis itself
_MIN_SHARE_LEFT = 1e-7  # of the terms that a variance is summed from, so that it keeps 8 digits
_LEVERAGE_MARGIN = 64  # 1 - h counts as 0 within this many times the error of the solve
_MIN_INFLUENCE = 1e-20  # a row moves a parameter if it has this share of its classical variance


class InverseGram(Protocol):
    """The inverse of a Gram matrix, as a solver has factored it."""

    root: Floats  # (parts, rank, width): root.T @ root is the inverse

    @property
    def error(self) -> float: ...


def _parts(basis: Basis, beside: int) -> list[slice]:
    """Cut the rows into blocks, where each row has ``beside`` more values than the basis."""
    height = _MIN_BLOCK_ROWS // (1 if basis.width + beside <= _WIDE else 4)
    return _parallel.slices(len(basis.rows), max(basis.height(beside), height))


def _blocks(basis: Basis, beside: int, parts: int) -> Iterator[tuple[slice, Matrix]]:
    """Yield each slice of rows with its block of the design, in the precision ``parts``."""
    for part in _parts(basis, beside):
        yield part, basis.block(part, parts)


def _with_residuals(
    work: Callable[[slice, Matrix, Floats], Iterable[Result]],
    basis: Basis,
    targets: Columns,
    slots: Floats,
) -> Iterator[Iterable[Result]]:
    """Yield ``work(part, block, residuals)`` for each block in order: a result for each target."""
    threads, parts = basis.rows.threads, _parts(basis, basis.width + targets.count)

    def of_part(part: slice) -> Iterable[Result]:
        block = basis.block(part, DOUBLE_DOUBLE)
        return work(part, block, residuals(block, part, targets, slots, threads)[0])

    if targets.count * basis.width > _MAX_POOLED:
        return map(of_part, parts)
    return in_waves(lambda part: list(of_part(part)), parts, threads)


def _operand(basis: Basis, matrix: Floats) -> Floats:
    """Convert the right side of many products once, to the form that a sparse basis needs."""
    return as_double_double(matrix) if basis.sparse else matrix


def one_minus_h(basis: Basis, factor: InverseGram) -> Floats:
    """Return 1 - leverage for each row, and 0 where that is within the factor's error of 0."""
    threads, out = basis.rows.threads, np.empty(len(basis.rows))
    right = _operand(basis, transposed(factor.root))
    minus_ones = np.full((FLOAT64, right.shape[2], 1), -1.0)
    for part, block in _blocks(basis, basis.width, len(factor.root)):
        scores = multiply(block, right, threads)
        squares = (
            multiply_add(scores, scores) if len(factor.root) == DOUBLE_DOUBLE else scores[:1] ** 2
        )
        ones = np.ones((FLOAT64, scores.shape[1], 1))
        out[part] = multiply(squares, minus_ones, threads, ones)[0, :, 0]
    return np.where(out > _LEVERAGE_MARGIN * factor.error, out, 0.0)


def leave_one_out(basis: Basis, targets: Columns, slots: Floats, one_minus_h: Floats) -> Floats:
    """Return each target's sum of (e / (1 - h))**2, or infinity if a row has a leverage of 1."""
    if not one_minus_h.all():
        return np.full(targets.count, np.inf)
    score = np.zeros(targets.count)
    for part, block in _blocks(basis, targets.count, DOUBLE_DOUBLE):
        errors = residuals(block, part, targets, slots, basis.rows.threads)[0]
        score += np.square(errors / one_minus_h[part]).sum(axis=1)
    return score


def robust_variances(
    basis: Basis,
    factor: InverseGram,
    targets: Columns,
    slots: Floats,
    hc_weight: Floats,
    wanted_root: Floats,
    with_roots: bool,
) -> tuple[Floats, Floats | None]:
    """Return robust variances (targets, wanted), and on request the roots of the meats.

    ``hc_weight`` holds the factors c_i. A factor of 0 marks a row of leverage 1, and gives NaN for
    the parameters which that row moves. ``wanted_root`` holds the columns of the factor's root, in
    the caller's basis, for the parameters that are wanted. A meat's root (rank, rank) times the
    factor's root is a root of the covariance.
    """
    threads, parts, rank = basis.rows.threads, len(factor.root), factor.root.shape[1]
    influence = _operand(basis, multiply(transposed(factor.root), wanted_root, threads))
    is_easy = factor.error < _WELL_CONDITIONED and parts == FLOAT64 and not basis.sparse
    if is_easy and hc_weight.all() and (with_roots or targets.count == 1):
        meats = _meats(basis, targets, slots, hc_weight)
        variances = np.array([_diagonal(influence[0], meat, threads) for meat in meats])
        # These variances may have cancelled. If so, they are summed from squares below.
        sizes = float64_product(np.sqrt(meats.diagonal(0, 1, 2)), np.abs(influence[0]))
        if (variances > _MIN_SHARE_LEFT * sizes**2).all():
            if not with_roots:
                return variances, None
            halves = [multiply(factor.root, meat[None], threads) for meat in meats]
            meats = np.vstack([multiply(one, transposed(factor.root), threads) for one in halves])
            return variances, _roots(meats)
    to_orthonormal = _operand(basis, transposed(factor.root))
    variances = np.zeros((targets.count, wanted_root.shape[2]))
    min_influence = _MIN_INFLUENCE * squared_norms(wanted_root)
    meats = np.zeros((targets.count if with_roots else 0, rank, rank))
    for part, block in _blocks(basis, basis.width + targets.count, DOUBLE_DOUBLE):
        errors = residuals(block, part, targets, slots, threads)[0] * np.sqrt(hc_weight[part])
        block = block if basis.sparse else block[:parts]
        moves = multiply(block, influence, threads)[0] ** 2
        variances += float64_product(errors**2, moves)
        # A row that the fit must pass through says nothing of its own error.
        variances[:, (moves[hc_weight[part] == 0] > min_influence).any(axis=0)] = np.nan
        if with_roots:
            scores = multiply(block, to_orthonormal, threads)[0]
            for meat, error in zip(meats, errors, strict=True):
                meat += float64_square(scores, threads, error)
    return variances, _roots(meats) if with_roots else None


def _meats(basis: Basis, targets: Columns, slots: Floats, hc_weight: Floats) -> Floats:
    """Return each target's meat in the basis itself, which takes a third of the arithmetic."""
    threads, meats = basis.rows.threads, np.zeros((targets.count, basis.width, basis.width))

    def squares(part: slice, block: Matrix, errors: Floats) -> Iterator[Floats]:
        for error in errors * np.sqrt(hc_weight[part]):
            yield float64_square(block[0], threads, error)

    for found in _with_residuals(squares, basis, targets, slots):
        for meat, square in zip(meats, found, strict=True):
            meat += square
    return meats


def _diagonal(columns: Floats, matrix: Floats, threads: int | None) -> Floats:
    """Return the diagonal of columns.T @ matrix @ columns."""
    product = multiply(matrix[None], columns[None], threads)[0]
    return np.asarray(np.einsum("ij,ij->j", columns, product))


def dependent_roots(
    basis: Basis, factor: InverseGram, targets: Columns, slots: Floats, lags: int
) -> Floats:
    """Return the roots (targets, rank, rank) of the meats of clustered or HAC errors.

    The rows must be in order of period. A meat's root times the factor's root is a root of the
    covariance, without any small-sample factor.
    """
    threads, parts, rank = basis.rows.threads, len(factor.root), factor.root.shape[1]
    to_orthonormal = _operand(basis, transposed(factor.root))
    sums = [BartlettSum(lags, rank, threads) for _ in range(targets.count)]

    def scores(part: slice, block: Matrix, errors: Floats) -> Iterator[tuple[AnyArray, Floats]]:
        """Yield each target's periods and scores, in the orthonormal basis."""
        periods = basis.rows.periods_of(part)
        firsts = np.flatnonzero(np.diff(periods, prepend=-1))
        if parts == FLOAT64 and not basis.sparse and len(firsts) * len(sums) < len(periods):
            for error in errors:  # summing each period first leaves fewer rows to multiply
                cells = np.add.reduceat(block[0] * error[:, None], firsts)
                yield periods[firsts], multiply(cells[None], to_orthonormal, threads)[0]
            return
        design = multiply(block if basis.sparse else block[:parts], to_orthonormal, threads)[0]
        for error in errors:
            yield periods, design * error[:, None]

    for found in _with_residuals(scores, basis, targets, slots):
        for total, (periods, own) in zip(sums, found, strict=True):
            total.add(periods, own)
    return _roots(np.array([total.meat() for total in sums]))


def _roots(meats: Floats) -> Floats:
    """Overwrite each meat M with a matrix R such that R.T @ R = M, and return them."""
    for meat in meats:
        meat[:] = root_of_meat(meat)
    return meats
