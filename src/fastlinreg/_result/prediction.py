"""Predictions and their intervals, block by block.

Output is held as (rates, problems, rows, targets). A stack applies each problem to every row.
Groups and windows apply one problem to each row, so their output has one "problem", and a
block of rows is evaluated as a block of problems with one row each.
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

_BLOCK_VALUES = 2**17
_ROWS_FOR_BLAS = 64  # with many targets, cut the targets before the rows get fewer than this


def output_shape(fit: Figures, points: Points) -> tuple[int, ...]:
    return (*fit._axes.candidates, *points.batch_shape, points.n_rows, *fit._axes.targets)


def predict(fit: Figures, points: Points) -> Floats:
    if one_target.serves(fit, points):
        return one_target.evaluate(fit, points).reshape(output_shape(fit, points))
    evaluator = _Evaluator(fit, points)
    evaluator.run()
    return evaluator.mean.reshape(output_shape(fit, points))


def predict_in_parts(fit: Figures, points: Points) -> tuple[Floats, Floats | None]:
    """Predictions as a sum of two arrays, so that y less the first cancels without rounding.

    The second is None in a fit without a local basis.
    """
    if fit._estimates.target_origin is None:
        return predict(fit, points), None
    evaluator, shape = _Evaluator(fit, points), output_shape(fit, points)
    evaluator.levels = np.empty_like(evaluator.mean)
    evaluator.run()
    if evaluator.levels is None:
        return evaluator.mean.reshape(shape), None
    return evaluator.levels.reshape(shape), evaluator.mean.reshape(shape)


def predict_interval(
    fit: Figures, points: Points, level: float, weights: Floats | float
) -> tuple[Floats, Floats]:
    """Intervals for new observations of these weights. An infinite weight leaves the mean's."""
    fit._require_covariance("predict_interval")
    if fit._estimates.shared is not None:
        fit = Figures(
            fit._estimates.unshared(fit._terms), fit._axes, fit._spec, fit._terms, fit._labels
        )
    estimates, shape = fit._estimates, output_shape(fit, points)
    assert estimates.root is not None
    # Without a null test, a singular fit cannot tell which points its data determine.
    worst = Status.OK if estimates.null_test is None else Status.RANK_DEFICIENT
    reach = np.where(estimates.status > worst, np.nan, inference.critical_t(level, fit._df_test))
    spread = _Spread(estimates.root, np.reshape(fit.sigma, -1), reach)
    weights = np.broadcast_to(weights, shape)
    if estimates.negative_root is None and one_target.serves(fit, points, spread=True):
        lower, upper = one_target.evaluate(fit, points, None, spread, weights)
        return lower.reshape(shape), upper.reshape(shape)
    evaluator = _Evaluator(fit, points, spread)
    evaluator.weights = weights.reshape(evaluator.mean.shape)
    evaluator.run()
    lower, upper = evaluator.mean.reshape(shape), evaluator.upper.reshape(shape)
    return lower, upper


class _Spread(NamedTuple):
    """What intervals need of each entry."""

    root: Floats
    sigma: Floats
    reach: Floats  # the half-width in standard errors


class _Evaluator:
    """Fills ``mean``. With a spread, ``mean`` gets the lower ends and ``upper`` the others."""

    def __init__(self, fit: Figures, points: Points, spread: _Spread | None = None) -> None:
        self.fit, self.points, self.spread = fit, points, spread
        self.paired = fit._axes.layout != "stack"
        self.entry_shape = tuple(
            map(math.prod, (fit._axes.candidates, fit._axes.batch, fit._axes.targets))
        )
        rates, _, targets = self.entry_shape
        shape = (rates, math.prod(points.batch_shape), points.n_rows, targets)
        require_memory(8 * math.prod(shape) * (2 if spread else 1), "the predictions")
        self.mean = np.empty(shape)
        self.upper = np.empty(shape if spread else 0)
        self.weights: Floats = np.empty(0)
        self.levels: Floats | None = None  # if given, it takes the targets' origins from `mean`
        estimates, self.null_test, self.effects = fit._estimates, None, None
        if (spread or fit._spec.tests_predictions) and estimates.aliased.any():
            self.null_test = estimates.absorbed_test if estimates.effects else estimates.null_test
        if estimates.effects:
            self.entries = np.arange(len(estimates.status))
            self.effects = EffectsOfRows(
                estimates.effects, points.levels, len(self.entries), self.mean.size
            )
        self.sparse = (
            isinstance(points.design, Sparse)
            and fit._terms.degree == 1
            and not (self.paired or spread)
            and self.null_test is None
        )
        self.origin, self.target_origin = estimates.origin, estimates.target_origin
        self.params = estimates.params if estimates.local is None else estimates.local
        self.constant = self.params.shape[1] - fit._terms.count
        # One block of terms then serves every problem, in one matrix product.
        self.shared = not (self.paired or points.stacked) and self.origin is None and shape[1] > 1

    def run(self) -> None:
        if not (self.mean.size and len(self.params)):  # with no groups, every key is unknown
            self.mean[...] = self.upper[...] = np.nan
            self.levels = None
            return
        # BLAS has threads of its own, which must not run inside the pool's.
        calls_blas = not self.paired and (self.spread or self.shared or self.mean.shape[-1] > 1)
        run(self._fill, self._blocks(), 1 if calls_blas else self.fit._spec.threads)
        if self.points.absent is not None:
            for output in (self.mean, self.upper) if self.spread else (self.mean,):
                output[:, :, self.points.absent] = np.nan

    def _blocks(self) -> list[tuple[int, slice, slice, slice]]:
        rates, problems, rows, targets = self.mean.shape
        design, k = self.points.design, self.params.shape[1]
        each_row = self.fit._terms.count + 1
        if self.sparse and isinstance(design, Sparse):
            each_row = design.matrix.nnz // rows + 1
        each_value = k + 1 if self.paired or self.spread or self.origin is not None else 1
        if self.paired and self.spread:
            each_value *= k + 1
        target_step = min(targets, _BLOCK_VALUES // (each_value * min(rows, _ROWS_FOR_BLAS)) or 1)
        each_output = target_step * each_value
        row_step = min(rows, _BLOCK_VALUES // (each_row + each_output) or 1)
        each_problem = row_step * (each_output + (0 if self.shared else each_row))
        problem_step = 1 if self.sparse else _BLOCK_VALUES // each_problem or 1
        cuts = slices(problems, problem_step), slices(rows, row_step), slices(targets, target_step)
        return list(itertools.product(range(rates), *cuts))

    def _fill(self, block: tuple[int, slice, slice, slice]) -> None:
        rate, problems, rows, targets = block
        points = self.points
        owners: Pick = problems if self.fit._axes.batch else ALL
        if self.paired:
            owners = rows if points.owners is None else points.owners[rows]

        def of_block(flat: AnyArray) -> AnyArray:
            """The block's part of an array over entries, as (problems, targets, ...)."""
            array: AnyArray = flat.reshape(self.entry_shape + flat.shape[1:])[rate]
            if isinstance(owners, slice) or not array[:, targets].flags.c_contiguous:
                return array[owners, targets]
            return array[:, targets].take(owners, axis=0)  # several times as fast as indexing

        def view(output: Floats) -> Floats:
            return output[block].swapaxes(0, 1) if self.paired else output[block]

        params, mean, constant = of_block(self.params), view(self.mean), self.constant
        with np.errstate(all="ignore"):
            origin = None if self.origin is None else of_block(self.origin)
            if self.sparse and isinstance(points.design, Sparse):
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
            if self.target_origin is not None and self.levels is not None:
                view(self.levels)[...] = of_block(self.target_origin)[:, None]
            elif self.target_origin is not None:
                mean += of_block(self.target_origin)[:, None]
            # NaN parameters are not enough: an empty sparse row never meets them.
            known = of_block(self.fit._solved)
            if not isinstance(owners, slice):
                known = known & (owners >= 0)[:, None]
            if not known.all():
                np.copyto(mean, np.nan, where=~known[:, None, :])
            if self.null_test is not None:
                tests = of_block(self.null_test)[:, :, None]
                if self.effects:
                    terms, tests = _less_drifts(terms, tests, drifts.swapaxes(1, 2))
                undetermined = is_undetermined(terms, tests)
                np.copyto(mean, np.nan, where=undetermined.swapaxes(1, 2))
            if self.spread:
                root, sigma = of_block(self.spread.root), of_block(self.spread.sigma)
                half = _standard_error(terms, root, sigma, view(self.weights))
                if (negative := self.fit._estimates.negative_root) is not None:
                    # The variance of the mean must be positive by itself.
                    added, taken = (
                        _standard_error(terms, one, sigma, np.array(np.inf))
                        for one in (root, of_block(negative))
                    )
                    noise = sigma[:, None] / np.sqrt(view(self.weights))
                    half = np.hypot(error_of_difference(added, taken), noise)
                half *= of_block(self.spread.reach)[:, None, :]
                np.add(mean, half, out=view(self.upper))
                mean -= half

    def _terms(self, problems: slice, rows: slice, origin: Floats | None) -> Floats:
        """A block of the design as (problems, targets or 1, rows, terms)."""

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
            if origin.shape[1] > 1 and (origin == origin[:, :1]).all():
                origin = origin[:, :1]
            x = x - origin[:, :, None, :]
            if (low := remainder_in(design, block, problems, rows)) is not None:
                x += arranged(low)
        return self.fit._terms.expand(x)


def _less_drifts(terms: Floats, tests: Floats, drifts: Floats) -> tuple[Floats, Floats]:
    """The drifts as one more term, which a null test subtracts."""
    shape = np.broadcast_shapes(terms.shape[:-1], drifts.shape)
    parts = [np.broadcast_to(one, (*shape, one.shape[-1])) for one in (terms, drifts[..., None])]
    last = np.broadcast_to([[-1.0], [0.0]], (*tests.shape[:-1], 1))
    return np.concatenate(parts, axis=-1), np.concatenate([tests, last], axis=-1)


def _sparse_product(design: Sparse, rows: slice, coef: Floats, origin: Floats | None) -> Floats:
    """(rows - origin) @ coef.T, for coef (targets, features) and origin (1, targets, features)."""
    block = design.matrix[rows]
    if origin is None:
        return np.asarray(block @ coef.T)
    # Subtracting the origin would fill the block. Only in a column that is stored in full can
    # it save digits: elsewhere a zero is as far from the origin as the origin is from zero.
    is_full = np.bincount(block.indices, minlength=design.n_columns) == block.shape[0]
    full, rest = np.flatnonzero(is_full), coef * ~is_full
    product: Floats = block @ rest.T - (origin[0] * rest).sum(axis=1)
    x = design.read(ALL, rows, full)
    low = remainder_in(design, x, ALL, rows, full)
    for target, (own, point) in enumerate(zip(coef[:, full], origin[0][:, full], strict=True)):
        product[:, target] += (x[0] - point + (0 if low is None else low[0])) @ own
    return product


def _combine(terms: Floats, coef: Floats, out: Floats) -> None:
    """Sum the terms times coef (problems, targets, terms) into (problems, rows, targets)."""
    problems, targets, width = coef.shape
    if terms.shape[:2] == (1, 1) and problems > 1:
        product = coef.reshape(problems * targets, width) @ terms[0, 0].T
        out[...] = product.reshape(problems, targets, -1).swapaxes(1, 2)
    elif terms.shape[1] == 1 < targets and terms.shape[2] > 1:
        np.matmul(terms[:, 0], coef.swapaxes(1, 2), out=out)
    else:
        np.einsum("ptrn,ptn->prt", terms, coef, out=out)


def _standard_error(terms: Floats, root: Floats, sigma: Floats, weights: Floats) -> Floats:
    """sqrt(|root @ [1, terms]|^2 + sigma^2 / weight), as (problems, rows, targets)."""
    intercept = root.shape[-1] - terms.shape[-1]
    if terms.shape[2] == 1:
        parts = np.einsum("ptrn,ptjn->ptrj", terms, root[..., intercept:])
    else:
        parts = terms @ root[..., intercept:].swapaxes(2, 3)
    if intercept:
        parts += root[:, :, None, :, 0]
    unit = np.where(sigma > 0, sigma, 1)  # squares of y's own units can leave the range
    parts /= unit[:, :, None, None]
    variance = np.einsum("ptrj,ptrj->prt", parts, parts) + (sigma / unit)[:, None] ** 2 / weights
    error: Floats = np.sqrt(variance) * unit[:, None]
    return error
