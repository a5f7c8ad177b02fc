# Filling a block (block.pxi) with rows that were sorted by key or time, and so lie anywhere in
# memory.
#
# The time goes to waiting for cache lines. So the columns of a row are prefetched together, and a
# fixed number of lines is always on its way while earlier rows are copied. A `Strand` is one column
# of the caller's data, and `Gather` lists the strands. Columns of an unusual type are only
# prefetched here, and pack.pxi then converts them.

cdef enum:
    LINES_AHEAD = 192  # cache lines that are requested before the first of them is read
    # Columns that were allocated separately tend to share their low address bits, and so compete
    # for the same cache sets. Each such column therefore starts a few rows after the previous one.
    LEAD_STEP = 5
    LEAD_PERIOD = 32


cdef int make_gather(Block* block, Arena arena) except -1:
    """List the strands of a block. The lists stay empty unless the rows were sorted."""
    cdef const RowsView* rows = block.rows
    cdef Gather* gather = &block.gather
    cdef Py_ssize_t j, n = block.n_features, n_slots = 1 + n + block.n_targets
    gather.n_copied = gather.n_fetched = 0
    gather.picked = NULL
    gather.table = NULL
    gather.covers = <bint*>memset(arena.take(n_slots * sizeof(bint)), 0, n_slots * sizeof(bint))
    if not rows.order or rows.stacked:
        return 0
    gather.copied = <Strand*>arena.take(n_slots * sizeof(Strand))
    gather.fetched = <Strand*>arena.take(n_slots * sizeof(Strand))
    gather.picked = <int32_t*>arena.take(BLOCK_ROWS * LANES * sizeof(int32_t))
    gather.chunk_of = <int32_t*>arena.take(BLOCK_ROWS * LANES * sizeof(int32_t))
    if rows.weighted and rows.weights.n_columns == 1:
        add_strand(block, &rows.weights, 0, 0, arena)
    for j in range(n):
        add_strand(block, &rows.X, j, 1 + j, arena)
    for j in range(block.n_targets if block.n_targets == rows.y.n_columns else 0):
        add_strand(block, &rows.y, j, 1 + n + j, arena)
    return 0


cdef bint join_chunks(
    Gather* gather, const Source* table, Py_ssize_t column, Strand* strand, Arena arena
) except -1:
    """Give a chunked column its table of chunks, and return whether the gather can copy it.

    The column must be cut at the same rows as the other chunked columns, so that one search for a
    row's chunk serves them all.
    """
    cdef Py_ssize_t i, count = table.first_stretch[column + 1] - table.first_stretch[column]
    if not gather.table:
        gather.table, gather.column = table, column
    cdef const Py_ssize_t* first = gather.table.first_stretch + gather.column
    cdef const Stretch* chunk
    if count != first[1] - first[0]:
        return False
    strand.chunks = <const char**>arena.take(count * sizeof(char*))
    for i in range(count):
        chunk = strand.stretch + i
        if chunk.stop != gather.table.stretches[first[0] + i].stop or chunk.stride != strand.stride:
            return False
        strand.chunks[i] = chunk.values - chunk.start * chunk.stride
        strand.has_nulls |= chunk.validity != NULL or chunk.mask != NULL
    return True


cdef int add_strand(
    Block* block, const Source* source, Py_ssize_t column, Py_ssize_t slot, Arena arena
) except -1:
    """Add a column of `source` to the gather.

    `slot` is its column in the block, the weights first.
    """
    cdef Gather* gather = &block.gather
    cdef bint in_table = source.first_stretch != NULL
    cdef const Stretch* stretch = source.stretches
    stretch += source.first_stretch[column] if in_table else 0
    cdef const Strand* previous
    cdef Strand strand = Strand(
        stretch.values + (0 if in_table else offset_of(&source.columns, column)), stretch.stride,
        stretch, NULL, stretch.validity != NULL or stretch.mask != NULL,
        block.weight + slot * STRIDE, 0,
    )
    cdef bint is_int64 = stretch.kind == b"i" and stretch.size == 8 and not stretch.swapped
    cdef bint is_copied = (stretch.floats or is_int64) and (in_table or not stretch.mask)
    if in_table and source.chunk_index[column].stretch:
        if not (is_copied and join_chunks(gather, source, column, &strand, arena)):
            return 0
    if gather.n_fetched:
        previous = gather.fetched + gather.n_fetched - 1
        strand.lead = previous.lead
        if not 0 <= strand.values - previous.values <= CACHE_LINE:
            strand.lead = (previous.lead + LEAD_STEP) % LEAD_PERIOD
    if is_copied:
        gather.copied[gather.n_copied] = strand
        gather.n_copied += 1
        gather.covers[slot] = True
    if gather.n_fetched >= 2:  # a column between two that are a line apart needs no fetch
        previous = gather.fetched + gather.n_fetched - 2
        gather.n_fetched -= (
            not previous[1].chunks and previous[0].stride == previous[1].stride == strand.stride
            and previous[0].values <= previous[1].values <= strand.values
            and strand.values <= previous[0].values + CACHE_LINE
        )
    gather.fetched[gather.n_fetched] = strand
    gather.n_fetched += 1
    return 0


cdef inline void visit(
    const Gather* gather, const Strand* strand, Py_ssize_t turn, Py_ssize_t count, bint copy
) noexcept nogil:
    """Copy one row of a strand for each lane, or only prefetch that row."""
    cdef Py_ssize_t row = turn + (strand.lead if strand.lead < count else 0)
    cdef const char* at[LANES]
    cdef int64_t whole
    cdef int lane
    row -= count if row >= count else 0
    cdef double* out = lanes_of(strand.out + row)
    for lane in range(LANES):
        at[lane] = gather.picked[row * LANES + lane] * strand.stride + (
            strand.chunks[gather.chunk_of[row * LANES + lane]] if strand.chunks else strand.values
        )
        if not copy:
            prefetch(at[lane])
    if not copy:
        return
    if not strand.stretch.floats:
        for lane in range(LANES):
            memcpy(&whole, at[lane], 8)
            out[lane] = <double>whole
    elif strand.stretch.size == 8:
        for lane in range(LANES):
            out[lane] = read_sized(at[lane], 8)
    else:
        for lane in range(LANES):
            out[lane] = read_sized(at[lane], 4)


cdef void blank_picked(const Gather* gather, const Strand* strand, Py_ssize_t count) noexcept nogil:
    """Write NaN over the first `count` copied values of a strand wherever they are null."""
    cdef Py_ssize_t i
    for i in range(count):
        if is_null(strand.stretch + (gather.chunk_of[i] if strand.chunks else 0), gather.picked[i]):
            lanes_of(strand.out)[i] = NAN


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
    for j in range(count * LANES if gather.table else 0):
        gather.chunk_of[j] = (
            stretch_at(gather.table, gather.column, gather.picked[j])
            - (gather.table.stretches + gather.table.first_stretch[gather.column])
        )
    for row in range(-ahead, count):
        for j in range(gather.n_fetched if row + ahead < count else 0):
            visit(&gather, gather.fetched + j, row + ahead, count, copy=False)
        for j in range(gather.n_copied if row >= 0 else 0):
            visit(&gather, gather.copied + j, row, count, copy=True)
    for j in range(gather.n_copied):
        if gather.copied[j].has_nulls:
            blank_picked(&gather, gather.copied + j, count * LANES)
