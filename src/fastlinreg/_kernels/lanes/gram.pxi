# The cross-products of a block's columns, a square tile of them at a time.

cdef inline void multiply_tile(
    const num* a, int height, const num* b, int width, bint diagonal, Py_ssize_t stride,
    Py_ssize_t count, num* sums, Ahead* ahead,
) noexcept nogil:
    """sums[i * NUM_TILE + j] = column i of a . column j of b; on the diagonal only for j <= i.

    Call it with constant sizes: the loops over them then unroll, and the sums are registers.
    """
    cdef num right[NUM_TILE]
    cdef num left
    cdef Py_ssize_t row
    cdef int i, j
    for i in range(height):
        for j in range(i + 1 if diagonal else width):
            sums[i * NUM_TILE + j] = constant(0)
    for row in range(count):
        look_ahead(ahead, 3 if LANES * NUM_TILE > 32 else 1)
        for j in range(width):
            right[j] = b[j * stride + row]
        for i in range(height):
            left = right[i] if diagonal else a[i * stride + row]
            for j in range(i + 1 if diagonal else width):
                sums[i * NUM_TILE + j] = accumulate(left, right[j], sums[i * NUM_TILE + j])


cdef inline void multiply_band(
    const num* columns, Py_ssize_t top, int height, Py_ssize_t stride, Py_ssize_t count, num* gram,
    Ahead* ahead,
) noexcept nogil:
    cdef num sums[NUM_TILE * NUM_TILE]
    cdef const num* band = columns + top * stride
    cdef Py_ssize_t side = 0
    cdef int i, j
    while side < top:
        multiply_tile(
            band, height, columns + side * stride, NUM_TILE, False, stride, count, sums, ahead
        )
        for i in range(height):
            for j in range(NUM_TILE):
                gram[triangle(top + i) + side + j] = settle(sums[i * NUM_TILE + j])
        side += NUM_TILE
    multiply_tile(band, height, band, height, True, stride, count, sums, ahead)
    for i in range(height):
        for j in range(i + 1):
            gram[triangle(top + i) + top + j] = settle(sums[i * NUM_TILE + j])


cdef void cross_products(
    const num* columns, Py_ssize_t n_columns, Py_ssize_t stride, Py_ssize_t count, num* gram,
    Ahead ahead,
) noexcept nogil:
    """Write the lower triangle of the columns' products, separately in each lane."""
    cdef Py_ssize_t top = 0, height
    set_pace(&ahead, count * triangle((n_columns + NUM_TILE - 1) // NUM_TILE))
    while top < n_columns:
        height = n_columns - top
        if height >= NUM_TILE:
            multiply_band(columns, top, NUM_TILE, stride, count, gram, &ahead)
        elif height == 1:
            multiply_band(columns, top, 1, stride, count, gram, &ahead)
        elif NUM_TILE > 2 and height == 2:
            multiply_band(columns, top, 2, stride, count, gram, &ahead)
        elif NUM_TILE > 3 and height == 3:
            multiply_band(columns, top, 3, stride, count, gram, &ahead)
        elif NUM_TILE > 4:
            multiply_band(columns, top, 4, stride, count, gram, &ahead)
        top += NUM_TILE
