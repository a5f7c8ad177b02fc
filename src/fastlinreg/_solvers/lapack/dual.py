"""The float64 solver for one wide problem, which has fewer rows (m) than terms (n).

Let Z be the weighted terms, in the units in which the ridge penalises them, and let y be a weighted
target. If there is an intercept, both are centred. The minimiser of

    |y - Z b|**2 + ridge * |b|**2

is b = Z'a, where the *dual coefficients* a solve the m x m system (Z Z' + ridge I) a = y. Without a
ridge, this b is the smallest of the exact fits. The residuals are ridge * a, and row i has the
leave-one-out error a[i] / H[i, i], where H is the inverse of the system's matrix. See Saunders,
Gammerman and Vovk (1998), "Ridge regression learning algorithm in dual variables".

Forming Z Z' loses small columns beside large ones, so the error of each solution is bounded. If the
bound is too large, ``one_design.py`` goes on to the double-double solver of ``compressed.py``.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, EPS
from ..._core.memory import require_memory
from ..._core.typing import AnyArray, Floats
from ..._data.source.dense import Columns
from ..._data.source.passes import float64_outer, float64_square, float64_times
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    Matrix,
    add_outer,
    float64_product,
    inverse_root,
    mirror,
    multiply,
    row_sums,
    scale_columns,
    square_times,
    squared_norms,
)
from ..._linalg.blas_threads import blas_threads_for
from ..._spec import Spec
from ..penalty import Choice
from .factors import MAX_NOISE_TRACE, SMALL_TRACE
from .probes import N_PROBES, WideColumns, left_open
from .writer import Outcome, Writer, tasks_of

_MAX_CONDITION = 1e7  # of Z Z' + ridge I; float64 then keeps about 8 digits
# The error allowed in a standardised coefficient: a fifth of the promise, with and without a ridge.
_PENALISED_ERROR, _UNPENALISED_ERROR = 2e-11, 2e-9
_LARGEST = 1e60  # of Z Z' and of its reciprocal, so that products of a few of them stay in range
_LEAST_FACTOR = 1e-100  # of a column beside the largest, so that its square does not underflow
_LEAST_SPECTRAL = 5  # from this many ridges, one eigendecomposition beats a factor for each
# A diagonal entry of H is a difference. It keeps 10 digits if it is this share of what was removed.
_LEAST_DIAGONAL = 1e-6
# Z spans the constant if a ridge of this share of Z Z' leaves no more than this share of its
# squares unexplained.
_FAINT_RIDGE, _MOST_UNEXPLAINED = 1e-13, 1e-8


class DualSolution(NamedTuple):
    """The fit of t targets. Every field but the first has the shape (t,)."""

    dual_coef: Floats  # (m, t)
    choice: AnyArray  # the number of the ridge that each target took
    rss: Floats
    tss: Floats
    score: Floats  # the sum of squared leave-one-out errors
    df_resid: Floats


class _Inverse(NamedTuple):
    """The inverse H of Z Z' + ridge I."""

    times: Callable[[Floats], Floats]
    diagonal: Floats
    norm: float  # at least its largest eigenvalue
    tighter_norm: Callable[[], float]  # a better bound, which may cost a matrix product


class DualSystem:
    """The matrix Z Z' of one design, for any targets and ridges.

    ``outer`` is the lower triangle of Z Z', and is overwritten. ``constant`` (m, 1) is the
    intercept's column with norm 1, or zeros without an intercept. ``largest`` is the greatest norm
    of a column of Z, and ``noise`` is the greatest sum of squares that a column's rounding could
    explain. ``n_ridges`` tells how many ridges will be tried.
    """

    def __init__(
        self,
        outer: Floats,
        constant: Floats,
        largest: float,
        noise: float,
        n_ridges: int,
        threads: int | None,
    ) -> None:
        self._lower, self.constant, self.threads = outer, constant, threads
        self.largest, self.noise, self.size = largest, noise, outer.diagonal().max()
        if constant.any():
            # Centre both sides by a rank-two update. The constant's direction would then have the
            # eigenvalue 0, so it gets an ordinary one, ``size``.
            sums = float64_product(self._whole, constant)
            sums -= constant * ((constant * sums).sum() + self.size) / 2
            left, right = np.hstack([sums, constant]), np.hstack([constant, sums]).T
            for rows in _parallel.slices(len(outer), 32):  # in bands that stay in the cache
                outer[rows] -= float64_product(left[rows], right)
        self._last: tuple[float, _Inverse | None] | None = None
        self._spectrum = None
        if n_ridges >= _LEAST_SPECTRAL and np.isfinite(outer).all():
            with blas_threads_for(len(outer)):
                eigenvalues, vectors = linalg.eigh(outer, driver="evd", check_finite=False)
            self._spectrum = eigenvalues, vectors, np.square(vectors)

    @cached_property
    def _whole(self) -> Floats:
        """Z Z' with both triangles, which a well-conditioned fit without an intercept can spare."""
        mirror(self._lower, self.threads)
        return self._lower

    def _centred(self, values: Floats) -> Floats:
        return np.asarray(values - self.constant * float64_product(self.constant.T, values))

    def _inverse(self, ridge: float) -> _Inverse | None:
        """Return H, or None if the matrix has no Cholesky factor. Tiles of targets share it."""
        if self._last is None or self._last[0] != ridge:
            self._last = ridge, self._by_spectrum(ridge) or self._by_cholesky(ridge)
        return self._last[1]

    def _by_spectrum(self, ridge: float) -> _Inverse | None:
        if self._spectrum is None:
            return None
        eigenvalues, vectors, squares = self._spectrum
        reciprocals = 1 / (eigenvalues + ridge)
        norm = np.abs(reciprocals).max()

        def times(y: Floats) -> Floats:
            rotated = multiply(vectors.T[None], y[None], self.threads) * reciprocals[:, None]
            return np.asarray(multiply(vectors[None], rotated, self.threads)[0])

        return _Inverse(times, row_sums(squares, reciprocals), norm, lambda: norm)

    def _by_cholesky(self, ridge: float) -> _Inverse | None:
        root = inverse_root(self._lower, self._lower.diagonal() + ridge, self.threads)
        if root is None:
            return None

        @cache
        def tighter_norm() -> float:
            inverse = float64_square(root, self.threads)
            frobenius = np.sqrt(squared_norms(inverse[None]).sum())
            return float(np.minimum(np.abs(inverse).sum(axis=1).max(), frobenius))

        def times(y: Floats) -> Floats:
            return square_times(root, y, self.threads)

        diagonal = squared_norms(root[None])
        return _Inverse(times, diagonal, diagonal.sum(), tighter_norm)

    def solve(
        self, y: Floats, ridges: Floats, n_probes: int, *, scored: bool
    ) -> DualSolution | None:
        """Fit each column of y with the ridge that has its least leave-one-out error.

        The last ``n_probes`` columns are probes (see ``probes.py``), which take the least ridge.
        ``scored`` asks that the leave-one-out errors be accurate too. The result is None if float64
        is not accurate enough for some ridge.
        """
        y = self._centred(y)
        tss = np.square(y).sum(axis=0)
        dual_coef, choice, df_resid = np.zeros_like(y), np.zeros(len(tss), np.intp), 0 * tss
        best = Choice(len(tss))
        for number, ridge in enumerate(ridges):
            if (inverse := self._inverse(ridge)) is None:
                return None
            found = inverse.times(y)
            if self._spectrum or not inverse.norm * (self.size + ridge) < SMALL_TRACE:
                fitted = multiply(self._whole[None], found[None], self.threads)[0]
                found += inverse.times(y - fitted - ridge * found)  # one step of refinement
            found = self._centred(found)
            if not (
                self._is_accurate(ridge, inverse.norm, found, tss)
                or self._is_accurate(ridge, inverse.tighter_norm(), found, tss)
            ):
                return None
            of_constant = self.constant[:, 0] ** 2 / (self.size + ridge)
            diagonal = inverse.diagonal - of_constant
            if scored and not (diagonal > _LEAST_DIAGONAL * of_constant).all():
                return None
            score = np.square(found / diagonal[:, None]).sum(axis=0)
            if not ridge:
                score[:] = np.inf  # every row has leverage 1
            score[len(score) - n_probes :] = ridge
            better = best.offer(score, is_largest=number == ridges.argmax())
            choice[better], df_resid[better] = number, ridge * diagonal.sum()
            np.copyto(dual_coef, found, where=better)
        rss = np.square(dual_coef * ridges[choice]).sum(axis=0)
        return DualSolution(dual_coef, choice, rss, tss, best.best, df_resid)

    def spans(self, vector: Floats) -> bool:
        """Return True if a vector (m, 1) lies in the span of the columns of Z."""
        faint = _FAINT_RIDGE * np.fmax(self.size, 1 / _LARGEST)
        if (inverse := self._by_cholesky(faint)) is None:
            return False
        residuals = faint * inverse.times(vector)
        return bool(np.square(residuals).sum() <= _MOST_UNEXPLAINED * np.square(vector).sum())

    def _is_accurate(self, ridge: float, norm: float, dual_coef: Floats, tss: Floats) -> bool:
        """Bound what the rounding of Z Z' does to a standardised coefficient, given H's norm.

        The matrix has errors of a few EPS times its size. They move b = Z'a by at most that, times
        the norm of a, times the norm of Z'H, which is at most the root of H's norm.
        """
        gain = 16 * EPS * (self.size + ridge) * self.largest * np.sqrt(norm)
        allowed = _PENALISED_ERROR if ridge else _UNPENALISED_ERROR
        return bool(
            (gain**2 * np.square(dual_coef).sum(axis=0) <= allowed**2 * tss).all()
            and (ridge or norm * self.noise < MAX_NOISE_TRACE)
            and 1 / _LARGEST < self.size < _LARGEST - ridge
            and norm * self.size < _MAX_CONDITION
        )


def _blocks(columns: Columns) -> Iterator[tuple[slice, Matrix]]:
    for part in _parallel.slices(columns.count, columns.width()):
        yield part, columns.block(ALL, FLOAT64, part)


def _sparse_outer(columns: Columns, factors: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the lower triangle of Z Z', and Z @ vectors, for Z the columns times ``factors``."""
    m, threads = len(columns.rows), columns.rows.threads
    outer, products = np.zeros((DOUBLE_DOUBLE, m, m)), np.zeros((m, vectors.shape[1]))
    for part, block in _blocks(columns):
        block = scale_columns(block, factors[part])
        add_outer(block, outer, threads)
        products += multiply(block, vectors[None, part], threads)[0]
    return outer[0], products


def _sparse_times(left: Floats, columns: Columns) -> Floats:
    """Return ``left`` times the sparse columns."""
    threads = columns.rows.threads
    return np.hstack([multiply(left[None], block, threads)[0] for _, block in _blocks(columns)])


def fit_wide(wide: WideColumns, tiles: Sequence[Columns], writer: Writer, spec: Spec) -> bool:
    """Fit the tiles of targets on one wide design. Return False if float64 is not enough."""
    design, (mantissa, exponent) = wide.design, wide.units
    rows, columns, m, varies = design.rows, design.columns, len(design.rows), wide.spread > 0
    if not varies.any():
        return False
    require_memory(48 * m * m, f"a direct fit of {m:,} rows")
    # Each column was scaled by its own power of two. These factors bring all to one unit again.
    unit = int(exponent[varies].min())
    factors = np.where(varies, np.ldexp(1 / mantissa, unit - exponent), 0.0)
    if factors[varies].min() < _LEAST_FACTOR:
        return False

    tasks = tasks_of(spec, tiles, writer)
    n_probes = N_PROBES * any(0 in task.ridges for task in tasks)
    probes = (wide.probes[:n_probes] / np.where(factors, factors, np.inf)).T
    outer, probe_targets = (_sparse_outer if design.sparse else float64_outer)(
        columns, factors, probes
    )

    roots = rows.roots(ALL, FLOAT64)[0]
    system = DualSystem(
        outer,
        constant=design.constant * roots[:, None] / np.sqrt(rows.total_weight),
        largest=(wide.spread * factors).max(),
        noise=(wide.noise * factors**2).max(),
        n_ridges=sum(len(task.ridges) for task in tasks),
        threads=rows.threads,
    )
    # An accurate solve without a ridge shows that the rows are independent, so Z spans everything.
    spans_constant = not design.constant and (n_probes > 0 or system.spans(roots[:, None]))
    for task, targets in ((one, tile) for one in tasks for tile in one.tiles):
        ridges = np.ldexp(task.ridges, 2 * (unit - rows.exponent))
        y = np.hstack([targets.block(ALL, FLOAT64)[0], probe_targets])
        dual = system.solve(y, ridges, n_probes, scored=spec.leaves_one_out)
        if dual is None:
            return False
        # One pass over X gives Z'a for every target, and in its last row the sums of Z.
        slots = np.zeros((y.shape[1], design.width))
        left = np.vstack([dual.dual_coef.T, roots])
        found = factors * (_sparse_times if design.sparse else float64_times)(left, columns)
        slots[:, design.constant :] = found[:-1] * factors
        if design.constant:
            residual_sums = row_sums(y.T, roots) - row_sums(found[:-1], found[-1])
            slots[:, 0] = residual_sums / rows.total_weight
        t = targets.count
        undetermined = left_open(wide, slots[t:]) if n_probes else np.zeros(design.width, np.bool_)
        outcome = Outcome(
            slots=slots[None, :t],
            rss=dual.rss[:t],
            tss=dual.tss[:t],
            ridge=np.array(task.ridges)[dual.choice[:t]],
            rank=m,
            undetermined=undetermined,
            inflation=np.inf,
            df_resid=dual.df_resid[:t],
            spans_constant=spans_constant,
            score=dual.score[:t],
        )
        if writer.estimates.null_test is not None and n_probes:
            outcome.null_test = wide.null_test(slots[t:])
        task.writer.write(targets, outcome)
    return True
