"""What every kernel needs around its arithmetic: scratch memory, Ctrl-C, the CPU's features."""

from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_FromStringAndSize

from fastlinreg import _parallel

cdef extern from "cpu.h":
    bint flr_has_avx2()
    bint flr_has_avx512()

cdef enum:
    CACHE_LINE = 64
    SMALLEST_BLOCK = 65536


cdef class Arena:
    """Uninitialised memory, aligned to cache lines, that lives as long as this object."""

    def __cinit__(self):
        self.blocks = []

    cdef void* take(self, Py_ssize_t n_bytes) except NULL:
        n_bytes = (n_bytes // CACHE_LINE + 1) * CACHE_LINE
        if n_bytes > self.left:
            self.left = max(n_bytes, SMALLEST_BLOCK)
            block = PyByteArray_FromStringAndSize(NULL, self.left + CACHE_LINE)
            self.blocks.append(block)
            self.next = PyByteArray_AsString(block)
            self.next += CACHE_LINE - <size_t>self.next % CACHE_LINE
        self.left -= n_bytes
        self.next += n_bytes
        return self.next - n_bytes


cdef int poll() except -1 nogil:
    with gil:
        _parallel.poll()
    return 0


def instruction_sets():
    """The instruction sets that this CPU and its operating system can run, the best last."""
    return ["baseline"] + ["avx2"] * flr_has_avx2() + ["avx512"] * flr_has_avx512()
