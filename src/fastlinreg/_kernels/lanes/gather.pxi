# Packing sorted rows, which lie anywhere in memory. The time goes to waiting for cache lines, so
# all columns of a row are asked for together, and a fixed number of lines is always on its way.

cdef enum:
    LINES_AHEAD = 192


cdef int make_gather(Block* block, Arena arena) except -1:
    cdef const RowsView* rows = block.rows
    cdef Gather* gather = &block.gather
    cdef Py_ssize_t j, n = block.n_features, n_slots = 1 + n + block.n_targets
    gather.n_copied = gather.n_fetched = 0
    gather.picked = NULL
    gather.covers = <bint*>memset(arena.take(n_slots * sizeof(bint)), 0, n_slots * sizeof(bint))
    if not rows.order or rows.stacked:
        return 0
    gather.copied = <Strand*>arena.take(n_slots * sizeof(Strand))
    gather.fetched = <Strand*>arena.take(n_slots * sizeof(Strand))
    gather.picked = <int32_t*>arena.take(BLOCK_ROWS * LANES * sizeof(int32_t))
    if rows.weighted and rows.weights.n_columns == 1:
        add_strand(block, &rows.weights, 0, 0)
    for j in range(n):
        add_strand(block, &rows.X, j, 1 + j)
    for j in range(block.n_targets if block.n_targets == rows.y.n_columns else 0):
        add_strand(block, &rows.y, j, 1 + n + j)
    return 0


cdef void add_strand(
    Block* block, const Source* source, Py_ssize_t column, Py_ssize_t slot
) noexcept nogil:
    cdef Gather* gather = &block.gather
    cdef const Stretch* stretch = source.stretches
    cdef Py_ssize_t offset = 0
    cdef const Strand* kept
    if not source.first_stretch:
        offset = offset_of(&source.columns, column)
    elif source.first_stretch[column + 1] == source.first_stretch[column] + 1:
        stretch += source.first_stretch[column]
    else:
        return
    cdef Strand strand = Strand(
        stretch.values + offset, stretch.stride, stretch, block.weight + slot * STRIDE, 0
    )
    if gather.n_fetched:
        # Columns allocated apart tend to share their low address bits, and so their cache sets.
        kept = gather.fetched + gather.n_fetched - 1
        strand.lead = (kept.lead + 5 * (not 0 <= strand.values - kept.values <= 64)) % 32
    cdef bint is_int64 = stretch.kind == b"i" and stretch.size == 8 and not stretch.swapped
    if (stretch.floats or is_int64) and (source.first_stretch or not stretch.mask):
        gather.copied[gather.n_copied] = strand
        gather.n_copied += 1
        gather.covers[slot] = True
    if gather.n_fetched >= 2:  # a column between two that are a line apart needs no fetch
        kept = gather.fetched + gather.n_fetched - 2
        gather.n_fetched -= (
            kept[0].stride == kept[1].stride == strand.stride
            and kept[0].values <= kept[1].values <= strand.values <= kept[0].values + 64
        )
    gather.fetched[gather.n_fetched] = strand
    gather.n_fetched += 1


cdef inline void visit(
    const Strand* strand, const int32_t* picked, Py_ssize_t turn, Py_ssize_t count, bint copy
) noexcept nogil:
    """Fetch or copy one row for each lane."""
    cdef Py_ssize_t row = turn + (strand.lead if strand.lead < count else 0), stride = strand.stride
    cdef const char* values = strand.values
    cdef int64_t whole
    cdef int lane
    row -= count if row >= count else 0
    picked += row * LANES
    cdef double* out = lanes_of(strand.out + row)
    if not copy:
        for lane in range(LANES):
            prefetch(values + picked[lane] * stride)
    elif not strand.stretch.floats:
        for lane in range(LANES):
            memcpy(&whole, values + picked[lane] * stride, 8)
            out[lane] = <double>whole
    elif strand.stretch.size == 8:
        for lane in range(LANES):
            out[lane] = read_sized(values + picked[lane] * stride, 8)
    else:
        for lane in range(LANES):
            out[lane] = read_sized(values + picked[lane] * stride, 4)


cdef void gather_rows(const Block* block) noexcept nogil:
    """Copy the columns that the gather covers, and leave the other strands in the cache."""
    cdef Gather gather = block.gather
    cdef Py_ssize_t row, j, last, count = block.count
    cdef Py_ssize_t ahead = min(max(LINES_AHEAD // (LANES * max(gather.n_fetched, 1)), 1), count)
    cdef const int32_t* order
    cdef int lane
    for lane in range(LANES):
        order, last = block.rows.order + block.first[lane], max(block.left[lane] - 1, 0)
        for row in range(count):
            gather.picked[row * LANES + lane] = order[min(row, last)]
    for row in range(-ahead, count):
        for j in range(gather.n_fetched if row + ahead < count else 0):
            visit(gather.fetched + j, gather.picked, row + ahead, count, False)
        for j in range(gather.n_copied if row >= 0 else 0):
            visit(gather.copied + j, gather.picked, row, count, True)
    for j in range(gather.n_copied):
        blank_nulls(
            gather.copied[j].stretch, gather.picked, 0, count * LANES,
            lanes_of(gather.copied[j].out), 1,
        )
