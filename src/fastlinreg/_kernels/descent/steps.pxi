# The steps of plain and conjugate descent, on any bowls.
#
# The intercept is carried as the *level*, the mean residual, which adds level^2 / 2 to the
# cost. Costs are reported as what each step takes off, which never cancels.

from libc.math cimport sin

cdef enum:
    POWER_STEPS = 30
    MOST_RESTARTS = 8
    SHORTEST_COAST = 16  # steps; fewer do not repay its set-up
    LONGEST_COAST = 1024


@cython.final
cdef class Descent:
    """Runs on bowls, each from its row of ``points`` (runs, terms). Both are updated in place.

    ``gains`` and ``offsets`` are (problems, terms). Step k of a run writes its fall to
    ``history[history_row, k]``, if there is a history. ``report(steps)`` is called every few
    hundredths of a second with the steps taken since, and may raise.
    """

    cdef Bowls bowls
    cdef MatrixBowls small_bowls  # the same, if runs may coast on them
    cdef Coast* coast
    cdef const double[:, :] gains, offsets
    cdef Run[::1] runs
    cdef double[:, :] points
    cdef double[:, ::1] history
    cdef bint keeps_history
    cdef int64_t max_steps, unreported
    cdef object report
    cdef double work
    cdef Py_ssize_t occupant[LANES]
    cdef Seated* seated  # in the arena, so that no vector straddles cache lines
    cdef vec* point
    cdef vec* gain
    cdef vec* offset
    cdef vec* slope
    cdef vec* move
    cdef vec* product

    def __init__(
        self,
        Bowls bowls not None,
        const double[:, :] gains not None,
        const double[:, :] offsets not None,
        Run[::1] runs not None,
        double[:, :] points not None,
        double[:, ::1] history,
        int64_t max_steps,
        report,
    ):
        cdef Py_ssize_t i, n = bowls.n_terms
        self.keeps_history = history is not None
        if not (
            gains.shape[0] == offsets.shape[0] == bowls.count
            and gains.shape[1] == offsets.shape[1] == points.shape[1] == n
            and points.shape[0] == runs.shape[0]
            and (history is None or history.shape[1] > max_steps)
        ):
            raise ValueError("the arrays of a descent do not match its bowls")
        for i in range(runs.shape[0]):
            if not (
                0 <= runs[i].problem < bowls.count
                and runs[i].steps >= 0
                and (history is None or 0 <= runs[i].history_row < history.shape[0])
            ):
                raise ValueError("a run lies outside its bowls or its history")
        self.bowls, self.gains, self.offsets = bowls, gains, offsets
        self.runs, self.points, self.history = runs, points, history
        self.max_steps, self.report = max_steps, report
        self.seated = <Seated*>bowls.zeros(sizeof(Seated) // sizeof(vec))
        n = bowls.n_vectors
        self.point, self.gain, self.offset = bowls.zeros(n), bowls.zeros(n), bowls.zeros(n)
        self.slope, self.move, self.product = bowls.zeros(n), bowls.zeros(n), bowls.zeros(n)
        n = bowls.n_terms
        if history is None and isinstance(bowls, MatrixBowls) and 0 < n <= MOST_COASTING:
            self.small_bowls = bowls
            self.coast = <Coast*>bowls.zeros(sizeof(Coast) // sizeof(vec))

    cdef void sit(self, int seat, Py_ssize_t index) noexcept nogil:
        cdef Run* run = &self.runs[index]
        cdef Seated* seated = self.seated
        self.occupant[seat] = index
        self.bowls.seat(seat, run.problem)
        if self.bowls.n_terms:
            self.bowls.put(self.point, seat, &self.points[index, 0], self.points.strides[1])
            self.bowls.put(self.gain, seat, &self.gains[run.problem, 0], self.gains.strides[1])
            self.bowls.put(
                self.offset, seat, &self.offsets[run.problem, 0], self.offsets.strides[1]
            )
        self.bowls.put_scalar(&seated.steps, seat, run.steps)
        self.bowls.put_scalar(&seated.rate, seat, run.rate)
        self.bowls.put_scalar(&seated.level_gain, seat, run.level_gain)
        self.bowls.put_scalar(&seated.level, seat, run.level)
        self.bowls.put_scalar(&seated.travel, seat, run.travel)
        self.bowls.put_scalar(&seated.tol, seat, run.tol)
        self.bowls.put_scalar(&seated.least_fall, seat, run.least_fall)
        self.bowls.put_scalar(&seated.noise, seat, run.noise)
        self.bowls.put_scalar(&seated.headroom, seat, run.headroom)
        self.bowls.put_scalar(&seated.fall, seat, run.fall)

    cdef int sit_from(self, Py_ssize_t first) noexcept nogil:
        """Fill the seats with runs from ``first`` on, and return a bit for each one taken."""
        cdef int seat, count = min(self.bowls.n_seats, self.runs.shape[0] - first)
        for seat in range(count):
            self.sit(seat, first + seat)
        return (1 << count) - 1

    cdef void leave(self, int seat, vec steepness) noexcept nogil:
        cdef Py_ssize_t index = self.occupant[seat]
        cdef Run* run = &self.runs[index]
        if self.bowls.n_terms:
            self.bowls.get(self.point, seat, &self.points[index, 0], self.points.strides[1])
        run.steps = <int64_t>lanes_of(&self.seated.steps)[seat]
        run.level = lanes_of(&self.seated.level)[seat]
        run.travel = lanes_of(&self.seated.travel)[seat]
        run.headroom = lanes_of(&self.seated.headroom)[seat]
        run.fall = lanes_of(&self.seated.fall)[seat]
        run.steepness = lanes_of(&steepness)[seat]

    cdef inline int pulse(self) except -1 nogil:
        self.work += self.bowls.product_work + 10 * self.bowls.n_vectors + 30
        if self.work > 2e7:
            with gil:
                self.report(self.unreported)
            self.work = self.unreported = 0
        return 0

    cdef inline void record(self, int seats) noexcept nogil:
        """Note the step that these seats have just taken."""
        cdef int seat
        if self.keeps_history:
            for seat in range(self.bowls.n_seats):
                if seats >> seat & 1:
                    self.history[
                        self.runs[self.occupant[seat]].history_row,
                        <Py_ssize_t>lanes_of(&self.seated.steps)[seat],
                    ] = lanes_of(&self.seated.fall)[seat]

    cdef inline mask spent(self) noexcept nogil:
        """The lanes that must stop, whatever their gradient."""
        cdef Seated* s = self.seated
        return (
            at_most(splat(self.max_steps), s.steps)
            | ~at_most(splat(0), s.headroom)
            | (at_most(s.fall, s.least_fall) & at_most(-s.noise, s.fall))
        )

    cdef inline vec steepness(self) noexcept nogil:
        cdef vec most = absolute(self.seated.level)
        cdef Py_ssize_t j
        for j in range(self.bowls.n_vectors):
            most = larger(most, absolute(self.slope[j]))
        return self.bowls.greatest(most)

    def plain(self):
        """Step by the rate times the gradient. A run that stops gives its lane to the next."""
        cdef Py_ssize_t waiting = self.bowls.n_seats
        cdef int seat, stopped, taken, n_taken
        cdef int64_t until_coast
        cdef vec steepness, earlier_fall
        with nogil:
            taken = self.sit_from(0)
            n_taken = min(waiting, self.runs.shape[0])
            while taken:
                self.bowls.gradient(self.point, self.slope)
                steepness, earlier_fall = self.steepness(), self.seated.fall
                until_coast = 2 if self.coast else -1  # two falls tell how far it may go
                while True:
                    stopped = taken & lane_bits(at_most(steepness, self.seated.tol) | self.spent())
                    if stopped:
                        break
                    if until_coast == 0:
                        until_coast = self.try_coasting(taken, n_taken, earlier_fall, &steepness)
                        continue
                    until_coast -= 1
                    earlier_fall = self.seated.fall
                    self.plain_step(&steepness)
                    self.record(taken)
                    self.unreported += n_taken
                    self.pulse()
                for seat in range(self.bowls.n_seats):
                    if stopped >> seat & 1:
                        self.leave(seat, steepness)
                        if waiting < self.runs.shape[0]:
                            self.sit(seat, waiting)
                            waiting += 1
                        else:
                            taken ^= 1 << seat
                            n_taken -= 1
                self.pulse()

    cdef inline int plain_step(self, vec* steepness) except -1 nogil:
        """Take one step in every lane, and find the steepness where it ends."""
        cdef Seated* s = self.seated
        cdef vec* point = self.point
        cdef vec* before = self.slope
        cdef vec* after = self.product
        cdef vec* move = self.move
        cdef const vec* gain = self.gain
        cdef const vec* offset = self.offset
        cdef vec back = -s.rate, level = s.level, lift = splat(0), rise, most, step
        cdef Py_ssize_t j, n = self.bowls.n_vectors
        for j in range(n):
            step = back * gain[j] * fused(offset[j], level, before[j])
            move[j] = step
            point[j] = point[j] + step
            lift = fused(offset[j], step, lift)
        step = back * s.level_gain * level
        s.travel = s.travel + step
        lift = self.bowls.total(lift) + step
        # The level can shrink for ever, and subnormal numbers are slow.
        s.level = keep(~less(absolute(level + lift), splat(1e-120)), level + lift)

        self.bowls.gradient(point, after)
        self.slope, self.product = after, before
        rise, most = splat(0), absolute(s.level)
        for j in range(n):
            rise = fused(move[j], before[j] + after[j], rise)
            most = larger(most, absolute(after[j]))
        s.fall = splat(-0.5) * fused(lift, level + s.level, self.bowls.total(rise))
        s.headroom = s.headroom + s.fall
        s.steps = s.steps + splat(1)
        steepness[0] = self.bowls.greatest(most)
        return 0

    cdef int64_t try_coasting(
        self, int taken, int n_taken, vec earlier_fall, vec* steepness
    ) except -1 nogil:
        """Take many steps and measure only the last, unless a run may have had to stop among them.

        The cost is convex in the number of steps. So if the last fall is too large for any stop,
        so were all before it. Returns how many measured steps to take before the next try.
        """
        cdef Seated* s = self.seated
        cdef Seated before = s[0]
        cdef vec start[MOST_COASTING]
        cdef Py_ssize_t n = self.bowls.n_terms
        cdef int64_t steps = LONGEST_COAST
        cdef int seat
        cdef vec floor = splat(2) * fall_at_tol(s, self.gain, self.offset, n)  # 2 for rounding
        floor = larger(s.least_fall, choose(less(s.tol, splat(0)), -s.noise, floor))
        for seat in range(LANES):
            if taken >> seat & 1:
                steps = min(steps, self.max_steps - <int64_t>lanes_of(&s.steps)[seat])
        steps = steps_above(floor, s.fall, earlier_fall, taken, steps)
        if steps < SHORTEST_COAST:
            return SHORTEST_COAST

        memcpy(start, self.point, n * sizeof(vec))
        self.coast_for(steps - 1)
        self.plain_step(steepness)
        if taken & ~lane_bits(less(floor, s.fall) & at_most(splat(0), s.headroom)):
            s[0] = before
            memcpy(self.point, start, n * sizeof(vec))
            self.bowls.gradient(self.point, self.slope)
            steepness[0] = self.steepness()
            return steps
        self.unreported += steps * n_taken
        self.work += steps * self.bowls.product_work
        return 1

    cdef inline int coast_for(self, int64_t steps) except -1 nogil:
        """Take steps as coasting.pxi describes, and bring all but the last fall up to date."""
        cdef Seated* s = self.seated
        cdef Coast* coast = self.coast
        cdef vec roots[MOST_COASTING]
        cdef vec back, rise
        cdef int i, j, n = <int>self.bowls.n_terms
        for i in range(n):
            roots[i] = square_root(self.gain[i])
            back = -s.rate * roots[i]
            coast.push[i], coast.lean[i] = back * self.slope[i], roots[i] * self.offset[i]
            for j in range(i + 1):
                coast.matrix[triangle(i) + j] = fused(
                    back * roots[j], load(self.small_bowls.entry(i, j)), splat(i == j)
                )
        coast.rate, coast.level_rate = s.rate, s.rate * s.level_gain
        coast.level, coast.travel = s.level, s.travel
        take_coasting_steps(coast, n, steps)

        for i in range(n):
            self.move[i] = roots[i] * coast.way[i]
            self.point[i] = self.point[i] + self.move[i]
        self.bowls.gradient(self.point, self.product)
        rise = (coast.level - s.level) * (coast.level + s.level)
        for i in range(n):
            rise = fused(self.move[i], self.slope[i] + self.product[i], rise)
        self.slope, self.product = self.product, self.slope
        s.level, s.travel = coast.level, coast.travel
        s.headroom = s.headroom - splat(0.5) * rise
        s.steps = s.steps + splat(steps)
        return 0

    def conjugate(self):
        """Step to the lowest point along conjugate directions.

        The gradient is updated rather than computed, so a run ends only once a fresh one agrees.
        The steepness that it reports leaves out what rounding the point would explain.
        """
        cdef Py_ssize_t first = 0
        cdef int seat, restart, taken
        cdef mask going
        cdef vec steepness
        with nogil:
            while first < self.runs.shape[0]:
                taken = self.sit_from(first)
                going = ~no_lanes()
                for restart in range(MOST_RESTARTS + 1):
                    self.bowls.gradient(self.point, self.slope)
                    steepness = self.steepness() - splat(8) * self.rounding()
                    going = going & ~at_most(steepness, self.seated.tol) & ~self.spent()
                    if restart == MOST_RESTARTS or not taken & lane_bits(going):
                        break
                    self.conjugate_steps(taken, going)
                for seat in range(self.bowls.n_seats):
                    if taken >> seat & 1:
                        self.leave(seat, steepness)
                first += self.bowls.n_seats
                self.pulse()

    cdef inline vec rounding(self) noexcept nogil:
        """The most that rounding the point can do to a coordinate of the gradient."""
        cdef vec size = splat(0)
        cdef Py_ssize_t j
        for j in range(self.bowls.n_vectors):
            size = size + absolute(self.point[j])
        return self.bowls.total(size) * splat(1.2e-16)

    cdef int conjugate_steps(self, int taken, mask going) except -1 nogil:
        cdef Seated* s = self.seated
        cdef vec power, last_power = splat(0), carry, curvature, length
        cdef Py_ssize_t j, n = self.bowls.n_vectors
        cdef int seat, moved
        memset(self.move, 0, n * sizeof(vec))
        while taken & lane_bits(going):
            power = splat(0)
            for j in range(n):
                power = fused(self.gain[j] * self.slope[j], self.slope[j], power)
            power = self.bowls.total(power)
            carry = keep(less(splat(0), last_power), power / last_power)
            last_power = power
            for j in range(n):
                self.move[j] = keep(going, carry * self.move[j] - self.gain[j] * self.slope[j])
            self.bowls.bend(self.move, self.product, &curvature)
            length = keep(less(splat(0), curvature), power / curvature)
            for j in range(n):
                self.point[j] = fused(length, self.move[j], self.point[j])
                self.slope[j] = fused(length, self.product[j], self.slope[j])
            # The level is independent of the rest, so the first step settles it.
            s.fall = choose(going, splat(0.5) * fused(length, power, s.level * s.level), s.fall)
            s.level = keep(~going, s.level)
            s.steps = s.steps + keep(going, splat(1))
            moved = taken & lane_bits(going)
            self.record(moved)
            for seat in range(self.bowls.n_seats):
                self.unreported += moved >> seat & 1
            going = going & less(splat(0), curvature) & ~self.spent()
            going = going & less(s.tol + self.rounding(), self.steepness())
            self.pulse()
        return 0

    def curvatures(self):
        """The largest curvature in the units of each run's steps, by the power method.

        Plain descent converges at any rate under twice its inverse. The estimate is too low by
        half only if the start misses the stiffest direction to one part in 2^POWER_STEPS.
        """
        found = np.empty(self.runs.shape[0])
        cdef double[::1] out = found
        cdef const double[::1] start = 0.3 + np.sin(np.arange(1.0, self.bowls.n_terms + 1) ** 2)
        cdef Py_ssize_t first = 0, j
        cdef int seat, _step, taken
        cdef vec lead, largest
        with nogil:
            while first < self.runs.shape[0]:
                taken = self.sit_from(first)
                for seat in range(self.bowls.n_seats if self.bowls.n_terms else 0):
                    self.bowls.put(self.slope, seat, &start[0], sizeof(double))
                for j in range(self.bowls.n_vectors):
                    self.gain[j] = square_root(self.gain[j])
                lead = splat(sin(1))
                for _step in range(POWER_STEPS):
                    self.stretch(&lead, &largest)
                    self.pulse()
                for seat in range(self.bowls.n_seats):
                    if taken >> seat & 1:
                        out[first + seat] = lanes_of(&largest)[seat]
                first += self.bowls.n_seats
        return found

    cdef inline int stretch(self, vec* lead, vec* norm) except -1 nogil:
        """Multiply (lead, slope) by the Hessian of (intercept, terms), and make its norm 1."""
        cdef vec level = splat(0), squares = splat(0), root = square_root(self.seated.level_gain)
        cdef vec shrink
        cdef Py_ssize_t j, n = self.bowls.n_vectors
        for j in range(n):
            self.move[j] = self.gain[j] * self.slope[j]
            level = fused(self.offset[j], self.move[j], level)
        level = fused(root, lead[0], self.bowls.total(level))
        self.bowls.bend(self.move, self.product, norm)
        for j in range(n):
            self.slope[j] = self.gain[j] * fused(self.offset[j], level, self.product[j])
            squares = fused(self.slope[j], self.slope[j], squares)
        level = root * level
        norm[0] = square_root(fused(level, level, self.bowls.total(squares)))
        shrink = keep(less(splat(0), norm[0]), splat(1) / norm[0])
        lead[0] = level * shrink
        for j in range(n):
            self.slope[j] = self.slope[j] * shrink
        return 0
