# The kernel of robust losses. setup.py compiles this module for AVX-512, and the included files
# hold the code.

include "../vec.pxi"
include "../robust/all.pxi"
