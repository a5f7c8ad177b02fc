# The float64 Gram matrix of one large problem, and its factor, in shares for the threads.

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
    transposed. In `out`, each part is padded to a multiple of `n_lanes` columns. Only one of
    so many `shares` of its rows is written, so that threads can share it.
    """
    require(scale.shape[0] == origin.shape[0] == x.shape[1] and roots.shape[0] == x.shape[0])
    cdef bint turned = factors is not None
    cdef Py_ssize_t m = x.shape[turned], n = x.shape[not turned], n_extra = extra.shape[1]
    cdef Py_ssize_t count = vectors_for(n) + vectors_for(n_extra), side = count * LANES
    require(extra.shape[0] == m and (not turned or factors.shape[0] == m))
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
                    source, strides, height, needed, &scale[i], &origin[i], &roots[j],
                    &factors[i] if turned else NULL, panels,
                )
            for j in range(n_extra):
                corner = lanes_of(panels + (vectors_for(n) + j // LANES) * PANEL) + j % LANES
                for i in range(height):
                    corner[i * LANES] = extra[top + i, j]
            next_bytes = min(m - top - height, height) * 8 * n if strides[0] == 8 * n else 0
            source += height * strides[0]
            add_triangle(panels, height, total, side, share, shares, source, next_bytes)
            check_signals(&timer, <double>height * side * count)
