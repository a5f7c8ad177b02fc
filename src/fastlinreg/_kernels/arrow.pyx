"""A reader of the Arrow C stream interface, by which Polars and PyArrow lend their memory.

Polars has no other public way to show a column with nulls without copying it or needing PyArrow.
A column arrives as a stream of chunks. In each chunk, buffer 0 is a bitmap with a 0 for each null,
and buffer 1 holds the values. `borrow` wraps each chunk in a `Loan`, which keeps the memory alive.
_data/buffers.py makes NumPy views of it, and dictionary.pyx reads text from it.

arrow.pxd declares `Loan` and `ArrowArray`. The structures follow the Apache Arrow specifications
"The Arrow C data interface" and "The Arrow C stream interface".
"""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t

# These structures are laid out by the Arrow specification.
cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept nogil
    void* private_data

cdef struct ArrowStream:
    int (*get_schema)(ArrowStream*, ArrowSchema*) noexcept nogil
    int (*get_next)(ArrowStream*, ArrowArray*) noexcept nogil
    const char* (*get_last_error)(ArrowStream*) noexcept nogil
    void (*release)(ArrowStream*) noexcept nogil
    void* private_data


cdef class Loan:
    """One chunk of a column. Its memory stays valid for as long as this object lives."""

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)

    def buffer(self, int index, Py_ssize_t n_bytes):
        """Return the first n_bytes of the bitmap (index 0) or the values (1), as a memoryview.

        The bitmap is None if the chunk has no nulls. Arrow does not record the size of a buffer,
        so the caller computes n_bytes from the chunk's type, offset and length.
        """
        if index not in (0, 1):
            raise IndexError("a chunk lends its validity and its values")
        if index == 0 and not (self.array.null_count and self.array.buffers[0]):
            return None
        cdef Buffer made = Buffer.__new__(Buffer)
        made.loan, made.start, made.n_bytes = self, self.array.buffers[index], n_bytes
        # NumPy first asks for a writable buffer, and a memoryview refuses that more quickly.
        return memoryview(made)


cdef class Buffer:
    """Read-only memory that keeps its loan alive."""

    cdef Loan loan
    cdef const void* start
    cdef Py_ssize_t n_bytes

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.start, self.n_bytes, True, flags)


def borrow(column):
    """Return the Arrow format string of a column of numbers or text, and a loan of each chunk."""
    capsule = column.__arrow_c_stream__()
    cdef ArrowStream* stream = <ArrowStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef ArrowSchema schema
    cdef Loan loan
    if stream.get_schema(stream, &schema):
        raise OSError("the column's Arrow stream gave no type")
    code = schema.format.decode()
    schema.release(&schema)
    loans = []
    while True:
        loan = Loan()
        if stream.get_next(stream, &loan.array):
            raise OSError("the column's Arrow stream broke off")
        if loan.array.release == NULL:  # the end of the stream
            return code, loans
        if loan.array.n_buffers < 2:
            raise TypeError(f"the Arrow type {code!r} has no values of its own")
        loan.format, loan.length, loan.offset = code, loan.array.length, loan.array.offset
        if loan.length:
            loans.append(loan)
