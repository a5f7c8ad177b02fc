"""J at parameters that the caller gives."""

import math

import numpy as np

from ... import _parallel
from ..._core.data import Data
from ..._core.options import Options
from ..._core.status import Status
from ..._core.typing import AnyArray, Floats
from ..._reduce.job import Job
from .. import ladder
from .batch import runs_on_rows
from .on_summaries import chunks_of, summary_costs
from .sample import Sample
from .units import Units


def costs_at(
    data: Data, options: Options, params: Floats, shape: tuple[int, ...]
) -> tuple[Floats, bool]:
    """J for params (..., k) broadcast against the entries, and whether the data are finite."""
    count = data.n_problems * data.n_targets
    costs = np.full(math.prod(shape), np.nan)
    if not costs.size:
        return costs.reshape(shape), True

    def numbered(axes: tuple[int, ...]) -> AnyArray:
        return np.broadcast_to(np.arange(math.prod(axes)).reshape(axes), shape).ravel()

    # For each entry, the places of its costs and the rows of its parameters.
    entries = numbered((*data.batch_shape, *data.target_shape))
    places = np.argsort(entries, kind="stable").reshape(count, -1)
    rows = numbered(params.shape[:-1])[places]
    params = params.reshape(math.prod(params.shape[:-1]), params.shape[-1])

    def on_rows(entry: int) -> bool:
        sample = Sample(data, options, entry)
        if sample.status == Status.OK:
            units = Units(sample.moments, options)
            targets = (sample.y_centred if options.intercept else sample.y) / units.y[0]
            for place, row in zip(places[entry], rows[entry], strict=True):
                level = units.to_points(params[row, None])[1][0]
                coef = params[row, options.intercept :] / units.y[0]
                square = sample.pull(targets, coef, options.intercept)[1]
                costs[place] = (square + level * level) / 2 * units.cost[0]
        return sample.status != Status.NONFINITE

    def on_summaries(units: slice) -> bool:
        summaries = ladder.summarize(job, units)
        with np.errstate(all="ignore"):
            costs[places[units]], finite = summary_costs(summaries, options, params, rows[units])
        return finite

    if runs_on_rows(data, options, places.shape[1]):
        with np.errstate(all="ignore"):
            finite = [on_rows(entry) for entry in range(count)]
    else:
        job = Job(data, options, tile=1)
        finite = _parallel.run(on_summaries, chunks_of(job, places.shape[1], 20), options.threads)
    return costs.reshape(shape), all(finite)
