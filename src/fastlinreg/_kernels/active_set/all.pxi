# The solver of the lasso, bounds and totals. It minimises, over the n coefficients b,
#
#     b'Gb / 2 - c'b + sum(lasso * |b|),   with  lower <= b <= upper  and  weights'b = total.
#
# G (`gram`) is X'X with any ridge on its diagonal, and c (`cross`) is X'y. Both are centred if
# there is an intercept. The columns may have been scaled by powers of two, which `weights` undoes.
#
# The objective has a kink at zero and ends at the bounds. A coefficient is *fixed* on such a point,
# or is *free* on the *piece* between two of them, where the objective is a smooth quadratic. The
# method is a primal active-set method (Nocedal and Wright, 2006, "Numerical Optimization", chapter
# 16): take Newton steps on the free coefficients, fix those that reach the end of their piece, and
# free those whose gradient shows a gain. There is no tolerance to choose.
#
#   problem.pxi   the state, its memory, and the gradient
#   factor.pxi    the LDL' factor of the free coefficients, and the Newton step
#   search.pxi    the loop that frees and fixes coefficients
#   ties.pxi      the smallest solution, where there are several
#   verify.pxi    the check of the optimality conditions, and a bound on the error
#
# A *lane* is one element of a SIMD vector, and each lane holds a separate problem. A `vec` is a
# float64 for each lane and a `mask` is a flag for each (../vec.pxi). A `num` is a `vec`, or a pair
# of them in the double-double build (../num.pxi). The code masks where scalar code would branch.
# lanes/constrained.pxi sets up a problem in each lane, and lone.pxi one large problem.

include "problem.pxi"
include "factor.pxi"
include "search.pxi"
include "ties.pxi"
include "verify.pxi"
