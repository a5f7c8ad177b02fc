# The SIMD vector type `vec` of vec.h, as Cython sees it. Every kernel includes this file first.
#
# A `vec` holds LANES float64 values, its *lanes*: 2, 4 or 8, by instruction set. A `mask` holds a
# truth value for each lane, and combines with &, | and ~. Cython takes `vec` for a double and emits
# ordinary arithmetic, which the C compiler applies to every lane. So a number becomes a `vec` only
# through `splat`, and comparisons go through `less`, `at_most` and `equal`.

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from fastlinreg._kernels.support cimport Arena, SignalTimer, check_signals, prefetch

cdef extern from "vec.h" nogil:
    ctypedef double vec
    ctypedef long long mask
    enum:
        LANES
        TILE  # the side of a square of sums that fits in the registers
        HAS_FMA

    vec splat(double x)  # x in every lane
    vec load(const void* source)
    vec load_narrow(const void* source)  # from float32
    vec load_first(const void* source, long long count, int size)  # only `count` lanes
    void store(void* target, vec v)
    void store_first(double* target, vec v, long long count)
    void store_bytes(int8_t* target, vec v)
    mask less(vec a, vec b)
    mask at_most(vec a, vec b)
    mask equal(vec a, vec b)
    mask no_lanes()
    int lane_bits(mask m)  # bit i is lane i; so nonzero if any lane is true
    vec masked(mask m, vec a)  # a where m, else 0
    vec blend(mask m, vec a, vec b)  # a where m, else b
    vec absolute(vec a)
    vec bits_of_count(vec a)  # whole numbers, with the bits of int64
    vec larger(vec a, vec b)
    vec smaller(vec a, vec b)
    vec fmadd(vec a, vec b, vec c)  # a * b + c, rounded once if HAS_FMA
    vec square_root(vec a)
    vec unit_scale(vec a)  # the power of two that brings a near 1
    double lane_sum(vec a)
    int lowest_bit(uint64_t bits)
    void transpose(vec* v)  # of a square of LANES vectors, in place

n_lanes = LANES


cdef inline double* lanes_of(const void* v) noexcept nogil:
    """A vector in memory, as an array of LANES doubles."""
    return <double*>v


cdef inline double first_lane(vec v) noexcept nogil:
    return lanes_of(&v)[0]


cdef inline void copy_vectors(vec* out, const vec* source, Py_ssize_t count) noexcept nogil:
    """Copy a few vectors.

    memcpy may move them in halves, and the next load of a whole one then stalls.
    """
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = source[i]


cdef inline mask is_finite(vec a) noexcept nogil:
    return less(absolute(a), splat(INFINITY))
