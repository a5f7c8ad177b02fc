# Evaluating piecewise polynomials in |t|, which approximate the logarithms of p-values.
#
# _cov/tails.py fits one table for each number of degrees of freedom. A table cuts the range of
# 1 + |t| at the powers of two, and cuts each such octave into 2**PIECE_BITS equal pieces. So the
# exponent and the leading bits of the float64 1 + |t| are the number of its piece, and no search is
# needed. Each piece has COEFFICIENTS coefficients, from the constant up, for a variable in [-1, 1).
#
# A `vec` (../vec.pxi) is a SIMD vector that holds LANES different values of t.

cdef enum:
    PIECE_BITS = 4
    COEFFICIENTS = 8
    BATCH = 128  # values whose pieces are looked up before any is evaluated

pieces_in_octave = 1 << PIECE_BITS
coefficients_in_piece = COEFFICIENTS


cdef inline void horner(const double** pieces, double* values, Py_ssize_t count) noexcept nogil:
    """Evaluate each piece by Horner's rule at its position in `values`, in place.

    A position runs from 1 to 2. `pieces` must hold valid addresses up to a multiple of LANES.
    """
    cdef vec c[COEFFICIENTS]
    cdef vec u, total
    cdef Py_ssize_t at = 0, some
    cdef int i
    while at < count:
        some = min(count - at, <Py_ssize_t>LANES)
        for i in range(COEFFICIENTS):
            c[i] = load(pieces[at + i % LANES] + i // LANES * LANES)
        for i in range(COEFFICIENTS // LANES):
            transpose(&c[i * LANES])
        u, total = splat(2) * load_first(values + at, some, 8) - splat(3), c[COEFFICIENTS - 1]
        for i in range(COEFFICIENTS - 2, -1, -1):
            total = fmadd(total, u, c[i])
        store_first(values + at, total, some)
        at += LANES


def piecewise(
    const double[:, :, ::1] tables, const int64_t[:] which, const double[::1] t, double[::1] out
):
    """Evaluate table ``which[i]`` at ``t[i]``. The result is NaN at 0 and past the last piece."""
    cdef Py_ssize_t i, count, at = 0
    cdef uint64_t bits, piece, table, one = 0x3FF0000000000000  # the bits of 1.0
    cdef uint64_t n_tables = tables.shape[0], n_pieces = tables.shape[1]
    cdef double u
    cdef const double* pieces[BATCH]
    require(which.shape[0] == t.shape[0] == out.shape[0])
    require(n_tables > 0 and n_pieces > 0 and tables.shape[2] == COEFFICIENTS)
    cdef const double* first = &tables[0, 0, 0]
    with nogil:
        for i in range(BATCH):
            pieces[i] = first
        while at < t.shape[0]:
            count = min(t.shape[0] - at, <Py_ssize_t>BATCH)
            for i in range(count):
                u, table = 1 + fabs(t[at + i]), which[at + i]
                memcpy(&bits, &u, 8)
                piece = (bits - one) >> (52 - PIECE_BITS)
                if bits == one or piece >= n_pieces or table >= n_tables:
                    out[at + i] = NAN
                    continue
                # The rest of the mantissa is the position in the piece, from 1 to 2.
                bits = bits << (12 + PIECE_BITS) >> 12 | one
                memcpy(&u, &bits, 8)
                out[at + i], pieces[i] = u, first + (table * n_pieces + piece) * COEFFICIENTS
            horner(pieces, &out[at], count)
            at += BATCH
