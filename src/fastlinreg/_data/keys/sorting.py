"""Numbering and sorting rows by plain arrays of keys, on several threads.

A column is a list of *chunks*, as its library stores it. ``cut`` divides the rows into one *share*
for each thread, and each share into *pieces*, between which Ctrl-C has its chance. The loops over a
piece are in ``_kernels/grouping.pyx`` and ``_kernels/dictionary.pyx``. All sorts are stable and so
have one answer, whatever the number of threads.

``sort_integers`` takes the first of three ways that applies:

- Keys that already ascend only need the borders of their runs found.
- Keys in a *dense* range, not much longer than the column, take a counting sort.
- Other keys are first replaced by their ranks, through a hash table.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._core.grouping import Groups, UnsortedGroups
from ..._core.typing import AnyArray, Ints, RowIndex
from ..._kernels import grouping
from ..._kernels.arrow import Loan
from ..._kernels.dictionary import Dictionary
from ..._parallel import poll, run, slices, thread_count

_PIECE_ROWS = 2**20  # a few milliseconds of work
_LEAST_SHARE = 2**16  # fewer rows do not repay a thread
_SAMPLE = 512  # rows that are looked at before a whole pass, which they may show to be useless
_SPARE_SLOTS = 1024  # a table may have this many slots more than there are rows
_MARGIN_DIVISOR, _LEAST_MARGIN = 32, 16  # a sample misses a few times range / _SAMPLE at each end
_ROWS_PER_CODE = 8  # with fewer rows for each possible code, many codes are likely to be unused
_CACHED_ROWS = 2**16  # a block of keys that stays in the cache
_TEXTS_AT_ONCE = 2**18  # decoded between two chances for Ctrl-C


class Piece(NamedTuple):
    """Some adjacent rows of a column: their row numbers, and their values."""

    rows: slice
    values: AnyArray


def cut(chunks: list[AnyArray], threads: int | None, least: int = 0) -> list[list[Piece]]:
    """Cut a column into shares of at least ``least`` rows, at most one for each thread."""
    n_rows = sum(map(len, chunks))
    count = max(n_rows // max(least, _LEAST_SHARE), 1)
    size = -(-n_rows // (min(count, thread_count(threads)) if count > 1 else 1))
    shares: list[list[Piece]] = []
    row = 0
    for chunk in chunks:
        while len(chunk):
            if row % size == 0:
                shares.append([])
            taken = min(len(chunk), size - row % size, _PIECE_ROWS)
            shares[-1].append(Piece(slice(row, row + taken), chunk[:taken]))
            chunk, row = chunk[taken:], row + taken
    return shares


def is_plain_integer(chunks: list[AnyArray]) -> bool:
    """Whether these are integers that the kernels can read without a conversion."""
    return all(c.dtype.kind in "iu" and c.dtype.isnative and c.flags.aligned for c in chunks)


def dense_range(chunks: list[AnyArray], threads: int | None, per_row: int = 1) -> range | None:
    """The range from the least integer to the greatest, or None if it is too long for a table.

    The table may have about ``per_row`` slots for each row.
    """

    def extremes(share: list[Piece]) -> list[int]:
        # Block by block, so that the second reduction reads from the cache.
        blocks = [values[part] for _, values in share for part in slices(len(values), _CACHED_ROWS)]
        return [int(end) for block in blocks for end in (block.min(), block.max())]

    if _sampled_range(chunks, per_row) is None:
        return None
    ends = [end for found in run(extremes, cut(chunks, threads), threads) for end in found]
    return _if_dense(min(ends), max(ends), chunks, per_row)


def _if_dense(low: int, high: int, chunks: list[AnyArray], per_row: int) -> range | None:
    most = min(per_row * sum(map(len, chunks)) + _SPARE_SLOTS, 2**31)
    return range(low, high + 1) if high - low < most else None


def _sampled_range(chunks: list[AnyArray], per_row: int = 1) -> range | None:
    """As ``dense_range``, for evenly spaced rows only. The other rows may lie outside it."""
    step = sum(map(len, chunks)) // _SAMPLE | 1
    sample = np.concatenate([chunk[::step] for chunk in chunks])
    return _if_dense(int(sample.min()), int(sample.max()), chunks, per_row) if len(sample) else None


def offsets_in(chunks: list[AnyArray], span: range, threads: int | None) -> RowIndex:
    """Each integer less the start of ``span``, which holds them all, as int32."""
    codes, low = np.empty(sum(map(len, chunks)), np.int32), chunks[0].dtype.type(span.start)

    def subtract(piece: Piece) -> None:
        # The difference is small, so that any wrapping of either side cancels.
        np.subtract(piece.values, low, codes[piece.rows], dtype=np.int32, casting="unsafe")

    run(subtract, [piece for share in cut(chunks, threads) for piece in share], threads)
    return codes


def sort_integers(chunks: list[AnyArray], threads: int | None) -> tuple[Groups, AnyArray]:
    """Group the rows by plain integers. Return the groups, and their keys in ascending order."""
    if found := _runs(chunks, threads):
        return found
    if guess := _sampled_range(chunks):
        # A margin around a sample's range usually holds every key, and saves a pass.
        margin = len(guess) // _MARGIN_DIVISOR + _LEAST_MARGIN
        limits = np.iinfo(chunks[0].dtype)
        wider = range(max(guess[0] - margin, limits.min), min(guess[-1] + margin, limits.max) + 1)
        if found := _counting_sort(chunks, wider, threads):
            return found
        if (exact := dense_range(chunks, threads)) and (
            found := _counting_sort(chunks, exact, threads)
        ):
            return found
    codes, levels = hash_values(chunks, threads)
    groups, used = sort_integers([codes], threads)
    return groups, levels[used]


def _runs(chunks: list[AnyArray], threads: int | None) -> tuple[Groups, AnyArray] | None:
    """The result of ``sort_integers`` if the keys already ascend, and otherwise None."""
    if not any(map(len, chunks)):
        return Groups(np.zeros(1, np.int64)), chunks[0]
    if grouping.find_runs(chunks[0][:_SAMPLE]) is None:
        return None
    pieces = [piece for share in cut(chunks, threads) for piece in share]
    if any(before.values[-1] > after.values[0] for before, after in pairwise(pieces)):
        return None

    def find(at: int) -> tuple[RowIndex, AnyArray] | None:
        rows, values = pieces[at]
        rises = grouping.find_runs(values)
        if rises is None:
            return None
        if at == 0 or values[0] != pieces[at - 1].values[-1]:
            rises = np.concatenate([np.zeros(1, np.int32), rises])
        return rises + rows.start, values[rises]

    found = [runs for runs in run(find, range(len(pieces)), threads) if runs is not None]
    if len(found) < len(pieces):
        return None
    starts, keys = zip(*found, strict=True)
    offsets = np.concatenate([*starts, [pieces[-1].rows.stop]], dtype=np.int64)
    return Groups(offsets), np.concatenate(keys)


def _counting_sort(
    chunks: list[AnyArray], span: range, threads: int | None
) -> tuple[Groups, AnyArray] | None:
    """The result of ``sort_integers`` if all keys lie in ``span``, and otherwise None.

    Only the counting is done here. Rows are placed when their order is first needed, since some
    solvers read the keys directly and never need it.
    """
    shares = cut(chunks, threads, least=2 * len(span))  # which bounds the size of the tables
    tables = np.zeros((len(shares), len(span)), np.int32)
    low = span.start % 2**64  # the kernels subtract it in unsigned arithmetic

    def count(at: int) -> bool:
        for piece in shares[at]:
            poll()
            if not grouping.count_keys(piece.values, low, tables[at]):
                return False
        return True

    def sort() -> RowIndex:
        def place(at: int) -> None:
            for rows, values in shares[at]:
                poll()
                grouping.place_rows(values, low, tables[at], rows.start, order)

        order = np.empty(offsets[-1], np.int32)
        run(place, range(len(shares)), threads)
        return order

    if not all(run(count, range(len(shares)), threads)):
        return None
    sizes = tables.sum(axis=0, dtype=np.int32)
    used = np.flatnonzero(sizes != 0)
    cursors = np.cumsum(sizes, out=sizes)
    offsets = np.concatenate([[0], cursors[used]], dtype=np.int64)
    for table in tables[::-1]:  # from counts to the first position of each share in each group
        cursors = np.subtract(cursors, table, out=table)
    group_of = np.zeros(len(span), np.int32)
    group_of[used] = np.arange(len(used))
    keys = chunks[0] if len(chunks) == 1 and chunks[0].dtype.kind == "i" else None
    groups = UnsortedGroups(offsets, sort, keys, low, group_of)
    return groups, (used.astype(np.uint64) + np.uint64(low)).astype(chunks[0].dtype)


def hash_values(chunks: list[AnyArray], threads: int | None) -> tuple[RowIndex, AnyArray]:
    """Return each row's rank among the distinct values, and those values in ascending order.

    The values may have any fixed-width type. NaN and NaT get the rank -1.
    """
    dtype = chunks[0].dtype
    codes = np.empty(sum(map(len, chunks)), np.int32)
    shares = cut(chunks, threads)

    def encode(share: list[Piece]) -> AnyArray:
        dictionary = Dictionary()
        for rows, values in share:
            poll()
            dictionary.encode(values[:, None].view(np.uint8), codes[rows])
        return np.frombuffer(dictionary.distinct(), dtype)

    # Threads tell values apart by their bytes. Those that are equal all the same, such as
    # 0.0 and -0.0, meet here.
    distinct = run(encode, shares, threads)
    ranks, levels = rank_values(np.concatenate([np.empty(0, dtype), *distinct]))
    tables = np.split(ranks, np.cumsum([len(found) for found in distinct]))
    _renumber(codes, shares, tables, threads)
    return codes, levels


def hash_texts(loans: list[Loan], threads: int | None) -> tuple[RowIndex, list[str]]:
    """As ``hash_values``, for the borrowed chunks of a column of Arrow text. Nulls get -1."""
    starts = np.cumsum([0, *(loan.length for loan in loans)])
    codes = np.empty(starts[-1], np.int32)
    shares = cut(np.split(codes, starts[1:-1]), threads)

    def encode(share: list[Piece]) -> Dictionary:
        dictionary = Dictionary()
        for rows, out in share:
            poll()
            chunk = starts.searchsorted(rows.start, "right") - 1
            dictionary.encode_text(loans[chunk], rows.start - starts[chunk], out)
        return dictionary

    merged, *others = run(encode, shares, threads) or [Dictionary()]
    tables = [np.arange(len(merged), dtype=np.int32)]
    tables += map(merged.absorb, others)
    order = merged.ascending()
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    _renumber(codes, shares, [ranks[table] for table in tables], threads)
    return codes, [
        text for part in slices(len(order), _TEXTS_AT_ONCE) for text in merged.texts(order[part])
    ]


def _renumber(
    codes: RowIndex, shares: list[list[Piece]], tables: list[RowIndex], threads: int | None
) -> None:
    """Replace the codes that each thread gave its share by common ones, through its table."""

    def renumber(at: int) -> None:
        mine = codes[shares[at][0].rows.start : shares[at][-1].rows.stop]
        grouping.translate(mine, tables[at], mine)

    run(renumber, range(len(shares)), threads)


def rank_values(values: AnyArray) -> tuple[RowIndex, AnyArray]:
    """As ``hash_values``, but by sorting, which suits values that are mostly distinct."""
    levels, inverse = np.unique(values, return_inverse=True)
    ranks = inverse.astype(np.int32)
    if values.dtype.kind in "fcmM":
        ranks[np.isnan(values)] = -1
        levels = levels[~np.isnan(levels)]
    if values.dtype.kind == "f":
        levels += 0.0  # so that the key is 0.0 whichever zero came first
    return ranks, levels


def compacted(chunks: list[AnyArray], span: range, threads: int | None) -> tuple[RowIndex, int]:
    """Return each integer's rank among those that occur, and the number of distinct integers.

    The chunks hold int32 or int64, all in ``span``. One bit for each value of the span marks those
    that occur, so the table stays in the cache where one of counts would not.
    """
    shares = cut(chunks, threads, least=len(span) // 8)
    ranks = np.empty(sum(map(len, chunks)), np.int32)
    bits = np.zeros((len(shares), len(span) // 32 + 1), np.uint32)

    def mark(at: int) -> None:
        for piece in shares[at]:
            grouping.mark_codes(np.ascontiguousarray(piece.values), span.start, bits[at])

    def rank(piece: Piece) -> None:
        values = np.ascontiguousarray(piece.values)
        grouping.rank_codes(values, span.start, table, ranks[piece.rows])

    run(mark, range(len(shares)), threads)
    table, n_used = grouping.rank_table(np.bitwise_or.reduce(bits))
    run(rank, [piece for share in shares for piece in share], threads)
    return ranks, n_used


def is_sparse_span(count: int, n_rows: int) -> bool:
    """Whether codes below ``count`` may lie so far apart that ``compacted`` repays its passes.

    Later steps keep a table with a slot for each code, which is slow once it outgrows the cache.
    """
    return _ROWS_PER_CODE * count > n_rows > _LEAST_SHARE


def sort_by_time(groups: Groups, clock: Ints, threads: int | None) -> Groups:
    """Put the rows of each group in order of ``clock``, which has the ticks of each row.

    Rows of one time keep their order. The array ``groups.order`` is overwritten.
    """
    offsets, order = groups.offsets, groups.order
    if order is None:
        falls = clock[1:] < clock[:-1]
        falls[offsets[1:-1] - 1] = False  # from one group to the next
        if not falls.any():
            return groups
        order = np.arange(offsets[-1], dtype=np.int32)
    # A task takes whole groups, and fewer rows than a piece, since a sort is slower than a pass.
    marks = np.searchsorted(offsets, np.arange(0, offsets[-1], _PIECE_ROWS // 8))
    borders = np.unique([*marks, len(offsets) - 1])
    tasks = [offsets[start : stop + 1] for start, stop in pairwise(borders)]
    run(lambda part: grouping.sort_by_time(clock, part, order), tasks, threads)
    return Groups(offsets, order)
