# One pass over the rows of a finished fit, which sums their scores for a sandwich covariance.
# _cov/score_pass.py calls it, and _cov/scores.py turns the sums into covariances.
#
# A row of the design is z = (1, x - origin). The row has one residual for each target, and each
# residual has a *score*: z times the row's weight and that residual. A score is followed by a 1, so
# in a sum of scores the column after those of z counts the rows. Each score is padded to `width`
# columns, and a row of a table (see all.pxi) holds the scores of all residuals side by side.
#
# all.pxi defines the helpers for tables, and rows.pxi the constants and the readers.

cdef enum:
    CELLS_AT_ONCE = 64  # whose products are summed in registers
    TERMS_AT_ONCE = 4  # the rows of the meat that those registers hold
    LEAST_BLOCK_ROWS = 64  # so that each column of a frame is read in runs of several cache lines


ctypedef struct Block:  # some consecutive rows, from which `add_scores` makes their scores
    Py_ssize_t width
    Py_ssize_t height  # the most rows
    Py_ssize_t n_residuals
    double* design  # (height, width): z
    double* weights  # (height,), with 0 for a row that is not in use
    double* residuals  # (n_residuals, height), times the weights
    double* counter  # (width,): 1 in the column that counts the rows


cdef double* zeros_from(Arena arena, Py_ssize_t count) except NULL:
    return <double*>memset(arena.take(8 * count + 8), 0, 8 * count)


cdef inline void add_scores(double* target, const Block* block, Py_ssize_t i) noexcept nogil:
    """Add the scores of a block's row i to a row of a table."""
    cdef Py_ssize_t t, j, v
    cdef vec z, counter
    if not block.weights[i]:
        return
    for v in range(vectors_for(block.width)):
        j = v * LANES
        z, counter = load(block.design + i * block.width + j), load(block.counter + j)
        for t in range(block.n_residuals):
            add_to(
                target + t * block.width + j,
                fmadd(z, splat(block.residuals[t * block.height + i]), counter),
            )


cdef inline void add_row(double* target, const double* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(vectors_for(width)):
        add_to(target + v * LANES, load(row + v * LANES))


cdef inline vec dots_of_rows(const double* rows, const double* b, Py_ssize_t width) noexcept nogil:
    """Return the inner products of b with LANES consecutive rows, one in each lane."""
    cdef vec sums[LANES]
    cdef vec total = splat(0)
    cdef Py_ssize_t v
    cdef int i
    for i in range(LANES):
        sums[i] = load(rows + i * width) * load(b)
    for v in range(1, vectors_for(width)):
        for i in range(LANES):
            sums[i] = fmadd(load(rows + i * width + v * LANES), load(b + v * LANES), sums[i])
    transpose(sums)
    for i in range(LANES):
        total += sums[i]
    return total


cdef inline void add_tile(
    double* meat, Py_ssize_t width, const double* cells, Py_ssize_t stride, Py_ssize_t count,
    Py_ssize_t top, Py_ssize_t left, int n_vectors,
) noexcept nogil:
    """Do the work of add_products() for TERMS_AT_ONCE rows and up to three vectors of the meat."""
    cdef vec sums[TERMS_AT_ONCE * 3]
    cdef Py_ssize_t i
    cdef int j, v
    for j in range(TERMS_AT_ONCE):
        for v in range(n_vectors):
            sums[3 * j + v] = splat(0)
    for i in range(count):
        for j in range(TERMS_AT_ONCE):
            for v in range(n_vectors):
                sums[3 * j + v] = fmadd(
                    splat(cells[i * stride + top + j]), load(cells + i * stride + left + v * LANES),
                    sums[3 * j + v],
                )
    for j in range(TERMS_AT_ONCE):
        for v in range(n_vectors):
            add_to(meat + (top + j) * width + left + v * LANES, sums[3 * j + v])


cdef void add_products(
    double* meat, const double* cells, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t slots,
    Py_ssize_t width,
) noexcept nogil:
    """Add cells.T @ cells to the lower triangle of `meat`, in its first `slots` rows.

    `cells` has `count` rows, which lie `stride` apart, and `meat` has `width` columns. Rows up to
    the next multiple of TERMS_AT_ONCE are written too, as are some places above the diagonal.
    """
    cdef Py_ssize_t part, group, top, v, needed, height
    cdef const double* first
    for part in range((count + CELLS_AT_ONCE - 1) // CELLS_AT_ONCE):
        first = cells + part * CELLS_AT_ONCE * stride
        height = min(count - part * CELLS_AT_ONCE, <Py_ssize_t>CELLS_AT_ONCE)
        for group in range((slots + TERMS_AT_ONCE - 1) // TERMS_AT_ONCE):
            top, v = group * TERMS_AT_ONCE, 0
            needed = vectors_for(top + TERMS_AT_ONCE)
            while v + 3 <= needed:
                add_tile(meat, width, first, stride, height, top, v * LANES, 3)
                v += 3
            if v + 2 == needed:
                add_tile(meat, width, first, stride, height, top, v * LANES, 2)
            elif v < needed:
                add_tile(meat, width, first, stride, height, top, v * LANES, 1)


@cython.final
cdef class Scorer:
    """Sums the scores of one problem's rows. Each thread needs an object of its own.

    `order` lists the row at each position, or is None. The residuals of a row with the targets y
    are `mix` @ (y - target_origin) - `local` @ z, where `origin` and `local` are padded to the
    width. Every method adds weighted sums of squares to `squares`: those of z, and after `width`
    places those of the residuals. A row without weight, or with a NaN, is left out of all sums.
    """

    cdef Rows source
    cdef Arena arena
    cdef const int32_t[::1] order
    cdef const double[::1] origin, target_origin
    cdef const double[:, ::1] local, mix
    cdef double[::1] squares
    cdef Py_ssize_t n_positions, slots, table_width
    cdef Block block
    cdef double* targets  # (n_residuals, height)

    def __cinit__(self, Rows source not None, order, origin, target_origin, local, mix, squares):
        self.source, self.order, self.squares, self.arena = source, order, squares, Arena()
        self.origin, self.target_origin, self.local, self.mix = origin, target_origin, local, mix
        cdef Py_ssize_t width = len(origin), count = source.view.y.n_columns
        self.slots, self.table_width = source.view.X.n_columns + 1, count * width
        require_table(self.local, count, width)
        require(self.slots < width and width % TERMS_AT_ONCE == 0 and source.view.n_batch == 1)
        require(0 < count == len(target_origin) == self.mix.shape[0] == self.mix.shape[1])
        require(len(squares) == width + count)
        self.n_positions = source.view.n_rows if order is None else len(order)
        cdef Py_ssize_t height = LEAST_BLOCK_ROWS * (BLOCK_VALUES // (LEAST_BLOCK_ROWS * width) + 1)
        self.block.width, self.block.height, self.block.n_residuals = width, height, count
        self.block.design = zeros_from(self.arena, height * width)
        self.block.weights = zeros_from(self.arena, height)
        self.block.residuals = zeros_from(self.arena, count * height)
        self.block.counter = zeros_from(self.arena, width)
        self.block.counter[self.slots] = 1
        self.targets = zeros_from(self.arena, count * height)

    cdef int require_positions(self, Py_ssize_t start, Py_ssize_t stop) except -1:
        require(0 <= start <= stop <= self.n_positions)
        if self.order is not None:
            require_below(self.order[start:stop], self.source.view.n_rows)
        return 0

    cdef void read_block(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Read `count` positions into the block, and pad it to whole vectors with unused rows."""
        cdef Block b = self.block  # a local copy, so that stores cannot alias its fields
        cdef const RowsView* rows = &self.source.view
        cdef const int32_t* order = NULL if self.order is None else &self.order[0]
        cdef Py_ssize_t i, j, v, t, padded = vectors_for(count) * LANES
        cdef vec origin
        read_features(rows, order, first, count, b.design + 1, b.width)
        for t in range(b.n_residuals):
            read_column(&rows.y, 0, t, order, first, count, self.targets + t * b.height, 1)
        for i in range(padded):
            b.design[i * b.width], b.weights[i] = 1, i < count
        if rows.weighted:
            read_column(&rows.weights, 0, 0, order, first, count, b.weights, 1)
        for v in range(vectors_for(b.width)):
            j = v * LANES
            origin = load(&self.origin[j])
            for i in range(count):
                store(b.design + i * b.width + j, load(b.design + i * b.width + j) - origin)

    cdef void fill_block(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Read `count` positions, find their residuals, and add to the sums of squares."""
        cdef Block b = self.block
        cdef Py_ssize_t i, j, v, t, u
        cdef vec z, residual, weight, total
        cdef mask in_use
        self.read_block(first, count)
        for t in range(b.n_residuals):
            total = splat(0)
            for v in range(vectors_for(count)):
                i = v * LANES
                residual = -dots_of_rows(b.design + i * b.width, &self.local[t, 0], b.width)
                for u in range(b.n_residuals):
                    z = load(self.targets + u * b.height + i) - splat(self.target_origin[u])
                    residual = fmadd(z, splat(self.mix[t, u]), residual)
                # A NaN anywhere in a row reaches all of its residuals.
                weight = load(b.weights + i)
                in_use = less(splat(0), weight) & equal(residual, residual)
                weight, residual = masked(in_use, weight), masked(in_use, residual)
                total = fmadd(weight * residual, residual, total)
                store(b.weights + i, weight)
                store(b.residuals + t * b.height + i, weight * residual)
            self.squares[b.width + t] += lane_sum(total)
        for v in range(vectors_for(b.width)):
            j, total = v * LANES, splat(0)
            for i in range(count):
                if b.weights[i]:
                    z = load(b.design + i * b.width + j)
                    total += z * z * splat(b.weights[i])
            add_to(&self.squares[j], total)

    cdef void add_cells(self, double* meats, double* cells, Py_ssize_t count) noexcept nogil:
        """Add the products of `count` rows of a table to the meats, and clear those rows."""
        cdef Py_ssize_t t, width = self.block.width
        for t in range(self.block.n_residuals):
            add_products(
                meats + t * width * width, cells + t * width, count, self.table_width, self.slots,
                width,
            )
        memset(cells, 0, 8 * count * self.table_width)

    def sum_by_row(self, Py_ssize_t start, Py_ssize_t stop, double[:, ::1] meats):
        """Add the products of each row's scores to `meats`, for the positions from `start` on.

        `meats` holds a lower triangle for each residual, one below the other. If it is None, the
        pass only sums the squares.
        """
        cdef Block b = self.block
        cdef Py_ssize_t i, count
        cdef SignalTimer timer = SignalTimer(0)
        self.require_positions(start, stop)
        if meats is not None:
            require_table(meats, self.table_width, b.width)
        cdef double* cells = zeros_from(self.arena, CELLS_AT_ONCE * self.table_width)
        with nogil:
            while start < stop:
                count = min(b.height, stop - start)
                self.fill_block(start, count)
                for i in range(0 if meats is None else count):
                    add_scores(cells + i % CELLS_AT_ONCE * self.table_width, &b, i)
                    if (i + 1) % CELLS_AT_ONCE == 0 or i + 1 == count:
                        self.add_cells(&meats[0, 0], cells, i % CELLS_AT_ONCE + 1)
                start += count
                check_signals(&timer, 8.0 * count * self.table_width)

    def sum_by_key(self, Py_ssize_t start, const int32_t[::1] codes, double[:, ::1] table):
        """Add the scores of the positions from `start` on to the rows `codes` of a table."""
        cdef Block b = self.block
        cdef Py_ssize_t i, line, count, done = 0, m = codes.shape[0], width = self.table_width
        cdef const double* later
        cdef SignalTimer timer = SignalTimer(0)
        self.require_positions(start, start + m)
        require_table(table, table.shape[0], width)
        require_below(codes, table.shape[0])
        with nogil:
            while done < m:
                count = min(b.height, m - done)
                self.fill_block(start + done, count)
                for i in range(count):
                    later = &table[codes[min(done + i + ROWS_AHEAD, m - 1)], 0]
                    for line in range(width // 8):
                        prefetch(later + 8 * line)
                    add_scores(&table[codes[done + i], 0], &b, i)
                done += count
                check_signals(&timer, 4.0 * count * width)

    def sum_by_pairs(
        self, const int64_t[::1] offsets, const int32_t[::1] codes, double[:, ::1] by_run,
        double[:, ::1] table, double[:, ::1] meats,
    ):
        """Sum the scores by two keys and by their pairs. Return the number of pairs in use.

        The positions are sorted by the first key, whose *runs* lie between the `offsets`. `codes`
        has the second key at those positions, from offsets[0] on. The scores are added to `by_run`,
        and to the rows `codes` of `table`. A *cell* is the sum for one pair, and the products of
        the cells are added to `meats`, as in ``sum_by_row``.
        """
        cdef Block b = self.block
        cdef Py_ssize_t run, position, cell, longest = 0, n_runs = offsets.shape[0] - 1
        cdef Py_ssize_t width = self.table_width
        cdef SignalTimer timer = SignalTimer(0)
        require_offsets(offsets, self.n_positions)
        cdef Py_ssize_t start = offsets[0], stop = offsets[n_runs]
        self.require_positions(start, stop)
        require(codes.shape[0] == stop - start)
        require_table(by_run, n_runs, width)
        require_table(table, table.shape[0], width)
        require_table(meats, width, b.width)
        require_below(codes, table.shape[0])
        for run in range(n_runs):
            longest = max(longest, offsets[run + 1] - offsets[run])
        cdef Py_ssize_t room = CELLS_AT_ONCE + min(longest, table.shape[0])
        cdef double* cells = zeros_from(self.arena, room * width)
        cdef int32_t* code_of = <int32_t*>self.arena.take(4 * room)
        # For each code, 1 + its cell in the current run, or 0 if it has none.
        cdef int32_t* cell_of = <int32_t*>zeros_from(self.arena, table.shape[0] // 2 + 1)
        cdef Py_ssize_t block_start = start, block_stop = start, n_cells = 0, n_pairs = 0
        cdef Py_ssize_t first_cell
        cdef int32_t code
        with nogil:
            for run in range(n_runs):
                first_cell = n_cells
                for position in range(offsets[run], offsets[run + 1]):
                    if position == block_stop:
                        block_start, block_stop = position, min(position + b.height, stop)
                        self.fill_block(position, block_stop - position)
                        check_signals(&timer, 8.0 * b.height * width)
                    code = codes[position - start]
                    # This is free of branches, since a pair is as likely to be new as not.
                    code_of[n_cells] = code
                    n_cells += cell_of[code] == 0
                    cell = n_cells if cell_of[code] == 0 else cell_of[code]
                    cell_of[code] = <int32_t>cell
                    add_scores(cells + (cell - 1) * width, &b, position - block_start)
                for cell in range(first_cell, n_cells):
                    cell_of[code_of[cell]] = 0
                    n_pairs += cells[cell * width + self.slots] > 0
                    add_row(&table[code_of[cell], 0], cells + cell * width, width)
                    add_row(&by_run[run, 0], cells + cell * width, width)
                if n_cells >= CELLS_AT_ONCE or run == n_runs - 1:
                    self.add_cells(&meats[0, 0], cells, n_cells)
                    n_cells = 0
        return n_pairs
