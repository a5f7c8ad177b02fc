"""J at parameters that the caller gives."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from ... import _kernels, _parallel
from ..._core.data import Data, in_place, suits_row_by_row
from ..._core.status import Status
from ..._core.typing import AnyArray, Floats, Ints
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .on_summaries import chunks_of, summary_costs
from .sample import Sample, samples
from .standardisation import Standardisation

_BLOCK_VALUES = 2**17  # of the parameters that are read between two chances for Ctrl-C
_SHORT = 2**14  # rows, whose squares are summed one after another in float64
_LEAST_RSS = 1e-250


class _Grid:
    """Costs and their broadcast parameters, numbered so that each entry's are consecutive."""

    def __init__(self, costs: Floats, params: AnyArray, problems: tuple[int, ...]) -> None:
        params = np.broadcast_to(params, (*costs.shape, params.shape[-1]))
        own = [axis for axis in range(-len(problems), 0) if problems[axis] > 1]
        first = range(len(own))
        # A leading axis lets a single cost be indexed like any other.
        self.costs = np.moveaxis(costs, own, first)[None]
        self.params = np.moveaxis(params, [axis - 1 for axis in own], first)[None]
        self.per_entry = costs.size // math.prod(problems)

    def blocks(self, entries: slice) -> Iterator[tuple[tuple[Ints, ...], Ints, Floats]]:
        """Places in ``costs``, with their entries, counted from the first, and their parameters."""
        first, stop = entries.start * self.per_entry, entries.stop * self.per_entry
        size = _BLOCK_VALUES // (self.params.shape[-1] + 1) + 1
        for start in range(first, stop, size):
            _parallel.poll()
            numbers = np.arange(start, min(start + size, stop))
            places = np.unravel_index(numbers, self.costs.shape)
            params = self.params[places].astype(np.float64, copy=False)
            yield places, (numbers - first) // self.per_entry, params


def costs_at(
    spec: Spec, layout: RowLayout, params: AnyArray, shape: tuple[int, ...], from_rows: bool
) -> tuple[Floats, bool]:
    """J for params (..., k) broadcast against the entries, and whether the data are finite."""
    costs = np.empty(shape)
    if not costs.size:
        return costs, True
    if _fill_directly(spec, layout.data, params, costs):
        return costs, True
    grid = _Grid(costs, params, (*layout.batch_shape, *layout.target_shape))

    def on_rows(entry: int, sample: Sample) -> bool:
        for places, _, block in grid.blocks(slice(entry, entry + 1)):
            usable = sample.status == Status.OK
            grid.costs[places] = _row_costs(sample, spec, block) if usable else np.nan
        return sample.status != Status.NONFINITE

    def on_summaries(units: slice) -> bool:
        _, summaries = layout.summarize(spec, units)
        with np.errstate(all="ignore"):
            summaries = summaries.in_raw_basis()
            for places, problems, block in grid.blocks(units):
                grid.costs[places] = summary_costs(summaries, spec, problems, block)
        return all(np.isfinite(sums[:, 0]).all() for sums in (summaries.gram, summaries.weight))

    if from_rows:
        with np.errstate(all="ignore"):
            finite = [on_rows(*pair) for pair in samples(spec, layout, range(layout.n_problems))]
    else:
        chunks = chunks_of(layout, params.shape[-1] - spec.intercept, grid.per_entry, 20)
        finite = _parallel.run(on_summaries, chunks, spec.threads)
    return costs, all(finite)


def _fill_directly(spec: Spec, data: Data, params: AnyArray, costs: Floats) -> bool:
    """One cost for each problem needs no summaries. Return whether all are found."""
    kernels, rows, n = _kernels.build_of("results"), data.n_rows, data.n_features
    X, y = in_place(data.X), in_place(data.y)
    if X is None or y is None or data.weights is not None or spec.degree > 1 or data.target_shape:
        return False
    if costs.shape != data.batch_shape or not (rows and n and suits_row_by_row(data.X)):
        return False
    X, y, flat = X.reshape(-1, rows, n), y.reshape(-1, rows), costs.reshape(-1)
    if len(flat) == 1 and rows * n <= _SHORT:  # cutting the work would take most of the time
        kernels.squared_residuals(X, y, np.ascontiguousarray(params, float).reshape(1, -1), flat)
        rss = float(flat[0])
        flat[0] = rss / (2 * rows)
        return _LEAST_RSS < rss < math.inf
    each = np.broadcast_to(params, (*costs.shape, params.shape[-1])).reshape(len(flat), -1)
    stretches = _parallel.slices(rows, min(_SHORT, 2 * _BLOCK_VALUES // (n + 1) + 8))
    sums = flat[None] if len(stretches) == 1 else np.empty((len(stretches), len(flat)))

    def fill(task: tuple[int, slice]) -> None:
        at, some = task
        own, block = np.ascontiguousarray(each[some], float), (some, stretches[at])
        kernels.squared_residuals(X[block], y[block], own, sums[at, some])

    sets = _parallel.slices(len(flat), 8 * _BLOCK_VALUES // (rows * (n + 1)) or 1)
    _parallel.run(fill, list(product(range(len(stretches)), sets)), spec.threads)
    with np.errstate(all="ignore"):
        total = flat if len(stretches) == 1 else sums.sum(axis=0)
        # Summaries are scaled, and know what to do with missing values.
        in_range = bool(total.min() > _LEAST_RSS and total.max() < np.inf)
        np.divide(total, 2 * rows, out=flat)
    return in_range


def _row_costs(sample: Sample, spec: Spec, params: Floats) -> Floats:
    units, costs = Standardisation(sample.moments, spec), np.empty(len(params))
    moments, y = sample.moments, sample.y_centred if spec.intercept else sample.y
    for at, row in enumerate(params):
        coef, level = row[spec.intercept :], 0.0
        if spec.intercept:
            level = row[0] + np.einsum("j,j", coef, moments.mean[0]) - moments.y_mean[0]
        # The residuals are as large as their largest term, which may dwarf y.
        sizes = np.abs(coef * units.column[0] * ~units.flat[0])
        unit = sizes.max(initial=max(units.y[0], abs(level)))
        square = sample.gradient_pass(y / unit, coef / unit, spec.intercept)[1]
        costs[at] = (square + (level / unit) ** 2) / 2 * unit * unit
    return costs * (moments.weight / moments.n_obs)
