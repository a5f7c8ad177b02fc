# `Block`: up to BLOCK_ROWS rows of LANES problems, copied out of the caller's memory as float64.
#
# Every later loop reads blocks, and so sees one layout whatever the caller's types and strides. A
# block is stored column by column: element [column * STRIDE + row] is a `vec` (vec.pxi), whose
# lanes hold that row of each problem. The columns are the weights, then the features, then the
# targets. `Lanes` says which rows each lane takes.
#
# This file defines the types. pack.pxi fills a block, with gather.pxi for rows that were sorted by
# key. `RowsView`, `Source` and `Stretch` describe the caller's arrays, and come from rows.pxd. A
# *position* is a row's number after any sorting.
#
# Reading the caller's memory takes about as long as the arithmetic. So the loops over one block
# also prefetch the next block, a few cache lines in each *turn* (`Ahead`).

from fastlinreg._kernels.rows cimport (
    Rows, RowsView, Source, Stretch, blank_nulls, decay_factor, is_null, offset_of, read_column,
    read_remainders, row_at, stretch_at,
)

cdef extern from *:
    bint unlikely(bint condition) noexcept nogil  # Cython's own macro

cdef enum:
    BLOCK_ROWS = 64
    STRIDE = 65  # between columns; odd, so that they fall in different cache sets
    LINES_IN_TURN = 1 + LANES // 8
    CACHE_LINE = 64  # bytes
    # Up to this many rows, it pays more to prefetch the next problems than the next rows.
    MOST_BRIEF_ROWS = 128

ctypedef struct Lanes:  # the rows that each lane works on
    Py_ssize_t batch[LANES]  # the lane's problem in a stack; 0 in a long table
    Py_ssize_t target[LANES]  # the first of the lane's targets
    Py_ssize_t start[LANES]  # the position of its first row
    Py_ssize_t length[LANES]  # the number of its rows
    Py_ssize_t now[LANES]  # the position from which weights decay

ctypedef struct Ahead:  # the next block of X: a run for each lane, fetched during the arithmetic
    const char* at  # the next address to prefetch
    const char* end  # the end of the present run
    Py_ssize_t pace  # bytes in a turn
    Py_ssize_t length  # the bytes in a run
    Py_ssize_t gap  # bytes from the start of one run to the start of the next

ctypedef struct Strand:  # a column of the caller's table from which all lanes gather their rows
    const char* values
    Py_ssize_t stride
    const Stretch* stretch  # the column's first chunk
    const char** chunks  # if it has several chunks: where row 0 would lie in each
    bint has_nulls
    vec* out  # its column in the block
    int lead  # the row of a block at which it starts, to wrap around at the end

ctypedef struct Gather:  # the plan by which gather.pxi collects sorted rows
    Strand* copied  # the columns that it copies itself
    Py_ssize_t n_copied
    Strand* fetched  # the columns that it prefetches: enough to touch each cache line of a row
    Py_ssize_t n_fetched
    bint* covers  # whether each of the weights, the features and the targets is copied
    # All chunked strands are cut at the same rows as this column of this table, or it is NULL.
    const Source* table
    Py_ssize_t column
    int32_t* chunk_of  # the chunk that holds each picked row
    int32_t* picked  # the block's rows, [row][lane]; NULL if rows are not sorted

ctypedef struct Block:
    const RowsView* rows
    Py_ssize_t n_features
    Py_ssize_t n_targets
    vec* values  # the features, then the targets; 0 in absent rows
    vec* weight  # 0 in absent rows; not written for a uniform block
    vec* remainders  # what `values` lack of times and long integers; NULL if no column has any
    vec* decay  # the share of its weight that is left to each row; only written if rows decay
    Py_ssize_t row_items  # from one C-ordered row to the next: more than n, in a slice of columns
    int32_t* places  # where each element of C-ordered rows goes, in bytes
    double values_in_turn  # of X, that one prefetch must cover
    Py_ssize_t most_brief  # the longest problem that counts as `brief`
    Gather gather
    # What the last pack() found:
    Py_ssize_t count  # the rows in the block
    Ahead ahead
    bint has_remainders
    bint uniform  # every row is present in every lane, with weight 1
    Py_ssize_t first[LANES]  # the position of each lane's first row in the block
    Py_ssize_t left[LANES]  # the rows of each lane from there on
    bint brief  # the lanes hold short problems, and other problems follow them in memory
    bint readable  # all lanes can read `count` rows, if only to ignore some


cdef int make_block(
    Block* block, const RowsView* rows, Py_ssize_t n_targets, Arena arena
) except -1:
    """Allocate a block for these rows, with room for `n_targets` targets in each lane."""
    cdef Py_ssize_t n = rows.X.n_columns, row, column
    cdef Py_ssize_t stride = rows.X.stretches.stride if n else 0
    cdef Py_ssize_t size = max(rows.X.stretches.size, 1) if n else 1
    block.rows = rows
    block.most_brief = MOST_BRIEF_ROWS
    block.n_features = n
    block.n_targets = n_targets
    block.weight = <vec*>arena.take((1 + n + n_targets) * STRIDE * sizeof(vec))
    block.values = block.weight + STRIDE
    block.decay = <vec*>arena.take(BLOCK_ROWS * sizeof(vec)) if rows.decay else NULL
    block.remainders = NULL
    block.has_remainders = False
    if DOUBLE_DOUBLE and (rows.X.long_integers or rows.y.long_integers):
        block.remainders = <vec*>arena.take((n + n_targets) * STRIDE * sizeof(vec))
    block.row_items = n
    if n and not rows.X.first_stretch and n < stride // size <= 2 * n + 2 and not stride % size:
        block.row_items = stride // size
    block.places = <int32_t*>arena.take(BLOCK_ROWS * block.row_items * sizeof(int32_t))
    for row in range(BLOCK_ROWS):
        for column in range(block.row_items):  # what lies between rows goes to a spare row
            block.places[row * block.row_items + column] = <int32_t>(
                (column * STRIDE + row if column < n else BLOCK_ROWS) * sizeof(vec)
            )
    block.values_in_turn = block.row_items * LANES / turns_in_row(block.row_items, n + n_targets)
    return make_gather(block, arena)


cdef inline double turns_in_row(Py_ssize_t n_features, Py_ssize_t width) noexcept nogil:
    """How many prefetch turns each row gets, while it is packed and in `cross_products`."""
    cdef Py_ssize_t bands = (width + NUM_TILE - 1 - has_tall_band(width)) // NUM_TILE
    return <double>LINES_IN_TURN * n_features / LANES + triangle(bands)


cdef inline bint has_tall_band(Py_ssize_t width) noexcept nogil:
    """Whether `cross_products` adds a last, lone column to the band of columns before it.

    The sums of four columns just fit in 16 registers, while the additions of a lone column would
    each wait for the previous one.
    """
    return not DOUBLE_DOUBLE and NUM_TILE == 3 and width > 1 and width % NUM_TILE == 1


cdef inline void look_ahead(Ahead* ahead) noexcept nogil:
    """Take one turn: prefetch a few lines of the next block.

    Every stage calls this, so that the reads are spread over the arithmetic.
    """
    cdef int line
    for line in range(LINES_IN_TURN):
        prefetch(ahead.at + CACHE_LINE * line)
    ahead.at += ahead.pace
    if unlikely(ahead.at > ahead.end):
        ahead.end += ahead.gap
        ahead.at = ahead.end - ahead.length


cdef inline Ahead nothing_ahead(const void* cached) noexcept nogil:
    """An `Ahead` whose turns only touch an address that is in the cache already."""
    return Ahead(<const char*>cached, <const char*>cached, 0, 0, 0)


cdef inline vec load_sized(const char* at, int size) noexcept nogil:
    """Load LANES adjacent floats of `size` bytes each, as float64."""
    return load(at) if size == 8 else load_narrow(at)


cdef inline double read_sized(const char* at, int size) noexcept nogil:
    """Read one float of `size` bytes, which need not be aligned."""
    cdef double wide
    cdef float narrow
    if size == 8:
        memcpy(&wide, at, 8)
        return wide
    memcpy(&narrow, at, 4)
    return narrow
