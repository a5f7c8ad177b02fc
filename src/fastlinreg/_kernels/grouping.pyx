"""The loops that number and sort rows by integer keys, and by time within groups.

Each function handles one stretch of a column without the GIL. `_data/keys/sorting.py` cuts the
work among threads and combines the results. Keys may be integers of any width and stride. Row
numbers and codes are int32.

- `find_runs` finds the groups of keys that are already sorted.
- `count_keys` and `place_rows` are the two passes of a counting sort.
- `mark_codes`, `rank_table` and `rank_codes` rank integers that lie far apart, through a bit set.
- `sort_by_time` is a stable radix sort, which starts from the most significant bits.

A key is turned into an index as `key - low` in unsigned 64-bit arithmetic. A key below `low` then
wraps to a huge index, so that one comparison checks both ends. `support.pxd` defines `prefetch`
and `check_signals`, which gives Ctrl-C its chance.
"""

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from fastlinreg._kernels.support cimport SignalTimer, check_signals, prefetch

import numpy as np

ctypedef fused integer:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused long_integer:
    int32_t
    int64_t

cdef enum:
    AHEAD = 24  # rows between a prefetch and its use
    STREAM_AHEAD = 256  # the same for keys, which are read in order
    INSERTION_ROWS = 24  # up to this many rows, an insertion sort beats dealing into buckets
    RADIX = 2048  # the most buckets of one pass, whose counts stay in the first-level cache
    RANKED = 256  # codes that are ranked at a time, through a buffer on the stack


def find_runs(const integer[:] keys):
    """Return the rows whose key is above the one before, or None if any is below it."""
    rises = np.empty(keys.shape[0], np.int32)  # pages that stay untouched cost nothing
    cdef int32_t[::1] out = rises
    cdef Py_ssize_t row = 1, found = 0, n = keys.shape[0]
    cdef integer last
    with nogil:
        while row < n:
            last = keys[row - 1]
            while row + 4 <= n and not (  # skip four equal keys with one branch
                (keys[row] ^ last) | (keys[row + 1] ^ last)
                | (keys[row + 2] ^ last) | (keys[row + 3] ^ last)
            ):
                prefetch(<const char*>&keys[row] + STREAM_AHEAD * keys.strides[0])
                row += 4
            while row < n and keys[row] == last:
                row += 1
            if row == n or keys[row] < last:
                break
            out[found] = row
            found += 1
            row += 1
    return None if row < n else rises[:found].copy()


def count_keys(const integer[:] keys, uint64_t low, int32_t[::1] counts):
    """Add 1 to counts[key - low] for each key. Stop and return False at a key outside them."""
    cdef uint64_t at, size = counts.shape[0]
    cdef Py_ssize_t row
    cdef bint inside = True
    with nogil:
        for row in range(keys.shape[0]):
            prefetch(<const char*>&keys[row] + STREAM_AHEAD * keys.strides[0])
            at = <uint64_t>keys[row] - low
            if at >= size:
                inside = False
                break
            counts[at] += 1
    return inside


def place_rows(
    const integer[:] keys, uint64_t low, int32_t[::1] cursors, int32_t first_row,
    int32_t[::1] order,
):
    """Write each row's number at order[cursors[key - low]], and advance that cursor."""
    cdef uint64_t at, size = cursors.shape[0]
    cdef Py_ssize_t row, n = keys.shape[0]
    with nogil:
        for row in range(n):
            prefetch(<const char*>&keys[row] + STREAM_AHEAD * keys.strides[0])
            if row + AHEAD < n:
                at = <uint64_t>keys[row + AHEAD] - low
                if at < size:
                    prefetch(&order[0] + cursors[at])
            at = <uint64_t>keys[row] - low
            if at >= size or <uint32_t>cursors[at] >= <size_t>order.shape[0]:
                raise RuntimeError("the keys changed while they were being sorted")
            order[cursors[at]] = first_row + row
            cursors[at] += 1


def translate(const integer[:] codes, const int32_t[::1] table, int32_t[::1] out):
    """Set `out` to table[codes], or to -1 outside the table. `out` may be `codes` itself."""
    if out.shape[0] != codes.shape[0]:
        raise ValueError("codes and out differ in length")
    cdef uint64_t at, size = table.shape[0]
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            at = <uint64_t>codes[row]
            out[row] = table[at] if at < size else -1


def mark_codes(const long_integer[::1] codes, int64_t low, uint32_t[::1] bits):
    """Set bit number code - low for each code. Codes beyond the end of `bits` are skipped."""
    cdef uint64_t code
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            code = <uint64_t>codes[row] - <uint64_t>low
            if code >> 5 < <size_t>bits.shape[0]:
                bits[code >> 5] |= (<uint32_t>1) << (code & 31)


cdef inline uint32_t count_bits(uint32_t bits) noexcept nogil:
    """The number of set bits, in shifts and sums that vectorise on every instruction set."""
    bits -= (bits >> 1) & 0x55555555U
    bits = (bits & 0x33333333U) + ((bits >> 2) & 0x33333333U)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0FU
    bits += bits >> 8
    return (bits + (bits >> 16)) & 63


def rank_table(const uint32_t[::1] bits):
    """Return a row of (word, set bits in earlier words) for each word, and the total count."""
    table = np.empty((bits.shape[0], 2), np.uint32)
    cdef uint32_t[:, ::1] out = table
    cdef uint32_t count = 0
    cdef Py_ssize_t at
    for at in range(bits.shape[0]):
        out[at, 0], out[at, 1] = bits[at], count
        count += count_bits(bits[at])
    return table, count


def rank_codes(
    const long_integer[::1] codes, int64_t low, const uint32_t[:, ::1] table, int32_t[::1] out
):
    """Set `out` to each code's rank among the marked codes, given the result of `rank_table`."""
    if out.shape[0] != codes.shape[0] or table.shape[1] != 2 or not table.shape[0]:
        raise ValueError("codes, table and out do not belong together")
    cdef uint64_t code
    cdef size_t size = table.shape[0]
    cdef const uint32_t* words = &table[0, 0]
    cdef uint32_t reached[RANKED]  # the bits up to a code's own
    cdef Py_ssize_t first = 0, count, i
    cdef const long_integer* some
    cdef int32_t* ranks
    with nogil:
        while first < codes.shape[0]:
            count = min(codes.shape[0] - first, <Py_ssize_t>RANKED)
            some, ranks = &codes[first], &out[first]
            for i in range(count):
                code = <uint64_t>some[i] - <uint64_t>low
                if code >> 5 >= size:
                    raise ValueError("a code lies outside the table")
                reached[i] = words[2 * <size_t>(code >> 5)] << (~code & 31)
                ranks[i] = words[2 * <size_t>(code >> 5) + 1]
            for i in range(count):  # a loop of its own, so that the compiler vectorises it
                ranks[i] += <int32_t>count_bits(reached[i]) - 1
            first += count


def sort_by_time(const int64_t[::1] clock, const int64_t[::1] offsets, int32_t[::1] order):
    """Sort the rows order[offsets[g]:offsets[g + 1]] of each group g by clock[row], in place.

    Rows of one time keep their order.
    """
    if offsets.shape[0] < 2:
        return
    if np.diff(offsets, prepend=0, append=order.shape[0]).min() < 0:
        raise ValueError("offsets must ascend within the rows")
    cdef int32_t[::1] spare = np.empty(np.diff(offsets).max() + 1, np.int32)
    cdef Py_ssize_t group, at
    cdef SignalTimer timer = SignalTimer(0)
    with nogil:
        for at in range(offsets[0], offsets[offsets.shape[0] - 1]):
            if <uint32_t>order[at] >= <size_t>clock.shape[0]:
                raise ValueError("order names a row without a time")
        for group in range(offsets.shape[0] - 1):
            at = offsets[group]
            radix_sort(&clock[0], &order[at], offsets[group + 1] - at, &spare[0], &timer)


cdef void insertion_sort(const int64_t* clock, int32_t* rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t done, at
    cdef int32_t row
    for done in range(1, n):
        row, at = rows[done], done
        while at and clock[rows[at - 1]] > clock[row]:
            rows[at] = rows[at - 1]
            at -= 1
        rows[at] = row


cdef int radix_sort(
    const int64_t* clock, int32_t* rows, Py_ssize_t n, int32_t* spare, SignalTimer* timer
) except -1 nogil:
    """Deal the rows into buckets by the leading bits of their time, then sort each bucket.

    `rows` holds n indexes into `clock`, and `spare` is scratch of the same length.
    """
    if n <= INSERTION_ROWS:
        insertion_sort(clock, rows, n)
        return 0
    check_signals(timer, 30.0 * n)
    cdef int64_t time, low = clock[rows[0]], high = low
    cdef bint falls = False
    cdef Py_ssize_t at
    for at in range(1, n):
        time = clock[rows[at]]
        falls |= time < high
        low, high = min(low, time), max(high, time)
    if not falls:
        return 0

    cdef uint64_t bucket, top = <uint64_t>high - <uint64_t>low
    cdef int shift = 0
    while top >> shift >= <uint64_t>min(n, <Py_ssize_t>RADIX):
        shift += 1
    top >>= shift
    cdef int32_t ends[RADIX + 1]
    memset(ends, 0, (top + 2) * sizeof(int32_t))
    for at in range(n):
        ends[min((<uint64_t>clock[rows[at]] - <uint64_t>low) >> shift, top) + 1] += 1
    for bucket in range(top):
        ends[bucket + 1] += ends[bucket]
    for at in range(n):
        bucket = min((<uint64_t>clock[rows[at]] - <uint64_t>low) >> shift, top)
        spare[ends[bucket]] = rows[at]
        ends[bucket] += 1
    memcpy(rows, spare, n * sizeof(int32_t))
    at = 0
    for bucket in range(top + 1 if shift else 0):
        if ends[bucket] - at > 1:
            radix_sort(clock, rows + at, ends[bucket] - at, spare, timer)
        at = ends[bucket]
    return 0
