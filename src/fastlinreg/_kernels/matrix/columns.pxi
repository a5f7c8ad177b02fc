# Passes over a dense block of one large problem: its columns' statistics, and their centring.
#
# _data/source/dense.py calls these. `values` is (rows, columns), with any strides. A column is used
# as values * scale - origin, where `scale` is a power of two that brings it near 1 and `origin` is
# near its mean. Each kernel reads a *band* of rows across all columns, one vector of columns at a
# time, so that the sums stay in registers for a whole band.
#
# `vec` is a SIMD vector of LANES floats (../vec.pxi), and `num` is a vector of double-double
# numbers (../double_double.pxi). `gather` is in panels.pxi, and the other helpers are in all.pxi.

cdef enum:
    BAND = 16  # rows that go across together: few enough streams for the CPU to fetch ahead


cdef inline void read_band(
    const double* corner, const Py_ssize_t* strides, Py_ssize_t height, Py_ssize_t count, vec* out
) noexcept nogil:
    """Load BAND rows of up to LANES columns, `count` of which exist. Rows past `height` are 0."""
    cdef const char* at = <const char*>corner
    cdef Py_ssize_t i
    if strides[1] == 8 and count >= LANES and height == BAND:
        for i in range(BAND):
            out[i] = load(at + i * strides[0])
            prefetch(at + i * strides[0] + 256)
        return
    for i in range(BAND):
        out[i] = gather(at + i * strides[0], strides[1], count) if i < height else splat(0)


def add_extent(const double[:, :] values, const double[::1] shares, double[:, :] out):
    """Update each column's least value, greatest value and mean, in the first three rows of `out`.

    `shares` holds each row's share of the total weight. The last row of `out` becomes NaN where a
    value is not finite.
    """
    cdef Py_ssize_t m = values.shape[0], n = values.shape[1], band, top, height, i, v, j
    cdef vec low, high, mean, bad
    cdef vec some[BAND]
    require(shares.shape[0] == m and out.shape[0] == 4 and out.shape[1] == n)
    require(n < 2 or out.strides[1] == 8)
    with nogil:
        for band in range((m + BAND - 1) // BAND):
            top, height = band * BAND, min(m - band * BAND, <Py_ssize_t>BAND)
            for v in range(vectors_for(n)):
                j = v * LANES
                read_band(&values[top, j], values.strides, height, n - j, some)
                low = gather(&out[0, j], 8, n - j)
                high = gather(&out[1, j], 8, n - j)
                mean = bad = splat(0)
                for i in range(height):
                    low = smaller(some[i], low)
                    high = larger(some[i], high)
                    mean = fmadd(some[i], splat(shares[top + i]), mean)
                    bad = fmadd(some[i], splat(0), bad)
                store_some(&out[0, j], low, n - j)
                store_some(&out[1, j], high, n - j)
                store_some(&out[2, j], gather(&out[2, j], 8, n - j) + mean, n - j)
                store_some(&out[3, j], gather(&out[3, j], 8, n - j) + bad, n - j)


def add_moments(
    const double[:, :] values,
    const double[::1] scale,
    const double[::1] about,
    const double[::1] weights,
    double[:, :] out,
):
    """Add the weighted sums of values * scale - about to out[0], and of their squares to out[1]."""
    cdef Py_ssize_t m = values.shape[0], n = values.shape[1], band, top, height, i, v, j
    cdef vec value, weighted, factor, shift, first, second
    cdef vec some[BAND]
    require(weights.shape[0] == m and scale.shape[0] == about.shape[0] == out.shape[1] == n)
    require(out.shape[0] == 2 and (n < 2 or out.strides[1] == 8))
    with nogil:
        for band in range((m + BAND - 1) // BAND):
            top, height = band * BAND, min(m - band * BAND, <Py_ssize_t>BAND)
            for v in range(vectors_for(n)):
                j = v * LANES
                read_band(&values[top, j], values.strides, height, n - j, some)
                factor = gather(&scale[j], 8, n - j)
                shift = -gather(&about[j], 8, n - j)
                first = second = splat(0)
                for i in range(height):
                    value = fmadd(some[i], factor, shift)
                    weighted = value * splat(weights[top + i])
                    first, second = first + weighted, fmadd(weighted, value, second)
                store_some(&out[0, j], gather(&out[0, j], 8, n - j) + first, n - j)
                store_some(&out[1, j], gather(&out[1, j], 8, n - j) + second, n - j)


def add_combinations(
    const double[:, :] values,
    const double[::1] scale,
    const double[::1] origin,
    const double[:, ::1] left,
    double[:, ::1] out,
):
    """Add left @ (values * scale - origin) to `out`.

    For a `left` of few rows this is quicker than BLAS, which would need the centred block written
    out.
    """
    cdef Py_ssize_t m = values.shape[0], n = values.shape[1], band, top, height, i, k, v, j
    cdef vec centred[BAND]
    cdef vec factor, shift, even, odd
    require(left.shape[1] == m and left.shape[0] == out.shape[0])
    require(scale.shape[0] == origin.shape[0] == out.shape[1] == n)
    with nogil:
        for band in range((m + BAND - 1) // BAND):
            top = band * BAND
            height = min(m - top, <Py_ssize_t>BAND)
            for v in range(vectors_for(n)):
                j = v * LANES
                factor, shift = gather(&scale[j], 8, n - j), -gather(&origin[j], 8, n - j)
                read_band(&values[top, j], values.strides, height, n - j, centred)
                for i in range(BAND):
                    centred[i] = fmadd(centred[i], factor, shift)
                for k in range(left.shape[0]):
                    even, odd = gather(&out[k, j], 8, n - j), splat(0)
                    for i in range(BAND if height == BAND else height):
                        even, odd = odd, fmadd(splat(left[k, top + i]), centred[i], even)
                    store_some(&out[k, j], even + odd, n - j)


def centre(
    const double[:, :] hi,
    const double[:, :] lo,
    const double[::1] scale,
    const double[::1] origin,
    const double[:, :] roots,
    double[:, :, :] out,
):
    """Write (values * scale - origin) * roots to `out`, in the precision of `out`.

    The values are hi + lo. `roots` holds the square roots of the rows' weights, as (parts, rows).
    `out` is (parts, rows, columns), with contiguous rows.
    """
    cdef Py_ssize_t m = hi.shape[0], n = hi.shape[1], parts = out.shape[0], band, i, v, j
    cdef vec factor, shift, high, low
    cdef num value
    require(lo.shape[0] == roots.shape[1] == out.shape[1] == m)
    require(lo.shape[1] == scale.shape[0] == origin.shape[0] == out.shape[2] == n)
    require(0 < roots.shape[0] == parts <= 2 and (n < 2 or out.strides[2] == 8))
    with nogil:
        for band in range((m + LANES - 1) // LANES):
            for v in range(vectors_for(n)):
                j = v * LANES
                factor = gather(&scale[j], 8, n - j)
                shift = -gather(&origin[j], 8, n - j)
                for i in range(band * LANES, min(band * LANES + LANES, m)):
                    high = gather(&hi[i, j], hi.strides[1], n - j)
                    low = gather(&lo[i, j], lo.strides[1], n - j)
                    if parts == 1:
                        high = fmadd(low, factor, fmadd(high, factor, shift))
                        store_some(&out[0, i, j], high * splat(roots[0, i]), n - j)
                        continue
                    value = scaled(join(high, low), factor)
                    value = mul(add(value, widen(shift)), repeated(roots[0, i], roots[1, i]))
                    write(&out[0, i, j], &out[1, i, j], value, n - j)
