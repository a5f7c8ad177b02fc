# The kernels for one large or sparse problem. setup.py compiles this module for any CPU, and the
# included files hold the code.

include "../vec.pxi"
include "../matrix/all.pxi"
