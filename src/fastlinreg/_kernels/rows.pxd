# The C structs through which kernels read the caller's data. rows.pyx fills and explains them.

from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    MAX_AXES = 64

ctypedef struct Axes:  # several strided axes, numbered as one in C order
    int count
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]

ctypedef struct Stretch:  # rows start to stop of one column
    Py_ssize_t start
    Py_ssize_t stop
    const char* values
    Py_ssize_t stride
    char kind  # NumPy's: b, i, u or f; or M for dates and durations
    double units  # for kind M, this many units of time take `ticks` ticks (_core/ticks.py)
    double ticks
    int size  # bytes in a value
    bint swapped  # the byte order is not this machine's
    const char* mask  # a byte for each row, nonzero where it is null; or NULL
    Py_ssize_t mask_stride
    const uint8_t* validity  # Arrow's bitmap, 0 where a row is null; or NULL
    Py_ssize_t bit_offset  # the bit of the first row
    bint floats  # native float32 or float64: vectors can load it
    bint direct  # `floats`, without nulls, and the whole column

ctypedef struct ChunkIndex:  # finds a row's stretch, in a column that has several
    int shift
    Py_ssize_t* stretch  # for each i, the stretch that holds row i << shift; NULL for one chunk

ctypedef struct Source:  # X, y or the weights
    Py_ssize_t n_columns
    bint long_integers  # some column holds 64-bit integers or times, which a double may round
    Stretch* stretches  # an array has one, to which the axes below add offsets
    Py_ssize_t* first_stretch  # of each column of a table; NULL for an array
    ChunkIndex* chunk_index  # of each column of a table
    Axes* batch_of  # for Fields, the batch axes of each column; else NULL
    Axes batch
    Axes columns
    Axes mask_batch
    Axes mask_columns

ctypedef struct RowsView:
    Source X
    Source y
    Source weights
    bint weighted
    bint drop  # rows with a NaN are left out
    bint stacked  # problems are batch entries, rather than ranges of one table's rows
    Py_ssize_t n_batch
    Py_ssize_t n_rows
    Py_ssize_t n_positions  # the rows that are left after sorting, which drops null keys
    const int32_t* order  # position -> row, or NULL
    const int64_t* clock  # row -> ticks, or NULL where time is the position
    const int64_t* periods  # position -> period (see Groups), or NULL where that is the position
    const int32_t* codes  # or position -> period, in any order; NULL for none
    Py_ssize_t n_codes
    double decay  # halvings of a row's weight for each unit of time; 0 for none


cdef class Rows:
    cdef RowsView view
    cdef list held
    cdef int read_source(self, Source* source, operand, Py_ssize_t n_rows) except -1
    cdef int read_table(self, Source* source, list columns, Py_ssize_t n_rows) except -1
    cdef int read_fields(self, Source* source, list arrays, Py_ssize_t n_rows) except -1
    cdef int allocate_table(self, Source* source, Py_ssize_t n_columns, Py_ssize_t count) except -1
    cdef int index_chunks(self, Source* source, Py_ssize_t column, Py_ssize_t n_rows) except -1
    cdef void* allocate(self, Py_ssize_t n_bytes) except NULL


cdef void read_column(
    const Source* source, Py_ssize_t batch, Py_ssize_t column, const int32_t* order,
    Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step,
) noexcept nogil

cdef void read_remainders(
    const Source* source, Py_ssize_t batch, Py_ssize_t column, const int32_t* order,
    Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step,
) noexcept nogil

cdef void blank_nulls(
    const Stretch* s, const int32_t* order, Py_ssize_t start, Py_ssize_t count, double* out,
    Py_ssize_t step,
) noexcept nogil

cdef Py_ssize_t read_axes(Axes* axes, const Py_buffer* buffer, int first, int stop) noexcept

cdef double decay_factor(const RowsView* rows, Py_ssize_t position, Py_ssize_t now) noexcept nogil


cdef inline Py_ssize_t offset_of(const Axes* axes, Py_ssize_t index) noexcept nogil:
    """The offset in bytes of entry `index`, counting in C order over the axes."""
    cdef Py_ssize_t offset = 0
    cdef int axis
    for axis in range(axes.count - 1, 0, -1):
        offset += index % axes.shape[axis] * axes.strides[axis]
        index //= axes.shape[axis]
    return offset + index * axes.strides[0]


cdef inline const Stretch* stretch_at(
    const Source* table, Py_ssize_t column, Py_ssize_t row
) noexcept nogil:
    """The chunk of a table's column that holds this row."""
    cdef const ChunkIndex* chunks = table.chunk_index + column
    if not chunks.stretch:
        return table.stretches + table.first_stretch[column]
    cdef const Py_ssize_t* entry = chunks.stretch + (row >> chunks.shift)
    cdef const Stretch* home = table.stretches + entry[0]
    cdef Py_ssize_t half, left = entry[1] - entry[0] + 1
    while left > 1:
        half = left >> 1
        home += half if home[half].start <= row else 0
        left -= half
    return home


cdef inline bint is_null(const Stretch* s, Py_ssize_t row) noexcept nogil:
    """Whether the stretch's bitmap or mask marks this row as missing."""
    cdef Py_ssize_t bit = row - s.start + s.bit_offset
    if s.validity and not s.validity[bit >> 3] >> (bit & 7) & 1:
        return True
    return s.mask and s.mask[(row - s.start) * s.mask_stride]


cdef inline Py_ssize_t row_at(const RowsView* rows, Py_ssize_t position) noexcept nogil:
    """The row that lies at this position after sorting."""
    return rows.order[position] if rows.order else position
