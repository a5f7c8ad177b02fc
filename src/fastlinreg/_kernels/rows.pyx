"""`Rows`: the kernels' view of the caller's X, y and weights, with a reader for every type.

Nothing is copied before a fit. `Rows` takes a `Data` (_core/data.py), checks its shapes, and
records the address, type and strides of every piece in plain C structs, which rows.pxd defines.
Kernels can then read the data without the GIL.

An operand is a `Source`, in one of three forms. An *array* is one strided NumPy array. A *table*
has columns of their own types, each in one or more chunks. *Fields* have one array for each feature
of a stack. Each array or chunk is a `Stretch`.

`read_column` converts part of any column to float64, with NaN for nulls. The readers share their
last arguments: they read `count` positions from `start` on, and write every `step`-th double of
`out`. A *position* is a row number, or an index into `order` unless that is NULL.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AsString
from libc.math cimport INFINITY, NAN, exp2, fma, ldexp
from libc.stdint cimport INT64_MIN, int8_t, int16_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastlinreg._kernels.support cimport prefetch

from fastlinreg._core.data import Array, Fields, Sparse

cdef enum:
    ROWS_AHEAD = 512  # how far ahead to prefetch: a block of rows for every lane
    GATHERED = 512  # scattered rows of a chunked column that are read at a time
    IN_FLIGHT = 128  # rows of a chunked column that are on their way from memory

ctypedef long double longdouble

ctypedef fused stored:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double
    longdouble


cdef inline double from_half(uint16_t bits) noexcept nogil:
    """Decode an IEEE float16, for which C has no portable type."""
    cdef int exponent = (bits >> 10) & 31
    cdef int fraction = bits & 1023
    cdef double size
    if exponent == 31:
        size = NAN if fraction else INFINITY
    else:
        size = ldexp(fraction + 1024, exponent - 25) if exponent else ldexp(fraction, -24)
    return -size if bits >> 15 else size


cdef void convert(
    stored* _type, const Stretch* stretch, const int32_t* order, Py_ssize_t start,
    Py_ssize_t count, double* out, Py_ssize_t step,
) noexcept nogil:
    """Convert values of the type that `_type` points to. The pointer only selects the type."""
    cdef stored value
    cdef Py_ssize_t i, stride = stretch.stride
    cdef size_t byte
    cdef const char* values = stretch.values - stretch.start * stride
    cdef const char* at
    cdef bint swapped = stretch.swapped
    cdef char kind = stretch.kind
    if stored is double:
        if not (order or swapped) and stride == 8 and step == 1:
            memcpy(out, values + start * stride, count * 8)
            return
    for i in range(0 if order or stride != sizeof(stored) else (count + 7) // 8):
        prefetch(values + (start + 8 * i + ROWS_AHEAD) * stride)
    for i in range(count):
        at = values + (order[start + i] if order else start + i) * stride
        if swapped:
            for byte in range(sizeof(stored)):
                (<char*>&value)[byte] = at[sizeof(stored) - 1 - byte]
        else:
            memcpy(&value, at, sizeof(stored))
        if stored is uint16_t:
            out[i * step] = from_half(value) if kind == b"f" else value
        elif stored is uint8_t:
            out[i * step] = value != 0 if kind == b"b" else value
        else:
            out[i * step] = <double>value


cdef void count_ticks(
    const Stretch* stretch, const int32_t* order, Py_ssize_t start, Py_ssize_t count, double* out,
    Py_ssize_t step,
) noexcept nogil:
    """Convert dates or durations from ticks to the fit's `time_unit`, with NaN for NaT."""
    cdef Stretch s = stretch[0]  # a copy, which no store can touch
    cdef Py_ssize_t i, row
    cdef int64_t time
    for i in range(count):
        row = order[start + i] if order else start + i
        memcpy(&time, s.values + (row - s.start) * s.stride, 8)
        out[i * step] = NAN if time == INT64_MIN else <double>time * s.units / s.ticks


cdef inline double remainder_of_count(const Stretch* s, double high, double low) noexcept nogil:
    """What count_ticks rounds away from a time of high + low ticks."""
    cdef double product = high * s.units
    cdef double left = fma(-(product / s.ticks), s.ticks, product)
    return (left + fma(high, s.units, -product) + low * s.units) / s.ticks


cdef void read_stretch(
    const Stretch* s, const int32_t* order, Py_ssize_t start, Py_ssize_t count, double* out,
    Py_ssize_t step,
) noexcept nogil:
    """Convert positions of one stretch to float64, with NaN for nulls."""
    if s.kind == b"f" and s.size == 8:
        convert(<double*>NULL, s, order, start, count, out, step)
    elif s.kind == b"f" and s.size == 4:
        convert(<float*>NULL, s, order, start, count, out, step)
    elif s.kind == b"M":
        count_ticks(s, order, start, count, out, step)
    elif s.size > 8:
        convert(<longdouble*>NULL, s, order, start, count, out, step)
    elif s.kind == b"i":
        if s.size == 8:
            convert(<int64_t*>NULL, s, order, start, count, out, step)
        elif s.size == 4:
            convert(<int32_t*>NULL, s, order, start, count, out, step)
        elif s.size == 2:
            convert(<int16_t*>NULL, s, order, start, count, out, step)
        else:
            convert(<int8_t*>NULL, s, order, start, count, out, step)
    elif s.size == 8:
        convert(<uint64_t*>NULL, s, order, start, count, out, step)
    elif s.size == 4:
        convert(<uint32_t*>NULL, s, order, start, count, out, step)
    elif s.size == 2:
        convert(<uint16_t*>NULL, s, order, start, count, out, step)
    else:
        convert(<uint8_t*>NULL, s, order, start, count, out, step)
    blank_nulls(s, order, start, count, out, step)


cdef void blank_nulls(
    const Stretch* s, const int32_t* order, Py_ssize_t start, Py_ssize_t count, double* out,
    Py_ssize_t step,
) noexcept nogil:
    """Write NaN over the values that a mask or a bitmap marks as missing."""
    cdef Stretch own = s[0]  # a copy, which no store can touch
    cdef Py_ssize_t i = 0, bit
    if not (own.validity or own.mask):
        return
    if order or own.mask:
        for i in range(count):
            if is_null(&own, order[start + i] if order else start + i):
                out[i * step] = NAN
        return
    while i < count:
        bit = start + i - own.start + own.bit_offset
        if own.validity[bit >> 3] >> (bit & 7) == 0xFF >> (bit & 7):  # the rest of this byte
            i += 8 - (bit & 7)
            continue
        if is_null(&own, start + i):
            out[i * step] = NAN
        i += 1


cdef void gather_chunks(
    const Source* table, Py_ssize_t column, const int32_t* rows, Py_ssize_t count, double* out,
    Py_ssize_t step,
) noexcept nogil:
    """Read up to GATHERED scattered rows of a chunked column, through a contiguous copy."""
    cdef const char* at[GATHERED]
    cdef longdouble values[GATHERED]
    cdef char nulls[GATHERED]
    cdef const Stretch* home
    cdef Stretch made = table.stretches[table.first_stretch[column]]
    cdef Py_ssize_t i, size = made.size
    cdef bint any_null = False
    for i in range(count):
        home = stretch_at(table, column, rows[i])
        at[i] = home.values + (rows[i] - home.start) * home.stride
        if i < IN_FLIGHT:
            prefetch(at[i])
        nulls[i] = is_null(home, rows[i])
        any_null |= nulls[i]
    for i in range(count):  # a short loop of its own keeps many cache misses in flight
        if i + IN_FLIGHT < count:
            prefetch(at[i + IN_FLIGHT])
        if size == 8:
            memcpy(<char*>values + 8 * i, at[i], 8)
        else:
            memcpy(<char*>values + size * i, at[i], size)
    made.values, made.stride, made.validity = <const char*>values, size, NULL
    made.mask, made.mask_stride = nulls if any_null else NULL, 1
    read_stretch(&made, NULL, 0, count, out, step)


cdef void read_column(
    const Source* source, Py_ssize_t batch, Py_ssize_t column, const int32_t* order,
    Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step,
) noexcept nogil:
    """Write `count` positions of a column to every `step`-th double of `out`, nulls as NaN."""
    cdef Stretch moved
    cdef const Stretch* home
    cdef Py_ssize_t run
    if not source.first_stretch:
        moved = source.stretches[0]
        moved.values += offset_of(&source.batch, batch) + offset_of(&source.columns, column)
        if moved.mask:
            moved.mask += offset_of(&source.mask_batch, batch)
            moved.mask += offset_of(&source.mask_columns, column)
        read_stretch(&moved, order, start, count, out, step)
        return
    if source.batch_of:
        moved = source.stretches[column]
        moved.values += offset_of(source.batch_of + column, batch)
        read_stretch(&moved, order, start, count, out, step)
        return
    while count > 0:
        if order and source.chunk_index[column].stretch:
            run = min(count, <Py_ssize_t>GATHERED)
            gather_chunks(source, column, order + start, run, out, step)
        else:
            home = stretch_at(source, column, start)
            run = count if order else min(count, home.stop - start)
            read_stretch(home, order, start, run, out, step)
        start += run
        count -= run
        out += run * step


cdef void read_remainders(
    const Source* source, Py_ssize_t batch, Py_ssize_t column, const int32_t* order,
    Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step,
) noexcept nogil:
    """Write what read_column rounds away: 0, except in times and in integers above 2**53."""
    cdef const Stretch* home = source.stretches
    cdef Py_ssize_t i, row, offset = 0
    cdef const char* at
    cdef uint64_t bits, low
    cdef double high, whole
    cdef int byte
    if not source.first_stretch:
        offset = offset_of(&source.batch, batch) + offset_of(&source.columns, column)
    elif source.batch_of:
        offset = offset_of(source.batch_of + column, batch)
    for i in range(count):
        row = order[start + i] if order else start + i
        if source.first_stretch:
            home = stretch_at(source, column, row)
        out[i * step] = 0
        if home.kind == b"f" or home.size != 8:
            continue
        at = home.values + offset + (row - home.start) * home.stride
        memcpy(&bits, at, 8)
        for byte in range(8 if home.swapped else 0):
            (<char*>&bits)[byte] = at[7 - byte]
        low = bits & 0xFFFFFFFFULL  # both halves convert exactly
        if home.kind != b"u":
            high, whole = <double><int64_t>(bits - low), <double><int64_t>bits
        else:
            high, whole = <double>(bits - low), <double>bits
        out[i * step] = (high - whole) + <double>low
        if home.kind == b"M":
            out[i * step] = remainder_of_count(home, whole, out[i * step])


cdef double decay_factor(const RowsView* rows, Py_ssize_t position, Py_ssize_t now) noexcept nogil:
    """What is left of a position's weight at the later position `now`."""
    cdef uint64_t age = now - position
    if rows.clock:
        age = <uint64_t>rows.clock[row_at(rows, now)] - <uint64_t>rows.clock[row_at(rows, position)]
    return exp2(-rows.decay * age) if age else 1


cdef Py_ssize_t read_axes(Axes* axes, const Py_buffer* buffer, int first, int stop) noexcept:
    """Describe axes `first` to `stop` of a buffer with as few axes as their strides allow.

    Return the product of their lengths.
    """
    cdef Py_ssize_t entries = 1
    cdef int axis
    axes.count = 0
    axes.strides[0] = 0
    for axis in range(first, stop):
        entries *= buffer.shape[axis]
        if buffer.shape[axis] <= 1:
            continue
        if axes.count and axes.strides[axes.count - 1] == buffer.shape[axis] * buffer.strides[axis]:
            axes.shape[axes.count - 1] *= buffer.shape[axis]
        else:
            axes.shape[axes.count] = buffer.shape[axis]
            axes.count += 1
        axes.strides[axes.count - 1] = buffer.strides[axis]
    return entries


cdef const char* read_layout(
    array, int row_axis, Py_ssize_t n_batch, Py_ssize_t n_rows, Axes* batch, Axes* columns,
    Py_ssize_t* n_columns, Py_ssize_t* stride,
) except? NULL:
    """Check and describe an array of shape (*batch, rows, *columns), and return its address."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    try:
        if (
            not 0 <= row_axis < buffer.ndim
            or buffer.shape[row_axis] != n_rows
            or read_axes(batch, &buffer, 0, row_axis) != n_batch
        ):
            raise ValueError(f"an array of shape {array.shape} does not hold these rows")
        n_columns[0] = read_axes(columns, &buffer, row_axis + 1, buffer.ndim)
        stride[0] = buffer.strides[row_axis]
        return <const char*>buffer.buf
    finally:
        PyBuffer_Release(&buffer)


cdef int read_values(
    Stretch* stretch, Source* source, held, int row_axis, Py_ssize_t n_batch
) except -1:
    """Fill a stretch from an `Array` or a `Chunk`, and the axes of its source with it."""
    values, mask = held.values, held.mask
    cdef Py_ssize_t n_rows = stretch.stop - stretch.start, mask_columns
    dtype = values.dtype
    stretch.kind = ord(dtype.kind)
    stretch.size = dtype.itemsize
    stretch.swapped = not dtype.isnative
    if stretch.kind in b"mM" and held.rate and not stretch.swapped:
        stretch.kind, values = b"M", values.view("i8")  # only numbers lend their buffer
        stretch.units, stretch.ticks = held.rate
    elif stretch.kind not in b"biuf":
        raise TypeError(f"cannot read values of type {dtype}")
    stretch.values = read_layout(
        values, row_axis, n_batch, n_rows, &source.batch, &source.columns, &source.n_columns,
        &stretch.stride,
    )
    if mask is not None:
        if mask.shape != values.shape or mask.itemsize != 1:
            raise ValueError("a mask must be boolean and shaped like its values")
        stretch.mask = read_layout(
            mask, row_axis, n_batch, n_rows, &source.mask_batch, &source.mask_columns,
            &mask_columns, &stretch.mask_stride,
        )
    stretch.floats = stretch.kind == b"f" and stretch.size in (4, 8) and not stretch.swapped
    stretch.direct = stretch.floats and mask is None
    source.long_integers |= stretch.kind != b"f" and stretch.size == 8
    return 0


cdef bint all_below(const int32_t* rows, Py_ssize_t count, Py_ssize_t n_rows) noexcept:
    """Whether every row number lies in range(n_rows)."""
    cdef int32_t outside = 0, stop = <int32_t>min(n_rows, 2**31 - 1)
    cdef Py_ssize_t i
    for i in range(count):  # without a branch, so that it runs in vectors
        outside |= (rows[i] < 0) | (rows[i] >= stop)
    return not outside


@cython.final
cdef class Rows:
    """Checked pointers into a `Data`, which stays alive as long as this object.

    `drop` says that rows with a NaN are left out. The other arguments serve groups and windows, and
    fill the fields of `RowsView` that have their names. `n_unsorted` is the number of periods, if
    `periods` holds codes in any order. A sparse X has no columns here.
    """

    def __cinit__(
        self, data, bint drop, order=None, clock=None, double decay=0, periods=None,
        Py_ssize_t n_unsorted=0,
    ):
        cdef RowsView* view = &self.view
        cdef const int32_t[::1] rows
        cdef const int64_t[::1] ticks
        self.held = [data.X, data.y, data.weights, order, clock, periods]
        view.n_rows = view.n_positions = data.n_rows
        view.stacked = len(data.batch_shape) > 0
        view.n_batch = data.n_problems if view.stacked else 1
        view.drop = drop
        view.decay = decay
        view.weighted = data.weights is not None
        if not isinstance(data.X, Sparse):
            self.read_source(&view.X, data.X, view.n_rows)
        self.read_source(&view.y, data.y, view.n_rows)
        if view.weighted:
            self.read_source(&view.weights, data.weights, view.n_rows)
            if view.weights.n_columns not in (1, view.y.n_columns):
                raise ValueError("weights must have one column, or one for each target")
        if order is not None:
            rows = order
            view.n_positions = rows.shape[0]
            view.order = &rows[0] if view.n_positions else NULL
            if not all_below(view.order, view.n_positions, view.n_rows):
                raise ValueError("the order names a row that does not exist")
        if n_unsorted:
            rows = periods
            if not 0 < rows.shape[0] == view.n_positions or not all_below(
                &rows[0], view.n_positions, n_unsorted
            ):
                raise ValueError("each position needs one of the periods")
            view.codes, view.n_codes = &rows[0], n_unsorted
        elif periods is not None:
            ticks = periods
            if ticks.shape[0] != view.n_positions:
                raise ValueError("there must be a period for each position")
            view.periods = &ticks[0] if view.n_positions else NULL
        if clock is not None:
            ticks = clock
            if ticks.shape[0] != view.n_rows:
                raise ValueError("the clock must have one time for each row")
            view.clock = &ticks[0] if view.n_rows else NULL

    cdef void* allocate(self, Py_ssize_t n_bytes) except NULL:
        """Return zeroed memory that lives as long as this object."""
        block = bytearray(n_bytes + 1)
        self.held.append(block)
        return PyByteArray_AsString(block)

    cdef int read_source(self, Source* source, operand, Py_ssize_t n_rows) except -1:
        if not isinstance(operand, Array):
            if isinstance(operand, Fields):
                return self.read_fields(source, operand.arrays, n_rows)
            return self.read_table(source, operand.columns, n_rows)
        source.stretches = <Stretch*>self.allocate(sizeof(Stretch))
        source.stretches.stop = n_rows
        return read_values(source.stretches, source, operand, operand.row_axis, self.view.n_batch)

    cdef int allocate_table(self, Source* source, Py_ssize_t n_columns, Py_ssize_t count) except -1:
        source.stretches = <Stretch*>self.allocate(count * sizeof(Stretch))
        source.first_stretch = <Py_ssize_t*>self.allocate((n_columns + 1) * sizeof(Py_ssize_t))
        source.chunk_index = <ChunkIndex*>self.allocate(n_columns * sizeof(ChunkIndex))
        return 0

    cdef int read_fields(self, Source* source, list arrays, Py_ssize_t n_rows) except -1:
        cdef Py_ssize_t column
        cdef Stretch* stretch
        self.allocate_table(source, len(arrays), len(arrays))
        source.batch_of = <Axes*>self.allocate(len(arrays) * sizeof(Axes))
        for column, array in enumerate(arrays):
            stretch = source.stretches + column
            stretch.stop = n_rows
            read_values(stretch, source, array, array.row_axis, self.view.n_batch)
            if stretch.mask or source.n_columns != 1:
                raise ValueError("a field is one column, without a mask")
            stretch.direct = False  # its rows lie elsewhere in each problem
            source.batch_of[column] = source.batch
            source.first_stretch[column + 1] = column + 1
        source.n_columns = len(arrays)
        return 0

    cdef int read_table(self, Source* source, list columns, Py_ssize_t n_rows) except -1:
        cdef Py_ssize_t column, row, made = 0
        cdef Stretch* stretch
        cdef const uint8_t[::1] validity
        for chunks in columns:
            made += len(chunks)
        self.allocate_table(source, len(columns), made)
        made = 0
        for column, chunks in enumerate(columns):
            row = 0
            for chunk in chunks:
                if chunk.values.size == 0:
                    continue
                if chunk.values.dtype != chunks[0].values.dtype:
                    raise TypeError("the chunks of a column differ in type")
                stretch = source.stretches + made
                made += 1
                stretch.start = row
                row = stretch.stop = row + chunk.values.size
                read_values(stretch, source, chunk, 0, self.view.n_batch)
                if chunk.validity is not None:
                    validity = chunk.validity
                    stretch.validity = &validity[0]
                    stretch.bit_offset = chunk.bit_offset
                    if not 0 <= stretch.bit_offset <= 8 * validity.shape[0] - chunk.values.size:
                        raise ValueError("a column's bitmap of nulls is too short")
                stretch.direct &= not stretch.validity and row - stretch.start == n_rows
            if row != n_rows:
                raise ValueError(f"a column has {row} rows, not {n_rows}")
            source.first_stretch[column + 1] = made
            if made > source.first_stretch[column] + 1:
                self.index_chunks(source, column, n_rows)
        source.n_columns = len(columns)
        return 0

    cdef int index_chunks(self, Source* source, Py_ssize_t column, Py_ssize_t n_rows) except -1:
        """Build the `ChunkIndex` of a column.

        It has up to 32 entries for each chunk, so that most rows need no search if the chunks are
        of like length.
        """
        cdef ChunkIndex* chunks = source.chunk_index + column
        cdef Py_ssize_t i, home = source.first_stretch[column]
        cdef Py_ssize_t last = source.first_stretch[column + 1] - 1
        while n_rows >> chunks.shift > 32 * (last + 1 - home):
            chunks.shift += 1
        cdef Py_ssize_t count = (n_rows >> chunks.shift) + 2
        chunks.stretch = <Py_ssize_t*>self.allocate(count * sizeof(Py_ssize_t))
        for i in range(count):
            while home < last and source.stretches[home].stop <= i << chunks.shift:
                home += 1
            chunks.stretch[i] = home
        return 0

    def read_features(self, Py_ssize_t problem, rows, Py_ssize_t first, double[:, :] out):
        """Fill `out` (rows, features) from feature `first` on, with NaN for nulls.

        `rows` is the number of the first of some adjacent rows, or an int32 array of row numbers.
        """
        cdef Py_ssize_t j, m = out.shape[0], n = out.shape[1], step = out.strides[0] // 8, start = 0
        cdef const int32_t[::1] picked
        cdef const int32_t* order = NULL
        cdef bint inside
        if isinstance(rows, int):
            start = rows
            inside = 0 <= start <= self.view.n_rows - m
        else:
            picked = rows
            order = &picked[0] if picked.shape[0] else NULL
            inside = picked.shape[0] == m and all_below(order, m, self.view.n_rows)
        if not (
            inside and 0 <= problem < self.view.n_batch
            and 0 <= first <= self.view.X.n_columns - n
        ):
            raise ValueError("the block lies outside X")
        with nogil:
            for j in range(n if m else 0):
                read_column(&self.view.X, problem, first + j, order, start, m, &out[0, j], step)
