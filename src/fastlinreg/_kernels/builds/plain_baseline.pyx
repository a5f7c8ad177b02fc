include "../vec.pxi"
include "../plain.pxi"
include "../least_squares.pxi"
