include "../vec.pxi"
include "../doubled.pxi"
include "../lanes/all.pxi"
