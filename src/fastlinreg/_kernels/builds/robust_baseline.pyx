# The kernel of robust losses. setup.py compiles this module for any CPU, and the included files
# hold the code.

include "../vec.pxi"
include "../robust/all.pxi"
