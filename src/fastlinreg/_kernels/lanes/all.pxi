# The kernels of the normal equation for small problems, with one problem in each SIMD lane.
#
# A `vec` (vec.pxi) holds one float64 for each of LANES problems, so scalar-looking code solves
# LANES problems at once. The files are written on the type `num`, and builds/ compiles them twice:
# with `num` as a `vec` (float64.pxi), and as a pair of them (double_double.pxi). The constant
# DOUBLE_DOUBLE tells which, and the compiler removes the branches of the other.
#
# A problem passes through the files in about this order:
#
# 1. block, gather and pack copy rows into a block of vectors.
# 2. gram, reduce and summary turn blocks into a *summary*: the means and centred cross-products.
# 3. solve, rank, change_basis and singular solve the normal equation, and guards checks its
#    accuracy.
# 4. residual_pass, bartlett and decay read the rows again, where the standard errors need them.
#    meat_factor factors the sums that they make.
# 5. answer writes the result. finish ties steps 3 to 5 together.
#
# The remaining files are the entry points that Python calls, one for each way of laying out
# problems.

include "../num.pxi"
include "../sizes.pxi"
include "../active_set/all.pxi"
include "block.pxi"
include "gather.pxi"
include "pack.pxi"
include "gram.pxi"
include "summary.pxi"
include "reduce.pxi"
include "solve.pxi"
include "rank.pxi"
include "change_basis.pxi"
include "singular.pxi"
include "guards.pxi"
include "constrained.pxi"
include "bartlett.pxi"
include "residual_pass.pxi"
include "decay.pxi"
include "meat_factor.pxi"
include "answer.pxi"
include "small.pxi"
include "finish.pxi"
include "units.pxi"
include "dual.pxi"
include "one_call.pxi"
include "by_key.pxi"
include "paths.pxi"
include "ridge_list.pxi"
include "rolling.pxi"
include "plain_windows.pxi"
include "downdate.pxi"
include "panel_product.pxi"
include "targets.pxi"
include "orthonormalise.pxi"
