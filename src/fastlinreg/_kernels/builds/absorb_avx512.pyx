# The kernels that absorb fixed effects. setup.py compiles this module for AVX-512, and the included
# files hold the code.

include "../vec.pxi"
include "../absorb/all.pxi"
