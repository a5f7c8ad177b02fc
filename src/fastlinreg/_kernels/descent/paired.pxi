# Two conjugate descents with one sparse Hessian, which share each pass over the stored values.
#
# _solvers/descent/paired.py explains what the two descents are for. The Hessian is
#
#     H = S (X - means)' W (X - means) S + P
#
# for CSR rows X, weights W, and diagonal matrices S of scales and P of penalties. Each vector of
# the method holds a `Pair` for each column. A pair fills one 128-bit register, so the second
# descent adds no loads or stores to a pass. The method is that of Hestenes and Stiefel (1952),
# "Methods of conjugate gradients for solving linear systems".
#
# rows.pxi defines `index`, `check_lengths` and AHEAD.

# Compilers do not put a plain struct in one register, so a pair uses vec.h's vector extensions.
cdef extern from * nogil:
    """
    #if LANES > 1
    typedef double Pair __attribute__((vector_size(16), aligned(8)));
    #define plus_product(total, a, b) ((total) + (a) * (b))
    #else
    typedef struct { double main, probe; } Pair;
    static inline Pair plus_product(Pair total, Pair a, Pair b) {
        total.main += a.main * b.main, total.probe += a.probe * b.probe;
        return total;
    }
    #endif
    static inline Pair pair_of(double main, double probe) { Pair p = {main, probe}; return p; }
    """
    ctypedef struct Pair:
        pass
    Pair pair_of(double main, double probe)
    Pair plus_product(Pair total, Pair a, Pair b)  # total + a * b, in each half


cdef inline Pair plus_times(Pair total, double factor, Pair values) noexcept nogil:
    return plus_product(total, pair_of(factor, factor), values)


cdef inline Pair times(double factor, Pair values) noexcept nogil:
    return plus_times(pair_of(-0.0, -0.0), factor, values)  # adding -0.0 compiles to nothing


cdef inline tuple halves_of(Pair values):
    return lanes_of(&values)[0], lanes_of(&values)[1]


cdef inline bint add_paired_rows(
    const double* values, const index* columns, const index* starts, const double* weights,
    Py_ssize_t m, bint has_centre, const double* centre, const Pair* coef, size_t n, Pair* sums,
) noexcept nogil:
    """As `add_sparse_rows`, for two vectors. Each row's product starts from coef[n]."""
    cdef Pair zero = pair_of(0, 0), total = zero, squares = zero, product, weighted
    cdef Py_ssize_t row, at, first, last
    cdef size_t j
    cdef double value
    for row in range(m):
        product, first, last = coef[n], starts[row], starts[row + 1]
        for at in range(first + AHEAD, first + AHEAD + 16, 8):
            prefetch(values + at)
            prefetch(columns + at)
        for at in range(first, last):
            j = columns[at]
            if j >= n:
                return False
            value = values[at] - centre[j] if has_centre else values[at]
            product = plus_times(product, value, coef[j])
        weighted = times(weights[row], product)
        total, squares = plus_times(total, 1, weighted), plus_product(squares, weighted, product)
        for at in range(first, last):
            j = columns[at]
            value = values[at] - centre[j] if has_centre else values[at]
            sums[j] = plus_times(sums[j], value, weighted)
    sums[n], sums[n + 1] = plus_times(sums[n], 1, total), plus_times(sums[n + 1], 1, squares)
    return True


cdef inline Pair take_sum(Pair* sums, Py_ssize_t n_tasks, Py_ssize_t stride) noexcept nogil:
    """Add up one of the sums over the tasks, in a fixed order, and clear it for the next pass."""
    cdef Pair total = pair_of(0, 0)
    cdef Py_ssize_t task
    for task in range(n_tasks):
        total = plus_times(total, 1, sums[task * stride])
        sums[task * stride] = pair_of(0, 0)
    return total


@cython.final
cdef class PairedSteps:
    """The vectors of both descents. A step is `turn`, `add_rows` for all rows, and `move`.

    `points` and `gradients` have shape (columns, 2), and are updated in place. `remainders` is the
    part of the means that a pass does not subtract from each value. Each of the `n_tasks` threads
    that may call `add_rows` at once has its own sums.
    """

    cdef const double[::1] scales, remainders, penalties
    cdef double[:, ::1] points, gradients, directions
    cdef double[:, ::1] coef  # S times the directions, and then minus its product with remainders
    cdef double[:, :, ::1] sums  # for each task, as in rows.pxi
    cdef Pair penalty_curvature  # d'Pd for the directions d
    cdef Py_ssize_t n

    def __init__(self, scales, remainders, penalties, points, gradients, Py_ssize_t n_tasks):
        self.scales, self.remainders, self.penalties = scales, remainders, penalties
        self.points, self.gradients, self.n = points, gradients, len(scales)
        check_lengths(self.n, (len(remainders), len(penalties), len(points), len(gradients)))
        check_lengths(2, (points.shape[1], gradients.shape[1]))
        self.directions, self.coef = np.zeros((2, self.n + 1, 2))
        self.sums = np.zeros((max(n_tasks, 1), self.n + 2, 2))

    def turn(self, double main, double probe):
        """Set each direction to its given multiple, less the gradient."""
        cdef Pair zero = pair_of(0, 0), kept = pair_of(main, probe), shift = zero, curvature = zero
        cdef Pair direction, scaled
        cdef Pair* directions = <Pair*>&self.directions[0, 0]
        cdef Pair* coef = <Pair*>&self.coef[0, 0]
        cdef const Pair* gradients = <Pair*>&self.gradients[0, 0]
        cdef const double[::1] scales = self.scales, remainders = self.remainders
        cdef const double[::1] penalties = self.penalties
        cdef Py_ssize_t j
        with nogil:
            for j in range(self.n):
                direction = plus_product(times(-1, gradients[j]), kept, directions[j])
                scaled = times(scales[j], direction)
                shift = plus_times(shift, -remainders[j], scaled)
                curvature = plus_product(curvature, times(penalties[j], direction), direction)
                directions[j], coef[j] = direction, scaled
        coef[self.n], self.penalty_curvature = shift, curvature

    def add_rows(
        self,
        Py_ssize_t task,
        const double[::1] values,
        const index[::1] columns,
        const index[::1] starts,
        const double[::1] weights,
        const double[::1] centre,
    ):
        """Add some rows' part of H times the directions. The arguments are as in rows.pxi."""
        cdef Py_ssize_t m = weights.shape[0]
        check_lengths(m, (starts.shape[0] - 1,))
        check_lengths(values.shape[0], (columns.shape[0],))
        check_lengths(self.n, (self.n if centre is None else centre.shape[0],))
        cdef bint valid = 0 <= task < self.sums.shape[0]
        cdef const Pair* coef = <Pair*>&self.coef[0, 0]
        cdef Pair* sums = <Pair*>&self.sums[task if valid else 0, 0, 0]
        with nogil:
            valid &= are_within(starts, values.shape[0])
            if valid and centre is None:
                valid = add_paired_rows(
                    &values[0], &columns[0], &starts[0], &weights[0], m, False, NULL,
                    coef, self.n, sums,
                )
            elif valid:
                valid = add_paired_rows(
                    &values[0], &columns[0], &starts[0], &weights[0], m, True, &centre[0],
                    coef, self.n, sums,
                )
        if not valid:
            raise ValueError("the sparse X has a row or a column index out of range")

    def move(self, double main, double probe):
        """Go to the lowest point along each direction, given the gradients' squared norms.

        A descent that is given 0 stays where it is. Return the new squared norms of both gradients,
        the length of the probe's step, and the squared norm of the probe's point.
        """
        cdef Pair zero = pair_of(0, 0), squares = zero, size = zero, product, point, gradient
        cdef Pair* sums = <Pair*>&self.sums[0, 0, 0]
        cdef Py_ssize_t n_tasks = self.sums.shape[0], stride = self.sums.shape[1]
        cdef Pair level = take_sum(sums + self.n, n_tasks, stride)
        cdef Pair curvature = take_sum(sums + self.n + 1, n_tasks, stride)
        curvature = plus_times(curvature, 1, self.penalty_curvature)
        cdef Pair length = pair_of(
            main / lanes_of(&curvature)[0] if main else 0,
            probe / lanes_of(&curvature)[1] if probe else 0,
        )
        cdef Pair* points = <Pair*>&self.points[0, 0]
        cdef Pair* gradients = <Pair*>&self.gradients[0, 0]
        cdef const Pair* directions = <Pair*>&self.directions[0, 0]
        cdef const double[::1] scales = self.scales, remainders = self.remainders
        cdef const double[::1] penalties = self.penalties
        cdef Py_ssize_t j
        with nogil:
            for j in range(self.n):
                product = plus_times(take_sum(sums + j, n_tasks, stride), -remainders[j], level)
                product = plus_times(times(scales[j], product), penalties[j], directions[j])
                point = plus_product(points[j], length, directions[j])
                gradient = plus_product(gradients[j], length, product)
                points[j], gradients[j] = point, gradient
                squares = plus_product(squares, gradient, gradient)
                size = plus_product(size, point, point)
        return (*halves_of(squares), halves_of(length)[1], halves_of(size)[1])
