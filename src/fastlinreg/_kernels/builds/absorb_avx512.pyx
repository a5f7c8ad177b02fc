include "../vec.pxi"
include "../absorb/all.pxi"
