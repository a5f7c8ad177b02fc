# The lane kernels of the normal equation, in double-double. setup.py compiles this module for any
# CPU, and the included files hold the code.

include "../vec.pxi"
include "../double_double.pxi"
include "../lanes/all.pxi"
