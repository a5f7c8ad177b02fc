"""Two-way clustering: V1 + V2 - V12, with its negative eigenvalues set to 0.

The covariance of a timestamp's slope and intercept is singular in float64, so such hard cases work
on roots throughout.
"""

import numpy as np

from .._core.terms import Terms
from .._core.typing import Flags, Floats
from .._estimates import Estimates
from .._parallel import run, slices

_BLOCK_VALUES = 2**16
_NOISE = 1e-13
_MOST_SWEEPS = 40


def combine(
    parts: list[Estimates], factors: list[Floats], terms: Terms, threads: int | None
) -> None:
    """Give the first of three fits the sum of their covariances, each times its factor."""

    def combine_some(some: slice) -> None:
        with np.errstate(all="ignore"):
            _combine([part.take(some) for part in parts], [f[some] for f in factors], terms)

    parts[0].clipped = np.zeros(len(factors[0]), np.bool_)
    # Large matrices would start BLAS's own threads.
    step = _BLOCK_VALUES // (terms.count + 1) ** 2 + 1
    run(combine_some, slices(len(factors[0]), step), threads if terms.count < 32 else 1)


def _combine(parts: list[Estimates], factors: list[Floats], terms: Terms) -> None:
    out = parts[0]
    assert out.root is not None
    assert out.origin is not None
    k, roots = out.params.shape[1], []
    for part, factor in zip(parts, factors, strict=True):
        assert part.root is not None
        assert part.origin is not None
        moved = terms.shift(part.root, (part.origin - out.origin)[:, None])
        roots.append(moved * np.sqrt(factor)[:, None, None])
    stacked, signs = np.concatenate(roots, axis=1), np.repeat([1.0, 1.0, -1.0], k)
    known = np.isfinite(stacked).all(axis=(1, 2))
    stacked, origin, first = stacked[known], out.origin[known, None], terms.count + 1 - k
    raw, clipped, is_accurate = _by_eigh(terms.shift(stacked, origin)[:, :, first:], signs)
    local = terms.shift(np.pad(raw, [(0, 0), (0, 0), (first, 0)]), -origin)
    if len(hard := np.flatnonzero(~is_accurate)):
        rows, signs = _signed_root(stacked[hard], signs, k)
        both = np.concatenate([terms.shift(rows, origin[hard])[:, :, first:], rows], axis=2)
        clipped[hard] = indefinite = (signs < 0).any(axis=1)
        both[indefinite] = _diagonalised(both[indefinite], signs[indefinite], k)
        both *= signs[:, :, None] > 0
        raw[hard], local[hard] = both[:, :, :k], both[:, :, k:]
    assert out.clipped is not None
    out.clipped[known] = clipped
    out.root[known], out.root[~known] = local, np.nan
    out.stderr[known] = np.where(np.isnan(out.stderr[known]), np.nan, np.hypot.reduce(raw, axis=1))
    out.stderr[~known] = np.nan


def _by_eigh(rows: Floats, signs: Floats) -> tuple[Floats, Flags, Flags]:
    """The result's root; if it was clipped; and if no part of it is near the rest's rounding."""
    unit = np.abs(rows).max(axis=(1, 2), keepdims=True, initial=1e-300)
    rows = rows / unit
    values, vectors = np.linalg.eigh(rows.swapaxes(1, 2) * signs @ rows)
    root = (vectors * np.sqrt(values.clip(0))[:, None]).swapaxes(1, 2)
    least = np.minimum(np.abs(values), np.square(root).sum(axis=1)).min(axis=1, initial=1)
    return root * unit, values.min(axis=1, initial=0) < 0, least > 1e-7


def _signed_root(rows: Floats, signs: Floats, k: int) -> tuple[Floats, Floats]:
    """k rows and their signs, with the same signed sum of outer products as these."""
    scale = np.abs(rows).max(axis=1, keepdims=True, initial=1e-300)
    left, sizes, right = np.linalg.svd(rows / scale, full_matrices=False)
    left = left[:, :, :k] * (sizes[:, None, :k] > _NOISE * sizes[:, None, :1])
    values, vectors = np.linalg.eigh(left.swapaxes(1, 2) * signs @ left)
    values[np.abs(values) < _NOISE] = 0
    root = (vectors * np.sqrt(np.abs(values))[:, None]).swapaxes(1, 2)
    return root * sizes[:, None, :k] @ right[:, :k] * scale, np.where(values < 0, -1.0, 1.0)


def _diagonalised(rows: Floats, signs: Floats, k: int) -> Floats:
    """Make the rows' first k columns orthogonal, in place: they are then the eigenvectors.

    This is one-sided Jacobi, with hyperbolic rotations between rows of opposite sign. Unlike
    ``eigh``, it finds small eigenvalues beside large ones.
    """
    unit = np.abs(rows[:, :, :k]).max(axis=(1, 2), keepdims=True, initial=1e-300)
    circle = list(range(k + k % 2))
    for _ in range(_MOST_SWEEPS if len(rows) and k > 1 else 0):
        settled = True
        for _ in circle[1:]:  # a round robin, so that the pairs of a round are disjoint
            pairs = zip(circle[: len(circle) // 2], circle[::-1], strict=False)
            i, j = np.array([pair for pair in pairs if max(pair) < k]).T
            circle.insert(1, circle.pop())
            p, q = rows[:, i], rows[:, j]
            u, v = p[:, :, :k] / unit, q[:, :, :k] / unit
            a, b, c = (np.einsum("eij,eij->ei", *two) for two in ((u, u), (v, v), (u, v)))
            same = signs[:, i] * signs[:, j]
            turns = np.abs(c) > 1e-14 * np.sqrt(a) * np.sqrt(b)
            settled &= not turns.any()
            half = (same * b - a) / 2
            reach = np.sqrt(np.maximum(half * half + same * c * c, 1e-30 * c * c))
            tangent = np.where(turns, c / (half + np.copysign(reach, half)), 0.0)[:, :, None]
            cosine = 1 / np.sqrt(1 + same[:, :, None] * tangent**2)
            rows[:, i] = cosine * (p - same[:, :, None] * tangent * q)
            rows[:, j] = cosine * (tangent * p + q)
        if settled:
            break
    return rows


# V1, V2 and V12 each keep about ten digits, so a smaller share of V1 + V2 could be rounding.
MIN_SHARE_LEFT = 1e-9


def error_of_difference(positive: Floats, negative: Floats) -> Floats:
    """Return sqrt(positive**2 - negative**2), or NaN unless the difference is clearly positive.

    In a perfect fit both errors are 0, and so is the result.
    """
    with np.errstate(all="ignore"):
        share = 1 - np.where(negative == 0, 0, negative / positive) ** 2
        return positive * np.sqrt(np.where(share > MIN_SHARE_LEFT, share, np.nan))
