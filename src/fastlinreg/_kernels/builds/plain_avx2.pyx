include "../vec.pxi"
include "../plain.pxi"
include "../lanes/all.pxi"
