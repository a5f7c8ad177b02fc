# The dense matrix product in double-double, which BLAS does not offer.
#
# The inner dimension is cut into stages of DEPTH. In each stage, the left matrix is packed into
# bands of TILE_ROWS rows, and the right matrix into strips of TILE_VECTORS vectors. A band times a
# strip is a *tile* of the result, whose sums stay in registers. `accumulate` adds a product without
# normalising the sum, and `settle` normalises it once at the end of a stage.
#
# `vec` is a SIMD vector of LANES floats (../vec.pxi), and `num` is a vector of double-double
# numbers (../double_double.pxi). `gather` is in panels.pxi, and the other helpers are in all.pxi.

cdef enum:
    DEPTH = 64  # terms summed before a total is settled
    TILE_ROWS = TILE - 1
    TILE_VECTORS = 2


cdef inline void multiply_tile(
    const double* left, const num* right, Py_ssize_t depth, num* out, int height
) noexcept nogil:
    """Write the product of a band of `height` rows with a strip to `out`.

    `left` is laid out [depth][TILE_ROWS][hi, lo], and `right` is [depth][TILE_VECTORS].
    """
    cdef num sums[TILE_ROWS * TILE_VECTORS]
    cdef num factor
    cdef Py_ssize_t d, i, v
    for i in range(height * TILE_VECTORS):
        sums[i] = constant(0)
    for d in range(depth):
        for i in range(height):
            factor = repeated(left[2 * (d * TILE_ROWS + i)], left[2 * (d * TILE_ROWS + i) + 1])
            for v in range(TILE_VECTORS):
                sums[i * TILE_VECTORS + v] = accumulate(
                    factor, right[d * TILE_VECTORS + v], sums[i * TILE_VECTORS + v]
                )
    for i in range(height * TILE_VECTORS):
        out[i] = settle(sums[i])


def add_product(
    const double[:, :] a_hi,
    const double[:, :] a_lo,
    const double[:, :] b_hi,
    const double[:, :] b_lo,
    double[:, :, :] out,
    Py_ssize_t reach,
):
    """Add a @ b to `out`, in the first `reach + i` columns of row i.

    The factors are a_hi + a_lo and b_hi + b_lo, with any strides. `out` is (2, rows, columns), with
    contiguous rows.
    """
    cdef Py_ssize_t p = a_hi.shape[0], n = a_hi.shape[1], q = b_hi.shape[1]
    require(a_lo.shape[0] == out.shape[1] == p and b_lo.shape[1] == out.shape[2] == q)
    require(a_lo.shape[1] == b_hi.shape[0] == b_lo.shape[0] == n)
    require(out.shape[0] == 2 and (q < 2 or out.strides[2] == 8))
    cdef Arena arena = Arena()
    cdef double* left = <double*>arena.take(16 * DEPTH * (p + TILE_ROWS))
    cdef num* right = <num*>arena.take(sizeof(num) * DEPTH * TILE_VECTORS)
    cdef num sums[TILE_ROWS * TILE_VECTORS]
    cdef Py_ssize_t stage, start, depth, strip, tile, top, height, d, i, j, v, count
    cdef double* packed
    cdef num total
    cdef SignalTimer timer
    timer.work = 0
    with nogil:
        for stage in range((n + DEPTH - 1) // DEPTH):
            start = stage * DEPTH
            depth = min(n - start, <Py_ssize_t>DEPTH)
            for i in range(p):
                packed = left + 2 * (i // TILE_ROWS * TILE_ROWS * DEPTH + i % TILE_ROWS)
                for d in range(depth):
                    packed[2 * TILE_ROWS * d] = a_hi[i, start + d]
                    packed[2 * TILE_ROWS * d + 1] = a_lo[i, start + d]
            for strip in range((vectors_for(min(q, reach + p)) + 1) // TILE_VECTORS):
                for v in range(TILE_VECTORS):
                    j = (strip * TILE_VECTORS + v) * LANES
                    for d in range(depth):
                        right[d * TILE_VECTORS + v] = constant(0) if j >= q else join(
                            gather(&b_hi[start + d, j], b_hi.strides[1], q - j),
                            gather(&b_lo[start + d, j], b_lo.strides[1], q - j),
                        )
                for tile in range((p + TILE_ROWS - 1) // TILE_ROWS):
                    top = tile * TILE_ROWS
                    height = min(p - top, <Py_ssize_t>TILE_ROWS)
                    if reach + top + height <= strip * TILE_VECTORS * LANES:
                        continue
                    packed = left + 2 * top * DEPTH
                    if height == TILE_ROWS:
                        multiply_tile(packed, right, depth, sums, TILE_ROWS)
                    else:
                        for i in range(height):
                            multiply_tile(packed + 2 * i, right, depth, sums + i * TILE_VECTORS, 1)
                    for i in range(top, top + height):
                        for v in range(TILE_VECTORS):
                            j = (strip * TILE_VECTORS + v) * LANES
                            count = min(q, reach + i) - j
                            if count > 0:
                                total = read(&out[0, i, j], &out[1, i, j], count)
                                total = add(total, sums[(i - top) * TILE_VECTORS + v])
                                write(&out[0, i, j], &out[1, i, j], total, count)
                check_signals(&timer, 12 * TILE_VECTORS * depth * p)
