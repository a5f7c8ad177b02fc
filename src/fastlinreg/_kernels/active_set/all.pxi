# The lasso and constraints: a convex quadratic with kinks and bounds in each lane, solved exactly.
#
#     minimise  b'Gb/2 - c'b + sum(lasso * |b|),   lower <= b <= upper,   weights'b = total
#
# A coefficient is *fixed* at zero or a bound, or is *free* on the piece between two such points,
# where the objective is smooth. search.pxi finds which are free, by Newton steps on those
# (factor.pxi). verify.pxi checks the optimality conditions and bounds the error, and ties.pxi
# deals with many solutions.

include "problem.pxi"
include "factor.pxi"
include "search.pxi"
include "ties.pxi"
include "verify.pxi"
