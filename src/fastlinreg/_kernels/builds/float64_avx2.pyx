include "../vec.pxi"
include "../float64.pxi"
include "../lanes/all.pxi"
include "../lanes/many_terms.pxi"
