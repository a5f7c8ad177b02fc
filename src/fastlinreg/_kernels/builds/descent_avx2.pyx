# The kernels of gradient descent. setup.py compiles this module for AVX2, and the included files
# hold the code.

include "../vec.pxi"
include "../descent/all.pxi"
