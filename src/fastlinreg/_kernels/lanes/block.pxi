# A block of vectors, laid out [column][row], with one run of rows in each lane.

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

ctypedef struct Lanes:
    Py_ssize_t batch[LANES]
    Py_ssize_t target[LANES]  # the first of the lane's targets
    Py_ssize_t start[LANES]
    Py_ssize_t length[LANES]
    Py_ssize_t now[LANES]  # the position from which weights decay

ctypedef struct Ahead:  # the next block of X: a run for each lane, fetched during the arithmetic
    const char* at
    const char* end  # of this run
    Py_ssize_t pace  # bytes in a turn
    Py_ssize_t length  # of a run
    Py_ssize_t gap  # from the start of one to that of the next

ctypedef struct Strand:  # a column that is the same for all lanes
    const char* values
    Py_ssize_t stride
    const Stretch* stretch  # its first
    const char** chunks  # if it has more: where row 0 would lie in each
    bint has_nulls
    vec* out
    int lead  # the row of a block at which it starts, to wrap around at the end

ctypedef struct Gather:
    Strand* copied
    Py_ssize_t n_copied
    Strand* fetched  # enough of the columns to touch each line of a row
    Py_ssize_t n_fetched
    bint* covers  # whether each of the weights, the features and the targets is copied
    const Source* table  # one of whose columns is cut as all chunked strands are, or NULL
    Py_ssize_t column
    int32_t* chunk_of  # each picked row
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
    Py_ssize_t most_brief  # rows
    Gather gather
    # What the last pack() found:
    Py_ssize_t count
    Ahead ahead
    bint has_remainders
    bint uniform  # every row is present in every lane, with weight 1
    Py_ssize_t first[LANES]
    Py_ssize_t left[LANES]
    bint brief  # the lanes hold whole problems of few rows, which others follow
    bint readable  # all lanes can read `count` rows, if only to ignore some


cdef int make_block(
    Block* block, const RowsView* rows, Py_ssize_t n_targets, Arena arena
) except -1:
    cdef Py_ssize_t n = rows.X.n_columns, row, column
    cdef Py_ssize_t stride = rows.X.stretches.stride if n else 0
    cdef Py_ssize_t size = max(rows.X.stretches.size, 1) if n else 1
    block.rows = rows
    block.most_brief = 128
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
    """How often look_ahead is called for each row, in packing and in cross_products."""
    cdef Py_ssize_t bands = (width + NUM_TILE - 1 - has_tall_band(width)) // NUM_TILE
    return <double>LINES_IN_TURN * n_features / LANES + triangle(bands)


cdef inline bint has_tall_band(Py_ssize_t width) noexcept nogil:
    """Whether a last column joins the band before it. The sums of four just fit 16 registers, and
    the additions of a lone column would each wait for the last."""
    return not DOUBLE_DOUBLE and NUM_TILE == 3 and width > 1 and width % NUM_TILE == 1


cdef inline void look_ahead(Ahead* ahead) noexcept nogil:
    """Prefetch the next lines. Every stage calls this, so that the reads are spread out."""
    cdef int line
    for line in range(LINES_IN_TURN):
        prefetch(ahead.at + 64 * line)
    ahead.at += ahead.pace
    if unlikely(ahead.at > ahead.end):
        ahead.end += ahead.gap
        ahead.at = ahead.end - ahead.length


cdef inline Ahead nothing_ahead(const void* cached) noexcept nogil:
    return Ahead(<const char*>cached, <const char*>cached, 0, 0, 0)


cdef inline vec load_sized(const char* at, int size) noexcept nogil:
    return load(at) if size == 8 else load_narrow(at)


cdef inline double read_sized(const char* at, int size) noexcept nogil:
    cdef double wide
    cdef float narrow
    if size == 8:
        memcpy(&wide, at, 8)
        return wide
    memcpy(&narrow, at, 4)
    return narrow
