# The vector types for the builds that solve one large problem (lone.pxi). Defining FLR_SCALAR makes
# ../vec.h give a `vec` a single lane, so that it is a plain double. The compiler is then free to
# vectorise along the rows of the matrices instead.

cdef extern from *:
    """
    #ifndef FLR_SCALAR
    #define FLR_SCALAR
    #endif
    """

include "../vec.pxi"
