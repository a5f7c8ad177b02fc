# The kernels of predictions, costs and p-values. setup.py compiles this module for AVX2, and the
# included files hold the code.

include "../vec.pxi"
include "../results/all.pxi"
