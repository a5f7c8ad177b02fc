# The float64 Gram matrix of many columns. BLAS would need the centred rows written out and
# would then pack them again; this centres them as it packs.

cdef enum:
    GRAM_ROWS = 128
    PANEL = GRAM_ROWS + 1  # a panel holds LANES columns; odd, so that panels share no cache set
    GRAM_VECTORS = 3


cdef void pack_panels(
    const char* source,
    const Py_ssize_t* strides,
    Py_ssize_t m,
    Py_ssize_t n,
    const double* scale,
    const double* origin,
    const double* roots,
    vec* panels,
) noexcept nogil:
    cdef vec square[LANES]
    cdef vec factor, shift
    cdef const char* corner
    cdef Py_ssize_t band, top, v, j, i
    for band in range(vectors_for(m)):
        top = band * LANES
        for v in range(vectors_for(n)):
            j = v * LANES
            corner = source + top * strides[0] + j * strides[1]
            if strides[0] == 8 and top + LANES <= m and j + LANES <= n:
                for i in range(LANES):
                    square[i] = load(corner + i * strides[1])
                transpose(square)
            else:
                for i in range(min(m - top, <Py_ssize_t>LANES)):
                    square[i] = gather(corner + i * strides[0], strides[1], n - j)
            factor = gather(scale + j, 8, n - j)
            shift = -gather(origin + j, 8, n - j)
            for i in range(min(m - top, <Py_ssize_t>LANES)):
                panels[v * PANEL + top + i] = (
                    fused(square[i], factor, shift) * splat(roots[top + i])
                )


cdef inline void add_gram_tile(
    const vec* left,
    const vec* right,
    Py_ssize_t m,
    double* out,
    Py_ssize_t out_stride,
    const char* ahead,
    int width,
) noexcept nogil:
    """Add one panel times `width` panels, while fetching the m half lines at `ahead`."""
    cdef vec sums[LANES * GRAM_VECTORS]
    cdef vec factor
    cdef double* target
    cdef Py_ssize_t row, i, v
    for i in range(LANES):
        for v in range(width):
            prefetch(out + i * out_stride + v * LANES)
            sums[i * width + v] = splat(0)
    for row in range(m):
        prefetch(ahead + 32 * row)
        for i in range(LANES):
            factor = splat(lanes_of(left + row)[i])
            for v in range(width):
                sums[i * width + v] = fused(factor, right[v * PANEL + row], sums[i * width + v])
    for i in range(LANES):
        for v in range(width):
            target = out + i * out_stride + v * LANES
            store(target, load(target) + sums[i * width + v])


def add_gram(
    const double[:, :] x,
    const double[::1] scale,
    const double[::1] origin,
    const double[::1] roots,
    const double[:, :] extra,
    double[:, ::1] out,
    Py_ssize_t share,
    Py_ssize_t shares,
):
    """Add the lower triangle of z.T @ z, where z is [(x * scale - origin) * roots, extra].

    In `out`, each of the two is padded to a multiple of `n_lanes` columns. Only every
    `shares`-th strip of columns is written, from strip `share` on, so threads can share `out`.
    """
    cdef Py_ssize_t m = x.shape[0], n = x.shape[1], n_extra = extra.shape[1]
    cdef Py_ssize_t count = vectors_for(n) + vectors_for(n_extra), side = count * LANES
    require(scale.shape[0] == origin.shape[0] == n and roots.shape[0] == extra.shape[0] == m)
    require(out.shape[0] == out.shape[1] == side and 0 <= share < shares)
    cdef Arena arena = Arena()
    cdef vec* panels = <vec*>arena.take(sizeof(vec) * PANEL * count)
    cdef Py_ssize_t block, top, height, strip, column, row, i, j, fetched, next_bytes
    cdef const char* source
    cdef const char* ahead
    cdef const vec* left
    cdef const vec* right
    cdef double* corner
    with nogil:
        memset(panels, 0, sizeof(vec) * PANEL * count)
        for block in range((m + GRAM_ROWS - 1) // GRAM_ROWS):
            top = block * GRAM_ROWS
            height = min(m - top, <Py_ssize_t>GRAM_ROWS)
            source = <const char*>&x[top, 0]
            pack_panels(source, x.strides, height, n, &scale[0], &origin[0], &roots[top], panels)
            for j in range(n_extra):
                corner = lanes_of(panels + (vectors_for(n) + j // LANES) * PANEL) + j % LANES
                for i in range(height):
                    corner[i * LANES] = extra[top + i, j]
            next_bytes = min(m - top - height, height) * 8 * n if x.strides[0] == 8 * n else 0
            fetched = 0
            for strip in range((count + GRAM_VECTORS - 1) // GRAM_VECTORS):
                if strip % shares != share:
                    continue
                column = strip * GRAM_VECTORS
                right = panels + column * PANEL
                for row in range(column, count):
                    left = panels + row * PANEL
                    corner = &out[row * LANES, column * LANES]
                    ahead = <const char*>left
                    if fetched < next_bytes:
                        ahead = source + height * 8 * n + fetched
                        fetched += 32 * height
                    if row == column:
                        add_gram_tile(left, right, height, corner, side, ahead, 1)
                    elif row == column + 1:
                        add_gram_tile(left, right, height, corner, side, ahead, 2)
                    else:
                        add_gram_tile(left, right, height, corner, side, ahead, GRAM_VECTORS)
