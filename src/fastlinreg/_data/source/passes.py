"""Passes over the rows of one large problem. Sums have an order that the shape alone fixes."""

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
Advance = Callable[[int], object]  # takes a number of rows
_PIECE = 4096  # rows that a thread sums by itself
_SHARED_WIDTH = 512  # from here on, threads share one Gram matrix instead of the rows
_FUSED_TARGETS = 32


class Moments(NamedTuple):
    """What the residuals of t targets have in common with the design, and with themselves."""

    cross: Floats  # (parts, t, width)
    squares: Floats  # (t,)


def in_waves(
    work: Callable[[slice], Result], pieces: Sequence[slice], threads: int | None
) -> Iterator[Result]:
    """Yield results in order, holding only a few for each thread."""
    for wave in _parallel.slices(len(pieces), 4 * _parallel.thread_count(threads)):
        yield from _parallel.run(work, pieces[wave], threads)


def _sum_products(
    add_piece: Callable[[Floats, slice, int, int], Floats],
    side: int,
    length: int,
    threads: int | None,
) -> Floats:
    """Total ``add_piece(out, piece, share, shares)``. Threads split the length, or else ``out``."""
    shape = (side, side)
    total = zeros_on_lines(shape)
    if side < 256 or (side <= _SHARED_WIDTH and length > 4 * _PIECE):
        pieces = _parallel.slices(length, _PIECE)
        for sums in in_waves(lambda p: add_piece(zeros_on_lines(shape), p, 0, 1), pieces, threads):
            total += sums
    else:
        shares, whole = min(_parallel.thread_count(threads), side // 128), slice(0, length)
        _parallel.run(lambda i: add_piece(total, whole, i, shares), range(shares), threads)
    return total


def _padded(count: int) -> int:
    return int(count + -count % kernels().n_lanes)


def _uncentred(
    columns: Columns, part: slice, picked: Pick, roots: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """A block as ``add_gram`` takes it: values, scales, origins, and the roots of the weights."""
    x, scale, origin = columns.values(part, FLOAT64, picked), columns.scale, columns.origin
    if len(x) == FLOAT64:
        return x[0], scale[picked], origin[picked], roots
    ones = np.ones(x.shape[2])  # long integers must be centred before they are rounded
    return columns.block(part, FLOAT64, picked)[0], ones, 0 * ones, np.ones_like(roots)


def float64_outer(columns: Columns, factors: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """With Z the columns times ``factors``: the lower triangle of Z @ Z.T, and Z @ vectors."""
    m, count = len(columns.rows), vectors.shape[1]
    start, roots = _padded(m), columns.rows.roots(ALL, FLOAT64)[0]
    width = max(8 * BLOCK // m // 128, 1) * 128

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
    """a.T @ a, after multiplying each row by its factor."""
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
    """left @ the columns, in tiles that stay in the cache between centring and multiplying."""
    is_few = len(left) <= 8  # writing the centred tiles would then cost more than the products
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

    shares = 2 * -(-columns.count // (BLOCK // 32))  # which two threads share evenly
    wide = _parallel.slices(columns.count, max(-(-columns.count // shares), 256))
    left = np.ascontiguousarray(left)
    return np.hstack(_parallel.run(work, wide, columns.rows.threads))


def float64_gram(
    design: Design, targets: Columns | None, advance: Advance, picked: Pick = ALL
) -> tuple[Floats, Moments | None]:
    """The lower triangle of the Gram matrix, (1, width, width), and a few targets' moments.

    It has the constant, and the terms that are picked.
    """
    columns, rows, constant = design.columns, design.rows, design.constant
    n_targets = targets.count if targets and targets.count <= _FUSED_TARGETS else 0
    count = len(columns.numbers[picked])
    start = _padded(count)  # of the constant and the targets
    side = start + _padded(constant + n_targets)
    height = max(4 * BLOCK // side // 128, 1) * 128

    def add_rows(out: Floats, piece: slice, share: int, shares: int) -> Floats:
        for top in range(piece.start, piece.stop, height):
            part = slice(top, min(top + height, piece.stop))
            roots = rows.roots(part, FLOAT64)[0]
            extra = roots[:, None][:, :constant]
            if targets:
                extra = targets.block(part, FLOAT64, slice(n_targets), constant)[0]
            kernels().add_gram(*_uncentred(columns, part, picked, roots), extra, out, share, shares)
            _parallel.poll()
            if share == 0:
                advance(len(roots))
        return out

    total = _sum_products(add_rows, side, len(rows), rows.threads)
    gram = np.empty((FLOAT64, constant + count, constant + count))
    gram[0, :constant] = 0
    gram[0, constant:, constant:] = total[:count, :count]
    slots = np.r_[start : start + constant, :count]
    if constant:
        gram[0, :, 0] = total[start, slots]
    if not n_targets:
        return gram, None
    of_targets = slice(start + constant, start + constant + n_targets)
    return gram, Moments(total[None, of_targets, slots], total.diagonal()[of_targets].copy())


def double_double_gram(basis: Basis, advance: Advance) -> Floats:
    """The lower triangle of the Gram matrix, (2, width, width)."""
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
    """Weighted residuals (2, t, rows) at slots (parts, t, width). No targets means zeros."""
    values = None if targets is None else transposed(targets.block(part, DOUBLE_DOUBLE))
    return multiply(-slots, transposed(block), threads, values)


def moments(basis: Basis, targets: Columns | None, slots: Floats | None, parts: int) -> Moments:
    """The moments of the targets, or with ``slots`` of their residuals in double-double."""
    threads = basis.rows.threads

    def work(part: slice) -> Moments:
        block = basis.block(part, parts)
        if slots is not None:
            values = residuals(block, part, targets, slots, threads)
        else:
            assert targets is not None
            values = transposed(targets.block(part, parts))
        squares = np.einsum("ti,ti->t", values[0], values[0])
        if parts == FLOAT64 and count > basis.width:  # the left side is copied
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
