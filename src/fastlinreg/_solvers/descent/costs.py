"""The cost J = RSS / 2m at parameters that the caller gives, for ``flr.cost``.

J is found in the first of these ways that applies:

1. With one set of parameters for each problem of plain float64 data, a kernel sums the squared
   residuals directly. This is the textbook's loop, in _kernels/results/fitted.pxi.
2. If the data are wide or sparse, each set of parameters takes a pass over the rows.
3. Otherwise the rows are summarised once, after which each cost takes about terms^2 operations.

An *entry* is one target of one problem. Above, m is the number of rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from ... import _parallel
from ..._core.data import Data, in_place, suits_row_by_row
from ..._core.status import Status
from ..._core.typing import AnyArray, Floats, Ints
from ..._kernels import build_of
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .entries import EntryRows, entries_of
from .on_summaries import chunks_of, summary_costs
from .standardisation import Standardisation

_BLOCK_VALUES = 2**17  # about this many values are read between two chances for Ctrl-C
_SMALL_VALUES = 2**14  # below this, cutting a problem into tasks would take most of the time
_MAX_SUMMED_ROWS = 2**14  # a longer running sum in float64 would lose too many digits
_MIN_RSS = 1e-250  # the squares in a smaller sum may have underflowed
_STEPS_PER_COST = 20  # for sizing tasks: a cost in double-double takes as long as this many steps


class _Grid:
    """Views of the costs and their broadcast parameters, ordered entry by entry.

    ``problems`` is the shape of the entries. Their axes are moved to the front, so that in C order
    the costs of each entry are adjacent.
    """

    def __init__(self, costs: Floats, params: AnyArray, problems: tuple[int, ...]) -> None:
        params = np.broadcast_to(params, (*costs.shape, params.shape[-1]))
        own = [axis for axis in range(-len(problems), 0) if problems[axis] > 1]
        first = range(len(own))
        # A leading axis lets a single cost be indexed like any other.
        self.costs = np.moveaxis(costs, own, first)[None]
        self.params = np.moveaxis(params, [axis - 1 for axis in own], first)[None]
        self.per_entry = costs.size // math.prod(problems)

    def blocks(self, entries: slice) -> Iterator[tuple[tuple[Ints, ...], Ints, Floats]]:
        """Yield these entries' costs in blocks.

        A block has an index into ``costs``, each cost's entry counted from ``entries.start``, and
        each cost's parameters.
        """
        first, stop = entries.start * self.per_entry, entries.stop * self.per_entry
        size = _BLOCK_VALUES // (self.params.shape[-1] + 1) + 1
        for start in range(first, stop, size):
            _parallel.poll()
            numbers = np.arange(start, min(start + size, stop))
            places = np.unravel_index(numbers, self.costs.shape)
            params = self.params[places].astype(np.float64, copy=False)
            yield places, (numbers - first) // self.per_entry, params


def costs_at(
    spec: Spec, layout: RowLayout, params: AnyArray, shape: tuple[int, ...], *, from_rows: bool
) -> tuple[Floats, bool]:
    """Return J, and whether all the data are finite.

    ``shape`` is that of the result: the leading axes of ``params``, broadcast against the entries.
    """
    costs = np.empty(shape) if 0 in shape else _direct_costs(spec, layout.data, params, shape)
    if costs is not None:
        return costs, True
    costs = np.empty(shape)
    grid = _Grid(costs, params, (*layout.batch_shape, *layout.target_shape))

    def on_rows(entry: int, rows: EntryRows) -> bool:
        for places, _, block in grid.blocks(slice(entry, entry + 1)):
            usable = rows.status == Status.OK
            grid.costs[places] = _row_costs(rows, spec, block) if usable else np.nan
        return rows.status != Status.NONFINITE

    def on_summaries(units: slice) -> bool:
        _, summaries = layout.summarize(spec, units)
        with np.errstate(all="ignore"):
            summaries = summaries.in_raw_basis()
            for places, problems, block in grid.blocks(units):
                grid.costs[places] = summary_costs(summaries, spec, problems, block)
        return all(np.isfinite(sums[:, 0]).all() for sums in (summaries.gram, summaries.weight))

    if from_rows:
        with np.errstate(all="ignore"):
            finite = [on_rows(*pair) for pair in entries_of(spec, layout, range(layout.n_problems))]
    else:
        chunks = chunks_of(
            layout, params.shape[-1] - spec.intercept, grid.per_entry, _STEPS_PER_COST
        )
        finite = _parallel.run(on_summaries, chunks, spec.threads)
    return costs, all(finite)


def _direct_costs(
    spec: Spec, data: Data, params: AnyArray, shape: tuple[int, ...]
) -> Floats | None:
    """Sum each problem's squared residuals. Return None if the call needs one of the other ways.

    A sum that is NaN or out of range also gives None. The other ways scale the data, and they know
    what to do with missing values.
    """
    m, n = data.n_rows, data.n_features
    X, y = in_place(data.X), in_place(data.y)
    if X is None or y is None or data.weights is not None or spec.degree > 1 or data.target_shape:
        return None
    if shape != data.batch_shape or not (m and n and suits_row_by_row(data.X)):
        return None
    X, y = X.reshape(-1, m, n), y.reshape(-1, m)
    if len(X) == 1 and m * n <= _SMALL_VALUES:
        rss = _rss(X, y, params.reshape(1, -1))[0]
        return (rss / (2 * m)).reshape(shape) if _MIN_RSS < rss < math.inf else None

    params = np.broadcast_to(params, (*shape, params.shape[-1])).reshape(len(X), -1)
    stretches = _parallel.slices(m, min(_MAX_SUMMED_ROWS, 2 * _BLOCK_VALUES // (n + 1) + 8))
    sets = _parallel.slices(len(X), 8 * _BLOCK_VALUES // (m * (n + 1)) or 1)
    pieces = _parallel.run(
        lambda block: _rss(X[block], y[block], params[block[0]]),
        [(problems, rows) for rows in stretches for problems in sets],
        spec.threads,
    )
    with np.errstate(all="ignore"):
        rss = np.concatenate(pieces).reshape(len(stretches), *shape).sum(axis=0)
        return rss / (2 * m) if rss.min() > _MIN_RSS and rss.max() < np.inf else None


def _rss(X: Floats, y: Floats, params: AnyArray) -> Floats:
    rss = np.empty(len(X))
    build_of("results").squared_residuals(X, y, np.ascontiguousarray(params, float), rss)
    return rss


def _row_costs(rows: EntryRows, spec: Spec, params: Floats) -> Floats:
    """Return one entry's J at each row of ``params``, by a pass for each.

    The mean squared residual is the variance of the residuals plus the square of their mean.
    """
    units, costs = Standardisation(rows.moments, spec), np.empty(len(params))
    for at, own in enumerate(params):
        coef, (mean_residual,) = own[spec.intercept :], units.mean_residuals(own[None])
        # Scale the residuals by their largest term, which may dwarf y, so squares stay in range.
        sizes = np.abs(coef * units.column[0] * ~units.flat[0])
        unit = sizes.max(initial=max(units.y[0], abs(mean_residual)))
        variance = rows.columns.gradient(coef / unit, rows.y / unit)[1]
        costs[at] = (variance + (mean_residual / unit) ** 2) / 2 * unit * unit
    return costs * (rows.moments.weight / rows.n_obs)
