"""Many short targets that each use their own rows, rewritten as the groups of one long table.

Targets with the same rows and weights form a *family*, which is demeaned together (see fit.py).
Each family costs about a millisecond of Python, which dwarfs the work on a short series. In a cube
with scattered gaps, nearly every series is a family by itself. Groups have no such cost, since
many are demeaned in one batch. So this module stacks the targets on top of each other, repeats X
and the keys beside them, and makes each *entry*, which is one target of one problem, a group.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Array, Chunk, Data, Dense, Operand, Pick, Table
from ..._core.effects import EffectTable, KeyCodes
from ..._core.grouping import Dependence, Groups
from ..._core.typing import AnyArray, Ints, RowIndex
from ..._data.keys.columns import KeyColumn
from ..._data.source.dense import compact
from ..._layouts.periods import groups_of_ranges
from ..._layouts.rows import RowLayout
from ..._spec import Spec

_FAMILY_VALUES = 2**16  # demeaning so many values takes as long as the Python of one family
_SAMPLED_TARGETS = 64
_STACKED_VALUES = 2**22  # in one long table


class StackedTargets(NamedTuple):
    """The arguments that fit some targets as groups, and each group's entry in the whole fit."""

    layout: RowLayout
    dependence: Dependence | None
    keys: tuple[KeyCodes, ...]
    entries: Ints

    def renumbered(self, table: EffectTable) -> EffectTable:
        """Turn the effects of the groups into those of their entries."""
        groups, levels = np.divmod(table.cells, max(table.n_levels, 1))
        return table._replace(cells=self.entries[groups] * table.n_levels + levels)


def repays_stacking(spec: Spec, data: Data) -> bool:
    """Tell whether the targets form so many families that they are quicker as groups.

    The share of a sample's targets whose family it holds only once estimates the number of families
    for each target (Good, 1953, "The population frequencies of species and the estimation of
    population parameters").
    """
    values = data.n_rows * (data.n_features + 2)
    has_own_weights = data.weights is not None and data.weights.n_columns > 1
    if data.n_targets < 2 or not 0 < values < _FAMILY_VALUES or not (spec.drop or has_own_weights):
        return False
    # The long y is read as float64, which would hide the exactness of integers.
    if not (isinstance(data.X, Array | Table) and data.y.rounding.all()):
        return False
    some = slice(0, None, -(-data.n_targets // _SAMPLED_TARGETS))
    marks = np.where(np.isnan(data.y.read(ALL, ALL, some)[0]), 0.0, 1.0)
    if data.weights is not None and has_own_weights:
        marks *= data.weights.read(ALL, ALL, some)[0]
    patterns = [column.tobytes() for column in marks.T]
    n_alone = sum(patterns.count(pattern) == 1 for pattern in patterns)
    return n_alone > 2 and n_alone * _FAMILY_VALUES > len(patterns) * values


def stacked_targets(
    layout: RowLayout, dependence: Dependence | None, keys: tuple[KeyCodes, ...], wanted: Ints
) -> Iterator[StackedTargets]:
    """Yield long tables that together hold the ``wanted`` targets."""
    data, m = layout.data, layout.data.n_rows
    groups = layout.groups or Groups(np.array([0, m]))
    for part in _parallel.slices(len(wanted), _STACKED_VALUES // (m * (data.n_features + 2))):
        some, count = compact(wanted[part]), part.stop - part.start
        # The groups run through the targets of each problem in turn, as the entries do.
        problems = np.arange(layout.n_problems).repeat(count)
        own = groups_of_ranges(groups, *groups.bounds(problems))
        assert own.order is not None
        rows = own.order
        targets = np.tile(np.arange(count), layout.n_problems)
        columns = targets.repeat(np.diff(own.offsets))

        def long(operand: Dense, some: Pick = some, at: AnyArray = columns * m + rows) -> Array:
            return Array(operand.read(ALL, ALL, some)[0].T.ravel()[at], 0)

        weights = data.weights
        if weights is not None:
            weights = long(weights) if weights.n_columns > 1 else _rows_of(weights, rows)
        table = replace(
            data,
            X=_rows_of(data.X, rows),
            y=long(data.y),
            weights=weights,
            target_shape=(),
            n_rows=len(rows),
        )
        yield StackedTargets(
            RowLayout(table, Groups(own.offsets)),
            dependence
            and Dependence(
                tuple(codes[:, rows] for codes in dependence.clusters),
                None if dependence.time is None else dependence.time[:, rows],
            ),
            tuple(key._replace(codes=key.codes[rows]) for key in keys),
            problems * data.n_targets + wanted[part][targets],
        )


def _rows_of(operand: Operand, rows: RowIndex) -> Dense:
    """Copy some rows in their own types, so that dates and long integers keep their digits."""
    if isinstance(operand, Array):
        mask = None if operand.mask is None else operand.mask[rows]
        return Array(operand.values[rows], 0, mask, operand.rate).with_rounding(operand.rounding)
    assert isinstance(operand, Table)
    columns = []
    for chunks in operand.columns:
        values = np.concatenate([chunk.values for chunk in chunks])[rows]
        nulls = KeyColumn(chunks).nulls()
        columns.append([Chunk(values, None if nulls is None else nulls[rows], rate=chunks[0].rate)])
    return Table(columns, len(rows)).with_rounding(operand.rounding)
