# The vector type of vec.h. Cython takes it for a double, so a number becomes one only through
# splat(), and comparisons go through less(), at_most() and equal().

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
        TILE
        HAS_FMA

    vec splat(double x)
    vec load(const void* source)
    vec load_narrow(const void* source)
    vec load_first(const void* source, long long count, int size)
    void store(void* target, vec v)
    void store_first(double* target, vec v, long long count)
    void store_bytes(int8_t* target, vec v)
    mask less(vec a, vec b)
    mask at_most(vec a, vec b)
    mask equal(vec a, vec b)
    mask no_lanes()
    int lane_bits(mask m)
    vec masked(mask m, vec a)
    vec blend(mask m, vec a, vec b)
    vec absolute(vec a)
    vec bits_of_count(vec a)
    vec larger(vec a, vec b)
    vec smaller(vec a, vec b)
    vec fmadd(vec a, vec b, vec c)
    vec square_root(vec a)
    vec unit_scale(vec a)
    double lane_sum(vec a)
    int lowest_bit(uint64_t bits)
    void transpose(vec* v)

n_lanes = LANES


cdef inline double* lanes_of(const void* v) noexcept nogil:
    return <double*>v


cdef inline double first_lane(vec v) noexcept nogil:
    return lanes_of(&v)[0]


cdef inline void copy_vectors(vec* out, const vec* source, Py_ssize_t count) noexcept nogil:
    """For a few. memcpy may move them in halves, and the next load of a whole one then stalls."""
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = source[i]


cdef inline mask is_finite(vec a) noexcept nogil:
    return less(absolute(a), splat(INFINITY))
