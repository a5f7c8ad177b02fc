# The kernel of robust losses, which builds/robust_*.pyx compile for each instruction set.
#
#   columns.pxi  products, an orthonormal basis and a Cholesky solve, along the rows of one problem
#   median.pxi   the median absolute residual
#   iterate.pxi  the iteration to the M-estimate
#
# This file has the entry point, which _estimators/robust/fit.py calls for each block of problems.
# An *entry* is one target of one problem. Entries are fitted one after another, so each stays in
# the cache and stops as soon as it has converged. No coefficient leaves the kernel: it replaces y
# by pseudo-observations, whose least-squares fit is the M-estimate.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.string cimport memcmp

include "../absorb/checks.pxi"
include "columns.pxi"
include "median.pxi"
include "iterate.pxi"

cdef enum:  # the figures of each entry, as in `RobustFigures` of _estimators/robust/fit.py
    CENTRE, SCALE, EXACT_LIMIT, RESID_NORM, ERROR_FACTOR, N_STEPS, CONVERGED, N_FIGURES

# For a sandwich, a clipped row gets this weight in place of psi' = 0, so that it keeps its score.
cdef double LEAST_CURVATURE = 2.0**-26
# The constant's size among columns in units of their noise, which makes it the first pivot.
cdef double CONSTANT_SIZE = 1e30
# For the first fit, y is clipped at this multiple of its median size. The rounding errors of a fit
# that followed a fill value such as 1e30 would hide the residuals of all other rows.
cdef double LARGEST_AT_START = 1e6


@cython.final
cdef class Reweighter:
    """The model of a call, and scratch memory for problems of up to `longest` rows.

    `products` is `Terms.products`. `rounding` holds the relative spread under which each feature is
    a constant, and `dependence` the relative remainder under which a column depends on others.
    `tunings` holds Huber's constant, and then the bisquare's if that is the loss.
    """

    cdef Arena arena
    cdef Problem p
    cdef const int32_t[:, ::1] products
    cdef const double[::1] rounding, tunings
    cdef double dependence, target_rounding
    cdef bint intercept
    cdef Py_ssize_t longest, n_features, n_columns
    cdef double* complete  # 1 for each row that has all its features, else 0
    cdef vec* roots  # of the weights, over the largest; 0 for a row that is not in use
    cdef vec* basis_roots  # the roots with which the basis was built
    cdef double* noise  # of each feature, from its distance from zero
    cdef double root_unit  # the largest root

    def __init__(
        self, Py_ssize_t longest, const int32_t[:, ::1] products, bint intercept,
        const double[::1] rounding, double dependence, double target_rounding,
        const double[::1] tunings,
    ):
        cdef Py_ssize_t j, n = rounding.shape[0], k = intercept + n + products.shape[0]
        cdef Py_ssize_t column = (longest // LANES + 1) * sizeof(vec)
        require(longest >= 0 and products.shape[1] == 2 and 1 <= tunings.shape[0] <= 2)
        for j in range(products.shape[0]):
            require(0 <= products[j, 0] < n + j and 0 <= products[j, 1] < n)
        self.products, self.rounding, self.tunings = products, rounding, tunings
        self.dependence, self.target_rounding = dependence, target_rounding
        self.intercept, self.longest, self.n_features, self.n_columns = intercept, longest, n, k
        self.arena = Arena()
        self.complete = <double*>self.arena.take(column)
        self.roots = <vec*>self.arena.take(column)
        self.basis_roots = <vec*>self.arena.take(column)
        self.noise = <double*>self.arena.take(k * sizeof(double))
        self.p.target = <vec*>self.arena.take(column)
        self.p.residuals = <vec*>self.arena.take(column)
        self.p.saved_residuals = <vec*>self.arena.take(column)
        self.p.psi = <vec*>self.arena.take(column)
        self.p.weights = <vec*>self.arena.take(column)
        self.p.kept = <vec*>self.arena.take(column)
        self.p.scratch = <vec*>self.arena.take(column)
        self.p.coef = <double*>self.arena.take(k * sizeof(double))
        self.p.saved_coef = <double*>self.arena.take(k * sizeof(double))
        self.p.step = <double*>self.arena.take(k * sizeof(double))
        self.p.gram = <double*>self.arena.take(min(k, longest) ** 2 * sizeof(double))
        self.p.basis = <vec*>self.arena.take(k * column)

    def replace_targets(
        self, const int64_t[::1] offsets, const double[:, :] x, const double[:, :] x_rest,
        double[:, :] y, const double[:, :] y_rest, const double[:, :] weights,
        const int32_t[::1] ranks, const int8_t[:, ::1] faint, double[:, :] curvature,
        double[:, :] distances, double[:, ::1] figures,
    ):
        """Overwrite y with pseudo-observations less a centre, and fill `figures` for each entry.

        Problem i has the rows from `offsets[i]` to `offsets[i + 1]`. `x_rest` and `y_rest` hold
        what float64 rounded from long integers, or are None. `weights` has one column, one for each
        target, or is None. `ranks` holds each entry's rank, or -1 to leave the entry alone, and
        `faint` flags its features that are only rounding noise.

        A pseudo-observation is the fitted value plus scale * psi(u). If `curvature` is given, it
        receives psi'(u), and the second term is divided by that. If `distances` is given, it
        receives |u|.
        """
        cdef Py_ssize_t n_rows = y.shape[0], n_targets = y.shape[1], n = self.n_features
        cdef Py_ssize_t problem, target, entry, built, start, count, i, j
        cdef double size
        require(x.shape[0] == n_rows and x.shape[1] == n == faint.shape[1])
        require(x_rest is None or (x_rest.shape[0] == n_rows and x_rest.shape[1] == n))
        require(y_rest is None or (y_rest.shape[0] == n_rows and y_rest.shape[1] == n_targets))
        if weights is not None:
            require(weights.shape[0] == n_rows and weights.shape[1] in (1, n_targets))
        if curvature is not None:
            require(curvature.shape[0] == n_rows and curvature.shape[1] == n_targets)
        if distances is not None:
            require(distances.shape[0] == n_rows and distances.shape[1] == n_targets)
        require(ranks.shape[0] == (offsets.shape[0] - 1) * n_targets == faint.shape[0])
        require(figures.shape[0] == ranks.shape[0] and figures.shape[1] == N_FIGURES)
        require_offsets(offsets, n_rows)
        for problem in range(offsets.shape[0] - 1):
            require(offsets[problem + 1] - offsets[problem] <= self.longest)
        with nogil:
            for problem in range(offsets.shape[0] - 1):
                start, count = offsets[problem], offsets[problem + 1] - offsets[problem]
                self.p.length, built = count // LANES + (count % LANES > 0), -1
                for i in range(count):
                    self.complete[i] = 1
                    for j in range(n):
                        if not fabs(x[start + i, j]) < INFINITY:
                            self.complete[i] = 0
                for target in range(n_targets):
                    entry = problem * n_targets + target
                    if ranks[entry] < 0 or not self.read_target(y, weights, start, count, target):
                        continue
                    if (  # targets with the same rows and weights share a basis
                        built < 0
                        or ranks[entry] != ranks[built]
                        or (n and memcmp(&faint[entry, 0], &faint[built, 0], n))
                        or memcmp(self.roots, self.basis_roots, count * sizeof(double))
                    ):
                        self.read_design(x, x_rest, start, count, faint, entry)
                        self.build_basis(ranks[entry])
                        built = entry
                    figures[entry, CENTRE] = self.centre_target(y_rest, start, count, target)
                    self.fit(&figures[entry, 0])
                    self.write_target(y, curvature, start, count, target)
                    for i in range(count if distances is not None and not self.p.is_exact else 0):
                        size = fabs(lanes_of(self.p.residuals)[i])
                        distances[start + i, target] = size * NORMAL_QUARTILE / self.p.median

    cdef Py_ssize_t read_target(
        self, double[:, :] y, const double[:, :] weights, Py_ssize_t start, Py_ssize_t count,
        Py_ssize_t target,
    ) noexcept nogil:
        """Fill `roots` and the raw target, and return the number of rows in use."""
        cdef Problem* p = &self.p
        cdef Py_ssize_t i, own = target if weights is not None and weights.shape[1] > 1 else 0
        cdef vec used = splat(0)
        cdef mask is_used
        if not count:
            return 0
        p.target[p.length - 1] = self.roots[p.length - 1] = splat(0)
        for i in range(count):
            lanes_of(p.target)[i] = y[start + i, target]
        memcpy(self.roots, self.complete, count * sizeof(double))
        for i in range(count if weights is not None else 0):
            lanes_of(self.roots)[i] *= sqrt(weights[start + i, own])
        for i in range(p.length):
            is_used = is_finite(p.target[i]) & less(splat(0), self.roots[i])
            p.target[i] = masked(is_used, p.target[i])
            self.roots[i] = masked(is_used, self.roots[i])
            used = used + masked(is_used, splat(1))
        p.n_used, self.root_unit = <Py_ssize_t>lane_sum(used), largest_size(self.roots, p.length)
        if weights is not None and p.n_used:
            rescale(self.roots, p.length, 1 / self.root_unit)
        return p.n_used

    cdef void read_design(
        self, const double[:, :] x, const double[:, :] x_rest, Py_ssize_t start, Py_ssize_t count,
        const int8_t[:, ::1] faint, Py_ssize_t entry,
    ) noexcept nogil:
        """Copy the features to `basis`, scaled to about 1, and centred if there is an intercept."""
        cdef Problem* p = &self.p
        cdef Py_ssize_t i, j
        cdef vec* column
        cdef double mean, size, total
        multiply(self.roots, self.roots, p.length, p.weights)
        dot_products(self.roots, 1, self.roots, p.length, &total)
        rescale(p.weights, p.length, 1 / total)
        for j in range(self.n_features):
            column, mean = p.basis + (self.intercept + j) * p.length, 0
            column[p.length - 1] = splat(0)
            for i in range(count):
                lanes_of(column)[i] = x[start + i, j]
            self.shift(column, 0)
            if self.intercept:
                dot_products(column, 1, p.weights, p.length, &mean)
            for i in range(count if x_rest is not None else 0):
                lanes_of(column)[i] = (lanes_of(column)[i] - mean) + x_rest[start + i, j]
            self.shift(column, mean if x_rest is None else 0)
            size = largest_size(column, p.length)
            if faint[entry, j] or not size > UNDERFLOW:
                size = INFINITY  # which makes the column 0
            rescale(column, p.length, 1 / size)
            self.noise[j] = self.rounding[j] * (1 + fabs(mean) / size)

    cdef void shift(self, vec* column, double origin) noexcept nogil:
        """Subtract `origin` from the rows in use, and clear the other rows."""
        cdef Py_ssize_t i
        for i in range(self.p.length):
            column[i] = masked(less(splat(0), self.roots[i]), column[i] - splat(origin))

    cdef int build_basis(self, Py_ssize_t rank) except -1 nogil:
        """Expand the features into weighted terms, and find `rank` orthonormal columns among them.

        Each term is put in units of its own noise, so that a singular design keeps its real
        directions, and loses those that the rank rule took for rounding.
        """
        cdef Problem* p = &self.p
        cdef vec* terms = p.basis + self.intercept * p.length
        cdef Py_ssize_t j, earlier, feature, n = self.n_features
        for j in range(self.products.shape[0]):
            earlier, feature = self.products[j, 0], self.products[j, 1]
            multiply(
                terms + earlier * p.length, terms + feature * p.length, p.length,
                terms + (n + j) * p.length,
            )
            self.noise[n + j] = max(self.noise[earlier], self.noise[feature])
        for j in range(self.n_columns - self.intercept):
            multiply(terms + j * p.length, self.roots, p.length, terms + j * p.length)
            rescale(terms + j * p.length, p.length, 1 / max(self.noise[j], self.dependence))
        if self.intercept:
            copy_vectors(p.basis, self.roots, p.length)
            rescale(p.basis, p.length, CONSTANT_SIZE)
        copy_vectors(self.basis_roots, self.roots, p.length)
        rank = min(rank, self.n_columns, p.n_used)
        p.rank = orthonormalise(p.basis, self.n_columns, rank, p.length, p.step, &p.timer)
        return 0

    cdef double centre_target(
        self, const double[:, :] y_rest, Py_ssize_t start, Py_ssize_t count, Py_ssize_t target
    ) noexcept nogil:
        """Subtract a centre from the target, apply the weights, and return the centre.

        The centre is the median size with the sign of most rows. It removes a large offset, and
        unlike the mean it ignores a fill value such as 1e30. Without an intercept it is 0.
        """
        cdef Problem* p = &self.p
        cdef Py_ssize_t i
        cdef vec negative = splat(0)
        cdef double centre = median_size(p.target, p.length, p.n_used, fabs(lanes_of(p.target)[0]))
        p.stored_rounding = self.target_rounding * centre
        for i in range(p.length):
            negative = negative + masked(less(p.target[i], splat(0)), splat(1))
        centre *= self.intercept * (-1 if 2 * lane_sum(negative) > p.n_used else 1)
        self.shift(p.target, centre)
        for i in range(count if y_rest is not None else 0):
            lanes_of(p.target)[i] += y_rest[start + i, target]
        multiply(p.target, self.roots, p.length, p.target)
        return centre

    cdef int fit(self, double* figures) except -1 nogil:
        """Iterate from the least-squares fit, and write the entry's figures."""
        cdef Problem* p = &self.p
        cdef Py_ssize_t i, last = self.tunings.shape[0] - 1
        cdef bint converged = True
        p.spread = median_size(p.target, p.length, p.n_used, p.spread)  # from the last entry's
        p.is_exact, p.n_steps, p.huber_tuning, p.median = False, 0, self.tunings[0], p.spread / 2
        # If most rows have one value, the spread is 0, and the start is that exact line.
        copy_vectors(p.residuals, p.target, p.length)
        clip_residuals(p, LARGEST_AT_START * p.spread)
        dot_products(p.basis, p.rank, p.psi, p.length, p.coef)
        measure(p)
        for i in range(last + 1):
            if not p.is_exact:
                converged = converge(p, i == 1, self.tunings[i])
        converged = converged and is_resolved(p)
        cdef double scale = 0 if p.is_exact else p.median / NORMAL_QUARTILE
        if p.is_exact or not converged:
            figures[ERROR_FACTOR] = 0 if converged else NAN
            for i in range(p.length):
                p.psi[i], p.weights[i] = splat(0), splat(1)
        else:
            figures[ERROR_FACTOR] = score_rows(p, last == 1, self.tunings[last] * scale)
        figures[CONVERGED] = converged
        figures[SCALE] = scale * self.root_unit
        cdef double rounding = max(residual_rounding(p), p.stored_rounding)
        figures[EXACT_LIMIT] = EXACT_ROW * rounding * self.root_unit if p.is_exact else 0
        figures[RESID_NORM] = norm_of(p.residuals, p.length) * self.root_unit
        figures[N_STEPS] = p.n_steps
        return 0

    cdef void write_target(
        self, double[:, :] y, double[:, :] curvature, Py_ssize_t start, Py_ssize_t count,
        Py_ssize_t target,
    ) noexcept nogil:
        """Write the pseudo-observations. A row that is not in use gets NaN."""
        cdef Problem* p = &self.p
        cdef Py_ssize_t i
        for i in range(count if curvature is not None else 0):
            curvature[start + i, target] = max(lanes_of(p.weights)[i], LEAST_CURVATURE)
            lanes_of(p.psi)[i] /= curvature[start + i, target]
        for i in range(p.rank):
            p.step[i] = -p.coef[i]
        subtract_product(p.psi, p.basis, p.step, p.rank, p.length, p.scratch)
        for i in range(p.length):
            p.scratch[i] = p.scratch[i] / self.roots[i]  # 0 / 0 where not in use
        for i in range(count):
            y[start + i, target] = lanes_of(p.scratch)[i]
