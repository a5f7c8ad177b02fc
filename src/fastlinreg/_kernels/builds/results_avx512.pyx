include "../vec.pxi"
include "../results/all.pxi"
