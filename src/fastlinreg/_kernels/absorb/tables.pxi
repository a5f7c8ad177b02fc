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
                if b is not None:
                    factor *= load(&b[i, j])
                store(&out[i, j], load(&a[i, j]) + factor)


@cython.final
cdef class CompressedRows:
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

    @cython.boundscheck(False)  # a function that returns a vector has no way to fail
    @cython.initializedcheck(False)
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


@cython.final
cdef class GraphFactor:
    """A Laplacian as U' diag(pivots) U, where `upper` is the identity less U.

    Its rows `inside` stand for these `nodes` of a table, times `signs`; the others for none. Each
    of those lies in one of the connected `sets`, and has its share of that set's weight.
    """

    cdef CompressedRows upper
    cdef const double[::1] inverse_pivots, signs, shares
    cdef const int32_t[::1] inside, nodes, sets
    cdef Py_ssize_t n_sets, n_nodes

    def __cinit__(
        self, CompressedRows upper not None, inverse_pivots, inside, nodes, signs, sets, shares
    ):
        self.upper, self.inverse_pivots, self.shares = upper, inverse_pivots, shares
        self.inside, self.nodes, self.signs, self.sets = inside, nodes, signs, sets
        self.n_sets, self.n_nodes = sets.max(initial=0) + 1, nodes.max(initial=-1) + 1
        require(len(inside) == len(nodes) == len(signs) == len(sets) == len(shares))
        require(len(inverse_pivots) == upper.n)
        require_below(inside, upper.n)
        require_below(nodes, self.n_nodes)
        require_below(sets, self.n_sets)

    def add_solution(self, Py_ssize_t first, const double[:, ::1] residual, double[:, ::1] out):
        """Add the solution for one vector of columns, from the `first` on.

        A constant on a connected set is a null vector, and is projected off before and after.
        """
        cdef Py_ssize_t n = self.upper.n, count = self.nodes.shape[0], i, at
        require(0 <= first <= out.shape[1] - LANES and out.shape[0] >= self.n_nodes)
        require_table(residual, out.shape[0], out.shape[1])
        cdef Arena arena = Arena()
        cdef vec* x = <vec*>arena.take((n + 2 * self.n_sets) * sizeof(vec))
        cdef vec* sums = x + n
        cdef vec* means = sums + self.n_sets
        cdef vec own
        cdef SignalTimer timer = SignalTimer(0)
        with nogil:
            memset(x, 0, (n + 2 * self.n_sets) * sizeof(vec))
            for i in range(count):
                own = splat(self.signs[i]) * load(&residual[self.nodes[i], first])
                x[self.inside[i]] = own
                sums[self.sets[i]] += own
            for i in range(count):
                x[self.inside[i]] -= splat(self.shares[i]) * sums[self.sets[i]]
            for i in range(n):
                own = x[i]
                for at in range(self.upper.offsets[i], self.upper.offsets[i + 1]):
                    x[self.upper.columns[at]] += splat(self.upper.entries[at]) * own
                x[i] = own * splat(self.inverse_pivots[i])
                check_signals(&timer, 100)
            for i in range(n - 1, -1, -1):
                x[i] += self.upper.row_times(i, <double*>x, LANES)
                check_signals(&timer, 100)
            for i in range(count):
                means[self.sets[i]] += splat(self.shares[i]) * x[self.inside[i]]
            for i in range(count):
                own = x[self.inside[i]] - means[self.sets[i]]
                add_to(&out[self.nodes[i], first], splat(self.signs[i]) * own)
