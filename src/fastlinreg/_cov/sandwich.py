"""What needs each row's residual and leverage: leave-one-out scores and robust errors."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from scipy import linalg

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
    inverse_root,
    multiply,
    multiply_add,
    squared_norms,
    transposed,
)
from .bartlett import BartlettSum

Result = TypeVar("Result")
_MOST_POOLED = 512  # terms times targets, up to which each thread takes blocks of its own
_WELL_CONDITIONED = 1e-11  # the error of a solve
_LEAST_SHARE = 1e-7  # of the terms of a variance, which then keeps 8 digits
_CLEARLY_REGULAR = 1e6  # the trace of a meat's inverse, on a unit diagonal
_EIGENVALUE_NOISE = 1e-14  # of a meat's largest eigenvalue; the root of less would pass for real


class Factor(Protocol):
    """The inverse of a Gram matrix, as a solver has factored it."""

    root: Floats  # (parts, rank, width): root.T @ root is the inverse

    @property
    def error(self) -> float: ...


def _parts(basis: Basis, beside: int) -> list[slice]:
    height = 1024 if basis.width + beside <= 2048 else 256  # enough to share among the threads
    return _parallel.slices(len(basis.rows), max(basis.height(beside), height))


def _blocks(basis: Basis, beside: int, parts: int) -> Iterator[tuple[slice, Matrix]]:
    for part in _parts(basis, beside):
        yield part, basis.block(part, parts)


def _with_residuals(
    work: Callable[[slice, Matrix, Floats], Iterable[Result]],
    basis: Basis,
    targets: Columns,
    slots: Floats,
) -> Iterator[Iterable[Result]]:
    """For each block in order, what ``work(part, block, residuals)`` yields for each target."""
    threads, parts = basis.rows.threads, _parts(basis, basis.width + targets.count)

    def of_part(part: slice) -> Iterable[Result]:
        block = basis.block(part, DOUBLE_DOUBLE)
        return work(part, block, residuals(block, part, targets, slots, threads)[0])

    if targets.count * basis.width > _MOST_POOLED:
        return map(of_part, parts)
    return in_waves(lambda part: list(of_part(part)), parts, threads)


def _operand(basis: Basis, matrix: Floats) -> Floats:
    """A right-hand side laid out once as a sparse product wants it."""
    return as_double_double(matrix) if basis.sparse else matrix


def one_minus_h(basis: Basis, factor: Factor) -> Floats:
    """1 - leverage of each row; 0 where it is under the factor's error."""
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
    return np.where(out > 64 * factor.error, out, 0.0)


def leave_one_out(basis: Basis, targets: Columns, slots: Floats, one_minus_h: Floats) -> Floats:
    """Each target's sum of squared leave-one-out errors; inf if a row has leverage 1."""
    if not one_minus_h.all():
        return np.full(targets.count, np.inf)
    score = np.zeros(targets.count)
    for part, block in _blocks(basis, targets.count, DOUBLE_DOUBLE):
        errors = residuals(block, part, targets, slots, basis.rows.threads)[0]
        score += np.square(errors / one_minus_h[part]).sum(axis=1)
    return score


def robust_variances(
    basis: Basis,
    factor: Factor,
    targets: Columns,
    slots: Floats,
    hc_weight: Floats,
    of_wanted: Floats,
    with_roots: bool,
) -> tuple[Floats, Floats | None]:
    """Robust variances, where row i's variance is its squared residual times hc_weight[i].

    A weight of 0 marks a row of leverage 1, and gives NaN for the parameters that it moves.
    ``of_wanted`` is the factor's root in the caller's basis, for the parameters wanted. Returns
    their variances (t, wanted), and roots (t, rank, rank) that go before the factor's root.
    """
    threads, parts, rank = basis.rows.threads, len(factor.root), factor.root.shape[1]
    influence = _operand(basis, multiply(transposed(factor.root), of_wanted, threads))
    is_easy = factor.error < _WELL_CONDITIONED and parts == FLOAT64 and not basis.sparse
    if is_easy and hc_weight.all() and (with_roots or targets.count == 1):
        meats = _meats(basis, targets, slots, hc_weight)
        variances = np.array([_diagonal(influence[0], meat, threads) for meat in meats])
        # Unlike the sums of squares below, these may cancel.
        sizes = float64_product(np.sqrt(meats.diagonal(0, 1, 2)), np.abs(influence[0]))
        if (variances > _LEAST_SHARE * sizes**2).all():
            if not with_roots:
                return variances, None
            halves = [multiply(factor.root, meat[None], threads) for meat in meats]
            middles = np.vstack([multiply(one, transposed(factor.root), threads) for one in halves])
            return variances, _roots(middles, threads)
    to_orthonormal = _operand(basis, transposed(factor.root))
    variances = np.zeros((targets.count, of_wanted.shape[2]))
    least_influence = 1e-20 * squared_norms(of_wanted)
    middles = np.zeros((targets.count if with_roots else 0, rank, rank))
    for part, block in _blocks(basis, basis.width + targets.count, DOUBLE_DOUBLE):
        errors = residuals(block, part, targets, slots, threads)[0] * np.sqrt(hc_weight[part])
        block = block if basis.sparse else block[:parts]
        moves = multiply(block, influence, threads)[0] ** 2
        variances += float64_product(errors**2, moves)
        # A row that the fit must pass through says nothing of its own error.
        variances[:, (moves[hc_weight[part] == 0] > least_influence).any(axis=0)] = np.nan
        if with_roots:
            scores = multiply(block, to_orthonormal, threads)[0]
            for middle, error in zip(middles, errors, strict=True):
                middle += float64_square(scores, threads, error)
    return variances, _roots(middles, threads) if with_roots else None


def _meats(basis: Basis, targets: Columns, slots: Floats, hc_weight: Floats) -> Floats:
    """Each target's products of its scores, in the basis itself: a third of the arithmetic."""
    threads, meats = basis.rows.threads, np.zeros((targets.count, basis.width, basis.width))

    def squares(part: slice, block: Matrix, errors: Floats) -> Iterator[Floats]:
        for error in errors * np.sqrt(hc_weight[part]):
            yield float64_square(block[0], threads, error)

    for found in _with_residuals(squares, basis, targets, slots):
        for meat, square in zip(meats, found, strict=True):
            meat += square
    return meats


def _diagonal(columns: Floats, matrix: Floats, threads: int | None) -> Floats:
    """Of columns.T @ matrix @ columns."""
    product = multiply(matrix[None], columns[None], threads)[0]
    return np.asarray(np.einsum("ij,ij->j", columns, product))


def dependent_roots(
    basis: Basis, factor: Factor, targets: Columns, slots: Floats, lags: int
) -> Floats:
    """Roots (t, rank, rank) of clustered or HAC errors, which go before the factor's root."""
    threads, parts, rank = basis.rows.threads, len(factor.root), factor.root.shape[1]
    to_orthonormal = _operand(basis, transposed(factor.root))
    sums = [BartlettSum(lags, rank, threads) for _ in range(targets.count)]

    def scores(part: slice, block: Matrix, errors: Floats) -> Iterator[tuple[AnyArray, Floats]]:
        periods = basis.rows.periods_of(part)
        firsts = np.flatnonzero(np.diff(periods, prepend=-1))
        if parts == FLOAT64 and not basis.sparse and len(firsts) * len(sums) < len(periods):
            for error in errors:  # summing first spares products
                cells = np.add.reduceat(block[0] * error[:, None], firsts)
                yield periods[firsts], multiply(cells[None], to_orthonormal, threads)[0]
            return
        design = multiply(block if basis.sparse else block[:parts], to_orthonormal, threads)[0]
        for error in errors:
            yield periods, design * error[:, None]

    for found in _with_residuals(scores, basis, targets, slots):
        for total, (periods, own) in zip(sums, found, strict=True):
            total.add(periods, own)
    return _roots(np.array([total.meat() for total in sums]), threads)


def _roots(meats: Floats, threads: int | None) -> Floats:
    for meat in meats:
        # A clearly regular one is factored without LAPACK, whose threads would go on spinning.
        inverse = inverse_root(meat, meat.diagonal(), threads)
        if (
            inverse is not None
            and squared_norms(inverse[None]) @ meat.diagonal() < _CLEARLY_REGULAR
        ):
            meat[:] = multiply(inverse[None], meat[None], threads)[0]
            continue
        values, vectors = linalg.eigh(meat, driver="evd")
        values[values < _EIGENVALUE_NOISE * values.max(initial=0)] = 0
        meat[:] = (vectors * np.sqrt(values)).T
    return meats
