# The arithmetic of conjugate gradients for absorbed effects (_estimators/absorb/conjugate.py):
# inner products and updates, products with a sparse matrix, and solves with a preconditioner.
#
# The vectors of the iteration are tables (levels, columns), and many problems share one table.
# `owners` gives the problem of each level. Each problem and column iterates by itself, so the
# scalars of the iteration are tables (problems, columns).
#
# all.pxi defines tables and their helpers, ../vec.pxi defines `vec`, and ../support.pxd defines
# `Arena` and `SignalTimer`.


def add_dots(
    const double[:, ::1] a, const double[:, ::1] b, const double[::1] weights,
    const int32_t[::1] owners, double[:, ::1] out,
):
    """Add weights * a * b to `out`, summed over each problem's levels. None stands for ones."""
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
    """Set out = a + factors[owners] * b. None stands for ones, and `out` may be a or b."""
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
    """A square sparse matrix in compressed sparse row (CSR) form."""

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

    cdef inline void add_row_times(
        self, Py_ssize_t row, const double* table, Py_ssize_t width, int count, vec* totals
    ) noexcept nogil:
        """Add one row of the matrix times `count` vectors of columns of a table to `totals`.

        With a constant count, the sums stay in registers and their additions overlap.
        """
        cdef Py_ssize_t at
        cdef int v
        for at in range(self.offsets[row], self.offsets[row + 1]):
            for v in range(count):
                totals[v] = fmadd(
                    splat(self.entries[at]), load(table + self.columns[at] * width + v * LANES),
                    totals[v],
                )

    cdef inline void write_row_times(
        self, Py_ssize_t row, const double* table, Py_ssize_t width, int count, double* out
    ) noexcept nogil:
        cdef vec totals[3]
        cdef int v
        for v in range(count):
            totals[v] = splat(0)
        self.add_row_times(row, table, width, count, totals)
        for v in range(count):
            store(out + v * LANES, totals[v])

    def product(
        self, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] table, double[:, ::1] out
    ):
        """Set the rows from `start` to `stop` of out = matrix @ table."""
        cdef Py_ssize_t width = table.shape[1], i, j
        require(0 <= start <= stop <= self.n)
        require_table(table, self.n, width)
        require_table(out, self.n, width)
        with nogil:
            for i in range(start, stop):
                j = 0
                while j + 3 * LANES <= width:
                    self.write_row_times(i, &table[0, j], width, 3, &out[i, j])
                    j += 3 * LANES
                if j + 2 * LANES == width:
                    self.write_row_times(i, &table[0, j], width, 2, &out[i, j])
                elif j < width:
                    self.write_row_times(i, &table[0, j], width, 1, &out[i, j])


@cython.final
cdef class GraphFactor:
    """A preconditioner from an approximate factor U' diag(pivots) U of a graph's Laplacian.

    U is unit upper triangular, and `upper` holds the identity less U. Only some rows of U are
    unknowns of the iteration: row inside[i] stands for row nodes[i] of a table, times signs[i].
    That row lies in the connected set sets[i], and has the part shares[i] of that set's weight.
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

    def add_solution(
        self, Py_ssize_t first, int count, const double[:, ::1] residual, double[:, ::1] out
    ):
        """Add the preconditioned residual to `out`, for `count` vectors from column `first` on.

        The count is 1 or 2. A constant on a connected set is a null vector of the Laplacian, and is
        projected off before and after the solve.
        """
        cdef Py_ssize_t n_bytes = count * (self.upper.n + 2 * self.n_sets) * sizeof(vec)
        require(1 <= count <= 2 and 0 <= first <= out.shape[1] - count * LANES)
        require(out.shape[0] >= self.n_nodes)
        require_table(residual, out.shape[0], out.shape[1])
        if not self.n_nodes:
            return
        cdef Arena arena = Arena()
        cdef vec* x = <vec*>arena.take(n_bytes)
        with nogil:
            memset(x, 0, n_bytes)
            if count == 2:
                self.solve(2, x, &residual[0, first], &out[0, first], out.shape[1])
            else:
                self.solve(1, x, &residual[0, first], &out[0, first], out.shape[1])

    cdef inline int solve(
        self, int count, vec* x, const double* residual, double* out, Py_ssize_t width
    ) except -1 nogil:
        """Do the work of add_solution(), in the zeroed scratch memory `x`."""
        cdef Py_ssize_t n = self.upper.n, i, at, row, group
        cdef vec* sums = x + n * count
        cdef vec* means = sums + self.n_sets * count
        cdef vec own[2]
        cdef SignalTimer timer = SignalTimer(0)
        cdef int v
        for i in range(self.nodes.shape[0]):
            row, group = self.inside[i] * count, self.sets[i] * count
            for v in range(count):
                x[row + v] = load(residual + self.nodes[i] * width + v * LANES)
                x[row + v] *= splat(self.signs[i])
                sums[group + v] += x[row + v]
        for i in range(self.nodes.shape[0]):
            row, group = self.inside[i] * count, self.sets[i] * count
            for v in range(count):
                x[row + v] -= splat(self.shares[i]) * sums[group + v]
        for i in range(n):  # forward substitution with U', and division by the pivots
            copy_vectors(own, x + i * count, count)
            for at in range(self.upper.offsets[i], self.upper.offsets[i + 1]):
                for v in range(count):
                    x[self.upper.columns[at] * count + v] += splat(self.upper.entries[at]) * own[v]
            for v in range(count):
                x[i * count + v] = own[v] * splat(self.inverse_pivots[i])
            check_signals(&timer, 100)
        for i in range(n - 1, -1, -1):  # back substitution with U
            copy_vectors(own, x + i * count, count)
            self.upper.add_row_times(i, <double*>x, count * LANES, count, own)
            copy_vectors(x + i * count, own, count)
            check_signals(&timer, 100)
        for i in range(self.nodes.shape[0]):
            row, group = self.inside[i] * count, self.sets[i] * count
            for v in range(count):
                means[group + v] += splat(self.shares[i]) * x[row + v]
        for i in range(self.nodes.shape[0]):
            row, group = self.inside[i] * count, self.sets[i] * count
            for v in range(count):
                add_to(
                    out + self.nodes[i] * width + v * LANES,
                    splat(self.signs[i]) * (x[row + v] - means[group + v]),
                )
        return 0
