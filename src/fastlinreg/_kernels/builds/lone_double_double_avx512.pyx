include "../active_set/one_lane.pxi"
include "../double_double.pxi"
include "../active_set/lone.pxi"
