include "../vec.pxi"
include "../float64.pxi"
include "../lanes/all.pxi"
