"""J at parameters that the caller gives."""

import math
from collections.abc import Iterator

import numpy as np

from ... import _parallel
from ..._core.data import Data
from ..._core.options import Options
from ..._core.status import Status
from ..._core.typing import AnyArray, Floats, Ints
from ..._reduce.job import Job
from .. import ladder
from .batch import runs_on_rows
from .on_summaries import chunks_of, summary_costs
from .sample import Sample
from .units import Units

_BLOCK_VALUES = 2**17  # of the parameters that are read between two chances for Ctrl-C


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
    data: Data, options: Options, params: AnyArray, shape: tuple[int, ...]
) -> tuple[Floats, bool]:
    """J for params (..., k) broadcast against the entries, and whether the data are finite."""
    costs = np.empty(shape)
    if not costs.size:
        return costs, True
    grid = _Grid(costs, params, (*data.batch_shape, *data.target_shape))

    def on_rows(entry: int) -> bool:
        sample = Sample(data, options, entry)
        for places, _, block in grid.blocks(slice(entry, entry + 1)):
            usable = sample.status == Status.OK
            grid.costs[places] = _row_costs(sample, options, block) if usable else np.nan
        return sample.status != Status.NONFINITE

    def on_summaries(units: slice) -> bool:
        summaries = ladder.summarize(job, units)
        with np.errstate(all="ignore"):
            summaries = summaries.in_plain_basis()
            for places, problems, block in grid.blocks(units):
                grid.costs[places] = summary_costs(summaries, options, problems, block)
        return all(np.isfinite(sums[:, 0]).all() for sums in (summaries.gram, summaries.weight))

    if runs_on_rows(data, options, grid.per_entry):
        with np.errstate(all="ignore"):
            finite = [on_rows(entry) for entry in range(data.n_problems * data.n_targets)]
    else:
        job = Job(data, options, tile=1)
        finite = _parallel.run(on_summaries, chunks_of(job, grid.per_entry, 20), options.threads)
    return costs, all(finite)


def _row_costs(sample: Sample, options: Options, params: Floats) -> Floats:
    units, costs = Units(sample.moments, options), np.empty(len(params))
    targets = (sample.y_centred if options.intercept else sample.y) / units.y[0]
    for at, row in enumerate(params):
        level = units.to_points(row[None])[1][0]
        square = sample.pull(targets, row[options.intercept :] / units.y[0], options.intercept)[1]
        costs[at] = (square + level * level) / 2 * units.cost[0]
    return costs
