"""The general route of predictions and their intervals, for every kind of fit.

A prediction is params @ (1, terms of x). If the fit has a local basis (see _estimates.py), it is
target_origin + local @ (1, terms of x - origin) instead, which does not cancel on data far from
zero. Absorbed effects are added to either. one_target.py is a faster route for the commonest case,
and the functions here try it first.

The output is held as (candidates, problems, rows, targets), and is filled block by block. A stack
applies each problem to every row. Groups and windows are *paired*: each row meets one problem of
its own. Their output has one "problem", and a block of its rows is evaluated as a block of problems
with one row each.

The subscripts of ``einsum`` are p for problems, t for targets, r for rows, n for terms, and j for
the rows of a covariance root.

An *entry* is one target of one problem.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .._core.data import ALL, Pick, Sparse, in_place, remainder_in
from .._core.memory import require_memory
from .._core.rank import is_undetermined
from .._core.status import Status
from .._core.typing import AnyArray, Floats
from .._cov import inference
from .._cov.two_way import error_of_difference
from .._parallel import run, slices
from . import one_target
from .effects import EffectsOfRows
from .figures import Figures
from .points import Points

_BLOCK_VALUES = 2**17  # the temporary values of one block, which should stay in the cache
# A matrix product needs this many rows to be efficient, so a block gives up targets before rows.
_ROWS_FOR_BLAS = 64


def output_shape(fit: Figures, points: Points) -> tuple[int, ...]:
    """Return the shape of the predictions, as the caller gets them."""
    return (*fit._axes.candidates, *points.batch_shape, points.n_rows, *fit._axes.targets)


def predict(fit: Figures, points: Points) -> Floats:
    """Return the fitted values at these points."""
    if one_target.serves(fit, points):
        return one_target.evaluate(fit, points).reshape(output_shape(fit, points))
    evaluator = _Evaluator(fit, points)
    evaluator.run()
    return evaluator.mean.reshape(output_shape(fit, points))


def predict_in_parts(fit: Figures, points: Points) -> tuple[Floats, Floats | None]:
    """Return the predictions as two arrays that add up to them: the origin of y, and the rest.

    Subtracting the parts from y one after the other keeps the digits of a small residual. A fit
    without a local basis gives the whole predictions, and None.
    """
    if fit._estimates.target_origin is None:
        return predict(fit, points), None
    evaluator, shape = _Evaluator(fit, points), output_shape(fit, points)
    evaluator.target_origins = np.empty_like(evaluator.mean)
    evaluator.run()
    if evaluator.target_origins is None:
        return evaluator.mean.reshape(shape), None
    return evaluator.target_origins.reshape(shape), evaluator.mean.reshape(shape)


def predict_interval(
    fit: Figures, points: Points, level: float, weights: Floats | float
) -> tuple[Floats, Floats]:
    """Return the lower and upper ends of intervals for new observations of these weights.

    The half-width is t * sqrt(variance of the prediction + sigma**2 / weight). An infinite weight
    therefore gives the interval for the mean.
    """
    fit._require_covariance("predict_interval")
    if fit._estimates.shared is not None:
        fit = Figures(
            fit._estimates.unshared(fit._terms), fit._axes, fit._spec, fit._terms, fit._labels
        )
    estimates, shape = fit._estimates, output_shape(fit, points)
    assert estimates.root is not None
    # Without a null test, a singular fit cannot tell which points its data determine.
    worst = Status.OK if estimates.null_test is None else Status.RANK_DEFICIENT
    critical_t = np.where(
        estimates.status > worst, np.nan, inference.critical_t(level, fit._df_test)
    )
    intervals = _IntervalFigures(estimates.root, np.reshape(fit.sigma, -1), critical_t)
    weights = np.broadcast_to(weights, shape)
    if estimates.negative_root is None and one_target.serves(fit, points, intervals=True):
        lower, upper = one_target.evaluate(fit, points, None, intervals, weights)
        return lower.reshape(shape), upper.reshape(shape)
    evaluator = _Evaluator(fit, points, intervals)
    evaluator.weights = weights.reshape(evaluator.mean.shape)
    evaluator.run()
    lower, upper = evaluator.mean.reshape(shape), evaluator.upper.reshape(shape)
    return lower, upper


class _IntervalFigures(NamedTuple):
    """The figures of each entry that intervals need."""

    root: Floats
    sigma: Floats
    critical_t: Floats  # the interval's half-width, in standard errors


class _Evaluator:
    """The state of one evaluation. ``run`` fills ``mean`` with the predictions.

    Given ``intervals``, it fills ``mean`` with their lower ends and ``upper`` with their upper
    ends. The caller must then set ``weights`` first.
    """

    def __init__(
        self, fit: Figures, points: Points, intervals: _IntervalFigures | None = None
    ) -> None:
        self.fit, self.points, self.intervals = fit, points, intervals
        self.paired = fit._axes.layout != "stack"
        self.entry_shape = tuple(
            map(math.prod, (fit._axes.candidates, fit._axes.batch, fit._axes.targets))
        )
        candidates, _, targets = self.entry_shape
        shape = (candidates, math.prod(points.batch_shape), points.n_rows, targets)
        require_memory(8 * math.prod(shape) * (2 if intervals else 1), "the predictions")
        self.mean = np.empty(shape)
        self.upper = np.empty(shape if intervals else 0)
        self.weights: Floats = np.empty(0)
        # If a caller sets this array, the origins of y go here instead of being added to ``mean``.
        self.target_origins: Floats | None = None
        estimates, self.null_test, self.effects = fit._estimates, None, None
        if (intervals or fit._spec.tests_predictions) and estimates.aliased.any():
            self.null_test = estimates.absorbed_test if estimates.effects else estimates.null_test
        if estimates.effects:
            self.entries = np.arange(len(estimates.status))
            self.effects = EffectsOfRows(
                estimates.effects, points.levels, len(self.entries), self.mean.size
            )
        self.stays_sparse = (
            isinstance(points.design, Sparse)
            and fit._terms.degree == 1
            and not (self.paired or intervals)
            and self.null_test is None
        )
        self.origin, self.target_origin = estimates.origin, estimates.target_origin
        self.params = estimates.predicting_params
        # 1 if the first parameter is a constant, and otherwise 0.
        self.constant = self.params.shape[1] - fit._terms.count
        # Without origins, one block of terms serves every problem, in one matrix product.
        self.shares_terms = (
            not (self.paired or points.stacked) and self.origin is None and shape[1] > 1
        )

    def run(self) -> None:
        """Fill the outputs."""
        if not (self.mean.size and len(self.params)):  # with no groups, every key is unknown
            self.mean[...] = self.upper[...] = np.nan
            self.target_origins = None
            return
        # BLAS has threads of its own, which must not run inside the pool's.
        calls_blas = not self.paired and (
            self.intervals or self.shares_terms or self.mean.shape[-1] > 1
        )
        run(self._fill, self._blocks(), 1 if calls_blas else self.fit._spec.threads)
        if self.points.absent is not None:
            for output in (self.mean, self.upper) if self.intervals else (self.mean,):
                output[:, :, self.points.absent] = np.nan

    def _blocks(self) -> list[tuple[int, slice, slice, slice]]:
        """Cut the output into blocks of (one candidate, problems, rows, targets)."""
        candidates, problems, rows, targets = self.mean.shape
        design, k = self.points.design, self.params.shape[1]
        # Count the temporary values that a row needs, and those that each output value needs.
        each_row = self.fit._terms.count + 1
        if self.stays_sparse and isinstance(design, Sparse):
            each_row = design.matrix.nnz // rows + 1
        each_value = k + 1 if self.paired or self.intervals or self.origin is not None else 1
        if self.paired and self.intervals:
            each_value *= k + 1
        target_step = min(targets, _BLOCK_VALUES // (each_value * min(rows, _ROWS_FOR_BLAS)) or 1)
        each_output = target_step * each_value
        row_step = min(rows, _BLOCK_VALUES // (each_row + each_output) or 1)
        each_problem = row_step * (each_output + (0 if self.shares_terms else each_row))
        problem_step = 1 if self.stays_sparse else _BLOCK_VALUES // each_problem or 1
        cuts = slices(problems, problem_step), slices(rows, row_step), slices(targets, target_step)
        return list(itertools.product(range(candidates), *cuts))

    def _fill(self, block: tuple[int, slice, slice, slice]) -> None:
        """Compute one block: the linear part, then effects, then NaN where due, then intervals."""
        candidate, problems, rows, targets = block
        points = self.points
        owners: Pick = problems if self.fit._axes.batch else ALL
        if self.paired:
            owners = rows if points.owners is None else points.owners[rows]

        def of_block(flat: AnyArray) -> AnyArray:
            """Return the block's part of an array over entries, as (problems, targets, ...)."""
            array: AnyArray = flat.reshape(self.entry_shape + flat.shape[1:])[candidate]
            if isinstance(owners, slice) or not array[:, targets].flags.c_contiguous:
                return array[owners, targets]
            return array[:, targets].take(owners, axis=0)  # several times as fast as indexing

        def view(output: Floats) -> Floats:
            """Return the block's part of an output, as (problems, rows, targets)."""
            return output[block].swapaxes(0, 1) if self.paired else output[block]

        params, mean, constant = of_block(self.params), view(self.mean), self.constant
        with np.errstate(all="ignore"):
            origin = None if self.origin is None else of_block(self.origin)
            if self.stays_sparse and isinstance(points.design, Sparse):
                mean[0] = _sparse_product(
                    points.design, rows, params[0, :, self.constant :], origin
                )
            else:
                terms = self._terms(problems if points.stacked else ALL, rows, origin)
                if constant and terms.shape[1] == 1 and params.shape[1] > params.shape[2]:
                    # With many targets, a column of ones is cheaper than a second pass.
                    ones, constant = np.ones((*terms.shape[:-1], 1)), 0
                    _combine(np.concatenate([ones, terms], axis=-1), params, mean)
                else:
                    _combine(terms, params[..., constant:], mean)
            if constant:
                mean += params[:, None, :, 0]
            if self.effects:
                own = (rows, None, None) if self.paired else (None, rows, None)
                effects, drifts = self.effects.at(of_block(self.entries)[:, None], own)
                mean += effects
            if self.target_origin is not None and self.target_origins is not None:
                view(self.target_origins)[...] = of_block(self.target_origin)[:, None]
            elif self.target_origin is not None:
                mean += of_block(self.target_origin)[:, None]
            # An unsolved entry has NaN parameters, but an empty sparse row never multiplies them.
            known = of_block(self.fit._solved)
            if not isinstance(owners, slice):
                known = known & (owners >= 0)[:, None]
            if not known.all():
                np.copyto(mean, np.nan, where=~known[:, None, :])
            if self.null_test is not None:
                tests = of_block(self.null_test)[:, :, None]
                if self.effects:
                    terms, tests = _with_drifts(terms, tests, drifts.swapaxes(1, 2))
                undetermined = is_undetermined(terms, tests)
                np.copyto(mean, np.nan, where=undetermined.swapaxes(1, 2))
            if self.intervals:
                root, sigma = of_block(self.intervals.root), of_block(self.intervals.sigma)
                half_width = _standard_error(terms, root, sigma, view(self.weights))
                if (negative := self.fit._estimates.negative_root) is not None:
                    # The variance of the mean must be positive by itself.
                    added, taken = (
                        _standard_error(terms, one, sigma, np.array(np.inf))
                        for one in (root, of_block(negative))
                    )
                    noise = sigma[:, None] / np.sqrt(view(self.weights))
                    half_width = np.hypot(error_of_difference(added, taken), noise)
                half_width *= of_block(self.intervals.critical_t)[:, None, :]
                np.add(mean, half_width, out=view(self.upper))
                mean -= half_width

    def _terms(self, problems: slice, rows: slice, origin: Floats | None) -> Floats:
        """Return the terms of a block of rows, as (problems, targets or 1, rows, terms).

        The origin is subtracted first. The axis of targets has length 1 unless their origins
        differ.
        """

        def arranged(block: Floats) -> Floats:
            return (block.swapaxes(0, 1) if self.paired else block)[:, None]

        design = self.points.design
        if (values := in_place(design)) is None:
            block = design.read(problems, rows)
        else:
            count = math.prod(values.shape[:-2])
            block = values.reshape(count, self.points.n_rows, design.n_columns)[problems, rows]
        x = arranged(block)
        if origin is not None:
            if origin.shape[1] > 1 and (origin == origin[:, :1]).all():  # one for all targets
                origin = origin[:, :1]
            x = x - origin[:, :, None, :]
            if (remainder := remainder_in(design, block, problems, rows)) is not None:
                x += arranged(remainder)
        return self.fit._terms.expand(x)


def _with_drifts(terms: Floats, tests: Floats, drifts: Floats) -> tuple[Floats, Floats]:
    """Append the drifts to the terms as one more column, which the null test then subtracts.

    With absorbed keys, the test applies to a row less the part that its levels explain. A row's
    *drift* is what that part contributes to the test (see ``EffectTable``).
    """
    shape = np.broadcast_shapes(terms.shape[:-1], drifts.shape)
    parts = [np.broadcast_to(one, (*shape, one.shape[-1])) for one in (terms, drifts[..., None])]
    last = np.broadcast_to([[-1.0], [0.0]], (*tests.shape[:-1], 1))
    return np.concatenate(parts, axis=-1), np.concatenate([tests, last], axis=-1)


def _sparse_product(design: Sparse, rows: slice, coef: Floats, origin: Floats | None) -> Floats:
    """Return (X[rows] - origin) @ coef.T without making the sparse block dense.

    ``coef`` is (targets, features), and ``origin`` is (1, targets, features).
    """
    block = design.matrix[rows]
    if origin is None:
        return np.asarray(block @ coef.T)
    # Subtracting the origin would fill the block. Only in a column that is stored in full can
    # it save digits: elsewhere a zero is as far from the origin as the origin is from zero.
    is_full = np.bincount(block.indices, minlength=design.n_columns) == block.shape[0]
    full, rest = np.flatnonzero(is_full), coef * ~is_full
    product: Floats = block @ rest.T - (origin[0] * rest).sum(axis=1)
    x = design.read(ALL, rows, full)
    remainder = remainder_in(design, x, ALL, rows, full)
    for target, (own, point) in enumerate(zip(coef[:, full], origin[0][:, full], strict=True)):
        product[:, target] += (x[0] - point + (0 if remainder is None else remainder[0])) @ own
    return product


def _combine(terms: Floats, coef: Floats, out: Floats) -> None:
    """Write the sum of terms times coefficients to ``out``, by the quickest product for the shapes.

    ``terms`` is as ``_Evaluator._terms`` returns it, ``coef`` is (problems, targets, terms), and
    ``out`` is (problems, rows, targets).
    """
    problems, targets, width = coef.shape
    if terms.shape[:2] == (1, 1) and problems > 1:
        product = coef.reshape(problems * targets, width) @ terms[0, 0].T
        out[...] = product.reshape(problems, targets, -1).swapaxes(1, 2)
    elif terms.shape[1] == 1 < targets and terms.shape[2] > 1:
        np.matmul(terms[:, 0], coef.swapaxes(1, 2), out=out)
    else:
        np.einsum("ptrn,ptn->prt", terms, coef, out=out)


def _standard_error(terms: Floats, root: Floats, sigma: Floats, weights: Floats) -> Floats:
    """Return sqrt(|root @ (1, terms)|**2 + sigma**2 / weight), as (problems, rows, targets)."""
    intercept = root.shape[-1] - terms.shape[-1]
    if terms.shape[2] == 1:
        parts = np.einsum("ptrn,ptjn->ptrj", terms, root[..., intercept:])
    else:
        parts = terms @ root[..., intercept:].swapaxes(2, 3)
    if intercept:
        parts += root[:, :, None, :, 0]
    unit = np.where(sigma > 0, sigma, 1)  # squares in y's own units could overflow
    parts /= unit[:, :, None, None]
    variance = np.einsum("ptrj,ptrj->prt", parts, parts) + (sigma / unit)[:, None] ** 2 / weights
    error: Floats = np.sqrt(variance) * unit[:, None]
    return error
