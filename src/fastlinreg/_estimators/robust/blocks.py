"""The rows of any layout, cut into blocks that fit in the cache.

A *block* is some problems with some of their targets. Its rows are copied as float64, problem after
problem, so that the targets can be overwritten, and so that each of several overlapping windows has
rows of its own. An *entry* is one target of one problem. The cuts depend on the shape of the data
alone, so the results do not depend on the number of threads.

A *layout* holds a call's data, and says which rows form each problem.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._core.data import ALL, Array, Fields, Operand, Pick, Table, remainder_in
from ..._core.grouping import Dependence, Groups
from ..._core.typing import AnyArray, Floats, Ints
from ..._layouts.periods import groups_of_ranges
from ..._layouts.rows import RowLayout
from ..._parallel import slices

_BLOCK_VALUES = 2**17  # of X and y together: 1 MB, and about 2 ms of work
# The targets of a block share the basis of their design, which takes as long as a few of them do.
_LEAST_TARGETS = 16


class Cut(NamedTuple):
    """The extent of one block: a slice of the problems that have rows, and one of the targets."""

    problems: slice
    targets: slice


class RowBlock(NamedTuple):
    """The rows of one cut, as arrays of shape (rows, columns), with NaN for missing values."""

    entries: Ints  # their numbers in the whole fit
    offsets: Ints  # the row at which each problem starts, and then the number of rows
    x: Floats
    y: Floats
    weights: Floats | None  # one column, or one for each target
    # What float64 rounded away from dates and long integers, or None if nothing.
    x_rest: Floats | None
    y_rest: Floats | None
    dependence: Dependence | None
    # Takes weights like those above, and returns the block as a layout, with a view of y.
    layout: Callable[[Floats | None], RowLayout]


class Blocks:
    """Cuts a layout into blocks, and reads them. Any thread may call ``read``."""

    def __init__(self, layout: RowLayout, dependence: Dependence | None) -> None:
        self.layout, self.dependence, self.data = layout, dependence, layout.data
        self.problems, self.starts, self.stops = layout.ranges()
        self.features = _as_arrays(self.data.X) if self.data.X.has_long_integers else []

    def cuts(self) -> list[Cut]:
        """Return the blocks' extents. A problem with many values is cut between its targets."""
        n_targets, lengths = self.data.n_targets, self.stops - self.starts
        if not n_targets:
            return []
        filled = np.cumsum((lengths + 1) * (self.data.n_features + n_targets)) // _BLOCK_VALUES
        cuts = []
        for first, stop in pairwise([*np.flatnonzero(np.diff(filled, prepend=-1)), len(filled)]):
            step = max(_BLOCK_VALUES // int(lengths[first:stop].sum() + 1), _LEAST_TARGETS)
            step = -(-n_targets // max(round(n_targets / step), 1))  # equal parts
            cuts += [Cut(slice(first, stop), targets) for targets in slices(n_targets, step)]
        return cuts

    def read(self, cut: Cut) -> RowBlock:
        """Copy the rows of one block."""
        data, groups = self.data, None
        starts, stops = self.starts[cut.problems], self.stops[cut.problems]
        problems: Pick = cut.problems
        rows: Pick = ALL
        if self.layout.groups is None:
            offsets, shape = np.arange(len(starts) + 1) * data.n_rows, (len(starts), data.n_rows)
        else:
            listed = groups_of_ranges(self.layout.groups, starts, stops)
            assert listed.order is not None
            problems, rows, offsets = ALL, listed.order, listed.offsets
            groups, shape = Groups(offsets), (1, len(listed.order))
        # A single fit must reach the solver as one, since only then is its covariance kept unasked.
        batch = () if groups or self.layout.is_lone else shape[:1]
        n_targets = cut.targets.stop - cut.targets.start
        targets = (n_targets,) if data.target_shape else ()

        def flat(block: AnyArray) -> AnyArray:
            return block.reshape(offsets[-1], block.shape[-1])

        def read(operand: Operand, columns: Pick) -> tuple[Floats, Floats | None]:
            block = operand.read(problems, rows, columns)
            rest = remainder_in(operand, block, problems, rows, columns)
            return flat(block), None if rest is None else flat(rest)

        def as_operand(values: AnyArray, columns: tuple[int, ...]) -> Array:
            return Array(values.reshape(*batch, shape[1], *columns), len(batch))

        (x, x_rest), (y, y_rest), weights = read(data.X, ALL), read(data.y, cut.targets), None
        if data.weights is not None:
            weights = read(data.weights, cut.targets if data.weights.n_columns > 1 else ALL)[0]
        dependence = self._keys_at(problems, rows)
        for codes in (*dependence.clusters, dependence.time) if dependence else ():
            if codes is not None:  # a row without a key is dropped
                y[np.broadcast_to(codes < 0, shape).ravel()] = np.nan

        features: Operand = as_operand(x, (data.n_features,))
        if x_rest is not None:  # the solver must see such columns in their own types
            y[np.isnan(x).any(axis=1)] = np.nan  # those types have no NaN
            fields = []
            for source, column in self.features:
                own = source._take(source.values, problems, rows, slice(column, column + 1))
                fields.append(as_operand(own, ()))
                fields[-1].rate = source.rate
            features = Fields(fields)
        template = replace(
            data,
            X=features.with_rounding(data.X.rounding),
            y=as_operand(y, targets),
            batch_shape=batch,
            target_shape=targets,
            n_rows=shape[1],
        )

        def layout(weights: Floats | None) -> RowLayout:
            if weights is None:
                return RowLayout(template, groups)
            columns = targets if weights.shape[1] > 1 else ()
            return RowLayout(replace(template, weights=as_operand(weights, columns)), groups)

        firsts = self.problems[cut.problems, None] * data.n_targets
        entries = (firsts + np.arange(cut.targets.start, cut.targets.stop)).ravel()
        return RowBlock(entries, offsets, x, y, weights, x_rest, y_rest, dependence, layout)

    def _keys_at(self, problems: Pick, rows: Pick) -> Dependence | None:
        """Return the clusters and times of some rows of some problems."""
        if self.dependence is None:
            return None

        def take(codes: AnyArray) -> AnyArray:
            return np.ascontiguousarray(codes[problems if len(codes) > 1 else ALL][:, rows])

        clusters, time = self.dependence
        return Dependence(tuple(map(take, clusters)), None if time is None else take(time))


def _as_arrays(X: Operand) -> list[tuple[Array, int]]:
    """For each feature, return an array that holds it in its own type, and its column there."""
    if isinstance(X, Array):
        return [(X, column) for column in range(X.n_columns)]
    if isinstance(X, Fields):
        return [(array, 0) for array in X.arrays]
    assert isinstance(X, Table)
    joined = [
        np.concatenate([one.values for one in chunks]) if len(chunks) > 1 else chunks[0].values
        for chunks in X.columns
    ]
    return [
        (Array(values, 0, rate=chunks[0].rate), 0)
        for values, chunks in zip(joined, X.columns, strict=True)
    ]
