include "../vec.pxi"
include "../matrix/all.pxi"
