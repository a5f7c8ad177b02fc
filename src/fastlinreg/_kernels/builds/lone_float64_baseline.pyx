# The active-set solver for one large problem, in float64. setup.py compiles this module for any
# CPU, and the included files hold the code.

include "../active_set/one_lane.pxi"
include "../float64.pxi"
include "../active_set/lone.pxi"
