# The two steps of the float64 Gram kernel (gram.pxi): packing rows, and multiplying them out.
#
# A *panel* holds LANES adjacent columns of up to GRAM_ROWS rows, with one `vec` (../vec.pxi) for
# each row. Panel v starts at panels[v * PANEL]. Packing scales, centres and weighs each value, as
# (x * scale - origin) * root. The product of one panel with a few others is a *tile* of the Gram
# matrix, whose sums stay in registers. This is the scheme of Goto and van de Geijn (2008), "Anatomy
# of high-performance matrix multiplication".

cdef enum:
    GRAM_ROWS = 128
    PANEL = GRAM_ROWS + 1  # odd, so that the panels fall in different sets of the cache
    PACKED_ROWS = 16  # few enough streams for the CPU to fetch ahead
    GRAM_VECTORS = 3  # the panels on the right of a tile, whose sums fill the registers
    GRAM_BAND = 192 // LANES  # panels that stay in the second cache


cdef inline vec gather(const void* source, Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    """Load up to LANES values that lie `stride` bytes apart. Lanes past `count` hold 0."""
    cdef vec out = splat(0)
    cdef Py_ssize_t lane
    if stride == 8 and count > 0:
        return load(source) if count >= LANES else load_first(source, count, 8)
    if stride != 0 or (<const double*>source)[0] != 0:  # absent low parts are a broadcast 0
        for lane in range(min(count, <Py_ssize_t>LANES)):
            lanes_of(&out)[lane] = (<const double*>(<const char*>source + lane * stride))[0]
    return out


cdef inline Py_ssize_t vectors_for(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES


cdef inline void pack_rows(
    const char* source, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t count, const double* scale,
    const double* origin, const double* roots, vec* panels,
) noexcept nogil:
    """Pack `count` whole panels from m contiguous rows, which lie `stride` bytes apart."""
    cdef Py_ssize_t band, top, v, i
    cdef vec factor, shift
    for band in range((m + PACKED_ROWS - 1) // PACKED_ROWS):
        top = band * PACKED_ROWS
        for v in range(count):
            factor, shift = load(scale + v * LANES), -load(origin + v * LANES)
            for i in range(top, min(m, top + PACKED_ROWS)):
                panels[v * PANEL + i] = fmadd(
                    load(source + i * stride + v * sizeof(vec)), factor, shift
                ) * splat(roots[i])


cdef inline void pack_squares(
    const char* source, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t count, const double* scale,
    const double* origin, const double* roots, const double* factors, vec* panels,
) noexcept nogil:
    """Pack `count` whole panels from contiguous columns, by transposing squares of LANES rows.

    Rows beyond the last whole square are left to the caller.
    """
    cdef vec square[LANES]
    cdef Py_ssize_t v, step, top, j, i
    cdef const char* at
    for v in range(count):
        for step in range(m // LANES):
            top = step * LANES
            for i in range(LANES):
                j = v * LANES + i
                at = source + j * stride + top * 8
                prefetch(at + 2 * LANES * stride)
                if factors:
                    square[i] = fmadd(load(at), load(scale + top), -load(origin + top))
                    square[i] = square[i] * splat(roots[j]) * load(factors + top)
                else:
                    square[i] = fmadd(load(at), splat(scale[j]), splat(-origin[j]))
                    square[i] *= load(roots + top)
            transpose(square)
            copy_vectors(panels + v * PANEL + top, square, LANES)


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
    """Pack m rows of n columns, with any `strides` in bytes. The last panel is padded with zeros.

    With `factors`, the source is a transposed matrix. Then `factors`, `scale` and `origin` go with
    its rows, and `roots` with its columns.
    """
    cdef Py_ssize_t v, j, i, whole = n // LANES, done = 0
    cdef vec value
    if strides[0] == 8:
        done = m // LANES * LANES
        if factors:
            pack_squares(source, strides[1], m, whole, scale, origin, roots, factors, panels)
        else:
            pack_squares(source, strides[1], m, whole, scale, origin, roots, NULL, panels)
    elif strides[1] == 8 and not factors:
        done = m
        pack_rows(source, strides[0], m, whole, scale, origin, roots, panels)
    for v in range(vectors_for(n)):
        j = v * LANES
        for i in range(done if v < whole else 0, m):
            value = gather(source + i * strides[0] + j * strides[1], strides[1], n - j)
            if factors:
                value = fmadd(value, splat(scale[i]), splat(-origin[i]))
                panels[v * PANEL + i] = value * gather(roots + j, 8, n - j) * splat(factors[i])
            else:
                value = fmadd(value, gather(scale + j, 8, n - j), -gather(origin + j, 8, n - j))
                panels[v * PANEL + i] = value * splat(roots[i])


cdef inline void add_gram_tile(
    const vec* left,
    const vec* right,
    Py_ssize_t m,
    double* out,
    Py_ssize_t out_stride,
    const char* ahead,
    int width,
) noexcept nogil:
    """Add the products of one panel with `width` panels to `out`, over m rows.

    Meanwhile it prefetches half a cache line for each row, from `ahead` on.
    """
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
                sums[i * width + v] = fmadd(factor, right[v * PANEL + row], sums[i * width + v])
    for i in range(LANES):
        for v in range(width):
            target = out + i * out_stride + v * LANES
            store(target, sums[i * width + v] + load(target))


cdef Py_ssize_t border_of_share(
    Py_ssize_t count, Py_ssize_t share, Py_ssize_t shares
) noexcept nogil:
    """Return the first row of band `share`, if a triangle is cut into bands of equal area."""
    cdef double area = <double>(count * count) * share / shares
    return <Py_ssize_t>(first_lane(square_root(splat(area))) + 0.5)


cdef void add_triangle(
    const vec* panels,
    Py_ssize_t height,
    double* out,
    Py_ssize_t side,
    Py_ssize_t share,
    Py_ssize_t shares,
    const char* next_rows,
    Py_ssize_t next_bytes,
) noexcept nogil:
    """Add the products of panels of `height` rows to one band of the lower triangle of `out`.

    `out` is square, with `side` columns. The `next_bytes` at `next_rows`, which the caller packs
    next, are prefetched during the arithmetic.
    """
    cdef Py_ssize_t count = border_of_share(side // LANES, share + 1, shares)
    cdef Py_ssize_t first = border_of_share(side // LANES, share, shares)
    cdef Py_ssize_t fetched = 0, end, column, row
    cdef const char* ahead
    cdef const vec* left
    cdef const vec* right
    cdef double* corner
    while first < count:
        end, column = min(first + GRAM_BAND, count), 0
        while column < end:
            right = panels + column * PANEL
            for row in range(max(column, first), end):
                left = panels + row * PANEL
                corner = out + (row * side + column) * LANES
                ahead = <const char*>(left + PANEL)
                if fetched < next_bytes:
                    ahead = next_rows + fetched
                    fetched += 32 * height
                if row == column:
                    add_gram_tile(left, right, height, corner, side, ahead, 1)
                elif row == column + 1:
                    add_gram_tile(left, right, height, corner, side, ahead, 2)
                else:
                    add_gram_tile(left, right, height, corner, side, ahead, GRAM_VECTORS)
            column += GRAM_VECTORS
        first = end
