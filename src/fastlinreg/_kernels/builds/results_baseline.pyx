# The kernels of predictions, costs and p-values. setup.py compiles this module for any CPU, and the
# included files hold the code.

include "../vec.pxi"
include "../results/all.pxi"
