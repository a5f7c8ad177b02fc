# The least-squares gradient, for data that are stored column by column: frames and Fortran order.
#
# The sums are those of rows.pxi, whose header defines them. Here no row is complete until every
# column has been read, so a block of rows is read twice: once for the residuals, and once for their
# products with the columns. That is still about twice as fast as transposing the block first.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES adjacent rows of one column. Columns are taken in
# *bands* of BAND columns, which share each load of the residuals. ../rows.pxd defines `Rows`, the
# view of the caller's data. There a `Source` is X, and a `Stretch` is one chunk of a column.

from fastlinreg._kernels.rows cimport Rows, Source, Stretch, offset_of, read_column


@cython.final
cdef class ColumnBlock:
    """A block of one problem's X, with a row for each weight, from row ``start`` on.

    Contiguous float64 columns are read where they lie, and others are converted at each use.
    """

    cdef Rows rows
    cdef Arena arena
    cdef Py_ssize_t problem, start, m, n, n_vectors
    cdef vec* weights
    cdef vec* converted  # room for one band of converted columns

    def __init__(
        self, Rows rows not None, Py_ssize_t problem, Py_ssize_t start, const double[::1] weights
    ):
        self.rows, self.problem, self.start, self.arena = rows, problem, start, Arena()
        self.m, self.n = weights.shape[0], rows.view.X.n_columns
        cdef Py_ssize_t stop = start + self.m
        if not (0 <= problem < rows.view.n_batch and 0 <= start < stop <= rows.view.n_rows):
            raise ValueError("the block lies outside X")
        self.n_vectors = (self.m + LANES - 1) // LANES
        self.converted = <vec*>self.arena.take(BAND * self.n_vectors * sizeof(vec))
        self.weights = self.padded(&weights[0])

    cdef vec* padded(self, const double* values) except NULL:
        """Copy a value for each row into whole vectors, padded with 0. NULL gives all zeros."""
        cdef Py_ssize_t n_bytes = self.n_vectors * sizeof(vec)
        cdef void* made = memset(self.arena.take(n_bytes), 0, n_bytes)
        return <vec*>(memcpy(made, values, self.m * sizeof(double)) if values else made)

    cdef inline const char* stored(self, Py_ssize_t j, int size) noexcept nogil:
        """Return the address of column j if it is contiguous floats of `size` bytes, or NULL."""
        cdef const Source* X = &self.rows.view.X
        cdef const Stretch* chunk = X.stretches + (X.first_stretch[j] if X.first_stretch else 0)
        cdef Py_ssize_t offset = self.start * size
        if not (chunk.direct and chunk.size == size and chunk.stride == size):
            return NULL
        if not X.first_stretch:
            offset += offset_of(&X.batch, self.problem) + offset_of(&X.columns, j)
        return chunk.values + offset

    cdef inline const char* upcoming(self, Py_ssize_t j, int size, const void* own) noexcept nogil:
        """Return column j's address to prefetch. If it has none, return the harmless `own`."""
        cdef const char* values = self.stored(j, size) if 0 <= j < self.n else NULL
        return values if values else <const char*>own

    cdef inline const double* column(self, Py_ssize_t j, int slot, Py_ssize_t step) noexcept nogil:
        """Return column j as float64. A converted copy lasts until its `slot` is used again.

        Column j + step is needed next, and is prefetched during a conversion of float32.
        """
        cdef const char* values = self.stored(j, sizeof(double))
        cdef const char* ahead
        cdef vec* room = self.converted + slot * self.n_vectors
        cdef Py_ssize_t i, last = self.n_vectors - 1
        if values:
            return <const double*>values
        values = self.stored(j, sizeof(float))
        if values:
            ahead = self.upcoming(j + step, sizeof(float), values)
            for i in range(last):
                prefetch(ahead + i * LANES * sizeof(float))
                room[i] = load_narrow(<const float*>values + i * LANES)
            room[last] = load_first(<const float*>values + last * LANES, self.m - last * LANES, 4)
        else:
            read_column(
                &self.rows.view.X, self.problem, j, NULL, self.start, self.m, lanes_of(room), 1
            )
        return lanes_of(room)

    cdef inline void take_band(
        self, Py_ssize_t first, Py_ssize_t step, const double** x, const char** ahead
    ) noexcept nogil:
        """Point `x` at a band's columns, and `ahead` at those that lie `step` columns further.

        A band that is not full is padded with copies of the last column.
        """
        cdef int k
        for k in range(BAND):
            x[k] = self.column(min(first + k, self.n - 1), k, step)
            ahead[k] = self.upcoming(first + k + step, sizeof(double), x[k])

    def gradient_pass(
        self,
        const double[::1] targets,
        const double[::1] centre,
        const double[::1] coef,
        double[::1] found,
    ):
        """Add the block to the sums in ``found``, as ``dense_gradient`` does."""
        check_pass(self.m, self.n, targets, centre, coef, found)
        if centre is None:
            centre = np.zeros(self.n)
        cdef Py_ssize_t m = self.m, n = self.n, n_bands = (n + BAND - 1) // BAND, band, i, k
        cdef const vec* weights = self.weights
        cdef const vec* y = self.padded(&targets[0])
        cdef vec* residuals = self.padded(NULL)
        cdef const double* x[BAND]
        cdef const char* ahead[BAND]
        cdef vec centres[BAND]
        cdef vec factors[BAND]
        cdef vec sums[BAND]
        cdef vec total, value, first = splat(0), second = splat(0)
        cdef mask present
        with nogil:
            # Sum the predictions.
            for band in range(n_bands):
                self.take_band(band * BAND, BAND, x, ahead)
                for k in range(BAND):
                    centres[k] = splat(centre[min(band * BAND + k, n - 1)])
                    factors[k] = splat(coef[band * BAND + k] if band * BAND + k < n else 0)
                for i in range(self.n_vectors):
                    total = residuals[i]
                    for k in range(BAND):
                        prefetch(ahead[k] + i * sizeof(vec))
                        value = some_of(x[k] + i * LANES, m - i * LANES)
                        total = fmadd(value - centres[k], factors[k], total)
                    residuals[i] = total
            # Turn them into weighted residuals. A row of weight 0 may hold NaN, so it is masked.
            for i in range(self.n_vectors):
                value = masked(less(splat(0), weights[i]), residuals[i] - y[i])
                residuals[i] = weights[i] * value
                first, second = first + residuals[i], fmadd(residuals[i], value, second)
            # Sum the gradient, starting with the last columns, which are still in the cache.
            for band in range(n_bands - 1, -1, -1):
                self.take_band(band * BAND, -BAND, x, ahead)
                for k in range(BAND):
                    centres[k], sums[k] = splat(centre[min(band * BAND + k, n - 1)]), splat(0)
                for i in range(self.n_vectors):
                    present = less(splat(0), weights[i])
                    for k in range(BAND):
                        prefetch(ahead[k] + i * sizeof(vec))
                        value = some_of(x[k] + i * LANES, m - i * LANES)
                        sums[k] = fmadd(masked(present, value - centres[k]), residuals[i], sums[k])
                for k in range(min(<Py_ssize_t>BAND, n - band * BAND)):
                    found[band * BAND + k] += lane_sum(sums[k])
        found[n] += lane_sum(first)
        found[n + 1] += lane_sum(second)
