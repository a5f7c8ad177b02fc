"""A hash table that numbers keys by their bytes: NumPy's fixed-width items, and Arrow's text.

`_data/keys/sorting.py` gives each thread a `Dictionary` for its share of a column, and then merges
them. The frame libraries' own encoders use one thread, and NumPy's sorts, so whole fits by group
take 1.4 to 3.5 times as long with those. This table also needs none of the optional libraries.

The table uses open addressing with linear probing, and is at most half full. A key's *code* is the
number of distinct keys that came before it. The bytes of all distinct keys lie one after another
in one buffer. A slot holds a short key's bytes too, so most look-ups read nothing but their slot.
Keys are looked up in batches, whose slots are prefetched first, so that the cache misses overlap.

`arrow.pxd` defines `Loan`, a chunk of a column that is borrowed through Arrow's C interface.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy

from fastlinreg._kernels.arrow cimport Loan
from fastlinreg._kernels.grouping cimport radix_sort
from fastlinreg._kernels.support cimport SignalTimer, check_signals, prefetch

import numpy as np

cdef enum:
    BATCH = 128  # keys hashed, and their slots prefetched, before any is looked up
    SHORT = 16  # bytes that a slot holds itself
    VIEW_INLINE = 12  # bytes that an Arrow view holds itself
    FIRST_BITS = 9  # a new table has 2**9 slots, so that one doubling makes room for any batch
    WORD_BYTES = 7  # bytes of a key that one pass of the sort compares

cdef struct Key:
    const uint8_t* at  # NULL for a missing value
    Py_ssize_t length

cdef struct Slot:
    uint64_t head  # a short key's first bytes; a long one's hash
    uint64_t tail  # a short key's last bytes; where a long one starts in the dictionary's bytes
    uint32_t length
    int32_t number  # the key's code plus 1; 0 in an empty slot

cdef struct View:  # as laid out by the Arrow specification
    int32_t length
    int32_t prefix
    int32_t buffer
    int32_t offset


cdef inline uint64_t mix(uint64_t word) noexcept nogil:
    """Spread every bit of a word over its high bits, by multiplying with large odd constants."""
    word = (word ^ (word >> 32)) * 0x9E3779B97F4A7C15ULL
    return (word ^ (word >> 29)) * 0xBF58476D1CE4E5B9ULL


cdef inline uint64_t eight_at(const uint8_t* at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline uint32_t four_at(const uint8_t* at) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, at, 4)
    return word


cdef inline Slot slot_for(Key key) noexcept nogil:
    """The slot that stands for a key, still without its number.

    The reads of its head and tail may overlap, so that none passes the end of the key.
    """
    cdef const uint8_t* at = key.at
    cdef Py_ssize_t n = key.length, word
    cdef Slot slot = Slot(0, 0, <uint32_t>n, 0)
    if n > SHORT:
        for word in range((n - 1) // 8):
            slot.head = mix(slot.head ^ eight_at(at + 8 * word))
        slot.head ^= eight_at(at + n - 8)
    elif n >= 8:
        slot.head, slot.tail = eight_at(at), eight_at(at + n - 8)
    elif n >= 4:
        slot.head, slot.tail = four_at(at), four_at(at + n - 4)
    elif n:
        slot.head = at[0] | at[n >> 1] << 8 | at[n - 1] << 16
    return slot


cdef inline bint same_bytes(const Slot* a, const Slot* b) noexcept nogil:
    return (a.head ^ b.head | a.tail ^ b.tail | a.length ^ b.length) == 0


cdef inline size_t home_of(Slot slot, int bits) noexcept nogil:
    """The index at which the search for a key starts, in a table of 2**bits slots."""
    cdef uint64_t rest = slot.length + (slot.tail if slot.length <= SHORT else 0)
    return mix(slot.head + (rest ^ (rest >> 32)) * 0xD6E8FEB86659FD93ULL) >> (64 - bits)


cdef void* resized(void* memory, size_t n_bytes) except NULL nogil:
    memory = realloc(memory, n_bytes)
    if memory == NULL:
        with gil:
            raise MemoryError
    return memory


@cython.final
cdef class Dictionary:
    """Numbers distinct keys in the order that they are met. Missing ones get the code -1."""

    cdef Slot* slots
    cdef int bits  # there are 2**bits slots, at most half of them in use
    cdef uint8_t* bytes  # of all keys, one after another
    cdef Py_ssize_t* starts  # where each key starts in `bytes`, and where the last one ends
    cdef Py_ssize_t count, room  # the number of keys, and the capacity of `bytes`

    def __cinit__(self):
        self.room = 256
        self.bytes = <uint8_t*>resized(NULL, self.room)
        self.grow(FIRST_BITS)
        self.starts[0] = 0

    def __dealloc__(self):
        free(self.slots)
        free(self.bytes)
        free(self.starts)

    def __len__(self):
        return self.count

    cdef inline Key key_of(self, Py_ssize_t code) noexcept nogil:
        return Key(self.bytes + self.starts[code], self.starts[code + 1] - self.starts[code])

    cdef int grow(self, int bits) except -1 nogil:
        """Move the keys into a new table of 2**bits slots."""
        cdef size_t old, at, size = <size_t>1 << bits
        self.starts = <Py_ssize_t*>resized(self.starts, (size // 2 + 1) * sizeof(Py_ssize_t))
        cdef Slot* slots = <Slot*>calloc(size, sizeof(Slot))
        if slots == NULL:
            raise MemoryError
        for old in range(<size_t>1 << self.bits if self.count else 0):
            if self.slots[old].number:
                at = home_of(self.slots[old], bits)
                while slots[at].number:
                    at = (at + 1) & (size - 1)
                slots[at] = self.slots[old]
        free(self.slots)
        self.slots, self.bits = slots, bits
        return 0

    cdef int32_t append(self, Key key) except -1 nogil:
        """Copy the bytes of a new key into the buffer, and return its code plus 1."""
        cdef Py_ssize_t start = self.starts[self.count], end = start + key.length
        if key.length >> 31:
            with gil:
                raise ValueError("a key must be shorter than 2 GB")
        if end > self.room:
            self.bytes = <uint8_t*>resized(self.bytes, 2 * end)
            self.room = 2 * end
        memcpy(self.bytes + start, key.at, key.length)
        self.count += 1
        self.starts[self.count] = end
        return <int32_t>self.count

    cdef inline int32_t probe(self, Key key, Slot wanted, size_t at) except -1 nogil:
        """Search from slot `at` for a key, add it if it is new, and return its code plus 1."""
        cdef Slot* slot = self.slots + at
        while slot.number:
            if same_bytes(slot, &wanted) if key.length <= SHORT else (
                slot.head == wanted.head and slot.length == wanted.length
                and memcmp(self.bytes + slot.tail, key.at, key.length) == 0
            ):
                return slot.number
            at = (at + 1) & ((<size_t>1 << self.bits) - 1)
            slot = self.slots + at
        if key.length > SHORT:
            wanted.tail = self.starts[self.count]
        wanted.number = self.append(key)
        slot[0] = wanted
        return wanted.number

    cdef inline int number(self, const Key* keys, Py_ssize_t n, int32_t* codes) except -1 nogil:
        """Write the codes of up to a batch of keys."""
        cdef Slot wanted[BATCH]
        cdef size_t homes[BATCH]
        cdef Py_ssize_t others[BATCH]
        cdef Py_ssize_t i, at, n_others = 0
        if 2 * (self.count + n) > <Py_ssize_t>1 << self.bits:
            self.grow(self.bits + 1)
        cdef const Slot* slots = self.slots
        for i in range(n):
            wanted[i] = slot_for(keys[i])
            homes[i] = home_of(wanted[i], self.bits)
            prefetch(slots + homes[i])
            prefetch(&slots[homes[i]].number)
        # Most keys are short and lie in their first slot. This loop settles those without a
        # branch, and lists the others for a full search.
        for i in range(n):
            codes[i] = slots[homes[i]].number - 1
            others[n_others] = i
            n_others += not (
                same_bytes(slots + homes[i], wanted + i) & (0 < keys[i].length)
                & (keys[i].length <= SHORT)
            )
        for at in range(n_others):
            i = others[at]
            codes[i] = self.probe(keys[i], wanted[i], homes[i]) - 1 if keys[i].at else -1
        return 0

    def encode(self, const uint8_t[:, :] items, int32_t[::1] codes):
        """Write the code of each row of bytes."""
        cdef Py_ssize_t start = 0, i, size, n = items.shape[0], width = items.shape[1]
        cdef Key keys[BATCH]
        if codes.shape[0] != n or width == 0 or (width > 1 and items.strides[1] != 1):
            raise ValueError("expected one item of adjacent bytes for each code")
        with nogil:
            while start < n:
                size = min(n - start, <Py_ssize_t>BATCH)
                for i in range(size):
                    keys[i] = Key(&items[start + i, 0], width)
                self.number(keys, size, &codes[start])
                start += size

    def encode_text(self, Loan loan not None, Py_ssize_t first, int32_t[::1] codes):
        """Write the codes of a chunk of Arrow text, from its row ``first`` on."""
        cdef Py_ssize_t start = 0, i, row, size, n = codes.shape[0]
        cdef int offset_size = {"u": 4, "U": 8, "vu": 0}[loan.format]
        cdef const void* bitmap = loan.array.buffers[0] if loan.array.null_count else NULL
        cdef const uint8_t* validity = <const uint8_t*>bitmap
        cdef Key keys[BATCH]
        if not 0 <= first <= loan.length - n:
            raise ValueError("the codes reach outside the chunk")
        with nogil:
            while start < n:
                size = min(n - start, <Py_ssize_t>BATCH)
                for i in range(size):
                    row = loan.offset + first + start + i
                    keys[i] = Key(NULL, 0)
                    if not validity or validity[row >> 3] >> (row & 7) & 1:
                        keys[i] = text_at(loan.array.buffers, offset_size, row)
                self.number(keys, size, &codes[start])
                start += size

    def absorb(self, Dictionary other not None):
        """Take in another dictionary's keys, and return the codes that they have here."""
        table = np.empty(other.count, np.int32)
        cdef int32_t[::1] codes = table
        cdef Py_ssize_t start = 0, i, size
        cdef Key keys[BATCH]
        cdef SignalTimer timer = SignalTimer(0)
        with nogil:
            while start < other.count:
                size = min(other.count - start, <Py_ssize_t>BATCH)
                for i in range(size):
                    keys[i] = other.key_of(start + i)
                self.number(keys, size, &codes[start])
                check_signals(&timer, 100 * BATCH)
                start += size
        return table

    def distinct(self):
        """The bytes of the keys, by code."""
        return (<char*>self.bytes)[:self.starts[self.count]]

    def texts(self, const int32_t[::1] codes):
        """The keys of these codes, read as UTF-8."""
        cdef Py_ssize_t i
        cdef Key key
        found = []
        for i in range(codes.shape[0]):
            if not 0 <= codes[i] < self.count:
                raise IndexError("no key has this code")
            key = self.key_of(codes[i])
            found.append(PyUnicode_DecodeUTF8(<const char*>key.at, key.length, NULL))
        return found

    def ascending(self):
        """The codes in the order of their keys' bytes, which for UTF-8 is Python's order."""
        order = np.arange(self.count, dtype=np.int32)
        cdef int32_t[::1] codes = order, spare = np.empty_like(order)
        cdef int64_t[::1] words = np.empty(self.count, np.int64)
        cdef SignalTimer timer = SignalTimer(0)
        if self.count:
            with nogil:
                self.sort(&codes[0], self.count, 0, &words[0], &spare[0], &timer)
        return order

    cdef int sort(
        self, int32_t* codes, Py_ssize_t n, Py_ssize_t depth, int64_t* words, int32_t* spare,
        SignalTimer* timer,
    ) except -1 nogil:
        """Sort distinct keys that agree in their first ``depth`` bytes, seven bytes at a time."""
        cdef Py_ssize_t i, start = 0
        cdef bint differ = False
        while not differ and n > 1:
            for i in range(n):
                words[codes[i]] = word_at(self.key_of(codes[i]), depth)
                differ |= words[codes[i]] != words[codes[0]]
            check_signals(timer, 30.0 * n)
            depth += WORD_BYTES
        radix_sort(words, codes, n, spare, timer)
        for i in range(1, n + 1):
            if i == n or words[codes[i]] != words[codes[start]]:
                if i - start > 1:
                    self.sort(codes + start, i - start, depth, words, spare, timer)
                start = i
        return 0


cdef inline int64_t word_at(Key key, Py_ssize_t depth) noexcept nogil:
    """The seven bytes of a key from `depth` on, as a number that sorts as they do.

    The low three bits count how many of them the key has, which tells a zero byte from its end.
    """
    cdef int64_t word = 0
    cdef Py_ssize_t at
    for at in range(depth, depth + WORD_BYTES):
        word = word << 8 | (key.at[at] if at < key.length else 0)
    return word << 3 | min(key.length - depth, <Py_ssize_t>WORD_BYTES)


cdef inline Key text_at(const void** buffers, int offset_size, Py_ssize_t row) noexcept nogil:
    """One row of Arrow text, whose offsets have so many bytes. A size of 0 stands for views."""
    cdef const View* view
    cdef int64_t start, end
    if offset_size == 0:
        view = <const View*>buffers[1] + row
        if view.length <= VIEW_INLINE:
            return Key(<const uint8_t*>&view.prefix, view.length)
        return Key(<const uint8_t*>buffers[2 + view.buffer] + view.offset, view.length)
    if offset_size == 4:
        start, end = (<const int32_t*>buffers[1])[row], (<const int32_t*>buffers[1])[row + 1]
    else:
        start, end = (<const int64_t*>buffers[1])[row], (<const int64_t*>buffers[1])[row + 1]
    if start == end:  # a column of empty texts may have no buffer of bytes
        return Key(<const uint8_t*>buffers, 0)
    return Key(<const uint8_t*>buffers[2] + start, end - start)
