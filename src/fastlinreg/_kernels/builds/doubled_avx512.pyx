include "../vec.pxi"
include "../doubled.pxi"
include "../least_squares.pxi"
