"""Least squares and ridge regression through the Gram matrix of one large design.

With Z the weighted design, y a weighted target and P a diagonal penalty, the parameters b minimise
|y - Z b|**2 + b'P b. They solve the normal equations (Z'Z + P) b = Z'y. The matrix is factored once
for each ridge (``factors.py``), and all targets share that factor. This module then gathers what a
fit reports: the smallest solution if columns are dependent, the standard errors, and the degrees of
freedom.

``one_design.py`` and ``stored.py`` call ``fit_tall``. All figures are in scaled units, and a vector
of parameters has one *slot* for the constant, if any, and one for each term. A *tile* is a set of
targets that are solved together. The *raw* basis is that of the caller's own terms; the *local*
basis is centred on the data, where predictions do not cancel.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import EPS
from ..._core.perfect_fits import is_unresolved
from ..._core.rank import FAR_FROM_ZERO, noise_share
from ..._core.typing import AnyArray, Flags, Floats
from ..._cov import sandwich, shared
from ..._cov.rounding import unless_rounding
from ..._data.source.dense import Columns, compact
from ..._data.source.design import Units
from ..._linalg import FLOAT64, multiply, row_sums, squared_norms
from ..._spec import Spec
from ..penalty import choose
from . import spectral
from .compressed import Compressed
from .dependence import DependentColumns
from .equations import TOLERANCE, Equations, RefinedSolution, solve, spans_constant
from .factors import factorize
from .probes import left_open
from .writer import Outcome, RidgeTask, Writer, tasks_by_ridge, tasks_of

_MAX_PENALTY = 400  # as a power of two; a larger penalty could overflow in the factorisation
_MOST_SHARED = 2000  # slots; the plan keeps a larger covariance only on request
_ENDLESS_EXCESS = 10_000  # any float divided by this power of two is exactly 0
# 1 - leverage must be this many times a float64 factor's error, so that it keeps 7 digits.
_LEVERAGE_MARGIN = 1e7
# Compressed columns hide the design's condition number, so the largest promised one is assumed.
_COMPRESSED_TOLERANCE = 1e-10
_LEAST_SHIFTED_TOLERANCE = 1e-12  # beyond which refinement in double-double gains nothing


def fit_tall(equations: Equations, tiles: Sequence[Columns], writer: Writer, spec: Spec) -> None:
    """Fit every tile of targets with each ridge that it needs, and write the results."""
    has_constant = None if writer.estimates.spans_constant is not None else False
    tasks = tasks_of(spec, tiles, writer)
    if spec.leaves_one_out or spec.path:
        equations.keep_moments_of(tiles[0].operand)
    if spec.leaves_one_out:
        tasks = _score_ridges(equations, tiles, tasks, spec)
    for (ridge,), own_tiles, own_writer in tasks:
        model = _FactoredDesign(equations, ridge, own_writer, spec)
        if has_constant is None:  # without an intercept, R-squared is centred if the terms span one
            raw = model if not ridge else _FactoredDesign(equations, 0.0, own_writer, Spec())
            has_constant = raw.df == 0 or spans_constant(equations, raw.factor)
        if ridge and not len(model.factor.nulls):  # only then are tiles free of LAPACK calls
            _parallel.run(
                partial(model.fit, has_constant=has_constant), own_tiles, equations.threads
            )
        else:
            for targets in own_tiles:
                model.fit(targets, has_constant)
        model.offer_covariance(sum(tile.count for tile in tiles))


def _score_ridges(
    equations: Equations, tiles: Sequence[Columns], tasks: list[RidgeTask], spec: Spec
) -> list[RidgeTask]:
    """Write the leave-one-out errors of a list of ridges, and return the fits that remain to do.

    A path keeps every ridge. Otherwise each target is fitted with its best one.
    """
    writer, ridges = tasks[0].writer, np.array(spec.ridges)
    scores = np.full((len(ridges), sum(tile.count for tile in tiles)), np.nan)
    of_tiles = np.split(scores, np.cumsum([tile.count for tile in tiles])[:-1], axis=1)
    left = [at for at in np.argsort(ridges).tolist() if ridges[at]]
    # One eigendecomposition serves the ridges up to some multiple of the least that is left.
    while len(left) > 1:
        base = _FactoredDesign(equations, ridges[left[0]], writer, Spec(scale=spec.scale))
        found = spectral.leave_one_out(
            equations,
            base.factor,
            base.scaling_penalty,
            ridges[left] / base.ridge,
            tiles,
            all_wanted=spec.path,
        )
        scores[left[: len(found)]] = found
        left = left[max(len(found), 1) :]
    # A score that is still unknown gets a factorisation of its own.
    for at in np.flatnonzero(np.isnan(scores).any(axis=1)).tolist():
        model = _FactoredDesign(equations, ridges[at], writer, spec, scored=True)
        for tile, own in zip(tiles, of_tiles, strict=True):
            if (unsure := np.isnan(own[at])).any():
                own[at, unsure] = model.leave_one_out(tile.take(unsure))
    chosen = []
    for tile, own in zip(tiles, of_tiles, strict=True):
        best = choose(own, ridges[:, None], np.zeros((len(ridges), 1)))
        chosen.append(ridges[best])
        for at, task in enumerate(tasks):
            task.writer.write_scores(tile, own[at] if spec.path else own[best, range(tile.count)])
    return tasks if spec.path else tasks_by_ridge(chosen, tiles, writer)


def _penalty(ridge: float, units: Units, weight_exponent: int) -> tuple[Floats, AnyArray]:
    """Return each slot's penalty, and the powers of two taken out to keep it in range.

    Where a penalty dwarfs its column, the coefficient is inversely proportional to the penalty. So
    the writer can divide the coefficient by the same power of two.
    """
    mantissa, exponent = np.frexp(ridge)
    exponents = exponent + 2 * (units.exponent - weight_exponent)
    excess = np.maximum(exponents - _MAX_PENALTY, 0) * (ridge * units.mantissa > 0)
    return np.ldexp(mantissa * units.mantissa**2, exponents - excess), excess


class _FactoredDesign:
    """One design, factored with one ridge, and the figures that all of its targets share.

    ``scored`` asks for the leverages, which leave-one-out errors need. ``df`` is the residual
    degrees of freedom for inference, which is 0 under a ridge.
    """

    def __init__(
        self,
        equations: Equations,
        ridge: float,
        writer: Writer,
        spec: Spec,
        *,
        scored: bool = False,
    ) -> None:
        self.equations, self.ridge, self.writer, self.spec = equations, ridge, writer, spec
        self.basis = basis = equations.basis
        units = basis.units(spec.scale if ridge else None)
        penalty, self.excess = _penalty(ridge, units, basis.rows.exponent)
        self.scaling_penalty = penalty * (self.excess == 0)  # the part that grows with the ridge
        if ridge and not isinstance(basis, Compressed):
            # A constant column gets 0, as if by an endless penalty.
            flat = writer.design.constant_slots(spec.scale) | (equations.squares == 0)
            flat[: basis.constant] = False
            penalty[flat], self.excess[flat] = 2.0**_MAX_PENALTY, _ENDLESS_EXCESS
            self.scaling_penalty[flat] = 0
        self.factor = factorize(equations, penalty, units)
        self.tolerance = TOLERANCE
        # Leverages divide the residuals by 1 - h, which magnifies the solution's error.
        if scored or (spec.cov_type in ("hc2", "hc3") and not ridge):
            self.one_minus_h = sandwich.one_minus_h(basis, self.factor)
            if (
                len(self.factor.root) == FLOAT64
                and self.one_minus_h.min() < _LEVERAGE_MARGIN * self.factor.error
            ):
                self.factor = factorize(equations, penalty, units, refined=True)
                self.one_minus_h = sandwich.one_minus_h(basis, self.factor)
            self.tolerance *= self.one_minus_h[self.one_minus_h > 0].min(initial=1.0)
        if isinstance(basis, Compressed):
            self.tolerance *= _COMPRESSED_TOLERANCE
        elif writer.design.shifted:  # the way back from the origin magnifies errors
            distance = 1 + np.abs(writer.design.features.origin).max()
            self.tolerance *= max(distance ** (1 - spec.degree), _LEAST_SHIFTED_TOLERANCE)
        self.dependence = DependentColumns(basis, self.factor, units)
        self.rank = self.factor.root.shape[1]
        self.df = 0 if ridge else len(basis.rows) - self.rank

    @cached_property
    def undetermined(self) -> Flags:
        """Which of the caller's parameters the data do not determine."""
        if self.ridge:
            return np.zeros(self.writer.design.width, np.bool_)
        if isinstance(self.basis, Compressed):
            return left_open(self.basis.wide, self._fitted_probes)
        return self.dependence.undetermined()

    @cached_property
    def _fitted_probes(self) -> Floats:
        assert isinstance(self.basis, Compressed)
        return self.basis.fit_probes(self.dependence)

    @cached_property
    def null_test(self) -> Floats:
        """The test of whether a new row's prediction is determined (see ``rank.null_test``)."""
        if isinstance(self.basis, Compressed):
            return self.basis.wide.null_test(self._fitted_probes)
        design, factor, terms = self.writer.design, self.factor, slice(self.basis.constant, None)
        return design.null_test(factor.nulls, self.equations.squares[terms], factor.noise[terms])

    @cached_property
    def inflations(self) -> Floats | None:
        """The variance inflation factor of each term; None in a compressed basis."""
        if isinstance(self.basis, Compressed):
            return None
        squares = self.equations.centred_squares + self.factor.penalty
        return np.asarray(self.factor.variances * squares)[self.basis.constant :]

    @cached_property
    def df_resid(self) -> float:
        """The number of rows less the trace of the hat matrix."""
        shrinkage = self.factor.variances @ self.factor.penalty
        return max(len(self.basis.rows) - self.rank + float(shrinkage), 0.0)

    def _solve(self, targets: Columns) -> RefinedSolution:
        exact = not self.ridge and not self.df
        return solve(self.equations, self.factor, targets, self.tolerance, exact=exact)

    def leave_one_out(self, targets: Columns) -> Floats:
        """Return each target's sum of squared leave-one-out errors."""
        slots = self._solve(targets).slots
        return sandwich.leave_one_out(self.basis, targets, slots, self.one_minus_h)

    @np.errstate(all="ignore")  # on the pool's threads too
    def fit(self, targets: Columns, has_constant: bool) -> None:
        """Solve for one tile of targets, and write its results.

        ``has_constant`` tells whether the terms of a model without an intercept span the constant.
        """
        found = self._solve(targets)
        slots, shrink = self.dependence.smallest(found.slots), self.excess
        if isinstance(self.basis, Compressed):
            slots, shrink = self.basis.lift(slots), self.basis.lift_exponents(shrink)
        design, inflations = self.writer.design, self.inflations
        outcome = Outcome(
            slots=slots,
            rss=found.rss,
            tss=found.tss,
            ridge=self.ridge,
            rank=self.rank,
            undetermined=self.undetermined,
            inflation=np.inf
            if inflations is None or self.rank < design.width
            else inflations.sum(),
            df_resid=self.df_resid,
            spans_constant=has_constant,
            shrink=shrink,
        )
        if inflations is not None and not self.ridge:
            outcome.inflations = inflations[: design.terms.n_features]
        if not self.equations.has_rows and (self.df or self.ridge):
            outcome.unresolved = self._is_unresolved(targets, found)
        if self.writer.estimates.null_test is not None and self.undetermined.any():
            outcome.null_test = self.null_test
        if design.shifted:  # the smallest solution may cancel in predictions, so keep the other too
            before, after = (
                row_sums(one[0] ** 2, self.equations.squares) for one in (found.slots, slots)
            )
            cancels = after > FAR_FROM_ZERO**2 * (before + found.tss)
            outcome.predicting = np.where(cancels[:, None], found.slots, slots)
        if self.df and (self.writer.estimates.root is not None or not self.undetermined.all()):
            self._add_errors(outcome, targets, found.slots)
            self._mark_negligible(outcome, targets, found)
        self.writer.write(targets, outcome)

    def offer_covariance(self, n_fitted: int) -> None:
        """Let the targets share the design's covariance, if the call has no other entries."""
        out, design, spec = self.writer.estimates, self.writer.design, self.spec
        is_whole = out.root is None and 1 < n_fitted == len(out.status) and self.equations.has_rows
        is_plain = spec.cov_type == "classical" and spec.degree == 1 and not spec.ridge
        is_regular = design.constant and self.df and self.rank == design.width <= _MOST_SHARED
        if is_whole and is_plain and is_regular:
            root = np.ldexp(self._local_root, -design.exponent - design.rows.exponent)
            shared.keep(out, root, np.ldexp(design.local_origin, design.features.exponent))

    def _size(self, found: RefinedSolution) -> Floats:
        """Return the sums of squares that cancel in each RSS (see ``_core/perfect_fits.py``)."""
        return found.tss + row_sums(found.slots[0] ** 2, self.equations.centred_squares)

    def _is_unresolved(self, targets: Columns, found: RefinedSolution) -> Flags:
        """Return the targets whose sigma a summary without rows cannot give to six digits."""
        integer_squares = np.ldexp(self.basis.rows.total_weight, -2 * targets.exponent)
        if self.writer.target_rounding:
            integer_squares[:] = np.inf
        uncentred = found.tss + self.basis.rows.total_weight * targets.origin**2
        return is_unresolved(found.rss, found.tss, uncentred, self._size(found), integer_squares)

    @cached_property
    def _raw_root(self) -> Floats:
        """A root of the inverse Gram matrix in the raw basis, for the determined parameters."""
        return self.basis.raw(self.factor.root, compact(np.flatnonzero(~self.undetermined)))

    @cached_property
    def _raw_variances(self) -> Floats:
        """The classical variances of the determined parameters, for a sigma of 1."""
        design, root = self.writer.design, self.factor.root
        if design.shifted or self.basis is not design:
            return squared_norms(self._raw_root)
        variances = self.factor.variances.copy()  # only the constant differs in the raw basis
        if design.constant:
            variances[:1] = squared_norms(design.constant_at_zero(root))
        return np.asarray(variances[~self.undetermined])

    @cached_property
    def _local_root(self) -> Floats:
        """A root of the smallest solution's covariance in the local basis, for a sigma of 1."""
        root = self.dependence.smallest(self.factor.root)
        root = self.basis.lift(root) if isinstance(self.basis, Compressed) else root
        return self.writer.design.local(root)

    def _mark_negligible(self, outcome: Outcome, targets: Columns, found: RefinedSolution) -> None:
        """In perfect fits, mark the parameters that are 0 but for rounding.

        A fit is perfect if its RSS is no more than rounding would leave, had y been computed from
        the terms in its own type. ``rounding_of_fit`` in ``lanes/guards.pxi`` has the same rule.
        """
        design, weight = self.writer.design, self.basis.rows.total_weight
        own, least = noise_share(np.array([self.writer.target_rounding, EPS]))
        # The offset of y is added once. Only the sum of the terms goes through several roundings.
        noise = self.writer.target_rounding**2 * (outcome.tss + weight * targets.origin**2)
        noise += max(own, least) * self._size(found)
        if design.constant:
            n = design.terms.n_features
            offsets = outcome.slots[0, :, 1 : n + 1] * design.features.origin
            noise += weight * row_sums(offsets**2, np.minimum(noise_share(design.rounding), least))
        perfect = outcome.resolved_rss <= noise
        if perfect.any():
            params = self.writer.raw(targets, outcome.slots)[:, ~self.undetermined]
            outcome.negligible = np.zeros(outcome.slots.shape[1:], np.bool_)
            outcome.negligible[:, ~self.undetermined] = perfect[:, None] & (
                params**2 <= np.outer(noise, self._raw_variances)
            )

    def _each_times(self, stack: Floats, right: Floats) -> Floats:
        """Return the product of each matrix of a stack with ``right``."""
        rows = stack.reshape(1, len(stack) * stack.shape[1], len(right))
        product = multiply(rows, right[None], self.equations.threads)
        return product.reshape(*stack.shape[:2], right.shape[1])

    def _add_errors(self, outcome: Outcome, targets: Columns, slots: Floats) -> None:
        """Give the outcome its standard errors, and the root of its covariance if that is kept."""
        kind, n_rows = self.spec.cov_type, len(self.basis.rows)
        with_roots = self.writer.estimates.root is not None
        if kind == "classical":
            variance = outcome.resolved_rss / self.df
            variances = np.outer(variance, self._raw_variances)
            if with_roots:
                outcome.root = np.sqrt(variance)[:, None, None] * self._local_root
        elif (lags := self.writer.estimates.lags) is not None:
            own = int(lags[self.writer.first + targets.numbers[0]])
            middles = sandwich.dependent_roots(self.basis, self.factor, targets, slots, own)
            variances = np.square(self._each_times(middles, self._raw_root[0])).sum(axis=1)
            variances = unless_rounding(
                variances, self._raw_variances, outcome.rss / self.df, middles
            )
            if with_roots:
                outcome.root = self._each_times(middles, self._local_root)
        else:
            if kind in ("hc0", "hc1"):
                hc_weight = np.full(n_rows, n_rows / self.df if kind == "hc1" else 1.0)
            else:
                hc_weight = np.where(
                    self.one_minus_h > 0, self.one_minus_h ** (-1 if kind == "hc2" else -2), 0.0
                )
            variances, roots = sandwich.robust_variances(
                self.basis, self.factor, targets, slots, hc_weight, self._raw_root, with_roots
            )
            variances = unless_rounding(variances, self._raw_variances, outcome.rss / self.df, None)
            if roots is not None and hc_weight.all():
                outcome.root = self._each_times(roots, self._local_root)
        outcome.stderr = np.full(outcome.slots.shape[1:], np.nan)
        outcome.stderr[:, ~self.undetermined] = np.sqrt(variances)
