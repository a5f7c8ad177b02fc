# The kernels of gradient descent. setup.py compiles this module for any CPU, and the included files
# hold the code.

include "../vec.pxi"
include "../descent/all.pxi"
