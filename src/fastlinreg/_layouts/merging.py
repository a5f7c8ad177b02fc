"""Merging the summaries of two pieces of data, which may hold different groups.

``Totals`` (totals.py) calls these functions. A summary is stored as a flat record, whose layout
summaries.py describes, and holds one problem with a *tile* of its targets. Merges run in
double-double, since no rows are left to repair their errors.
"""

from dataclasses import replace

import numpy as np

from .. import _parallel
from .._core.typing import Floats, Ints
from .._kernels import build_of
from .summaries import Summaries, record_size, weight_and_mean

_TASK_VALUES = 2**17  # a megabyte of records, which stays in the cache between steps


def is_finite(records: Floats, width: int) -> bool:
    """Whether all rows were finite.

    A NaN or an infinity in any row reaches a mean or the weight.
    """
    return b"\0" not in np.isfinite(weight_and_mean(records, width)).tobytes()  # quicker than all()


def merge_problems(
    a: Summaries, b: Summaries, where_a: Ints, where_b: Ints, count: int, threads: int | None
) -> Summaries:
    """Return the summaries of ``count`` problems, merged from those of ``a`` and ``b``.

    ``where_a`` and ``where_b`` give the place of each of their problems in the result, ascending.
    """
    n_tiles, size = -(-a.n_targets // a.tile), a.records.shape[1]
    merged = replace(a, records=np.empty((count * n_tiles, size)))
    if not len(merged):
        return merged
    kernels, model = build_of("double_double"), a.model()
    if n_tiles > 1:
        where_a, where_b = (
            (where[:, None] * n_tiles + np.arange(n_tiles)).ravel() for where in (where_a, where_b)
        )

    def merge(task: slice) -> None:
        out = merged.records[task]
        if len(a) == len(b) == len(merged):
            kernels.merge_records(model, a.records[task], b.records[task], out)
            return
        from_a, from_b = (
            slice(*w.searchsorted([task.start, task.stop])) for w in (where_a, where_b)
        )
        at_a, at_b = where_a[from_a] - task.start, where_b[from_b] - task.start
        ours, theirs = a.records[from_a], b.records[from_b]
        out[at_a], out[at_b] = ours, theirs
        shared, in_a, in_b = np.intersect1d(at_a, at_b, assume_unique=True, return_indices=True)
        both = ours[in_a]
        kernels.merge_records(model, both, theirs[in_b], both)
        out[shared] = both

    _parallel.run(merge, _parallel.slices(len(merged), max(_TASK_VALUES // size, 8)), threads)
    return merged


def one_for_each_target(summaries: Summaries) -> Summaries:
    """Split each tile into one summary for each target.

    The targets can then be merged with pieces in which they have rows or weights of their own.
    """
    tile, width, n_terms = summaries.tile, summaries.width, summaries.terms.count
    if tile == 1:
        return summaries
    n_tiles = -(-summaries.n_targets // tile)
    tiles = summaries.records.reshape(-1, n_tiles, record_size(width))
    records = np.empty((len(tiles), summaries.n_targets, record_size(n_terms + 1)))
    for target in range(tile):
        # The indexes, in a record of the tile, of the fields that this target's record keeps.
        columns = np.append(np.arange(n_terms), n_terms + target)
        row, column = (columns[index] for index in np.tril_indices(len(columns)))
        high = np.concatenate([[0], 1 + columns, 1 + width + row * (row + 1) // 2 + column])
        low = high + 1 + width + width * (width + 1) // 2
        plain = [np.arange(3), *(3 + field * width + columns for field in range(4))]
        fields = np.concatenate([*plain, 3 + 4 * width + high, 3 + 4 * width + low])
        out = records[:, target::tile]
        out[:] = tiles[:, : out.shape[1], fields]
    return replace(summaries, records=records.reshape(-1, records.shape[2]), tile=1)
