# The meat of clustered and Newey-West errors in the lanes. _cov/bartlett.py derives the method.
#
# A *lane* is one element of a SIMD vector, and holds one problem or one piece of a long problem.
# residual_pass.pxi calls add_scores() with each block of rows. A row's *score* is its residual
# times its row of the design in an orthonormal basis, which has `slots` columns. The scores of one
# period (a cluster, a time or a single row) are summed into a *cell*. The meat is the sum of the
# outer products of all *windows*, where a window is the sum of lags + 1 consecutive cells. It is
# stored as a lower triangle, row after row.
#
# The cells reach the meat in one of four ways:
#
# - A problem with a lane to itself has its rows in order of period, and adds a window to the meat
#   whenever a cell closes (close_cells).
# - If each row is a period, and there are few slots, the sums stay in registers (add_consecutive).
# - A long problem is cut across lanes and threads, even within a cell. Each piece only lists its
#   cells in a table (list_cells), and Python sums the meat.
# - If a long problem has few cells, its rows need no order. Each score is added to its cell's row
#   of a table (scatter_scores).
#
# ../vec.pxi defines `vec` and `mask`, and ../num.pxi defines `num`, which is a vector in float64 or
# in double-double. block.pxi defines `Block`, `Lanes` and STRIDE, and reduce.pxi defines `Reducer`.

from libc.string cimport memmove

cdef enum:  # the columns of a table of cells
    AT_PERIOD
    AT_SCORES

cdef enum:
    CELLS_AHEAD = 64  # how many rows ahead a table of scattered cells is prefetched
    LINE_VECTORS = 8 // LANES  # in a cache line of 8 doubles

ctypedef struct Bartlett:  # the running sums of one target
    Py_ssize_t slots
    Py_ssize_t depth  # the cells in the ring: one more than the most lags of any lane
    Py_ssize_t newest  # the ring's index of the cell that closed last
    vec* cell  # the cell that is still open
    vec* window  # the sum of the last lags + 1 closed cells
    vec* ring  # (depth, slots): the cells that closed last
    vec* lags
    vec* occupied  # not 0 if the open cell has a row in use
    vec* n_cells
    vec* meat
    bint same_lags  # whether every lane has depth - 1 lags
    double* table  # NULL, or (rows, 1 + slots): each lane lists its cells from its first row on
    Py_ssize_t cursor[LANES]  # each lane's next row of the table


cdef int make_bartlett(Bartlett* b, Py_ssize_t slots, Py_ssize_t most_lags, Arena arena) except -1:
    """Allocate the sums in one stretch of memory. The caller points `meat` at its own."""
    b.slots, b.depth, b.table = slots, most_lags + 1, NULL
    b.lags = <vec*>arena.take((3 + (2 + b.depth) * slots) * sizeof(vec))
    b.occupied, b.n_cells, b.cell = b.lags + 1, b.lags + 2, b.lags + 3
    b.window = b.cell + slots
    b.ring = b.window + slots
    return 0


cdef inline void start_bartlett(Bartlett* b, vec lags) noexcept nogil:
    """Clear the sums for new problems, each with the lags in its lane."""
    memset(b.lags, 0, (3 + (2 + b.depth) * b.slots) * sizeof(vec))
    b.lags[0], b.newest = lags, 0
    b.same_lags = not lane_bits(~equal(lags, splat(b.depth - 1)))


cdef inline void find_gaps(vec* gaps, const Block* block, const Lanes* lanes) noexcept nogil:
    """Write how many periods lie between each row of a block and the row before."""
    cdef const int64_t* periods
    cdef Py_ssize_t row
    cdef int lane
    for row in range(block.count):
        gaps[row] = splat(0 if block.rows.periods else 1)
    for lane in range(LANES if block.rows.periods else 0):
        periods = block.rows.periods + block.first[lane]
        for row in range(
            block.first[lane] <= lanes.start[lane], min(block.count, block.left[lane])
        ):
            lanes_of(gaps + row)[lane] = <double>periods[row] - <double>periods[row - 1]


cdef inline void add_window(Py_ssize_t slots, vec* meat, const vec* window) noexcept nogil:
    """Add the outer product of a window to the meat."""
    cdef Py_ssize_t i, j
    for i in range(slots):
        for j in range(i + 1):
            meat[triangle(i) + j] = fmadd(window[i], window[j], meat[triangle(i) + j])


cdef inline void close_cells(Bartlett* b, mask closing) noexcept nogil:
    """Move the lanes in `closing` on by one period, and add their new windows to the meat."""
    cdef Py_ssize_t j, age, at, slots = b.slots
    cdef vec* oldest
    cdef vec moved, held, total
    b.n_cells[0] += masked(closing & ~equal(b.occupied[0], splat(0)), splat(1))
    b.occupied[0] = masked(~closing, b.occupied[0])
    if b.depth > 1 and b.same_lags and not lane_bits(~closing):  # the ring turns
        b.newest = b.newest + 1 if b.newest + 1 < b.depth else 0
        oldest = b.ring + b.newest * slots
        for j in range(slots):
            b.window[j] += b.cell[j] - oldest[j]
            oldest[j], b.cell[j] = b.cell[j], splat(0)
        add_window(slots, b.meat, b.window)
        return
    for j in range(slots):  # the ring stays, and those lanes' cells shift along it
        moved, total, at = b.cell[j], splat(0), b.newest
        for age in range(b.depth):
            held = b.ring[at * slots + j]
            b.ring[at * slots + j] = blend(closing, moved, held)
            total += masked(at_most(splat(age), b.lags[0]), moved)
            moved, at = held, at - 1 if at else b.depth - 1
        b.window[j] = blend(closing, total, b.window[j])
        b.cell[j] = masked(~closing, b.cell[j])
    for j in range(slots):
        held = masked(closing, b.window[j])
        for at in range(j + 1):
            b.meat[triangle(j) + at] = fmadd(held, b.window[at], b.meat[triangle(j) + at])


cdef inline void list_cells(
    Bartlett* b, mask closing, const RowsView* rows, const Py_ssize_t* first, Py_ssize_t row
) noexcept nogil:
    """Append the open cells of the lanes in `closing` to the table.

    Each of those cells ended just before the position first[lane] + row.
    """
    cdef int lane, bits = lane_bits(closing & ~equal(b.occupied[0], splat(0)))
    cdef Py_ssize_t j, position
    cdef double* out
    while bits:
        lane = lowest_bit(bits)
        bits &= bits - 1
        out, position = b.table + b.cursor[lane] * (1 + b.slots), first[lane] + row - 1
        b.cursor[lane] += 1
        out[AT_PERIOD] = rows.periods[position] if rows.periods else position
        for j in range(b.slots):
            out[AT_SCORES + j] = lanes_of(b.cell + j)[lane]
    b.occupied[0] = masked(~closing, b.occupied[0])
    for j in range(b.slots):
        b.cell[j] = masked(~closing, b.cell[j])


cdef inline void add_consecutive(
    int slots, Bartlett* b, const num* orthonormal, const num* residual, Py_ssize_t count
) noexcept nogil:
    """Add rows that are each a period, in lanes that all have the same lags.

    `slots` is a compile-time constant in each caller, so the sums stay in registers.
    """
    cdef vec window[MAX_SMALL]
    cdef vec meat[MAX_SMALL * MAX_SMALL]
    cdef vec score
    cdef vec* ring = b.ring
    cdef Py_ssize_t row, newest = b.newest, depth = b.depth
    cdef int j
    copy_vectors(window, b.window, slots)
    copy_vectors(meat, b.meat, triangle(slots))
    for row in range(count):
        newest = newest + 1 if newest + 1 < depth else 0
        for j in range(slots):
            score = rounded(orthonormal[j * STRIDE + row]) * rounded(residual[row])
            window[j] += score - ring[newest * slots + j]
            ring[newest * slots + j] = score
        add_window(slots, meat, window)
    copy_vectors(b.window, window, slots)
    copy_vectors(b.meat, meat, triangle(slots))
    b.newest = newest


cdef inline Py_ssize_t scattered_width(Py_ssize_t slots) noexcept nogil:
    """Return the width of a table of scattered cells, in whole cache lines.

    A row holds a number that is not 0 if the cell has rows in use, and then the scores.
    """
    return (slots + 8) // 8 * 8


cdef void scatter_scores(
    Bartlett* b, const Reducer* reducer, const num* orthonormal, const num* residual
) noexcept nogil:
    """Add each row's scores to the table's row for its period, in whatever order the rows come.

    The scores are first transposed, so that those of one row fill whole cache lines.
    """
    cdef const Block* block = &reducer.block
    cdef const int32_t* codes
    cdef Py_ssize_t row, line, j, v, last, width = scattered_width(b.slots)
    cdef vec square[LANES]
    cdef vec lines[LANES][BLOCK_ROWS][LINE_VECTORS]
    cdef double* out
    cdef int i, lane
    for line in range(width // 8):
        for v in range(LINE_VECTORS):
            for row in range(block.count):
                for i in range(LANES):
                    j = 8 * line + v * LANES + i - AT_SCORES
                    square[i] = (
                        absolute(rounded(reducer.slots[row])) if j < 0 else splat(0) if j >= b.slots
                        else rounded(orthonormal[j * STRIDE + row]) * rounded(residual[row])
                    )
                transpose(square)
                for lane in range(LANES):
                    lines[lane][row][v] = square[lane]
        # In so short a loop, the CPU waits for many lines at once.
        for lane in range(LANES):
            codes, last = block.rows.codes + block.first[lane], block.left[lane] - 1
            for row in range(min(block.count, block.left[lane])):
                prefetch(b.table + codes[min(row + CELLS_AHEAD, last)] * width + 8 * line)
                out = b.table + codes[row] * width + 8 * line
                for v in range(LINE_VECTORS):
                    store(out + v * LANES, load(out + v * LANES) + lines[lane][row][v])


cdef void add_scores(
    Bartlett* b, const Reducer* reducer, const num* orthonormal, const num* residual,
    const vec* gaps,
) noexcept nogil:
    """Add the scores of a block. The reducer's first slot is 0 in the rows that are not in use."""
    cdef const Block* block = &reducer.block
    cdef Py_ssize_t row, j
    cdef vec gap, error
    if block.rows.codes:
        scatter_scores(b, reducer, orthonormal, residual)
        return
    if b.same_lags and b.slots <= MAX_SMALL and not (block.rows.periods or b.table):
        with_up_to_8(<int>b.slots, add_consecutive, b, orthonormal, residual, block.count)
        return
    for row in range(block.count):
        gap, error = smaller(gaps[row], b.lags[0] + splat(1)), rounded(residual[row])
        if b.table:
            list_cells(b, less(splat(0), gap), block.rows, block.first, row)
        else:
            while lane_bits(less(splat(0), gap)):
                close_cells(b, less(splat(0), gap))
                gap -= splat(1)
        b.occupied[0] += absolute(rounded(reducer.slots[row]))
        for j in range(b.slots):
            b.cell[j] = fmadd(rounded(orthonormal[j * STRIDE + row]), error, b.cell[j])


cdef void end_bartlett(Bartlett* b, const RowsView* rows, const Lanes* lanes) noexcept nogil:
    """Close the last cells. Without a table, also add the last windows and scale the meat."""
    cdef Py_ssize_t stops[LANES]
    cdef Py_ssize_t j
    if b.table:  # scattered rows leave no cell occupied
        for j in range(LANES):
            stops[j] = lanes.start[j] + lanes.length[j]
        list_cells(b, ~no_lanes(), rows, stops, 0)
        return
    for j in range(b.depth):
        close_cells(b, ~no_lanes())
    for j in range(triangle(b.slots)):
        b.meat[j] /= b.lags[0] + splat(1)


cdef Py_ssize_t join_lists(Bartlett* b, const Lanes* lanes) noexcept nogil:
    """Join the lanes' lists of cells into one list, and return its length.

    A cell that was cut between two lanes is added together again.
    """
    cdef Py_ssize_t j, first, count = 0, width = 1 + b.slots
    cdef double* own
    cdef double* last
    cdef int lane
    for lane in range(LANES):
        first = lanes.start[lane] - lanes.start[0]
        own, last = b.table + first * width, b.table + (count - 1) * width
        if count and first < b.cursor[lane] and own[AT_PERIOD] == last[AT_PERIOD]:
            for j in range(AT_SCORES, width):
                last[j] += own[j]
            first += 1
        memmove(
            last + width, b.table + first * width, (b.cursor[lane] - first) * width * sizeof(double)
        )
        count += b.cursor[lane] - first
    return count


cdef inline vec unless_rounding(
    vec variance, vec unit_variance, vec sigma_squared, const vec* factor, Py_ssize_t slots
) noexcept nogil:
    """Return a sandwich variance, or NaN where it is 0 but for rounding.

    `unit_variance * sigma_squared` is the classical variance of the same parameter. `factor` is
    the Cholesky factor of the meat that the variance came from, or NULL if the variance was summed
    from squares. _cov/rounding.py is the same rule for Python, and explains the two shares.
    """
    cdef double residual_share = 1e-20, meat_share = 1e-12
    cdef vec size = sigma_squared
    cdef Py_ssize_t j
    for j in range(triangle(slots) if factor else 0):
        size = fmadd(factor[j], factor[j], size)
    size *= unit_variance * splat(meat_share if factor else residual_share)
    return blend(less(variance, size) & less(splat(0), sigma_squared), splat(NAN), variance)
