# The float64 Gram matrix of one large problem, centred and weighted as it is read.
#
# BLAS's dsyrk would need the centred rows written out, and would then pack them again. This kernel
# centres them as it packs, which makes a whole fit up to 1.7 times as fast. It takes GRAM_ROWS rows
# at a time, packs them into panels, and adds the panels' products to the result. panels.pxi has
# both steps and the layout. _data/source/passes.py is the caller.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES floats.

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
    """Add the lower triangle of z.T @ z to `out`, for z = [(x * scale - origin) * roots, extra].

    `roots` holds the square roots of the rows' weights. `extra` holds columns that are ready as
    they are, such as the constant and the targets. In `out`, each of the two parts of z is padded
    to a multiple of `n_lanes` columns.

    For a wide problem, `factors` has one number for each column of x. The first part of z is then
    multiplied by those and transposed, which gives the products of the rows.

    The triangle is cut into `shares` bands of rows, and only band `share` is written. So threads
    can fill one matrix side by side.
    """
    require(scale.shape[0] == origin.shape[0] == x.shape[1] and roots.shape[0] == x.shape[0])
    cdef bint is_transposed = factors is not None
    cdef Py_ssize_t m = x.shape[is_transposed], n = x.shape[not is_transposed]
    cdef Py_ssize_t n_extra = extra.shape[1]
    cdef Py_ssize_t count = vectors_for(n) + vectors_for(n_extra), side = count * LANES
    require(extra.shape[0] == m and (not is_transposed or factors.shape[0] == m))
    require(out.shape[0] == out.shape[1] == side and 0 <= share < shares)
    cdef Py_ssize_t needed = min(n, LANES * border_of_share(count, share + 1, shares))
    cdef Arena arena = Arena()
    cdef vec* panels = <vec*>arena.take(sizeof(vec) * PANEL * count)
    cdef Py_ssize_t block, top, height, i, j, next_bytes
    cdef Py_ssize_t strides[2]
    cdef const char* source
    cdef double* corner
    cdef double* total = &out[0, 0] if side else NULL
    cdef SignalTimer timer = SignalTimer(0)
    strides[0], strides[1] = x.strides[is_transposed], x.strides[not is_transposed]
    with nogil:
        memset(panels + PANEL * vectors_for(n), 0, sizeof(vec) * PANEL * vectors_for(n_extra))
        for block in range((m + GRAM_ROWS - 1) // GRAM_ROWS):
            top = block * GRAM_ROWS
            height = min(m - top, <Py_ssize_t>GRAM_ROWS)
            source = (<const char*>&x[0, 0] + top * strides[0]) if n else <const char*>panels
            i, j = top * is_transposed, top * (not is_transposed)
            if n:
                pack_panels(
                    source, strides, height, needed, &scale[i], &origin[i], &roots[j],
                    &factors[i] if is_transposed else NULL, panels,
                )
            for j in range(n_extra):
                corner = lanes_of(panels + (vectors_for(n) + j // LANES) * PANEL) + j % LANES
                for i in range(height):
                    corner[i * LANES] = extra[top + i, j]
            next_bytes = min(m - top - height, height) * 8 * n if strides[0] == 8 * n else 0
            source += height * strides[0]
            add_triangle(panels, height, total, side, share, shares, source, next_bytes)
            check_signals(&timer, <double>height * side * count)
