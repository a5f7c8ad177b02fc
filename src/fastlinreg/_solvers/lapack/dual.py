"""The float64 route of wide problems: the m x m side, in float64.

The coefficients are Z' a, where (Z Z' + ridge I) a = y among the centred vectors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.data import ALL, EPS
from ..._core.memory import require_memory
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.dense import Columns
from ..._data.source.passes import float64_outer, float64_square, float64_times
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    Matrix,
    add_outer,
    inverse_root,
    mirror,
    multiply,
    scale_columns,
    square_times,
    squared_norms,
)
from ..._spec import Spec
from ..penalty import Choice
from .factors import SMALL_TRACE
from .probes import N_PROBES, WideColumns, left_open
from .writer import Outcome, Writer, tasks_of

_MAX_CONDITION = 1e7
_LEAST_FACTORED = 128  # rows, from which a factor for each matrix beats NumPy's inverse of all
_LEAST_SPECTRAL = 5  # ridges, from which one eigendecomposition beats an inverse for each


class Dual(NamedTuple):
    """For b problems of m rows and t targets."""

    weights: Floats  # (b, m, t): the a above
    choice: AnyArray  # (b, t): the number of the ridge
    rss: Floats  # (b, t)
    tss: Floats  # (b, t)
    safe: Flags  # (b,): float64 was enough
    score: Floats  # (b, t): the sum of squared leave-one-out errors
    df_resid: Floats  # (b, t)


def _project(values: Floats, constant: Floats) -> Floats:
    return values - constant * (constant.swapaxes(1, 2) @ values)


class _Inverse(NamedTuple):
    apply: Callable[[Floats], Floats]
    diagonal: Floats  # (b, m)
    norm: Floats  # (b,): at least its largest eigenvalue
    closer_norm: Callable[[], Floats] | None = None  # a better bound, at a price


def _norm_bound(inverses: Floats) -> Floats:
    rows = np.abs(inverses).sum(axis=2).max(axis=1)
    return np.asarray(np.minimum(rows, np.sqrt(np.einsum("bij,bij->b", inverses, inverses))))


def _inverted(matrices: Floats, ridge: Floats, threads: int | None, by_lapack: bool) -> _Inverse:
    """Of symmetric matrices plus a ridge. Those near to singular come out huge, or NaN."""
    m = matrices.shape[1]
    if m < _LEAST_FACTORED:
        with suppress(np.linalg.LinAlgError):  # NumPy gives up on all for the sake of one
            inverses: Floats = np.asarray(
                np.linalg.inv(matrices + ridge[:, None, None] * np.eye(m))
            )
            return _Inverse(inverses.__matmul__, inverses.diagonal(0, 1, 2), _norm_bound(inverses))
    found = (
        inverse_root(matrix, matrix.diagonal() + own, threads, by_lapack)
        for matrix, own in zip(matrices, ridge, strict=True)
    )
    roots = [np.full((m, m), np.nan) if root is None else root for root in found]
    diagonal = np.array([squared_norms(root[None]) for root in roots])

    def apply(y: Floats) -> Floats:
        return np.array([square_times(*pair, threads) for pair in zip(roots, y, strict=True)])

    @cache
    def closer_norm() -> Floats:
        return _norm_bound(np.array([float64_square(root, threads) for root in roots]))

    return _Inverse(apply, diagonal, diagonal.sum(axis=1), closer_norm)


class DualSystems:
    """Takes Z Z' (b, m, m), and the constant's column (b, m, 1) of norm 1, or 0 without one.

    ``largest`` and ``noise`` are (b,): the greatest norm of a column of Z, and the greatest sum of
    squares that a column's rounding could explain. One large Z Z' may lack its upper triangle.
    """

    def __init__(
        self,
        outer: Floats,
        constant: Floats,
        largest: Floats,
        noise: Floats,
        n_ridges: int,
        threads: int | None = None,
        by_lapack: bool = False,
    ) -> None:
        self.threads, self.by_lapack = threads, by_lapack
        self.constant, self.largest, self.noise = constant, largest, noise
        self.size = outer.diagonal(axis1=1, axis2=2).max(axis=1)
        self.outer, self._is_lower = outer, len(outer) == 1
        if outer.shape[1] < _LEAST_FACTORED:
            self._mirror()
        if constant.any():  # centre both sides, and give its direction an ordinary eigenvalue
            across, sums = constant.swapaxes(1, 2), self._times(constant)
            sums -= constant * (across @ sums + self.size[:, None, None]) / 2
            left, right = -np.dstack([sums, constant]), np.hstack([across, sums.swapaxes(1, 2)])
            for rows in _parallel.slices(outer.shape[1], 32):
                outer[:, rows] += left[:, rows] @ right
        self._last: tuple[Floats, _Inverse] | None = None
        self._spectrum = None
        if n_ridges >= _LEAST_SPECTRAL and np.isfinite(outer).all():
            values, vectors = np.linalg.eigh(outer)
            self._spectrum = values, vectors, np.square(vectors)

    def _mirror(self) -> None:
        if self._is_lower:
            mirror(self.outer[0], self.threads)
            self._is_lower = False

    def _times(self, y: Floats) -> Floats:
        """Z Z' y. The threads of BLAS would go on spinning beside ours."""
        self._mirror()
        is_large = len(y) == 1 and y.shape[1] >= _LEAST_FACTORED
        return multiply(self.outer, y, self.threads) if is_large else self.outer @ y

    def _inverse(self, ridge: Floats) -> "_Inverse":
        if self._spectrum:
            values, vectors, squares = self._spectrum
            shares = (1 / (values + ridge[:, None]))[:, :, None]
            return _Inverse(
                lambda y: vectors @ (shares * (vectors.swapaxes(1, 2) @ y)),
                (squares @ shares)[:, :, 0],
                np.abs(shares).max(axis=(1, 2)),
            )
        if self._last is None or (self._last[0] != ridge).any():
            self._last = ridge, _inverted(self.outer, ridge, self.threads, self.by_lapack)
        return self._last[1]

    def solve(self, y: Floats, ridges: Floats, n_probes: int, scored: bool) -> Dual:
        """Fit y (b, m, t) with the best of ``ridges`` (b, candidates). Its last columns may be
        probes, which get no penalty if any can.

        If ``scored``, the leave-one-out errors must be accurate too.
        """
        y = _project(y, self.constant)
        tss = np.square(y).sum(axis=1)
        weights, choice = np.zeros_like(y), np.zeros(tss.shape, np.intp)
        df_resid = np.zeros(tss.shape)
        best, safe = Choice(tss.shape), np.ones(len(y), np.bool_)
        for number, ridge in enumerate(ridges.T):
            inverse = self._inverse(ridge)
            found = inverse.apply(y)
            if len(y) > 1 or self._spectrum or not inverse.norm * (self.size + ridge) < SMALL_TRACE:
                found += inverse.apply(y - self._times(found) - ridge[:, None, None] * found)
            found = _project(found, self.constant)
            is_safe = self._is_safe(ridge, inverse.norm, found, tss)
            if inverse.closer_norm and (np.isfinite(inverse.norm) & ~is_safe).any():
                is_safe |= self._is_safe(ridge, inverse.closer_norm(), found, tss)
            safe &= is_safe
            # A row's leave-one-out error is its weight over the inverse's diagonal.
            own = self.constant[:, :, 0] ** 2 / (self.size + ridge)[:, None]
            diagonal = inverse.diagonal - own
            score = np.square(found / diagonal[:, :, None]).sum(axis=1)
            if scored:
                safe &= (diagonal > 1e-6 * own).all(axis=1)
            score[ridge == 0] = np.inf  # every row then has leverage 1
            score[:, score.shape[1] - n_probes :] = ridge[:, None]
            better = best.offer(score, number == ridges[0].argmax())
            choice = np.where(better, number, choice)
            df_resid = np.where(better, (ridge * diagonal.sum(axis=1))[:, None], df_resid)
            weights = np.where(better[:, None], found, weights)
        errors = weights * np.take_along_axis(ridges, choice, axis=1)[:, None]
        return Dual(weights, choice, np.square(errors).sum(axis=1), tss, safe, best.best, df_resid)

    def spans_constant(self, roots: Floats, unpenalised: bool) -> Flags:
        """Without an intercept: whether the columns reach the roots of the weights, (b, m, 1)."""
        if unpenalised:  # a safe solve without a penalty has shown full rank
            return np.ones(len(roots), np.bool_)
        faint = 1e-13 * np.fmax(self.size, 1e-60)
        inverse = _inverted(self.outer, faint, self.threads, self.by_lapack)
        missed = faint[:, None, None] * inverse.apply(roots)
        return np.asarray(np.square(missed).sum(axis=(1, 2)) <= 1e-8 * (roots**2).sum(axis=(1, 2)))

    def _is_safe(self, ridge: Floats, norm: Floats, found: Floats, tss: Floats) -> Flags:
        """Bound what the rounding of Z Z' does to a standardised coefficient."""
        gain = 16 * EPS * (self.size + ridge) * self.largest * np.sqrt(norm)
        allowed = np.where(ridge > 0, 2e-11, 2e-9)
        accurate = gain[:, None] ** 2 * np.square(found).sum(axis=1) <= allowed[:, None] ** 2 * tss
        full_rank = (ridge > 0) | (norm * self.noise < 0.25)
        in_range = (self.size + ridge < 1e60) & (self.size > 1e-60)
        return np.asarray(
            accurate.all(axis=1) & full_rank & in_range & (norm * self.size < _MAX_CONDITION)
        )


def _blocks(columns: Columns) -> Iterator[tuple[slice, Matrix]]:
    for part in _parallel.slices(columns.count, columns.width()):
        yield part, columns.block(ALL, FLOAT64, part)


def _sparse_outer(columns: Columns, factors: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """As ``float64_outer``."""
    m, threads = len(columns.rows), columns.rows.threads
    outer, products = np.zeros((DOUBLE_DOUBLE, m, m)), np.zeros((m, vectors.shape[1]))
    for part, block in _blocks(columns):
        block = scale_columns(block, factors[part])
        add_outer(block, outer, threads)
        products += multiply(block, vectors[None, part], threads)[0]
    return outer[0], products


def _sparse_times(left: Floats, columns: Columns) -> Floats:
    """As ``float64_times``."""
    threads = columns.rows.threads
    return np.hstack([multiply(left[None], block, threads)[0] for _, block in _blocks(columns)])


def fit_wide(wide: WideColumns, tiles: Sequence[Columns], writer: Writer, spec: Spec) -> bool:
    """Fit one wide design, or return False if float64 is not enough for it."""
    design, (mantissa, exponent) = wide.design, wide.units
    rows, columns, m, threads = design.rows, design.columns, len(design.rows), design.rows.threads
    if not wide.spread.any():
        return False
    require_memory(48 * m * m, f"a direct fit of {m:,} rows")
    unit = int(exponent[wide.spread > 0].min())
    factors = np.where(wide.spread > 0, np.ldexp(1 / mantissa, unit - exponent), 0.0)
    if factors[wide.spread > 0].min() < 1e-100:
        return False

    tasks = tasks_of(spec, tiles, writer)
    n_probes = N_PROBES * any(0 in task.ridges for task in tasks)
    probes = (wide.probes[:n_probes] / np.where(factors, factors, np.inf)).T
    outer, predictions = (_sparse_outer if design.sparse else float64_outer)(
        columns, factors, probes
    )

    roots = rows.roots(ALL, FLOAT64)[0]
    systems = DualSystems(
        outer[None],
        design.constant * roots[None, :, None] / np.sqrt(rows.total_weight),
        (wide.spread * factors).max(keepdims=True),
        (wide.noise * factors**2).max(keepdims=True),
        sum(len(task.ridges) for task in tasks),
        threads,
        spec.solver == "lapack",
    )
    spans = not design.constant and bool(
        systems.spans_constant(roots[None, :, None], n_probes > 0)[0]
    )
    for task, targets in ((one, tile) for one in tasks for tile in one.tiles):
        ridges = np.ldexp([task.ridges], 2 * (unit - rows.exponent))
        y = np.hstack([targets.block(ALL, FLOAT64)[0], predictions])
        dual = systems.solve(y[None], ridges, n_probes, spec.leaves_one_out)
        if not dual.safe[0]:
            return False
        slots = np.zeros((y.shape[1], design.width))
        left = np.vstack([dual.weights[0].T, roots])
        found = factors * (_sparse_times if design.sparse else float64_times)(left, columns)
        slots[:, design.constant :] = found[:-1] * factors
        if design.constant:
            fitted_sums = np.einsum("tj,j->t", found[:-1], found[-1])
            slots[:, 0] = (roots @ y - fitted_sums) / rows.total_weight
        t = targets.count
        undetermined = left_open(wide, slots[t:]) if n_probes else np.zeros(design.width, np.bool_)
        ridge = np.array(task.ridges)[dual.choice[0, :t]]
        outcome = Outcome(
            slots[None, :t],
            dual.rss[0, :t],
            dual.tss[0, :t],
            ridge,
            m,
            undetermined,
            np.inf,
            dual.df_resid[0, :t],
            spans,
        )
        outcome.score = dual.score[0, :t]
        if writer.estimates.null_test is not None and n_probes:
            outcome.null_test = wide.null_test(slots[t:])
        task.writer.write(targets, outcome)
    return True
