# The passes over the rows of an absorbed fit: copying them, demeaning them, and products with the
# matrix S = D'WMD of _estimators/absorb/schur.py.
#
# The values are a C-contiguous array (rows, columns), sorted by the levels of one key, which is
# called *eliminated*. The rows of one of its levels form a *run*, so M, which removes that key's
# weighted means, works on one run at a time. D holds the indicators of the other keys: a product
# with D looks up a row of a table for each key, and a product with D' adds to those rows. W holds
# the weights.
#
# all.pxi defines tables and their helpers, ../vec.pxi defines `vec`, ../rows.pxd defines `Rows`
# (a view of the caller's arrays), and ../support.pxd defines `Arena` and `SignalTimer`.

from fastlinreg._kernels.rows cimport Rows, RowsView, Stretch, read_column

cdef enum:
    BLOCK_VALUES = 2048  # in scratch memory that stays in the first-level cache
    KEPT_ROWS = 256  # of a run, whose effects a product looks up once; later rows do so twice
    ROWS_AHEAD = 32  # how far ahead the values are prefetched
    LEVELS_AHEAD = 12  # how many rows ahead the tables are prefetched


cdef inline void read_features(
    const RowsView* view, const int32_t* order, Py_ssize_t first, Py_ssize_t count, double* out,
    Py_ssize_t width,
) noexcept nogil:
    """Write X at `count` positions from `first` on to rows of `out` that lie `width` apart."""
    cdef const Stretch* array = view.X.stretches
    cdef Py_ssize_t i, j, v, lanes, n = view.X.n_columns
    cdef const char* row
    if view.X.first_stretch or n < 2 or not (
        array.direct and array.size == 8 and view.X.columns.count == 1
        and view.X.columns.strides[0] == 8
    ):
        for j in range(n):
            read_column(&view.X, 0, j, order, first, count, out + j, width)
        return
    for i in range(count):  # each row is a run of float64
        row = array.values + (order[first + i] if order else first + i) * array.stride
        for v in range(vectors_for(n)):
            j, lanes = v * LANES, min(n - v * LANES, <Py_ssize_t>LANES)
            prefetch(row + ROWS_AHEAD * array.stride + 8 * j)
            store_first(out + i * width + j, load_first(row + 8 * j, lanes, 8), lanes)


def copy_rows(
    Rows source not None, const int32_t[::1] rows, const int32_t[::1] targets,
    const int32_t[::1] places, double[:, ::1] out,
):
    """Copy the features and some targets of the caller's `rows` to `out[places]`, as float64.

    Further columns of `out` get zeros. Reading in order and writing at random misses the cache once
    for each row, where the reverse would miss it once for each value.
    """
    cdef const RowsView* view = &source.view
    cdef Py_ssize_t m = rows.shape[0], n = view.X.n_columns, width = out.shape[1]
    require(places.shape[0] == m and 0 < n + targets.shape[0] <= width)
    require_below(rows, view.n_rows)
    require_below(targets, view.y.n_columns)
    require_below(places, out.shape[0])
    cdef Py_ssize_t step = max(BLOCK_VALUES // width, 8), start = 0, first, count, i, j, v
    cdef Arena arena = Arena()
    cdef double* block = <double*>arena.take(8 * (step * width + LANES))
    cdef double* target
    cdef const int32_t* order
    cdef bint adjacent
    with nogil:
        memset(block, 0, 8 * (step * width + LANES))
        while start < m:
            count, adjacent = min(step, m - start), True
            for i in range(count):
                adjacent &= rows[start + i] - i == rows[start]
            order, first = NULL if adjacent else &rows[0], rows[start] if adjacent else start
            read_features(view, order, first, count, block, width)
            for j in range(targets.shape[0]):
                read_column(&view.y, 0, targets[j], order, first, count, block + n + j, width)
            for i in range(count):
                if start + i + ROWS_AHEAD < m:
                    target = &out[places[start + i + ROWS_AHEAD], 0]
                    prefetch(target)
                    prefetch(target + width // 2)
                    prefetch(target + width - 1)
                target = &out[places[start + i], 0]
                for v in range(vectors_for(width)):
                    j = v * LANES
                    store_first(
                        target + j, load(block + i * width + j), min(width - j, <Py_ssize_t>LANES)
                    )
            start += count


ctypedef struct Run:  # the rows of one level of the eliminated key
    Py_ssize_t count
    const double* weights  # or NULL
    const int32_t* codes  # of the first other key; the next is `key_stride` on
    Py_ssize_t n_keys
    Py_ssize_t key_stride
    Py_ssize_t width  # of the tables
    Py_ssize_t left  # the rows from this run's first to the end of the data


cdef inline vec weighed(const Run* run, Py_ssize_t i, vec values) noexcept nogil:
    return values * splat(run.weights[i]) if run.weights else values


cdef inline vec effects_at(const Run* run, Py_ssize_t i, const double* table) noexcept nogil:
    """Return the sum of a table's rows at the levels of row i: one row of D @ table."""
    cdef vec total = load(table + run.codes[i] * run.width)
    cdef Py_ssize_t key
    for key in range(1, run.n_keys):
        total += load(table + run.codes[key * run.key_stride + i] * run.width)
    return total


cdef inline void add_at(const Run* run, Py_ssize_t i, double* table, vec values) noexcept nogil:
    """Add values to a table's rows at the levels of row i: one row's part of D' @ values."""
    cdef Py_ssize_t key
    for key in range(run.n_keys):
        add_to(table + run.codes[key * run.key_stride + i] * run.width, values)


cdef inline void fetch_ahead(
    const Run* run, Py_ssize_t i, const double* table, const double* out
) noexcept nogil:
    """Prefetch both tables for a later row, at its last key, which has the most levels."""
    cdef Py_ssize_t at
    if run.n_keys and i + LEVELS_AHEAD < run.left:
        at = run.codes[(run.n_keys - 1) * run.key_stride + i + LEVELS_AHEAD] * run.width
        prefetch(table + at)
        prefetch(out + at)


cdef inline void add_product(
    Run run, Py_ssize_t n_keys, const double* weights, vec share, const double* table, double* out
) noexcept nogil:
    """Add one run's part of D'WMD @ table to `out`, for one vector of columns.

    `share` is the reciprocal of the run's weight. Callers pass `n_keys` and `weights` as constants
    where they can, so that the compiler removes the loops and tests on them.
    """
    cdef vec kept[KEPT_ROWS + 1]
    cdef vec z, mean = splat(0), rest = splat(0)
    cdef Py_ssize_t i
    run.n_keys, run.weights = n_keys, weights
    for i in range(run.count):
        fetch_ahead(&run, i, table, out)
        z = kept[min(i, <Py_ssize_t>KEPT_ROWS)] = effects_at(&run, i, table)
        mean += weighed(&run, i, z)
    mean *= share
    if weights:  # a heavy row would magnify the mean's rounding
        for i in range(run.count):
            z = kept[i] if i < KEPT_ROWS else effects_at(&run, i, table)
            rest += weighed(&run, i, z - mean)
        rest *= share
    for i in range(run.count):
        z = kept[i] if i < KEPT_ROWS else effects_at(&run, i, table)
        add_at(&run, i, out, weighed(&run, i, z - mean - rest))


@cython.final
cdef class Indicators:
    """The indicator columns D of the other keys, and the demeaning M by the eliminated one.

    Its level l holds the rows from offsets[l] to offsets[l + 1], of weight totals[l], in problem
    owners[l]. `codes` is (other keys, rows), into one table of `n_levels`.
    """

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] owners
    cdef const int32_t[:, ::1] codes
    cdef const double[::1] totals, weights
    cdef Py_ssize_t n_levels, n_problems

    def __cinit__(self, offsets, totals, owners, n_problems, codes, n_levels, weights):
        self.offsets, self.totals, self.owners, self.codes = offsets, totals, owners, codes
        self.weights, self.n_levels, self.n_problems = weights, n_levels, n_problems
        require(len(offsets) - 1 == len(totals) == len(owners))
        require(weights is None or len(weights) == self.codes.shape[1])
        require_offsets(offsets, self.codes.shape[1])
        require_below(owners, n_problems)
        for own in codes:
            require_below(own, n_levels)

    cdef inline Run run_of(self, Py_ssize_t level, Py_ssize_t width) noexcept nogil:
        cdef Py_ssize_t first = self.offsets[level]
        cdef Run run = Run(
            self.offsets[level + 1] - first, NULL, NULL, self.codes.shape[0], self.codes.shape[1],
            width, self.codes.shape[1] - first,
        )
        if self.weights is not None:
            run.weights = &self.weights[first]
        if run.n_keys:
            run.codes = &self.codes[0, first]
        return run

    def product(
        self, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] table, double[:, ::1] out
    ):
        """Add D'WMD @ table to `out`, over the eliminated levels from `start` to `stop`."""
        cdef Py_ssize_t width = table.shape[1], level, j, v
        require(0 <= start <= stop <= self.owners.shape[0] and self.codes.shape[0] > 0)
        require_table(table, self.n_levels, width)
        require_table(out, self.n_levels, width)
        cdef SignalTimer timer = SignalTimer(0)
        cdef Run run
        cdef vec share
        with nogil:
            for level in range(start, stop):
                run, share = self.run_of(level, width), splat(1 / self.totals[level])
                # The commonest cases are compiled apart, without their loops and tests.
                for v in range(vectors_for(width)):
                    j = v * LANES
                    if run.n_keys == 1 and not run.weights:
                        add_product(run, 1, NULL, share, &table[0, j], &out[0, j])
                    elif run.n_keys == 2 and not run.weights:
                        add_product(run, 2, NULL, share, &table[0, j], &out[0, j])
                    else:
                        add_product(run, run.n_keys, run.weights, share, &table[0, j], &out[0, j])
                check_signals(&timer, 3.0 * width * run.count)

    def demean(
        self, Py_ssize_t start, Py_ssize_t stop, double[:, ::1] values, const double[:, ::1] step,
        const double[:, ::1] origin, double[:, ::1] means, double[:, ::1] gradient,
        double[:, ::1] squares, double[:, ::1] largest,
    ):
        """values = M (values - D step), over the rows of these levels. `step` may be None.

        The means that M takes, less their problem's `origin`, are added to `means`, and D'W values
        to `gradient`. Each problem gets its sums of squares, and its largest sizes before M.
        """
        cdef Py_ssize_t n = values.shape[1], width = means.shape[1], level, owner
        require(0 <= start <= stop <= self.owners.shape[0])
        require(values.shape[0] == self.codes.shape[1] and 0 < n <= width)
        require_table(means, self.owners.shape[0], width)
        require_table(gradient, self.n_levels, width)
        if step is not None:
            require(self.codes.shape[0] > 0)
            require_table(step, self.n_levels, width)
        require_table(origin, self.n_problems, width)
        require_table(squares, self.n_problems, width)
        require_table(largest, self.n_problems, width)
        cdef Arena arena = Arena()
        cdef Level at
        at.n, at.room = n, BLOCK_VALUES // vectors_for(n) + 1
        at.kept = <vec*>arena.take(vectors_for(n) * at.room * sizeof(vec))
        at.step = NULL if step is None else &step[0, 0]
        at.gradient = &gradient[0, 0] if self.n_levels else &means[0, 0]  # else unused
        cdef SignalTimer timer = SignalTimer(0)
        cdef Run run
        with nogil:
            for level in range(start, stop):
                run, owner = self.run_of(level, width), self.owners[level]
                at.values, at.share = &values[self.offsets[level], 0], 1 / self.totals[level]
                at.origin, at.means = &origin[owner, 0], &means[level, 0]
                at.squares, at.largest = &squares[owner, 0], &largest[owner, 0]
                # As in product().
                if run.weights or run.count > at.room or run.n_keys > 2:
                    demean_level(run, run.n_keys, run.weights, at, False)
                elif run.n_keys == 2:
                    demean_level(run, 2, NULL, at, True)
                elif run.n_keys == 1:
                    demean_level(run, 1, NULL, at, True)
                else:
                    demean_level(run, 0, NULL, at, True)
                check_signals(&timer, 30.0 * vectors_for(n) * run.count)


ctypedef struct Level:  # pointers into the arrays of demean(), for one eliminated level
    Py_ssize_t n  # the columns of `values`
    double* values
    double share  # the reciprocal of its weight
    const double* step
    const double* origin
    double* means
    double* gradient
    double* squares
    double* largest
    # Many rows are read before any of them is written: a load that overlaps a recent store would
    # stall. `kept` holds `room` rows of each vector of columns, and further rows are read again.
    Py_ssize_t room
    vec* kept


cdef inline void demean_level(
    Run run, Py_ssize_t n_keys, const double* weights, Level at, bint is_short
) noexcept nogil:
    """Do the work of demean() on one run. `is_short` promises that `kept` holds all its rows.

    The mean is taken twice: `rest` is the mean of what the first one left. That keeps the digits of
    columns far from zero.
    """
    cdef Py_ssize_t i, j, v, lanes, first, stop, n = at.n
    cdef Py_ssize_t held = run.count if is_short else at.room
    cdef vec mean, rest, z, total, most
    cdef vec* kept
    cdef const double* known
    run.n_keys, run.weights = n_keys, weights
    for i in range(min(run.count, held)):
        fetch_ahead(&run, i, at.step if at.step else at.gradient, at.gradient)
        for v in range(vectors_for(n)):
            j, lanes = v * LANES, min(n - v * LANES, <Py_ssize_t>LANES)
            prefetch(at.values + j + (i + ROWS_AHEAD) * n)
            known = at.step + j if at.step else NULL
            at.kept[v * at.room + i] = value_at(&run, i, at.values + j, n, lanes, known)
    for v in range(vectors_for(n)):
        j, lanes = v * LANES, min(n - v * LANES, <Py_ssize_t>LANES)
        kept, known = at.kept + v * at.room, at.step + j if at.step else NULL
        mean = rest = total = splat(0)
        most = load(at.largest + j)
        for i in range(run.count):
            z = kept[i] if i < held else value_at(&run, i, at.values + j, n, lanes, known)
            mean += weighed(&run, i, z)
            most = larger(absolute(z), most)
        mean *= splat(at.share)
        for i in range(run.count):
            z = kept[i] if i < held else value_at(&run, i, at.values + j, n, lanes, known)
            rest += weighed(&run, i, z - mean)
        rest *= splat(at.share)
        first = 0
        while first < run.count:
            stop = min(first + held, run.count)
            for i in range(first, stop if first else 0):
                kept[i - first] = value_at(&run, i, at.values + j, n, lanes, known)
            for i in range(first, stop):
                z = kept[i - first] - mean - rest
                store_first(at.values + j + i * n, z, lanes)
                total = fmadd(weighed(&run, i, z), z, total)
                add_at(&run, i, at.gradient + j, weighed(&run, i, z))
            first = stop
        add_to(at.means + j, mean - load(at.origin + j) + rest)
        add_to(at.squares + j, total)
        store(at.largest + j, most)


cdef inline vec value_at(
    const Run* run, Py_ssize_t i, const double* column, Py_ssize_t stride, Py_ssize_t lanes,
    const double* table,
) noexcept nogil:
    """Return `lanes` columns of row i, less their effects in `table` unless that is NULL."""
    column += i * stride
    cdef vec values = load(column) if lanes == LANES else load_first(column, lanes, 8)
    return values - effects_at(run, i, table) if table else values
