# For one large problem, a `vec` is one number, and the compiler's vectors run along the rows of
# the matrices instead.

cdef extern from *:
    """
    #ifndef FLR_SCALAR
    #define FLR_SCALAR
    #endif
    """

include "../vec.pxi"
