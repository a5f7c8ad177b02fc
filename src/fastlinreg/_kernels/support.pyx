"""What every kernel needs around its arithmetic: scratch memory, Ctrl-C, and the CPU's features.

An entry point creates one `Arena`, takes all its scratch from it, and then releases the GIL. The
memory is freed with the arena, so no kernel has to free anything on an error. Long loops call
`check_signals` (support.pxd), which now and then takes the GIL back through `poll`.
"""

from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_FromStringAndSize

from fastlinreg import _parallel

cdef extern from "cpu.h":
    bint flr_has_avx2()
    bint flr_has_avx512()

cdef extern from *:
    """
    /* AddressSanitizer sees only whole blocks, unless it is told which parts were handed out. */
    #ifdef FLR_CHECKED
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size)
    #define ASAN_UNPOISON_MEMORY_REGION(start, size)
    #endif
    """
    void forbid "ASAN_POISON_MEMORY_REGION"(void* start, size_t size)
    void allow "ASAN_UNPOISON_MEMORY_REGION"(void* start, size_t size)

cdef enum:
    CACHE_LINE = 64
    LARGEST_GROWTH = 1 << 24  # bytes; blocks triple in size up to this
    SMALLEST_BLOCK = 65536


cdef class Arena:
    """Uninitialised memory, aligned to cache lines, that lives as long as this object."""

    def __cinit__(self):
        self.blocks = []

    cdef void* take(self, Py_ssize_t n_bytes) except NULL:
        """Return `n_bytes` of memory from the present block, or from a new one if that is used up.
        """
        cdef Py_ssize_t padded = (n_bytes // CACHE_LINE + 1) * CACHE_LINE
        cdef Py_ssize_t last
        if padded > self.left:
            # glibc keeps freed memory up to twice the largest block. Many equal blocks would go
            # back to the system, and cost page faults in every call.
            last = len(self.blocks[len(self.blocks) - 1]) if self.blocks else 0
            self.left = max(padded, SMALLEST_BLOCK, min(3 * last, LARGEST_GROWTH))
            block = PyByteArray_FromStringAndSize(NULL, self.left + CACHE_LINE)
            self.blocks.append(block)
            self.next = PyByteArray_AsString(block)
            self.next += CACHE_LINE - <size_t>self.next % CACHE_LINE
            forbid(self.next, self.left)
        allow(self.next, n_bytes)
        self.left -= padded
        self.next += padded
        return self.next - padded


cdef int poll() except -1 nogil:
    """Raise if the user pressed Ctrl-C, or another thread of the call has failed."""
    with gil:
        _parallel.poll()
    return 0


def instruction_sets():
    """The instruction sets that this CPU and its operating system can run, the best last."""
    return ["baseline"] + ["avx2"] * flr_has_avx2() + ["avx512"] * flr_has_avx512()
