include "../vec.pxi"
include "../descent/all.pxi"
