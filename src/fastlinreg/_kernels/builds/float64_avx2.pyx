# The lane kernels of the normal equation, in float64. setup.py compiles this module for AVX2, and
# the included files hold the code.

include "../vec.pxi"
include "../float64.pxi"
include "../lanes/all.pxi"
