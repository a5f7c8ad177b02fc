# Summaries of a few narrow groups, without sorting their rows.
#
# Sorting millions of rows by key takes longer than fitting one or two features. So this kernel
# reads the rows in their own order, and adds each row to the running sums of its group. That pays
# while the sums of all groups stay in the cache. _solvers/lanes/by_key.py calls it, and then solves
# the summaries (summary.pxi) in the usual way.
#
# A group's sums are its *cell*, an array of scalars for `width` columns:
#
#     count | origin (width) | sums of row - origin (width) | their products (a lower triangle)
#
# The origin starts as the group's first row. It then moves to the mean of the first few rows, so
# that an outlier does not remain the origin. Whatever still cancels is charged to the summary's
# `depth`, which guards.pxi reads. Only the float64 build runs this kernel.

cdef enum:
    KEY_ROWS = 256  # the rows that are converted to float64 at a time
    ROWS_FOR_ORIGIN = 16  # after this many rows, a cell's origin moves to their mean

ctypedef fused key_type:
    signed char
    short
    int32_t
    int64_t

ctypedef struct Stream:  # where a column's next block lies, to be fetched during the arithmetic
    const char* values
    Py_ssize_t stride


cdef Stream stream_of(const Source* source, Py_ssize_t column, Py_ssize_t row) noexcept nogil:
    """Where a column lies one block after `row`, for prefetching."""
    cdef const Stretch* home = stretch_at(source, column, row) if source.first_stretch else NULL
    if home:
        return Stream(home.values + (row - home.start + KEY_ROWS) * home.stride, home.stride)
    home = source.stretches
    row = (row + KEY_ROWS) * home.stride + offset_of(&source.columns, column)
    return Stream(home.values + row, home.stride)


cdef void move_cell_to_mean(double* cell, int width) noexcept nogil:
    """Move a cell's origin to its mean, and adjust its sums and products to match."""
    cdef double* origin = cell + 1
    cdef double* sums = origin + width
    cdef double* products = sums + width
    cdef double moves[MAX_SMALL]
    cdef double before
    cdef int i, j
    for i in range(width):
        before = origin[i]
        origin[i] += sums[i] / cell[0]
        moves[i] = origin[i] - before
        for j in range(i + 1):
            products[triangle(i) + j] -= moves[j] * sums[i] + moves[i] * (
                sums[j] - cell[0] * moves[j]
            )
    for i in range(width):
        sums[i] -= cell[0] * moves[i]


cdef inline void add_to_cell(
    int width, double* cell, const double* values, bint drop
) noexcept nogil:
    """Add one row, whose columns lie KEY_ROWS apart in `values`.

    With `drop`, a row with a NaN is skipped.
    """
    cdef double row[MAX_SMALL]
    cdef double seen = cell[0]
    cdef bint missing = False
    cdef int i, j
    for i in range(width):
        row[i] = values[i * KEY_ROWS]
        missing |= drop and row[i] != row[i]
    if missing:
        return
    if seen <= ROWS_FOR_ORIGIN:
        if seen == 0:
            for i in range(width):
                cell[1 + i] = row[i]
        elif seen == ROWS_FOR_ORIGIN:
            move_cell_to_mean(cell, width)
    cell[0] = seen + 1
    for i in range(width):
        row[i] -= cell[1 + i]
    for i in range(width):
        cell[1 + width + i] += row[i]
    for i in range(width):
        for j in range(i + 1):
            cell[1 + 2 * width + triangle(i) + j] += row[i] * row[j]


cdef inline void add_to_cells(
    int width, double** cells, const double* values, Py_ssize_t count, bint drop,
    const Stream* streams,
) noexcept nogil:
    """Add row i of a block to `cells[i]`, while prefetching later cells and the next block."""
    cdef Py_ssize_t at, first = 0
    cdef int i
    while first < count:
        for i in range(width + 1):
            prefetch(streams[i].values + first * streams[i].stride)
        if drop or first + 8 > count:
            for at in range(first, min(first + 8, count)):
                prefetch(cells[at + 8])
                add_to_cell(width, cells[at], values + at, drop)
        else:
            for i in range(8):
                prefetch(cells[first + i + 8])
                add_to_cell(width, cells[first + i], values + first + i, False)
        first += 8


cdef void write_cell(const ModelView* model, const Summary* s, const double* cell) noexcept nogil:
    """Turn a cell into a summary, in every lane.

    Cancellation in the centring counts as rounding.
    """
    cdef Py_ssize_t i, j, width = model.width
    cdef const double* sums = cell + 1 + width
    cdef double product, loss = 1, share = 1 / cell[0] if cell[0] else 0
    s.count[0], s.weight[0] = splat(cell[0]), constant(cell[0])
    for i in range(width):
        s.origin[i], s.mean[i] = splat(cell[1 + i]), constant(sums[i] * share)
        for j in range(i + 1):
            product = sums[width + triangle(i) + j] - sums[i] * sums[j] * share
            s.gram[triangle(i) + j] = constant(product)
        if sums[i]:  # a spread that has cancelled altogether gets a loss that no guard passes
            loss = max(loss, sums[width + triangle(i) + i] / product if product > 0 else 1e100)
    s.depth[0] = splat(max(cell[0], USUAL_DEPTH) * loss * loss)


def summarize_by_key(
    Rows rows not None, Model model not None, Py_ssize_t first_row, const key_type[:] keys,
    uint64_t low, const int32_t[::1] group_of, double[:, ::1] records,
):
    """Write a record for each group, from the rows that `keys` covers, starting at `first_row`.

    The group of a row is group_of[key - low].
    """
    if DOUBLE_DOUBLE:
        raise TypeError("the cells hold only float64")
    cdef Arena arena = Arena()
    cdef const ModelView* view = &model.view
    cdef const RowsView* source = &rows.view
    cdef Summary summary
    cdef Py_ssize_t j, column, count, done = 0, n_groups = records.shape[0], n = view.n_features
    cdef Py_ssize_t stride = (1 + 2 * view.width + triangle(view.width) + 7) // 8 * 8  # whole lines
    cdef double values[MAX_SMALL * KEY_ROWS]
    cdef double* own_cells[KEY_ROWS + 8]
    cdef Stream streams[MAX_SMALL + 1]
    cdef const Source* own
    cdef uint64_t at
    cdef SignalTimer timer = SignalTimer(0)
    check_records(records, view, n_groups)
    if (
        view.width > MAX_SMALL or view.polynomial or view.ranges or source.weighted
        or source.stacked or source.X.n_columns != n or view.tile != source.y.n_columns
        or not n_groups or not 0 <= first_row <= source.n_rows - keys.shape[0]
    ):
        raise ValueError("the keys, the rows and the records do not belong together")
    for j in range(group_of.shape[0]):
        if not 0 <= group_of[j] < n_groups:
            raise ValueError("a key's group does not exist")
    cdef double* cells = <double*>arena.take(n_groups * stride * sizeof(double))
    make_summary(&summary, view, arena)
    with nogil:
        memset(cells, 0, n_groups * stride * sizeof(double))
        memset(own_cells, 0, sizeof(own_cells))
        while done < keys.shape[0]:
            count = min(keys.shape[0] - done, KEY_ROWS)
            for j in range(count):
                at = <uint64_t>keys[done + j] - low
                if at >= <uint64_t>group_of.shape[0]:
                    raise RuntimeError("the keys changed during the fit")
                own_cells[j] = cells + group_of[at] * stride
            for j in range(view.width):
                own, column = &source.X if j < n else &source.y, j if j < n else j - n
                read_column(own, 0, column, NULL, first_row + done, count, values + j * KEY_ROWS, 1)
                streams[j] = stream_of(own, column, first_row + done)
            streams[view.width] = Stream(
                <const char*>&keys[done] + KEY_ROWS * keys.strides[0], keys.strides[0]
            )
            with_up_to_8(
                <int>view.width, add_to_cells, own_cells, values, count, source.drop, streams
            )
            check_signals(&timer, count * stride)
            done += count
        for j in range(n_groups):
            write_cell(view, &summary, cells + j * stride)
            write_record(view, &records[j, 0], &summary, 0)
