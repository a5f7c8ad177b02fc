# Macros that compile a function once for each small size.
#
# Loops over a few features cost more than their arithmetic. `with_up_to_8(size, function, ...)` is
# a C switch that calls the inline `function(size, ...)` with each size from 1 to 8 as a constant.
# The compiler then unrolls the loops and keeps the values in registers. A size outside that range
# calls nothing, so the caller must check it. Cython has no templates over integers, which is why
# this is C.

cdef enum:
    MAX_SMALL = 8  # the most features that count as few

cdef extern from *:
    """
    #define FLR_EXPAND(x) x
    #define FLR_CALL(size, function, ...) case size: function(size, __VA_ARGS__); break;
    #define FLR_CASE(...) FLR_EXPAND(FLR_CALL(__VA_ARGS__))
    #define FLR_FOUR(base, ...) FLR_CASE(base + 1, __VA_ARGS__) FLR_CASE(base + 2, __VA_ARGS__) \\
        FLR_CASE(base + 3, __VA_ARGS__) FLR_CASE(base + 4, __VA_ARGS__)
    #define with_up_to_8(size, ...) \\
        switch (size) { FLR_FOUR(0, __VA_ARGS__) FLR_FOUR(4, __VA_ARGS__) }
    #define with_up_to_12(size, ...) \\
        switch (size) { FLR_FOUR(0, __VA_ARGS__) FLR_FOUR(4, __VA_ARGS__) FLR_FOUR(8, __VA_ARGS__) }
    """
    void with_up_to_8(int size, ...) noexcept nogil
    void with_up_to_12(int size, ...) noexcept nogil
