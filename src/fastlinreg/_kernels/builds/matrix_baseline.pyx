include "../vec.pxi"
include "../matrix.pxi"
