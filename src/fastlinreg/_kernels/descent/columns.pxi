# The passes of rows.pxi over data stored column by column: frames, and Fortran order.

from fastlinreg._kernels.rows cimport Rows, Source, Stretch, offset_of, read_column


@cython.final
cdef class ColumnBlock:
    """The rows of a problem's X from ``start`` on, one for each weight.

    Contiguous float64 columns are read where they lie, and others are converted at each use.
    """

    cdef Rows rows
    cdef Arena arena
    cdef Py_ssize_t problem, start, m, n, n_vectors
    cdef vec* weights
    cdef vec* converted  # room for a band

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
        """A number for each row, or zeros for NULL, in whole vectors."""
        cdef Py_ssize_t n_bytes = self.n_vectors * sizeof(vec)
        cdef void* made = memset(self.arena.take(n_bytes), 0, n_bytes)
        return <vec*>(memcpy(made, values, self.m * sizeof(double)) if values else made)

    cdef inline const char* stored(self, Py_ssize_t j, int size) noexcept nogil:
        """Where a column's rows lie, if they are contiguous floats of this size, or NULL."""
        cdef const Source* X = &self.rows.view.X
        cdef const Stretch* home = X.stretches + (X.first_stretch[j] if X.first_stretch else 0)
        cdef Py_ssize_t offset = self.start * size
        if not (home.direct and home.size == size and home.stride == size):
            return NULL
        if not X.first_stretch:
            offset += offset_of(&X.batch, self.problem) + offset_of(&X.columns, j)
        return home.values + offset

    cdef inline const char* upcoming(self, Py_ssize_t j, int size, const void* own) noexcept nogil:
        """What to prefetch for column j, which may not exist; else a column's own values."""
        cdef const char* values = self.stored(j, size) if 0 <= j < self.n else NULL
        return values if values else <const char*>own

    cdef inline const double* column(self, Py_ssize_t j, int slot, Py_ssize_t step) noexcept nogil:
        """A column as float64, good until its slot is used again. Column j + step comes soon."""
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
        """Find a band's columns, padded with the last, and those ``step`` further to prefetch."""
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
        """As dense_gradient, except that the block is read twice."""
        check_pass(self.m, self.n, targets, centre, coef, found)
        if centre is None:
            centre = np.zeros(self.n)
        cdef Py_ssize_t m = self.m, n = self.n, n_bands = (n + BAND - 1) // BAND, band, i, k
        cdef const vec* weights = self.weights
        cdef const vec* wanted = self.padded(&targets[0])
        cdef vec* forces = self.padded(NULL)
        cdef const double* x[BAND]
        cdef const char* ahead[BAND]
        cdef vec middles[BAND]
        cdef vec factors[BAND]
        cdef vec sums[BAND]
        cdef vec total, value, first = splat(0), second = splat(0)
        cdef mask present
        with nogil:
            for band in range(n_bands):
                self.take_band(band * BAND, BAND, x, ahead)
                for k in range(BAND):
                    middles[k] = splat(centre[min(band * BAND + k, n - 1)])
                    factors[k] = splat(coef[band * BAND + k] if band * BAND + k < n else 0)
                for i in range(self.n_vectors):
                    total = forces[i]
                    for k in range(BAND):
                        prefetch(ahead[k] + i * sizeof(vec))
                        value = some_of(x[k] + i * LANES, m - i * LANES)
                        total = fmadd(value - middles[k], factors[k], total)
                    forces[i] = total
            for i in range(self.n_vectors):
                value = masked(less(splat(0), weights[i]), forces[i] - wanted[i])
                forces[i] = weights[i] * value
                first, second = first + forces[i], fmadd(forces[i], value, second)
            for band in range(n_bands - 1, -1, -1):  # the last columns are still in the cache
                self.take_band(band * BAND, -BAND, x, ahead)
                for k in range(BAND):
                    middles[k], sums[k] = splat(centre[min(band * BAND + k, n - 1)]), splat(0)
                for i in range(self.n_vectors):
                    present = less(splat(0), weights[i])
                    for k in range(BAND):
                        prefetch(ahead[k] + i * sizeof(vec))
                        value = some_of(x[k] + i * LANES, m - i * LANES)
                        sums[k] = fmadd(masked(present, value - middles[k]), forces[i], sums[k])
                for k in range(min(<Py_ssize_t>BAND, n - band * BAND)):
                    found[band * BAND + k] += lane_sum(sums[k])
        found[n] += lane_sum(first)
        found[n + 1] += lane_sum(second)
