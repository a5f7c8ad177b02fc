"""From keys to row order: runs, counting sort, hashing, and sorting by time within groups.

Each function handles one stretch of rows without the GIL; ``_inputs.sorting`` cuts the work.
"""

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy, memset

from fastlinreg._kernels.support cimport Pulse, beat

import numpy as np

cdef extern from *:
    """
    #if defined(__GNUC__) || defined(__clang__)
    #define flr_prefetch(address) __builtin_prefetch(address)
    #else
    #define flr_prefetch(address)
    #endif
    """
    void prefetch "flr_prefetch"(const void* address) noexcept nogil

ctypedef fused integer:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    AHEAD = 24  # rows between a prefetch and its use
    STREAM_AHEAD = 256  # the same for keys, which are read in order
    BATCH = 64  # rows hashed, and their slots prefetched, before any is looked up
    INSERTION_ROWS = 24
    RADIX = 2048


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


cdef struct Slot:
    uint64_t hash
    int32_t number  # the value's code plus 1; 0 in an empty slot


cdef inline uint64_t mix(uint64_t word) noexcept nogil:
    """One to one, so that values of up to eight bytes are equal when their hashes are."""
    word = (word ^ (word >> 32)) * 0x9E3779B97F4A7C15ULL
    return (word ^ (word >> 29)) * 0xBF58476D1CE4E5B9ULL


cdef inline uint64_t hash_bytes(const uint8_t* item, Py_ssize_t width) noexcept nogil:
    cdef uint64_t word, state = 0
    cdef uint32_t half
    while width >= 8:
        memcpy(&word, item, 8)
        state = mix(state ^ word)
        item += 8
        width -= 8
    if width == 0:
        return state
    word = 0
    if width >= 4:
        memcpy(&half, item, 4)
        word = half
        item += 4
        width -= 4
    while width:
        width -= 1
        word = word << 8 | item[width]
    return mix(state ^ word)


cdef class Dictionary:
    """Numbers the distinct values of one width in bytes, in the order that they are met."""

    cdef Slot* slots
    cdef uint8_t* values
    cdef Py_ssize_t width, count
    cdef int bits  # there are 2**bits slots, at most half of them in use

    def __cinit__(self, Py_ssize_t width):
        self.width = width
        self.grow(8)

    def __dealloc__(self):
        free(self.slots)
        free(self.values)

    cdef int grow(self, int bits) except -1 nogil:
        cdef size_t old, at, size = <size_t>1 << bits
        cdef uint8_t* values = <uint8_t*>realloc(self.values, size // 2 * self.width + 1)
        if values == NULL:
            raise MemoryError
        self.values = values
        cdef Slot* slots = <Slot*>calloc(size, sizeof(Slot))
        if slots == NULL:
            raise MemoryError
        for old in range(<size_t>1 << self.bits if self.count else 0):
            if self.slots[old].number:
                at = self.slots[old].hash >> (64 - bits)
                while slots[at].number:
                    at = (at + 1) & (size - 1)
                slots[at] = self.slots[old]
        free(self.slots)
        self.slots, self.bits = slots, bits
        return 0

    cdef inline int32_t code_of(self, const uint8_t* item, uint64_t hash) noexcept nogil:
        cdef size_t at = hash >> (64 - self.bits)
        cdef Py_ssize_t code
        while self.slots[at].number:
            code = self.slots[at].number - 1
            if self.slots[at].hash == hash and (
                self.width <= 8 or memcmp(self.values + code * self.width, item, self.width) == 0
            ):
                return code
            at = (at + 1) & ((<size_t>1 << self.bits) - 1)
        memcpy(self.values + self.count * self.width, item, self.width)
        self.count += 1
        self.slots[at].hash, self.slots[at].number = hash, self.count
        return self.count - 1

    def encode(self, const uint8_t[:, :] items, int32_t[::1] codes):
        """Write the code of each row of bytes."""
        cdef Py_ssize_t start = 0, row, size, n = items.shape[0]
        cdef uint64_t hashes[BATCH]
        if codes.shape[0] != n or items.shape[1] != self.width:
            raise ValueError("items and codes do not match the dictionary")
        if self.width > 1 and items.strides[1] != 1:
            raise ValueError("the bytes of an item must be adjacent")
        with nogil:
            while start < n:
                size = min(n - start, <Py_ssize_t>BATCH)
                if 2 * (self.count + size) > <Py_ssize_t>1 << self.bits:
                    self.grow(self.bits + 1)
                for row in range(size):
                    hashes[row] = hash_bytes(&items[start + row, 0], self.width)
                    prefetch(&self.slots[hashes[row] >> (64 - self.bits)])
                for row in range(size):
                    codes[start + row] = self.code_of(&items[start + row, 0], hashes[row])
                start += size

    def distinct(self):
        """The bytes of the values, by code."""
        return (<char*>self.values)[:self.count * self.width]


cdef check_groups(const int64_t[::1] offsets, Py_ssize_t n_positions):
    cdef Py_ssize_t group
    for group in range(offsets.shape[0]):
        if not (offsets[group - 1] if group else 0) <= offsets[group] <= n_positions:
            raise ValueError("offsets must ascend within the rows")


def is_ascending(const int64_t[::1] clock, const int64_t[::1] offsets):
    """Whether time never falls within a group of adjacent rows."""
    check_groups(offsets, clock.shape[0])
    cdef Py_ssize_t group, row
    cdef bint falls = False
    with nogil:
        for group in range(offsets.shape[0] - 1):
            for row in range(offsets[group] + 1, offsets[group + 1]):
                falls |= clock[row] < clock[row - 1]
    return not falls


def sort_by_time(const int64_t[::1] clock, const int64_t[::1] offsets, int32_t[::1] order):
    """Sort each group's stretch of order by the time of its rows, keeping ties as they are."""
    check_groups(offsets, order.shape[0])
    if offsets.shape[0] < 2:
        return
    cdef int32_t[::1] spare = np.empty(np.diff(offsets).max() + 1, np.int32)
    cdef Py_ssize_t group, at
    cdef Pulse pulse = Pulse(0)
    with nogil:
        for at in range(offsets[0], offsets[offsets.shape[0] - 1]):
            if <uint32_t>order[at] >= <size_t>clock.shape[0]:
                raise ValueError("order names a row without a time")
        for group in range(offsets.shape[0] - 1):
            at = offsets[group]
            radix_sort(&clock[0], &order[at], offsets[group + 1] - at, &spare[0], &pulse)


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
    const int64_t* clock, int32_t* rows, Py_ssize_t n, int32_t* spare, Pulse* pulse
) except -1 nogil:
    """Deal the rows into buckets by the leading bits of their time, then sort each bucket."""
    if n <= INSERTION_ROWS:
        insertion_sort(clock, rows, n)
        return 0
    beat(pulse, 30.0 * n)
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
            radix_sort(clock, rows + at, ends[bucket] - at, spare, pulse)
        at = ends[bucket]
    return 0
