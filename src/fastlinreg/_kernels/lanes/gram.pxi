# `cross_products`: the Gram matrix X'X of a block's columns, separately in each lane.
#
# This is the innermost loop of nearly every fit. The columns lie STRIDE apart (block.pxi), and the
# result is a lower triangle stored by rows. The triangle is computed in square *tiles* of NUM_TILE
# columns, a size at which a tile's sums stay in registers for all rows of the block. A *band* is a
# row of tiles: NUM_TILE columns against themselves and all earlier columns. `num` and NUM_TILE come
# from float64.pxi or double_double.pxi.

ctypedef struct Centring:  # the results of centring a block's columns
    vec* origin  # each column's mean
    num* sums  # the sum of each centred column, which is the rounding error of its mean
    vec reciprocal  # given: 1 / the number of rows


cdef inline void multiply_tile(
    const num* a, int height, const num* b, int width, bint diagonal, Py_ssize_t count,
    num* sums, Ahead* ahead,
) noexcept nogil:
    """Set sums[i * NUM_TILE + j] to the dot product of column i of `a` and column j of `b`.

    A tile on the `diagonal` has a = b, and only needs j <= i. The sizes must be constants, so that
    the loops over them unroll and the sums stay in registers.
    """
    cdef num right[NUM_TILE + 1]
    cdef num left
    cdef Py_ssize_t row
    cdef int i, j
    for i in range(height):
        for j in range(i + 1 if diagonal else width):
            sums[i * NUM_TILE + j] = constant(0)
    for row in range(count):
        look_ahead(ahead)
        for j in range(width):
            right[j] = b[j * STRIDE + row]
        for i in range(height):
            left = right[i] if diagonal else a[i * STRIDE + row]
            for j in range(i + 1 if diagonal else width):
                sums[i * NUM_TILE + j] = accumulate(left, right[j], sums[i * NUM_TILE + j])


cdef inline void sum_band(const num* band, int height, Py_ssize_t count, num* out) noexcept nogil:
    """The sum of each of `height` columns."""
    cdef Py_ssize_t pair  # rows go in pairs, so that fewer additions wait for the previous one
    cdef int i
    for i in range(height):
        out[i] = band[i * STRIDE + count - 1] if count & 1 else constant(0)
    for pair in range(count >> 1):
        for i in range(height):
            out[i] = add(out[i], add(band[i * STRIDE + 2 * pair], band[i * STRIDE + 2 * pair + 1]))


cdef inline void centre_tile(
    num* band, int height, Py_ssize_t count, const Centring* centring,
    Py_ssize_t top, num* sums, Ahead* ahead,
) noexcept nogil:
    """Compute a tile on the diagonal, and centre its columns in place on the way.

    The centring and the products share their loads. This serves only float64 and rows of weight 1.
    """
    cdef vec* origin = centring.origin + top  # read from memory, since registers run short
    cdef num totals[NUM_TILE + 1]
    cdef num centred[NUM_TILE + 1]
    cdef bint has_room = height <= NUM_TILE  # in the registers, for the totals beside the sums
    cdef Py_ssize_t row
    cdef int i, j
    sum_band(band, height, count, totals)
    for i in range(height):
        origin[i], totals[i] = rounded(totals[i]) * centring.reciprocal, constant(0)
        for j in range(i + 1):
            sums[i * NUM_TILE + j] = constant(0)
    for row in range(count):
        look_ahead(ahead)
        for i in range(height):
            centred[i] = difference(rounded(band[i * STRIDE + row]), origin[i])
            band[i * STRIDE + row] = centred[i]
            if has_room:
                totals[i] = add(totals[i], centred[i])
            for j in range(i + 1):
                sums[i * NUM_TILE + j] = accumulate(centred[i], centred[j], sums[i * NUM_TILE + j])
    if not has_room:
        sum_band(band, height, count, totals)
    for i in range(height):
        centring.sums[top + i] = totals[i]


cdef inline void multiply_band(
    num* columns, Py_ssize_t top, int height, Py_ssize_t count, num* gram,
    const Centring* centring, Ahead* ahead,
) noexcept nogil:
    """Write the rows of `gram` that belong to `height` columns, from column `top` on."""
    cdef num sums[(NUM_TILE + 1) * (NUM_TILE + 1)]
    cdef num* band = columns + top * STRIDE
    cdef Py_ssize_t side = 0
    cdef int i, j
    if not DOUBLE_DOUBLE and centring:
        centre_tile(band, height, count, centring, top, sums, ahead)
    else:
        multiply_tile(
            band, height, band, height, diagonal=True, count=count, sums=sums, ahead=ahead
        )
    for i in range(height):
        for j in range(i + 1):
            gram[triangle(top + i) + top + j] = settle(sums[i * NUM_TILE + j])
    while side < top:
        multiply_tile(
            band, height, columns + side * STRIDE, NUM_TILE, diagonal=False, count=count, sums=sums,
            ahead=ahead,
        )
        for i in range(height):
            for j in range(NUM_TILE):
                gram[triangle(top + i) + side + j] = settle(sums[i * NUM_TILE + j])
        side += NUM_TILE


cdef void cross_products(
    num* columns, Py_ssize_t n_columns, Py_ssize_t count, num* gram,
    const Centring* centring, Ahead ahead,
) noexcept nogil:
    """Write the lower triangle of the columns' products over `count` rows.

    Unless `centring` is NULL, each column is first centred in place. Every branch below passes a
    constant height, for which the compiler then unrolls the band.
    """
    cdef Py_ssize_t top = 0, height
    while top < n_columns:
        height = n_columns - top
        if not DOUBLE_DOUBLE and height == 4 and has_tall_band(4):
            multiply_band(columns, top, 4, count, gram, centring, &ahead)
            return
        if height >= NUM_TILE:
            multiply_band(columns, top, NUM_TILE, count, gram, centring, &ahead)
        elif height == 1:
            multiply_band(columns, top, 1, count, gram, centring, &ahead)
        elif NUM_TILE > 2 and height == 2:
            multiply_band(columns, top, 2, count, gram, centring, &ahead)
        elif NUM_TILE > 3 and height == 3:
            multiply_band(columns, top, 3, count, gram, centring, &ahead)
        elif NUM_TILE > 4:
            multiply_band(columns, top, 4, count, gram, centring, &ahead)
        top += NUM_TILE
