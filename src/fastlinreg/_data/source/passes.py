"""The sums over all rows that the normal equations of one large problem need.

With Z the scaled, centred and weighted columns that dense.py and sparse.py serve, these functions
compute the Gram matrix Z'Z, the products Z'y or Z'r with targets or residuals, and for wide
problems ZZ'. The float64 Gram matrices come from a kernel that centres each block as it multiplies
(_kernels/matrix/), so X is never copied as a whole. The double-double ones serve problems that are
too ill conditioned for float64.

Work is cut into pieces by the data's shape alone, and the pieces are added in order. So the result
has the same bits for any number of threads.

``parts`` is a precision, and the length of an array's first axis: 1 for float64, and 2 for the
halves of a double-double. A *slot* is a place in a vector of parameters (see design.py).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Pick
from ..._core.memory import zeros_on_lines
from ..._core.typing import Floats
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    Matrix,
    add,
    add_outer,
    float64_product,
    kernels,
    mirror,
    multiply,
    transposed,
)
from .dense import Columns
from .design import Basis, Design
from .selection import BLOCK

Result = TypeVar("Result")
Advance = Callable[[int], object]  # moves a progress bar by a number of rows
_PIECE = 4096  # rows that a thread sums by itself
_LEAST_HALVED = 2e7  # products, from which a second thread repays its start
_SHARED_WIDTH = 512  # beyond this side, threads always split the Gram matrix, and not the rows
_PANEL = 128  # blocks are a multiple of this long, and a thread's share is at least this wide
_FUSED_TARGETS = 32  # up to this many targets are multiplied in the same pass as the Gram matrix
_FEW_VECTORS = 8  # for so few, writing centred tiles would cost more than multiplying them


class Moments(NamedTuple):
    """The sums Z'r and r'r, for t targets or their residuals."""

    cross: Floats  # (parts, t, width)
    squares: Floats  # (t,)


def in_waves(
    work: Callable[[slice], Result], pieces: Sequence[slice], threads: int | None
) -> Iterator[Result]:
    """Yield ``work(piece)`` for each piece in order, holding only a few results for each thread."""
    for wave in _parallel.slices(len(pieces), 4 * _parallel.thread_count(threads)):
        yield from _parallel.run(work, pieces[wave], threads)


def _sum_products(
    add_piece: Callable[[Floats, slice, int, int], Floats],
    side: int,
    length: int,
    threads: int | None,
) -> Floats:
    """Sum a square matrix of products over ``length`` rows, on several threads.

    ``add_piece(out, piece, share, shares)`` adds some rows to one of ``shares`` parts of ``out``,
    and returns ``out``. For a small matrix, each thread sums its own rows into its own copy. For a
    large one, each thread reads all rows and fills its own part of the one matrix.
    """
    shape = (side, side)
    total = zeros_on_lines(shape)
    if side < 2 * _PANEL or (side <= _SHARED_WIDTH and length > 4 * _PIECE):
        count = -(-length // _PIECE)
        count += count % 2 * (length * side**2 > _LEAST_HALVED)  # an even number suits two threads
        pieces = _parallel.slices(length, -(-length // max(count, 1)) or 1)
        for sums in in_waves(lambda p: add_piece(zeros_on_lines(shape), p, 0, 1), pieces, threads):
            total += sums
    else:
        shares, whole = min(_parallel.thread_count(threads), side // _PANEL), slice(0, length)
        _parallel.run(lambda i: add_piece(total, whole, i, shares), range(shares), threads)
    return total


def _padded(count: int) -> int:
    """Round up to whole SIMD vectors, as the kernel lays out its columns."""
    return int(count + -count % kernels().n_lanes)


def _uncentred(
    columns: Columns, part: slice, picked: Pick, roots: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return a block for the kernel to centre: values, scales, origins and the weights' roots."""
    x, scale, origin = columns.values(part, FLOAT64, picked), columns.scale, columns.origin
    if len(x) == FLOAT64:
        return x[0], scale[picked], origin[picked], roots
    ones = np.ones(x.shape[2])  # long integers must be centred before they are rounded
    return columns.block(part, FLOAT64, picked)[0], ones, 0 * ones, np.ones_like(roots)


def float64_outer(columns: Columns, factors: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the lower triangle of Z @ Z.T, and Z @ vectors. Z is the columns times ``factors``."""
    m, count = len(columns.rows), vectors.shape[1]
    start, roots = _padded(m), columns.rows.roots(ALL, FLOAT64)[0]
    width = max(8 * BLOCK // m // _PANEL, 1) * _PANEL

    def add_columns(out: Floats, piece: slice, share: int, shares: int) -> Floats:
        for left in range(piece.start, piece.stop, width):
            part = slice(left, min(left + width, piece.stop))
            x = _uncentred(columns, ALL, part, roots)
            kernels().add_gram(*x, vectors[part], out, share, shares, factors[part])
            _parallel.poll()
        return out

    total = _sum_products(add_columns, start + _padded(count), columns.count, columns.rows.threads)
    return total[:m, :m], total[start : start + count, :m].T.copy()


def float64_square(a: Floats, threads: int | None, factors: Floats | None = None) -> Floats:
    """Return a.T @ a, after multiplying each row of ``a`` by its factor."""
    (m, n), none = a.shape, a[:, :0]
    factors = np.ones(m) if factors is None else np.ascontiguousarray(factors)

    def add_rows(out: Floats, piece: slice, share: int, shares: int) -> Floats:
        plain = np.ones(n), np.zeros(n), factors[piece]
        kernels().add_gram(a[piece], *plain, none[piece], out, share, shares)
        return out

    total = _sum_products(add_rows, _padded(n), m, threads)[:n, :n]
    mirror(total, threads)
    return total


def float64_times(left: Floats, columns: Columns) -> Floats:
    """Return left @ Z, in tiles that stay in the cache between centring and multiplying."""
    is_few = len(left) <= _FEW_VECTORS
    height = max(4 * BLOCK // min(columns.count + 1, BLOCK // 32), 64) if is_few else 64
    tall, roots = _parallel.slices(len(columns.rows), height), columns.rows.roots(ALL, FLOAT64)[0]

    def work(part: slice) -> Floats:
        out = np.zeros((len(left), part.stop - part.start))
        for rows in tall:
            if is_few:
                x, scale, origin, own = _uncentred(columns, rows, part, roots[rows])
                kernels().add_combinations(x, scale, origin, left[:, rows] * own, out)
            else:
                block = columns.block(rows, FLOAT64, part)[0]
                out += float64_product(left[:, rows], block)
        return out

    shares = 2 * -(-columns.count // (BLOCK // 32))  # an even number suits two threads
    wide = _parallel.slices(columns.count, max(-(-columns.count // shares), 256))
    left = np.ascontiguousarray(left)
    return np.hstack(_parallel.run(work, wide, columns.rows.threads))


def float64_gram(
    design: Design, targets: Columns | None, advance: Advance, picked: Pick = ALL
) -> tuple[Floats, Moments | None]:
    """Return the Gram matrix of the constant and the ``picked`` terms, and the targets' moments.

    The matrix has shape (1, width, width), and only its lower triangle is set. The moments are None
    if there are no targets, or more than ``_FUSED_TARGETS``. The pass finds the terms' sums even
    without an intercept, and leaves them in ``design.sums`` if it took all terms.
    """
    columns, rows, constant = design.columns, design.rows, design.constant
    n_targets = targets.count if targets and targets.count <= _FUSED_TARGETS else 0
    count = len(columns.numbers[picked])
    start = _padded(count)  # the kernel puts the constant and the targets here, after the terms
    side = start + _padded(1 + n_targets)
    height = max(4 * BLOCK // side // _PANEL, 1) * _PANEL

    def add_rows(out: Floats, piece: slice, share: int, shares: int) -> Floats:
        for top in range(piece.start, piece.stop, height):
            part = slice(top, min(top + height, piece.stop))
            roots = rows.roots(part, FLOAT64)[0]
            extra = roots[:, None]
            if targets:
                extra = targets.block(part, FLOAT64, slice(n_targets), constant=1)[0]
            kernels().add_gram(*_uncentred(columns, part, picked, roots), extra, out, share, shares)
            _parallel.poll()
            if share == 0:
                advance(len(roots))
        return out

    total = _sum_products(add_rows, side, len(rows), rows.threads)
    gram = np.empty((FLOAT64, constant + count, constant + count))
    gram[0, :constant] = 0
    gram[0, constant:, constant:] = total[:count, :count]
    slots = np.append(np.arange(start, start + constant), np.arange(count))
    if constant:
        gram[0, :, 0] = total[start, slots]
    elif picked is ALL:
        design.sums = total[start, :count].copy()
    if not n_targets:
        return gram, None
    of_targets = slice(start + 1, start + 1 + n_targets)
    return gram, Moments(total[None, of_targets, slots], total.diagonal()[of_targets].copy())


def double_double_gram(basis: Basis, advance: Advance) -> Floats:
    """Return the lower triangle of the Gram matrix, with shape (2, width, width)."""
    rows, shape = basis.rows, (DOUBLE_DOUBLE, basis.width, basis.width)
    # Each sparse block sweeps the whole matrix, so a larger matrix takes larger ones.
    height = basis.height(0) * (min(basis.width**2 // (16 * BLOCK), 15) * basis.sparse + 1)

    def add_rows(out: Floats, piece: slice) -> Floats:
        for top in range(piece.start, piece.stop, height):
            part = slice(top, min(top + height, piece.stop))
            add_outer(transposed(basis.block(part, DOUBLE_DOUBLE)), out, rows.threads)
            _parallel.poll()
            advance(part.stop - part.start)
        return out

    if basis.sparse or basis.width > _SHARED_WIDTH // 2:
        return add_rows(np.zeros(shape), slice(0, len(rows)))
    total, pieces = np.zeros(shape), _parallel.slices(len(rows), _PIECE)
    for sums in in_waves(lambda piece: add_rows(np.zeros(shape), piece), pieces, rows.threads):
        total = add(total, sums)
    return total


def residuals(
    block: Matrix, part: slice, targets: Columns | None, slots: Floats, threads: int | None
) -> Floats:
    """Return a block's weighted residuals, with shape (2, t, rows), in double-double.

    ``slots`` has shape (parts, t, width). Without ``targets``, y is taken to be 0.
    """
    values = None if targets is None else transposed(targets.block(part, DOUBLE_DOUBLE))
    return multiply(-slots, transposed(block), threads, values)


def moments(basis: Basis, targets: Columns | None, slots: Floats | None, parts: int) -> Moments:
    """Return the moments of the targets or, given ``slots``, of their residuals.

    Residuals cancel, so they are always computed in double-double before they are summed.
    """
    threads = basis.rows.threads

    def work(part: slice) -> Moments:
        block = basis.block(part, parts)
        if slots is not None:
            values = residuals(block, part, targets, slots, threads)
        else:
            assert targets is not None
            values = transposed(targets.block(part, parts))
        squares = np.einsum("ti,ti->t", values[0], values[0])
        if parts == FLOAT64 and count > basis.width:  # put the smaller matrix on the left
            return Moments(float64_product(block[0].T, values[0].T).T[None], squares)
        if parts == FLOAT64:
            return Moments(float64_product(values[0], block[0])[None], squares)
        return Moments(multiply(values, block, threads), squares)

    count = slots.shape[1] if slots is not None else targets.count if targets else 0
    height = max(basis.height(count) * (1 if basis.sparse else 3), 256, min(count, 512))
    pieces = _parallel.slices(len(basis.rows), height)
    cross, squares = np.zeros((parts, count, basis.width)), np.zeros(count)
    for piece in in_waves(work, pieces, threads):
        cross, squares = add(cross, piece.cross), squares + piece.squares
    return Moments(cross, squares)
