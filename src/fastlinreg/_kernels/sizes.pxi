# Where loops are so short that they cost more than their arithmetic, the same code is inlined
# once for each size. It then unrolls, and works in registers.

cdef enum:
    MAX_SMALL = 8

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
    # with_up_to_8(size, function, ...) is function(size, ...), with a size from 1 as a constant.
    void with_up_to_8(int size, ...) noexcept nogil
    void with_up_to_12(int size, ...) noexcept nogil
