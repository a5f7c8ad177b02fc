# Piecewise polynomials in |t|. _cov/tails.py fits them, and explains the pieces.

cdef enum:
    PIECE_BITS = 4
    COEFFICIENTS = 8

pieces_in_octave = 1 << PIECE_BITS
coefficients_in_piece = COEFFICIENTS


def piecewise(
    const double[:, :, ::1] tables, const int64_t[:, :] which, const double[:, :] t,
    double[:, ::1] out,
):
    """Evaluate table ``which`` at each t. NaN at 0, and past the last piece."""
    cdef Py_ssize_t i, j, rows = out.shape[0], columns = out.shape[1]
    cdef uint64_t bits, piece, one = 0x3FF0000000000000
    cdef double u, square
    cdef const double* c
    require(which.shape[0] == t.shape[0] == rows and which.shape[1] == t.shape[1] == columns)
    require(tables.shape[2] == COEFFICIENTS)
    with nogil:
        for i in range(rows):
            for j in range(columns):
                u = 1 + fabs(t[i, j])
                memcpy(&bits, &u, 8)
                piece = (bits - one) >> (52 - PIECE_BITS)
                if (
                    bits == one or piece >= <uint64_t>tables.shape[1]
                    or <uint64_t>which[i, j] >= <uint64_t>tables.shape[0]
                ):
                    out[i, j] = NAN
                    continue
                # The rest of the mantissa is the place in the piece.
                bits = bits << (12 + PIECE_BITS) >> 12 | one
                memcpy(&u, &bits, 8)
                u, c = 2 * u - 3, &tables[which[i, j], piece, 0]
                square = u * u
                out[i, j] = (c[0] + u * c[1]) + square * (
                    (c[2] + u * c[3]) + square * ((c[4] + u * c[5]) + square * (c[6] + u * c[7]))
                )
