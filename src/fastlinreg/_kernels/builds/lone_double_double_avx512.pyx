# The active-set solver for one large problem, in double-double. setup.py compiles this module for
# AVX-512, and the included files hold the code.

include "../active_set/one_lane.pxi"
include "../double_double.pxi"
include "../active_set/lone.pxi"
