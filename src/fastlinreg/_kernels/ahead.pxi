# Fetching the next block from memory while this one is multiplied out. The lanes read many short
# runs, which the hardware does not foresee; and unaided, reading and arithmetic would take turns.

cdef enum:
    LINE = 64  # bytes

ctypedef struct Stream:
    const char* next
    const char* end

ctypedef struct Ahead:
    Stream* streams
    Stream* current
    Stream* last  # one past
    Py_ssize_t n_bytes
    Py_ssize_t pace  # bytes to fetch for each unit of work


cdef int make_ahead(Ahead* ahead, Py_ssize_t n_columns, Arena arena) except -1:
    ahead.streams = <Stream*>arena.take((n_columns + 1) * LANES * sizeof(Stream))
    ahead.current = ahead.last = ahead.streams
    ahead.pace = 0
    return 0


cdef inline void plan_column(
    Ahead* ahead, const Source* source, const Stretch* stretch, const Lanes* lanes,
    Py_ssize_t column, bint by_target, Py_ssize_t offset, Py_ssize_t count,
) noexcept nogil:
    cdef const char* start
    cdef Py_ssize_t n_bytes, total = 0
    cdef Stream* last = ahead.last
    cdef int lane
    for lane in range(LANES):
        n_bytes = min(count, lanes.length[lane] - offset) * stretch.stride
        if n_bytes <= 0:
            continue
        start = stretch.values + (lanes.start[lane] + offset) * stretch.stride
        if not source.first_stretch:
            start += offset_of(&source.batch, lanes.batch[lane]) + offset_of(
                &source.columns,
                min(lanes.target[lane] + column, source.n_columns - 1) if by_target else column,
            )
        if last > ahead.streams and (last - 1).end == start:
            (last - 1).end += n_bytes
        else:
            last.next = start
            last.end = start + n_bytes
            last += 1
        total += n_bytes
    ahead.last = last
    ahead.n_bytes += total


cdef inline void plan_source(
    Ahead* ahead, const Source* source, const Lanes* lanes, Py_ssize_t n_columns, bint by_target,
    Py_ssize_t offset, Py_ssize_t count,
) noexcept nogil:
    cdef const Stretch* stretch = source.stretches
    cdef Py_ssize_t column
    if not source.first_stretch and stretch.size < stretch.stride:
        if stretch.stride <= 2 * n_columns * stretch.size:  # C order, perhaps with other columns
            plan_column(ahead, source, stretch, lanes, 0, False, offset, count)
        return
    for column in range(n_columns):
        if source.first_stretch:
            stretch = source.stretches + source.first_stretch[
                min(lanes.target[0] + column, source.n_columns - 1) if by_target else column
            ]
        if stretch.stride == stretch.size and (stretch.direct or not source.first_stretch):
            plan_column(ahead, source, stretch, lanes, column, by_target, offset, count)


cdef void plan_ahead(
    Ahead* ahead, const RowsView* rows, const Lanes* lanes, Py_ssize_t tile, Py_ssize_t offset,
    Py_ssize_t count, Py_ssize_t work,
) noexcept nogil:
    """Spread the fetching of these rows over the next `work` units of look_ahead()."""
    ahead.current = ahead.last = ahead.streams
    ahead.n_bytes = 0
    if rows.order:
        return
    plan_source(ahead, &rows.X, lanes, rows.X.n_columns, False, offset, count)
    plan_source(ahead, &rows.y, lanes, tile, True, offset, count)
    if rows.weighted:
        plan_source(ahead, &rows.weights, lanes, 1, True, offset, count)
    ahead.pace = <Py_ssize_t>(1.05 * ahead.n_bytes / work) + 1


cdef inline void look_ahead(Ahead* ahead, Py_ssize_t work) noexcept nogil:
    if not ahead:
        return
    cdef Py_ssize_t budget = work * ahead.pace
    cdef Stream* stream = ahead.current
    cdef const char* at
    cdef const char* end
    while budget > 0 and stream < ahead.last:
        at = stream.next
        end = at + min(budget, stream.end - at)
        budget -= end - at
        while at < end:
            prefetch(at)
            at += LINE
        stream.next = at
        if at >= stream.end:
            prefetch(stream.end - 1)
            stream += 1
    ahead.current = stream
