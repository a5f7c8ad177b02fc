include "../active_set/one_lane.pxi"
include "../float64.pxi"
include "../active_set/lone.pxi"
