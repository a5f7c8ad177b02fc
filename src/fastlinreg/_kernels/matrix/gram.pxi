# The float64 Gram matrix of many columns. BLAS would need the centred rows written out and
# would then pack them again; this centres them as it packs.

cdef enum:
    GRAM_ROWS = 128
    PANEL = GRAM_ROWS + 1  # a panel holds LANES columns; odd, so that panels share no cache set
    GRAM_VECTORS = 3
    GRAM_BAND = 384 // LANES  # panels that stay in the second cache


cdef void pack_panels(
    const char* source,
    const Py_ssize_t* strides,
    Py_ssize_t m,
    Py_ssize_t n,
    const double* scale,
    const double* origin,
    const double* roots,
    const double* factors,
    vec* panels,
) noexcept nogil:
    """With `factors`, the source is transposed: they, `scale` and `origin` go with its rows."""
    cdef vec square[LANES]
    cdef vec factor, shift
    cdef const char* corner
    cdef Py_ssize_t band, step, top, v, j, i
    cdef bint down = strides[0] == 8  # squares are read in the order in which they lie
    for band in range(vectors_for(n if down else m)):
        for step in range(vectors_for(m if down else n)):
            v, top = (band, step * LANES) if down else (step, band * LANES)
            j = v * LANES
            corner = source + top * strides[0] + j * strides[1]
            if down and top + LANES <= m and j + LANES <= n:
                for i in range(LANES):
                    square[i] = load(corner + i * strides[1])
                transpose(square)
            else:
                for i in range(min(m - top, <Py_ssize_t>LANES)):
                    square[i] = gather(corner + i * strides[0], strides[1], n - j)
            if factors:
                factor = gather(roots + j, 8, n - j)
                for i in range(top, min(m, top + LANES)):
                    shift = fused(square[i - top], splat(scale[i]), splat(-origin[i]))
                    panels[v * PANEL + i] = shift * factor * splat(factors[i])
                continue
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
    double sign,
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
            store(target, fused(sums[i * width + v], splat(sign), load(target)))


cdef void add_triangle(
    const vec* panels,
    Py_ssize_t height,
    double sign,
    double[:, ::1] out,
    Py_ssize_t first,
    Py_ssize_t share,
    Py_ssize_t shares,
    const char* next_rows,
    Py_ssize_t next_bytes,
) noexcept nogil:
    """Add the panels' products to the lower triangle, in the rows from panel `first` on."""
    cdef Py_ssize_t side = out.shape[0], count = side // LANES, fetched = 0, end, column, row
    cdef const char* ahead
    cdef const vec* left
    cdef const vec* right
    cdef double* corner
    while first < count:
        end, column = min(first + GRAM_BAND, count), share * GRAM_VECTORS
        while column < end:
            right = panels + column * PANEL
            for row in range(max(column, first), end):
                left = panels + row * PANEL
                corner = &out[row * LANES, column * LANES]
                ahead = <const char*>left
                if fetched < next_bytes:
                    ahead = next_rows + fetched
                    fetched += 32 * height
                if row == column:
                    add_gram_tile(left, right, height, corner, side, sign, ahead, 1)
                elif row == column + 1:
                    add_gram_tile(left, right, height, corner, side, sign, ahead, 2)
                else:
                    add_gram_tile(left, right, height, corner, side, sign, ahead, GRAM_VECTORS)
            column += shares * GRAM_VECTORS
        first = end


def add_gram(
    const double[:, :] x,
    const double[::1] scale,
    const double[::1] origin,
    const double[::1] roots,
    const double[:, :] extra,
    double[:, ::1] out,
    Py_ssize_t share,
    Py_ssize_t shares,
    const double[::1] factors=None,
):
    """Add the lower triangle of z.T @ z, where z is [(x * scale - origin) * roots, extra].

    With `factors`, one for each column of x, the first part of z is multiplied by them and
    transposed. In `out`, each part is padded to a multiple of `n_lanes` columns. Only every
    `shares`-th strip of columns is written, from strip `share` on, so threads can share `out`.
    """
    require(scale.shape[0] == origin.shape[0] == x.shape[1] and roots.shape[0] == x.shape[0])
    cdef bint turned = factors is not None
    cdef Py_ssize_t m = x.shape[turned], n = x.shape[not turned], n_extra = extra.shape[1]
    cdef Py_ssize_t count = vectors_for(n) + vectors_for(n_extra), side = count * LANES
    require(extra.shape[0] == m and (not turned or factors.shape[0] == m))
    require(out.shape[0] == out.shape[1] == side and 0 <= share < shares)
    cdef Arena arena = Arena()
    cdef vec* panels = <vec*>arena.take(sizeof(vec) * PANEL * count)
    cdef Py_ssize_t block, top, height, i, j, next_bytes
    cdef Py_ssize_t strides[2]
    cdef const char* source
    cdef double* corner
    cdef SignalTimer timer = SignalTimer(0)
    strides[0], strides[1] = x.strides[turned], x.strides[not turned]
    with nogil:
        memset(panels + PANEL * vectors_for(n), 0, sizeof(vec) * PANEL * vectors_for(n_extra))
        for block in range((m + GRAM_ROWS - 1) // GRAM_ROWS):
            top = block * GRAM_ROWS
            height = min(m - top, <Py_ssize_t>GRAM_ROWS)
            source = (<const char*>&x[0, 0] + top * strides[0]) if n else <const char*>panels
            i, j = top * turned, top * (not turned)
            if n:
                pack_panels(
                    source, strides, height, n, &scale[i], &origin[i], &roots[j],
                    &factors[i] if turned else NULL, panels,
                )
            for j in range(n_extra):
                corner = lanes_of(panels + (vectors_for(n) + j // LANES) * PANEL) + j % LANES
                for i in range(height):
                    corner[i * LANES] = extra[top + i, j]
            next_bytes = min(m - top - height, height) * 8 * n if strides[0] == 8 * n else 0
            source += height * strides[0]
            add_triangle(panels, height, 1, out, 0, share, shares, source, next_bytes)
            check_signals(&timer, <double>height * side * count)
