# The exact rank of the indicator columns of any number of keys. levels.pyx includes this file,
# and defines `require_codes` and `next_random`; checks.pxi defines the other checks.
#
# The matrix D has a column for each level, and each row has a 1 at its level of every key. A null
# vector of D gives each level a value, such that the values of every row sum to 0. The rank is
# found by structured Gaussian elimination (LaMacchia and Odlyzko, 1990, "Solving large sparse
# linear systems over finite fields"), in two stages:
#
# 1. A row with one unknown level determines that level, and adds 1 to the rank. Where no such row
#    is left, one level is declared *free*, and counts as known from then on.
# 2. Every row is now a linear constraint on the free levels. Random combinations of all rows are
#    reduced against each other, until one reduces to 0. Each of the others adds 1 to the rank.
#
# Stage 2 works modulo a prime, so it has no rounding. It stops too early with a probability of
# about 1 / PRIME. It costs a pass over the rows for each constraint, and panels have few of those.

cdef enum:
    PRIME = 2147483647  # 2**31 - 1, so that products fit in 64 bits
    MAX_CONSTRAINT_VALUES = 16777216  # 64 MB for the constraints of one problem
    NONE = -1  # for a row or a level


@cython.final
cdef class Elimination:
    """The state of both stages. Problems share no level or row, so they share these arrays."""

    cdef const int32_t[:, ::1] codes
    # The rows of each level form a linked list: first_row[level], then next_row[key, row].
    cdef int32_t[::1] first_row, n_rows
    cdef int32_t[:, ::1] next_row
    cdef int32_t[::1] n_unknown  # for each row
    cdef uint8_t[::1] is_known  # for each level
    cdef int32_t[::1] ready, nearly_ready  # rows that have come to 1 and to 2 unknown levels
    cdef Py_ssize_t n_ready, n_nearly_ready
    # The levels in the order of stage 1, each with the row that determined it, or NONE if free.
    cdef int32_t[::1] order, pivot_rows, free_levels
    cdef Py_ssize_t n_known, n_free
    cdef uint64_t[::1] weights  # of each level, in a combination of rows
    cdef uint32_t[::1] constraints  # rows of n_free numbers, in echelon form
    cdef int32_t[::1] leading  # the first nonzero column of each constraint
    cdef uint64_t random_state

    def __cinit__(self, codes, Py_ssize_t n_levels):
        self.codes, self.next_row, self.random_state = codes, np.empty_like(codes), 1
        cdef Py_ssize_t n_keys = self.codes.shape[0], m = self.codes.shape[1], key, row, level
        for key in range(n_keys):
            require_codes(codes[key], m, n_levels)
        self.first_row, self.n_unknown = np.full(n_levels, NONE, "i4"), np.full(m, n_keys, "i4")
        self.ready, self.nearly_ready = np.empty((2, m), "i4")
        self.n_rows, self.order, self.pivot_rows, self.free_levels, self.leading = np.zeros(
            (5, n_levels), "i4"
        )
        self.is_known, self.weights = np.zeros(n_levels, "u1"), np.zeros(n_levels, "u8")
        self.constraints = np.empty(min(n_levels * n_levels, MAX_CONSTRAINT_VALUES), "u4")
        cdef int32_t[::1] key_of = np.full(n_levels, NONE, "i4")
        cdef bint are_apart = True  # the linked lists rely on each level having one key
        with nogil:
            for key in range(n_keys):
                for row in range(m):
                    level = self.codes[key, row]
                    are_apart &= key_of[level] in (NONE, key)
                    self.next_row[key, row], self.first_row[level] = self.first_row[level], row
                    self.n_rows[level] += 1
                    key_of[level] = key
        require(are_apart)

    cdef void settle_level(self, Py_ssize_t row) noexcept nogil:
        """Make one level of a row known: the last unknown one, or else the one with most rows."""
        cdef Py_ssize_t key, chosen_key = 0, level = NONE, candidate
        for key in range(self.codes.shape[0]):
            candidate = self.codes[key, row]
            if not self.is_known[candidate] and (
                level == NONE or self.n_rows[candidate] > self.n_rows[level]
            ):
                chosen_key, level = key, candidate
        self.is_known[level], self.order[self.n_known] = True, level
        self.pivot_rows[self.n_known] = row if self.n_unknown[row] == 1 else NONE
        self.n_known += 1
        if self.n_unknown[row] > 1:
            self.free_levels[self.n_free] = level
            self.n_free += 1
        row = self.first_row[level]
        while row != NONE:
            self.n_unknown[row] -= 1
            if self.n_unknown[row] == 1:
                self.ready[self.n_ready] = row
                self.n_ready += 1
            elif self.n_unknown[row] == 2:
                self.nearly_ready[self.n_nearly_ready] = row
                self.n_nearly_ready += 1
            row = self.next_row[chosen_key, row]

    cdef void propagate(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Stage 1. Free levels are taken next to the known ones, where they determine most."""
        cdef Py_ssize_t row, n_tried = 0
        self.n_known = self.n_free = self.n_ready = self.n_nearly_ready = 0
        while start < stop:
            if self.n_ready:
                self.n_ready -= 1
                row = self.ready[self.n_ready]
            elif n_tried < self.n_nearly_ready:
                row = self.nearly_ready[n_tried]
                n_tried += 1
            else:
                row = start
                start += self.n_unknown[row] == 0
            if self.n_unknown[row]:
                self.settle_level(row)

    cdef void combine_rows(self, Py_ssize_t start, Py_ssize_t stop, uint32_t* out) noexcept nogil:
        """Write a random combination of the rows, as a constraint on the free levels alone."""
        cdef Py_ssize_t at, key, row
        cdef uint64_t factor
        for at in range(self.n_known):
            self.weights[self.order[at]] = 0
        for row in range(start, stop):
            factor = next_random(&self.random_state) >> 1
            for key in range(self.codes.shape[0]):
                self.weights[self.codes[key, row]] += factor
        # Subtracting a multiple of its pivot row eliminates a level, and changes only earlier ones.
        for at in range(self.n_known - 1, -1, -1):
            row, factor = self.pivot_rows[at], PRIME - self.weights[self.order[at]] % PRIME
            for key in range(0 if row == NONE else self.codes.shape[0]):
                self.weights[self.codes[key, row]] += factor
        for at in range(self.n_free):
            out[at] = self.weights[self.free_levels[at]] % PRIME

    cdef bint is_new(self, Py_ssize_t count) noexcept nogil:
        """Reduce constraint number `count` by the earlier ones, and tell if anything is left."""
        cdef uint32_t* own = &self.constraints[count * self.n_free]
        cdef const uint32_t* other
        cdef uint64_t scale, factor
        cdef Py_ssize_t at, column
        for at in range(count):
            other = &self.constraints[at * self.n_free]
            scale, factor = other[self.leading[at]], PRIME - own[self.leading[at]]
            for column in range(self.n_free):
                own[column] = (scale * own[column] + factor * other[column]) % PRIME
        for column in range(self.n_free):
            if own[column]:
                self.leading[count] = column
                return True
        return False

    cdef Py_ssize_t rank(self, Py_ssize_t start, Py_ssize_t stop) except -2 nogil:
        """Return the rank of one problem's rows, or NONE if stage 2 would take too long."""
        cdef Py_ssize_t count = 0
        cdef double pass_work = (stop - start) * self.codes.shape[0], work
        cdef double work_left = 1e9 + 100 * pass_work  # a few seconds, or a few fits
        cdef SignalTimer timer = SignalTimer(0)
        self.propagate(start, stop)
        while self.n_free:
            work = pass_work + count * self.n_free
            work_left -= work
            if work_left < 0 or (count + 1) * self.n_free > self.constraints.shape[0]:
                return NONE
            self.combine_rows(start, stop, &self.constraints[count * self.n_free])
            if not self.is_new(count):
                break
            count += 1
            check_signals(&timer, 10 * work)
        return self.n_known - self.n_free + count


def indicator_ranks(codes, const int64_t[::1] borders, Py_ssize_t n_levels):
    """Return the rank of each problem's indicators, or -1 where finding it would take too long.

    `codes` is (keys, rows), with two keys or more. Problem p has the rows from borders[p] to
    borders[p + 1]. No two keys and no two problems share a code.
    """
    cdef Elimination elimination = Elimination(codes, n_levels)
    require_offsets(borders, codes.shape[1])
    ranks = np.empty(borders.shape[0] - 1, np.int64)
    cdef int64_t[::1] out = ranks
    cdef Py_ssize_t problem
    with nogil:
        for problem in range(out.shape[0]):
            out[problem] = elimination.rank(borders[problem], borders[problem + 1])
    return ranks
