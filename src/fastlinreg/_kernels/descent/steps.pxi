# The steps of plain and conjugate descent, on any quadratics.
#
# The intercept is carried as the *level*, the mean residual, which adds level^2 / 2 to the
# cost. Costs are reported as what each step takes off, which never cancels.

from libc.math cimport sin

cdef enum:
    POWER_STEPS = 30
    MOST_RESTARTS = 8
    FEWEST_UNCHECKED = 16  # steps; fewer do not repay its set-up
    MOST_UNCHECKED = 1024


@cython.final
cdef class Descent:
    """Runs, each from its row of ``points`` (runs, terms). Both are updated in place.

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
    cdef Py_ssize_t occupant[LANES]
    cdef LaneState* state  # in the arena, so that no vector straddles cache lines
    cdef vec* point
    cdef vec* precond
    cdef vec* offset
    cdef vec* grad
    cdef vec* move
    cdef vec* product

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
        if history is None and isinstance(quadratics, MatrixQuadratics) and 0 < n <= MAX_UNROLLED:
            self.small_quadratics = quadratics
            self.unchecked = <Unchecked*>quadratics.zeros(sizeof(Unchecked) // sizeof(vec))

    cdef void start_run(self, int lane, Py_ssize_t index) noexcept nogil:
        cdef Run* run = &self.runs[index]
        cdef LaneState* state = self.state
        self.occupant[lane] = index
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
        """Fill the lanes with runs from ``first`` on, and return a bit for each one taken."""
        cdef int lane, count = min(self.quadratics.n_at_once, self.runs.shape[0] - first)
        for lane in range(count):
            self.start_run(lane, first + lane)
        return (1 << count) - 1

    cdef void end_run(self, int lane, vec grad_max) noexcept nogil:
        cdef Py_ssize_t index = self.occupant[lane]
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
        self.work += self.quadratics.product_work + 10 * self.quadratics.n_vectors + 30
        if self.work > 2e7:
            with gil:
                self.report(self.unreported)
            self.work = self.unreported = 0
        return 0

    cdef inline void record(self, int lanes) noexcept nogil:
        """Note the step that these lanes have just taken."""
        cdef int lane
        if self.keeps_history:
            for lane in range(self.quadratics.n_at_once):
                if lanes >> lane & 1:
                    self.history[
                        self.runs[self.occupant[lane]].history_row,
                        <Py_ssize_t>lanes_of(&self.state.steps)[lane],
                    ] = lanes_of(&self.state.fall)[lane]

    cdef inline mask spent(self) noexcept nogil:
        """The lanes that must stop, whatever their gradient."""
        cdef LaneState* s = self.state
        return (
            at_most(splat(self.max_steps), s.steps)
            | ~at_most(splat(0), s.rise_left)
            | (at_most(s.fall, s.least_fall) & at_most(-s.noise, s.fall))
        )

    cdef inline vec grad_max(self) noexcept nogil:
        cdef vec most = absolute(self.state.level)
        cdef Py_ssize_t j
        for j in range(self.quadratics.n_vectors):
            most = larger(most, absolute(self.grad[j]))
        return self.quadratics.greatest(most)

    def plain(self):
        """Step by the rate times the gradient. A run that stops gives its lane to the next."""
        cdef Py_ssize_t waiting = self.quadratics.n_at_once
        cdef int lane, stopped, taken, n_taken
        cdef int64_t until_unchecked
        cdef vec grad_max, earlier_fall
        with nogil:
            taken = self.start_runs(0)
            n_taken = min(waiting, self.runs.shape[0])
            while taken:
                self.quadratics.gradient(self.point, self.grad)
                grad_max, earlier_fall = self.grad_max(), self.state.fall
                until_unchecked = 2 if self.unchecked else -1  # two falls tell how far it may go
                while True:
                    stopped = taken & lane_bits(at_most(grad_max, self.state.tol) | self.spent())
                    if stopped:
                        break
                    if until_unchecked == 0:
                        until_unchecked = self.try_unchecked(
                            taken, n_taken, earlier_fall, &grad_max
                        )
                        continue
                    until_unchecked -= 1
                    earlier_fall = self.state.fall
                    self.plain_step(&grad_max)
                    self.record(taken)
                    self.unreported += n_taken
                    self.report_steps()
                for lane in range(self.quadratics.n_at_once):
                    if stopped >> lane & 1:
                        self.end_run(lane, grad_max)
                        if waiting < self.runs.shape[0]:
                            self.start_run(lane, waiting)
                            waiting += 1
                        else:
                            taken ^= 1 << lane
                            n_taken -= 1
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
        cdef vec back = -s.rate, level = s.level, lift = splat(0), rise, most, step
        cdef Py_ssize_t j, n = self.quadratics.n_vectors
        for j in range(n):
            step = back * precond[j] * fmadd(offset[j], level, before[j])
            move[j] = step
            point[j] = point[j] + step
            lift = fmadd(offset[j], step, lift)
        step = back * s.level_precond * level
        s.moved = s.moved + step
        lift = self.quadratics.total(lift) + step
        # The level can shrink for ever, and subnormal numbers are slow.
        s.level = masked(~less(absolute(level + lift), splat(1e-120)), level + lift)

        self.quadratics.gradient(point, after)
        self.grad, self.product = after, before
        rise, most = splat(0), absolute(s.level)
        for j in range(n):
            rise = fmadd(move[j], before[j] + after[j], rise)
            most = larger(most, absolute(after[j]))
        s.fall = splat(-0.5) * fmadd(lift, level + s.level, self.quadratics.total(rise))
        s.rise_left = s.rise_left + s.fall
        s.steps = s.steps + splat(1)
        grad_max[0] = self.quadratics.greatest(most)
        return 0

    cdef int64_t try_unchecked(
        self, int taken, int n_taken, vec earlier_fall, vec* grad_max
    ) except -1 nogil:
        """Take many steps and measure only the last, unless a run may have had to stop among them.

        The cost is convex in the number of steps. So if the last fall is too large for any stop,
        so were all before it. Returns how many measured steps to take before the next try.
        """
        cdef LaneState* s = self.state
        cdef LaneState before = s[0]
        cdef vec start[MAX_UNROLLED]
        cdef Py_ssize_t n = self.quadratics.n_terms
        cdef int64_t steps = MOST_UNCHECKED
        cdef int lane
        cdef vec floor = splat(2) * fall_at_tol(s, self.precond, self.offset, n)  # 2 for rounding
        floor = larger(s.least_fall, blend(less(s.tol, splat(0)), -s.noise, floor))
        for lane in range(LANES):
            if taken >> lane & 1:
                steps = min(steps, self.max_steps - <int64_t>lanes_of(&s.steps)[lane])
        steps = steps_above(floor, s.fall, earlier_fall, taken, steps)
        if steps < FEWEST_UNCHECKED:
            return FEWEST_UNCHECKED

        memcpy(start, self.point, n * sizeof(vec))
        self.step_unchecked(steps - 1)
        self.plain_step(grad_max)
        if taken & ~lane_bits(less(floor, s.fall) & at_most(splat(0), s.rise_left)):
            s[0] = before
            memcpy(self.point, start, n * sizeof(vec))
            self.quadratics.gradient(self.point, self.grad)
            grad_max[0] = self.grad_max()
            return steps
        self.unreported += steps * n_taken
        self.work += steps * self.quadratics.product_work
        return 1

    cdef inline int step_unchecked(self, int64_t steps) except -1 nogil:
        """Take steps as unchecked_steps.pxi describes, and update all but the last fall."""
        cdef LaneState* s = self.state
        cdef Unchecked* unchecked = self.unchecked
        cdef vec roots[MAX_UNROLLED]
        cdef vec back, rise
        cdef int i, j, n = <int>self.quadratics.n_terms
        for i in range(n):
            roots[i] = square_root(self.precond[i])
            back = -s.rate * roots[i]
            unchecked.first_step[i] = back * self.grad[i]
            unchecked.offsets[i] = roots[i] * self.offset[i]
            for j in range(i + 1):
                unchecked.matrix[triangle(i) + j] = fmadd(
                    back * roots[j], load(self.small_quadratics.entry(i, j)), splat(i == j)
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
        """Step to the lowest point along conjugate directions.

        The gradient is updated rather than computed, so a run ends only once a fresh one agrees.
        The grad_max that it reports leaves out what rounding the point would explain.
        """
        cdef Py_ssize_t first = 0
        cdef int lane, restart, taken
        cdef mask going
        cdef vec grad_max
        with nogil:
            while first < self.runs.shape[0]:
                taken = self.start_runs(first)
                going = ~no_lanes()
                for restart in range(MOST_RESTARTS + 1):
                    self.quadratics.gradient(self.point, self.grad)
                    grad_max = self.grad_max() - splat(8) * self.rounding()
                    going = going & ~at_most(grad_max, self.state.tol) & ~self.spent()
                    if restart == MOST_RESTARTS or not taken & lane_bits(going):
                        break
                    self.conjugate_steps(taken, going)
                for lane in range(self.quadratics.n_at_once):
                    if taken >> lane & 1:
                        self.end_run(lane, grad_max)
                first += self.quadratics.n_at_once
                self.report_steps()

    cdef inline vec rounding(self) noexcept nogil:
        """The most that rounding the point can do to a coordinate of the gradient."""
        cdef vec size = splat(0)
        cdef Py_ssize_t j
        for j in range(self.quadratics.n_vectors):
            size = size + absolute(self.point[j])
        return self.quadratics.total(size) * splat(1.2e-16)

    cdef int conjugate_steps(self, int taken, mask going) except -1 nogil:
        cdef LaneState* s = self.state
        cdef vec power, last_power = splat(0), carry, curvature, length
        cdef Py_ssize_t j, n = self.quadratics.n_vectors
        cdef int lane, moved
        memset(self.move, 0, n * sizeof(vec))
        while taken & lane_bits(going):
            power = splat(0)
            for j in range(n):
                power = fmadd(self.precond[j] * self.grad[j], self.grad[j], power)
            power = self.quadratics.total(power)
            carry = masked(less(splat(0), last_power), power / last_power)
            last_power = power
            for j in range(n):
                self.move[j] = masked(going, carry * self.move[j] - self.precond[j] * self.grad[j])
            self.quadratics.hessian_times(self.move, self.product, &curvature)
            length = masked(less(splat(0), curvature), power / curvature)
            for j in range(n):
                self.point[j] = fmadd(length, self.move[j], self.point[j])
                self.grad[j] = fmadd(length, self.product[j], self.grad[j])
            # The level is independent of the rest, so the first step settles it.
            s.fall = blend(going, splat(0.5) * fmadd(length, power, s.level * s.level), s.fall)
            s.level = masked(~going, s.level)
            s.steps = s.steps + masked(going, splat(1))
            moved = taken & lane_bits(going)
            self.record(moved)
            for lane in range(self.quadratics.n_at_once):
                self.unreported += moved >> lane & 1
            going = going & less(splat(0), curvature) & ~self.spent()
            going = going & less(s.tol + self.rounding(), self.grad_max())
            self.report_steps()
        return 0

    def curvatures(self):
        """The largest curvature in the units of each run's steps, by the power method.

        Plain descent converges at any rate under twice its inverse. The estimate is too low by
        half only if the start misses the stiffest direction to one part in 2^POWER_STEPS.
        """
        found = np.empty(self.runs.shape[0])
        cdef double[::1] out = found
        cdef const double[::1] start = 0.3 + np.sin(
            np.arange(1.0, self.quadratics.n_terms + 1) ** 2
        )
        cdef Py_ssize_t first = 0, j
        cdef int lane, _step, taken
        cdef vec lead, largest
        with nogil:
            while first < self.runs.shape[0]:
                taken = self.start_runs(first)
                for lane in range(self.quadratics.n_at_once if self.quadratics.n_terms else 0):
                    self.quadratics.put(self.grad, lane, &start[0], sizeof(double))
                for j in range(self.quadratics.n_vectors):
                    self.precond[j] = square_root(self.precond[j])
                lead = splat(sin(1))
                for _step in range(POWER_STEPS):
                    self.stretch(&lead, &largest)
                    self.report_steps()
                for lane in range(self.quadratics.n_at_once):
                    if taken >> lane & 1:
                        out[first + lane] = lanes_of(&largest)[lane]
                first += self.quadratics.n_at_once
        return found

    cdef inline int stretch(self, vec* lead, vec* norm) except -1 nogil:
        """Multiply (lead, grad) by the Hessian of (intercept, terms), and make its norm 1."""
        cdef vec level = splat(0), squares = splat(0), root = square_root(self.state.level_precond)
        cdef vec shrink
        cdef Py_ssize_t j, n = self.quadratics.n_vectors
        for j in range(n):
            self.move[j] = self.precond[j] * self.grad[j]
            level = fmadd(self.offset[j], self.move[j], level)
        level = fmadd(root, lead[0], self.quadratics.total(level))
        self.quadratics.hessian_times(self.move, self.product, norm)
        for j in range(n):
            self.grad[j] = self.precond[j] * fmadd(self.offset[j], level, self.product[j])
            squares = fmadd(self.grad[j], self.grad[j], squares)
        level = root * level
        norm[0] = square_root(fmadd(level, level, self.quadratics.total(squares)))
        shrink = masked(less(splat(0), norm[0]), splat(1) / norm[0])
        lead[0] = level * shrink
        for j in range(n):
            self.grad[j] = self.grad[j] * shrink
        return 0
