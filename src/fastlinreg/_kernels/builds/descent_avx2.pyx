include "../vec.pxi"
include "../descent.pxi"
