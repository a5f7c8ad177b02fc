"""From keys to row order: runs, counting sort, and sorting by time within groups.

Each function handles one stretch of rows without the GIL; ``_inputs.sorting`` cuts the work.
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
    INSERTION_ROWS = 24
    RADIX = 2048
    RANKED = 256  # codes at a time


def find_runs(const integer[:] keys):
    """Return the rows whose key is above the one before, or None if any is below it."""
    rises = np.empty(keys.shape[0], np.int32)  # pages that stay untouched cost nothing
    cdef int32_t[::1] out = rises
    cdef Py_ssize_t row = 1, found = 0, n = keys.shape[0]
    cdef integer last
    with nogil:
        while row < n:
            last = keys[row - 1]
            while row + 4 <= n and not (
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
    """Add to counts[key - low], modulo 2**64. Return False, part way, for a key outside."""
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
    """Set out to table[codes], and to -1 for codes outside the table. They may be one array."""
    if out.shape[0] != codes.shape[0]:
        raise ValueError("codes and out differ in length")
    cdef uint64_t at, size = table.shape[0]
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            at = <uint64_t>codes[row]
            out[row] = table[at] if at < size else -1


def mark_codes(const long_integer[::1] codes, int64_t low, uint32_t[::1] bits):
    """Set the bit of each code, from `low`, that has one. So small a table stays in the cache."""
    cdef uint64_t code
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            code = <uint64_t>codes[row] - <uint64_t>low
            if code >> 5 < <size_t>bits.shape[0]:
                bits[code >> 5] |= (<uint32_t>1) << (code & 31)


cdef inline uint32_t count_bits(uint32_t bits) noexcept nogil:
    bits -= (bits >> 1) & 0x55555555U
    bits = (bits & 0x33333333U) + ((bits >> 2) & 0x33333333U)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0FU
    bits += bits >> 8
    return (bits + (bits >> 16)) & 63


def rank_table(const uint32_t[::1] bits):
    """Return each word beside the count of the bits before it, and the count of all."""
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
    """Set out to each code's rank among the marked ones."""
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
            for i in range(count):  # apart, so that it runs in vectors
                ranks[i] += <int32_t>count_bits(reached[i]) - 1
            first += count


def sort_by_time(const int64_t[::1] clock, const int64_t[::1] offsets, int32_t[::1] order):
    """Sort each group's stretch of order by the time of its rows, keeping ties as they are."""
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
    """Deal the rows into buckets by the leading bits of their time, then sort each bucket."""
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
