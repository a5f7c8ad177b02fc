# What conjugate gradients do with tables. Each problem and column has scalars of its own.


def add_dots(
    const double[:, ::1] a, const double[:, ::1] b, const double[::1] weights,
    const int32_t[::1] owners, double[:, ::1] out,
):
    """out[owners] += weights * a * b, where None stands for ones."""
    cdef Py_ssize_t n = owners.shape[0], width = out.shape[1], i, j, v
    cdef vec weight = splat(1)
    require_table(a, n, width)
    if b is not None:
        require_table(b, n, width)
    require(weights is None or weights.shape[0] == n)
    require_below(owners, out.shape[0])
    with nogil:
        for i in range(n):
            if weights is not None:
                weight = splat(weights[i])
            for v in range(vectors_for(width)):
                j = v * LANES
                add_to(
                    &out[owners[i], j],
                    load(&a[i, j]) * (weight if b is None else weight * load(&b[i, j])),
                )


def add_scaled(
    const double[:, ::1] a, const double[:, ::1] factors, const double[:, ::1] b,
    const int32_t[::1] owners, double[:, ::1] out,
):
    """out = a + factors[owners] * b, where None stands for ones. `out` may be either."""
    cdef Py_ssize_t n = owners.shape[0], width = factors.shape[1], i, j, v
    cdef vec factor
    require_table(a, n, width)
    if b is not None:
        require_table(b, n, width)
    require_table(out, n, width)
    require_below(owners, factors.shape[0])
    with nogil:
        for i in range(n):
            for v in range(vectors_for(width)):
                j = v * LANES
                factor = load(&factors[owners[i], j])
                store(
                    &out[i, j], fused(factor, splat(1) if b is None else load(&b[i, j]), load(&a[i, j]))
                )


@cython.final
cdef class SparseRows:
    """A square matrix in compressed rows."""

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] columns
    cdef const double[::1] entries
    cdef Py_ssize_t n

    def __cinit__(self, offsets, columns, entries):
        self.offsets, self.columns, self.entries = offsets, columns, entries
        self.n = len(offsets) - 1
        require(len(columns) == len(entries))
        require_offsets(offsets, len(columns))
        require_below(columns, self.n)

    cdef inline vec row_times(
        self, Py_ssize_t row, const double* table, Py_ssize_t width
    ) noexcept nogil:
        cdef vec total = splat(0)
        cdef Py_ssize_t at
        for at in range(self.offsets[row], self.offsets[row + 1]):
            total = fused(splat(self.entries[at]), load(table + self.columns[at] * width), total)
        return total

    def product(
        self, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] table, double[:, ::1] out
    ):
        """These rows of out = matrix @ table."""
        cdef Py_ssize_t width = table.shape[1], i, j, v
        require(0 <= start <= stop <= self.n)
        require_table(table, self.n, width)
        require_table(out, self.n, width)
        with nogil:
            for i in range(start, stop):
                for v in range(vectors_for(width)):
                    j = v * LANES
                    store(&out[i, j], self.row_times(i, &table[0, j], width))

    def solve(self, const double[::1] inverse_pivots, double[:, ::1] table):
        """table = inverse(U' diag(pivots) U) table, where U is the identity less this matrix."""
        cdef Py_ssize_t width = table.shape[1], i, j, v, at
        cdef vec own
        cdef SignalTimer timer = SignalTimer(0)
        require(inverse_pivots.shape[0] == self.n)
        require_table(table, self.n, width)
        with nogil:
            for i in range(self.n):
                for v in range(vectors_for(width)):
                    j = v * LANES
                    own = load(&table[i, j])
                    for at in range(self.offsets[i], self.offsets[i + 1]):
                        add_to(&table[self.columns[at], j], splat(self.entries[at]) * own)
                    store(&table[i, j], own * splat(inverse_pivots[i]))
                check_signals(&timer, 4.0 * width * (self.offsets[i + 1] - self.offsets[i]))
            for i in range(self.n - 1, -1, -1):
                for v in range(vectors_for(width)):
                    j = v * LANES
                    add_to(&table[i, j], self.row_times(i, &table[0, j], width))
                check_signals(&timer, 4.0 * width * (self.offsets[i + 1] - self.offsets[i]))
