# The update loops of plain and conjugate gradient descent.
#
# Both minimise cost = p'Hp / 2 - b'p + level^2 / 2. The *point* p holds the standardised
# coefficients. The *level* is the mean residual, which takes the place of the intercept. The
# gradient is g = Hp - b. One plain step, in `plain_step`, is
#
#     move   = -rate * precond * (g + offset * level)
#     p     += move
#     level += offset . move - rate * level_precond * level
#
# This is the textbook's `theta -= rate / m * Z'(Z theta - y)` in other units, which
# _solvers/descent/standardisation.py derives. `conjugate_steps` is the preconditioned method of
# Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems".
#
# The loops never evaluate the cost. They compute its *fall* in each step, which for a quadratic is
# exactly -move . (g before + g after) / 2. Unlike a difference of two costs, that does not cancel.
#
# A *run* is one problem's descent at one rate. Runs are batched: a `vec` (../vec.pxi) is a SIMD
# vector, and each of its *lanes* holds a different run, so one instruction updates them all. A
# large problem fills the lanes with its own coordinates instead. quadratics.pxi defines both
# layouts and supplies H and b. runs.pxi defines `Run` and `LaneState`. An int named `active` has a
# bit set for each lane that holds a run.

from libc.math cimport sin

cdef enum:
    POWER_STEPS = 30  # of the power method, which finds the automatic learning rate
    MAX_RESTARTS = 8  # of a conjugate descent whose updated gradient has drifted from the true one
    MIN_UNCHECKED = 16  # fewer unchecked steps would not repay their preparation
    MAX_UNCHECKED = 1024  # limits the steps that a failed attempt must take again
    WORK_PER_REPORT = 20_000_000  # vector operations, which take a few hundredths of a second

cdef double TINY_LEVEL = 1e-120  # a smaller level becomes 0, before it is subnormal and so slow
cdef double UNIT_ROUNDOFF = 1.2e-16  # 2**-53, rounded up

max_unchecked_terms = MAX_UNROLLED  # benchmarks set this to 0, to measure what those steps gain


@cython.final
cdef class Descent:
    """A batch of runs. Each starts from its row of ``points``, which has shape (runs, terms).

    The methods update ``runs`` and ``points`` in place, so a later batch can resume them.

    ``preconds`` and ``offsets`` are (problems, terms). Step k of a run writes its fall to
    ``history[history_row, k]``, if there is a history. ``report(steps)`` is called every few
    hundredths of a second with the steps taken since, and may raise.
    """

    cdef Quadratics quadratics
    cdef MatrixQuadratics small_quadratics  # the same, if runs may take unchecked steps
    cdef Unchecked* unchecked
    cdef const double[:, :] preconds, offsets
    cdef Run[::1] runs
    cdef double[:, :] points
    cdef double[:, ::1] history
    cdef bint keeps_history
    cdef int64_t max_steps, unreported
    cdef object report
    cdef double work
    cdef Py_ssize_t run_in_lane[LANES]
    cdef LaneState* state  # in the arena, so that no vector straddles cache lines
    cdef vec* point
    cdef vec* precond
    cdef vec* offset
    cdef vec* grad
    cdef vec* move  # the last step, or the conjugate direction
    cdef vec* product  # H times that direction, or room for the next gradient

    def __init__(
        self,
        Quadratics quadratics not None,
        const double[:, :] preconds not None,
        const double[:, :] offsets not None,
        Run[::1] runs not None,
        double[:, :] points not None,
        double[:, ::1] history,
        int64_t max_steps,
        report,
    ):
        cdef Py_ssize_t i, n = quadratics.n_terms
        self.keeps_history = history is not None
        if not (
            preconds.shape[0] == offsets.shape[0] == quadratics.count
            and preconds.shape[1] == offsets.shape[1] == points.shape[1] == n
            and points.shape[0] == runs.shape[0]
            and (history is None or history.shape[1] > max_steps)
        ):
            raise ValueError("the arrays of a descent do not match its quadratics")
        for i in range(runs.shape[0]):
            if not (
                0 <= runs[i].problem < quadratics.count
                and runs[i].steps >= 0
                and (history is None or 0 <= runs[i].history_row < history.shape[0])
            ):
                raise ValueError("a run lies outside its quadratics or its history")
        self.quadratics, self.preconds, self.offsets = quadratics, preconds, offsets
        self.runs, self.points, self.history = runs, points, history
        self.max_steps, self.report = max_steps, report
        self.state = <LaneState*>quadratics.zeros(sizeof(LaneState) // sizeof(vec))
        n = quadratics.n_vectors
        self.point, self.precond, self.offset = (
            quadratics.zeros(n), quadratics.zeros(n), quadratics.zeros(n)
        )
        self.grad, self.move, self.product = (
            quadratics.zeros(n), quadratics.zeros(n), quadratics.zeros(n)
        )
        n = quadratics.n_terms
        cdef bint is_small = 0 < n <= min(max_unchecked_terms, MAX_UNROLLED)
        if history is None and is_small and isinstance(quadratics, MatrixQuadratics):
            self.small_quadratics = quadratics
            self.unchecked = <Unchecked*>quadratics.zeros(sizeof(Unchecked) // sizeof(vec))

    cdef void start_run(self, int lane, Py_ssize_t index) noexcept nogil:
        """Load a run and its problem into a lane."""
        cdef Run* run = &self.runs[index]
        cdef LaneState* state = self.state
        self.run_in_lane[lane] = index
        self.quadratics.load_problem(lane, run.problem)
        if self.quadratics.n_terms:
            self.quadratics.put(self.point, lane, &self.points[index, 0], self.points.strides[1])
            self.quadratics.put(
                self.precond, lane, &self.preconds[run.problem, 0], self.preconds.strides[1]
            )
            self.quadratics.put(
                self.offset, lane, &self.offsets[run.problem, 0], self.offsets.strides[1]
            )
        self.quadratics.put_scalar(&state.steps, lane, run.steps)
        self.quadratics.put_scalar(&state.rate, lane, run.rate)
        self.quadratics.put_scalar(&state.level_precond, lane, run.level_precond)
        self.quadratics.put_scalar(&state.level, lane, run.level)
        self.quadratics.put_scalar(&state.moved, lane, run.moved)
        self.quadratics.put_scalar(&state.tol, lane, run.tol)
        self.quadratics.put_scalar(&state.least_fall, lane, run.least_fall)
        self.quadratics.put_scalar(&state.noise, lane, run.noise)
        self.quadratics.put_scalar(&state.rise_left, lane, run.rise_left)
        self.quadratics.put_scalar(&state.fall, lane, run.fall)

    cdef int start_runs(self, Py_ssize_t first) noexcept nogil:
        """Fill the lanes with runs from ``first`` on, and return a bit for each filled lane."""
        cdef int lane, count = min(self.quadratics.n_at_once, self.runs.shape[0] - first)
        for lane in range(count):
            self.start_run(lane, first + lane)
        return (1 << count) - 1

    cdef void end_run(self, int lane, vec grad_max) noexcept nogil:
        """Copy a lane's point and state back to its run."""
        cdef Py_ssize_t index = self.run_in_lane[lane]
        cdef Run* run = &self.runs[index]
        if self.quadratics.n_terms:
            self.quadratics.get(self.point, lane, &self.points[index, 0], self.points.strides[1])
        run.steps = <int64_t>lanes_of(&self.state.steps)[lane]
        run.level = lanes_of(&self.state.level)[lane]
        run.moved = lanes_of(&self.state.moved)[lane]
        run.rise_left = lanes_of(&self.state.rise_left)[lane]
        run.fall = lanes_of(&self.state.fall)[lane]
        run.grad_max = lanes_of(&grad_max)[lane]

    cdef inline int report_steps(self) except -1 nogil:
        """Count one step's work. Now and then report progress, which lets Ctrl-C through."""
        self.work += self.quadratics.product_work + 10 * self.quadratics.n_vectors + 30
        if self.work > WORK_PER_REPORT:
            with gil:
                self.report(self.unreported)
            self.work = self.unreported = 0
        return 0

    cdef inline void record(self, int lanes) noexcept nogil:
        """Write the last step's fall to the history, for each lane whose bit is set."""
        cdef int lane
        if self.keeps_history:
            for lane in range(self.quadratics.n_at_once):
                if lanes >> lane & 1:
                    self.history[
                        self.runs[self.run_in_lane[lane]].history_row,
                        <Py_ssize_t>lanes_of(&self.state.steps)[lane],
                    ] = lanes_of(&self.state.fall)[lane]

    cdef inline mask must_stop(self) noexcept nogil:
        """Flag the runs that are out of steps, have diverged, or have passed the cost's test."""
        cdef LaneState* s = self.state
        return (
            at_most(splat(self.max_steps), s.steps)
            | ~at_most(splat(0), s.rise_left)
            | (at_most(s.fall, s.least_fall) & at_most(-s.noise, s.fall))
        )

    cdef inline vec grad_max(self) noexcept nogil:
        """Return the gradient's largest coordinate. The level is its own gradient."""
        cdef vec most = absolute(self.state.level)
        cdef Py_ssize_t j
        for j in range(self.quadratics.n_vectors):
            most = larger(most, absolute(self.grad[j]))
        return self.quadratics.greatest(most)

    def plain(self):
        """Take plain steps until every run has stopped.

        All lanes step together. When a run stops, the next waiting run takes over its lane.
        """
        cdef Py_ssize_t waiting = self.quadratics.n_at_once
        cdef int lane, stopped, active, n_active
        cdef int64_t until_unchecked
        cdef vec grad_max, earlier_fall
        with nogil:
            active = self.start_runs(0)
            n_active = min(waiting, self.runs.shape[0])
            while active:
                self.quadratics.gradient(self.point, self.grad)
                grad_max, earlier_fall = self.grad_max(), self.state.fall
                # Unchecked steps need two measured falls, to predict how far they may go.
                until_unchecked = 2 if self.unchecked else -1
                while True:
                    stopped = active & lane_bits(
                        at_most(grad_max, self.state.tol) | self.must_stop()
                    )
                    if stopped:
                        break
                    if until_unchecked == 0:
                        until_unchecked = self.try_unchecked(
                            active, n_active, earlier_fall, &grad_max
                        )
                        continue
                    until_unchecked -= 1
                    earlier_fall = self.state.fall
                    self.plain_step(&grad_max)
                    self.record(active)
                    self.unreported += n_active
                    self.report_steps()
                for lane in range(self.quadratics.n_at_once):
                    if stopped >> lane & 1:
                        self.end_run(lane, grad_max)
                        if waiting < self.runs.shape[0]:
                            self.start_run(lane, waiting)
                            waiting += 1
                        else:
                            active ^= 1 << lane
                            n_active -= 1
                self.report_steps()

    cdef inline int plain_step(self, vec* grad_max) except -1 nogil:
        """Take one step in every lane, and find the new gradient's largest coordinate."""
        cdef LaneState* s = self.state
        cdef vec* point = self.point
        cdef vec* before = self.grad
        cdef vec* after = self.product
        cdef vec* move = self.move
        cdef const vec* precond = self.precond
        cdef const vec* offset = self.offset
        cdef vec minus_rate = -s.rate, level = s.level, level_move = splat(0), rise, most, step
        cdef Py_ssize_t j, n = self.quadratics.n_vectors

        # Move the coefficients against their gradient.
        for j in range(n):
            step = minus_rate * precond[j] * fmadd(offset[j], level, before[j])
            move[j] = step
            point[j] = point[j] + step
            level_move = fmadd(offset[j], step, level_move)

        # Move the intercept. The level changes with it, and with any uncentred coefficient.
        step = minus_rate * s.level_precond * level
        s.moved = s.moved + step
        level_move = self.quadratics.total(level_move) + step
        s.level = level + level_move
        s.level = masked(~less(absolute(s.level), splat(TINY_LEVEL)), s.level)

        # Find the new gradient, and from the two gradients the fall of the cost.
        self.quadratics.gradient(point, after)
        self.grad, self.product = after, before
        rise, most = splat(0), absolute(s.level)
        for j in range(n):
            rise = fmadd(move[j], before[j] + after[j], rise)
            most = larger(most, absolute(after[j]))
        s.fall = splat(-0.5) * fmadd(level_move, level + s.level, self.quadratics.total(rise))
        s.rise_left = s.rise_left + s.fall
        s.steps = s.steps + splat(1)
        grad_max[0] = self.quadratics.greatest(most)
        return 0

    cdef int64_t try_unchecked(
        self, int active, int n_active, vec earlier_fall, vec* grad_max
    ) except -1 nogil:
        """Take many steps and measure only the last. Undo them if a run may have stopped sooner.

        The cost is convex in the number of steps, so the falls only shrink. If the last fall is
        above the `floor` at which a run could stop, so were all the falls before it.
        Return how many measured steps to take before the next attempt.
        """
        cdef LaneState* s = self.state
        cdef LaneState before = s[0]
        cdef vec start[MAX_UNROLLED]
        cdef Py_ssize_t n = self.quadratics.n_terms
        cdef int64_t steps = MAX_UNCHECKED
        cdef int lane
        cdef vec floor = splat(2) * fall_at_tol(s, self.precond, self.offset, n)  # 2 for rounding
        floor = larger(s.least_fall, blend(less(s.tol, splat(0)), -s.noise, floor))
        for lane in range(LANES):
            if active >> lane & 1:
                steps = min(steps, self.max_steps - <int64_t>lanes_of(&s.steps)[lane])
        steps = steps_above(floor, s.fall, earlier_fall, active, steps)
        if steps < MIN_UNCHECKED:
            return MIN_UNCHECKED

        memcpy(start, self.point, n * sizeof(vec))
        self.step_unchecked(steps - 1)
        self.plain_step(grad_max)
        if active & ~lane_bits(less(floor, s.fall) & at_most(splat(0), s.rise_left)):
            s[0] = before
            memcpy(self.point, start, n * sizeof(vec))
            self.quadratics.gradient(self.point, self.grad)
            grad_max[0] = self.grad_max()
            return steps
        self.unreported += steps * n_active
        self.work += steps * self.quadratics.product_work
        return 1

    cdef inline int step_unchecked(self, int64_t steps) except -1 nogil:
        """Take steps as unchecked_steps.pxi describes, and update all but the last fall."""
        cdef LaneState* s = self.state
        cdef Unchecked* unchecked = self.unchecked
        cdef vec roots[MAX_UNROLLED]
        cdef vec minus_rate, rise
        cdef int i, j, n = <int>self.quadratics.n_terms
        for i in range(n):
            roots[i] = square_root(self.precond[i])
            minus_rate = -s.rate * roots[i]
            unchecked.first_step[i] = minus_rate * self.grad[i]
            unchecked.offsets[i] = roots[i] * self.offset[i]
            for j in range(i + 1):
                unchecked.matrix[triangle(i) + j] = fmadd(
                    minus_rate * roots[j], load(self.small_quadratics.entry(i, j)), splat(i == j)
                )
        unchecked.rate, unchecked.level_rate = s.rate, s.rate * s.level_precond
        unchecked.level, unchecked.moved = s.level, s.moved
        take_unchecked_steps(unchecked, n, steps)

        for i in range(n):
            self.move[i] = roots[i] * unchecked.total[i]
            self.point[i] = self.point[i] + self.move[i]
        self.quadratics.gradient(self.point, self.product)
        rise = (unchecked.level - s.level) * (unchecked.level + s.level)
        for i in range(n):
            rise = fmadd(self.move[i], self.grad[i] + self.product[i], rise)
        self.grad, self.product = self.product, self.grad
        s.level, s.moved = unchecked.level, unchecked.moved
        s.rise_left = s.rise_left - splat(0.5) * rise
        s.steps = s.steps + splat(steps)
        return 0

    def conjugate(self):
        """Take conjugate steps until every run has stopped, one set of lanes at a time.

        The steps update the gradient without computing it afresh, so it can drift. A run ends only
        when a fresh gradient is small too, and otherwise restarts. The ``grad_max`` that is
        reported leaves out what the rounding of the point would explain.
        """
        cdef Py_ssize_t first = 0
        cdef int lane, restart, active
        cdef mask going
        cdef vec grad_max
        with nogil:
            while first < self.runs.shape[0]:
                active = self.start_runs(first)
                going = ~no_lanes()
                for restart in range(MAX_RESTARTS + 1):
                    self.quadratics.gradient(self.point, self.grad)
                    grad_max = self.grad_max() - splat(8) * self.rounding()
                    going = going & ~at_most(grad_max, self.state.tol) & ~self.must_stop()
                    if restart == MAX_RESTARTS or not active & lane_bits(going):
                        break
                    self.conjugate_steps(active, going)
                for lane in range(self.quadratics.n_at_once):
                    if active >> lane & 1:
                        self.end_run(lane, grad_max)
                first += self.quadratics.n_at_once
                self.report_steps()

    cdef inline vec rounding(self) noexcept nogil:
        """Bound the change in a coordinate of the gradient that rounding the point can cause."""
        cdef vec size = splat(0)
        cdef Py_ssize_t j
        for j in range(self.quadratics.n_vectors):
            size = size + absolute(self.point[j])
        return self.quadratics.total(size) * splat(UNIT_ROUNDOFF)

    cdef int conjugate_steps(self, int active, mask going) except -1 nogil:
        """Step the lanes that are `going`, until each one's updated gradient is small."""
        cdef LaneState* s = self.state
        cdef vec norm, last_norm = splat(0), beta, curvature, length
        cdef Py_ssize_t j, n = self.quadratics.n_vectors
        cdef int lane, moved
        memset(self.move, 0, n * sizeof(vec))
        while active & lane_bits(going):
            # The new direction is -precond * g, plus beta times the last direction.
            norm = splat(0)  # g' precond g
            for j in range(n):
                norm = fmadd(self.precond[j] * self.grad[j], self.grad[j], norm)
            norm = self.quadratics.total(norm)
            beta = masked(less(splat(0), last_norm), norm / last_norm)
            last_norm = norm
            for j in range(n):
                self.move[j] = masked(going, beta * self.move[j] - self.precond[j] * self.grad[j])

            # Go to the lowest point along that direction.
            self.quadratics.hessian_times(self.move, self.product, &curvature)
            length = masked(less(splat(0), curvature), norm / curvature)
            for j in range(n):
                self.point[j] = fmadd(length, self.move[j], self.point[j])
                self.grad[j] = fmadd(length, self.product[j], self.grad[j])
            # The level is independent of the rest, so the first step settles it.
            s.fall = blend(going, splat(0.5) * fmadd(length, norm, s.level * s.level), s.fall)
            s.level = masked(~going, s.level)
            s.steps = s.steps + masked(going, splat(1))
            moved = active & lane_bits(going)
            self.record(moved)
            for lane in range(self.quadratics.n_at_once):
                self.unreported += moved >> lane & 1
            going = going & less(splat(0), curvature) & ~self.must_stop()
            going = going & less(s.tol + self.rounding(), self.grad_max())
            self.report_steps()
        return 0

    def curvatures(self):
        """Return the largest eigenvalue of each run's preconditioned Hessian, by the power method.

        Plain descent converges at any rate under twice its inverse. The estimate is under half
        the truth only if the start has less than about 2**-POWER_STEPS of the top eigenvector.
        """
        found = np.empty(self.runs.shape[0])
        cdef double[::1] out = found
        # The start is irregular, so that no structure in the data makes it miss an eigenvector.
        cdef const double[::1] start = 0.3 + np.sin(
            np.arange(1.0, self.quadratics.n_terms + 1) ** 2
        )
        cdef Py_ssize_t first = 0, j
        cdef int lane, _step, active
        cdef vec intercept, largest
        with nogil:
            while first < self.runs.shape[0]:
                active = self.start_runs(first)
                for lane in range(self.quadratics.n_at_once if self.quadratics.n_terms else 0):
                    self.quadratics.put(self.grad, lane, &start[0], sizeof(double))
                for j in range(self.quadratics.n_vectors):
                    self.precond[j] = square_root(self.precond[j])
                intercept = splat(sin(1))
                for _step in range(POWER_STEPS):
                    self.power_step(&intercept, &largest)
                    self.report_steps()
                for lane in range(self.quadratics.n_at_once):
                    if active >> lane & 1:
                        out[first + lane] = lanes_of(&largest)[lane]
                first += self.quadratics.n_at_once
        return found

    cdef inline int power_step(self, vec* intercept, vec* norm) except -1 nogil:
        """Multiply the vector [intercept, self.grad] by the Hessian, and scale it to length 1.

        `norm` receives the product's length. Here self.precond holds the preconditioner's roots.
        """
        cdef vec level = splat(0), squares = splat(0), root = square_root(self.state.level_precond)
        cdef vec shrink
        cdef Py_ssize_t j, n = self.quadratics.n_vectors
        for j in range(n):
            self.move[j] = self.precond[j] * self.grad[j]
            level = fmadd(self.offset[j], self.move[j], level)
        level = fmadd(root, intercept[0], self.quadratics.total(level))
        self.quadratics.hessian_times(self.move, self.product, norm)
        for j in range(n):
            self.grad[j] = self.precond[j] * fmadd(self.offset[j], level, self.product[j])
            squares = fmadd(self.grad[j], self.grad[j], squares)
        level = root * level
        norm[0] = square_root(fmadd(level, level, self.quadratics.total(squares)))
        shrink = masked(less(splat(0), norm[0]), splat(1) / norm[0])
        intercept[0] = level * shrink
        for j in range(n):
            self.grad[j] = self.grad[j] * shrink
        return 0
