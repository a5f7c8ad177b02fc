# The kernels of gradient descent, which builds/descent_*.pyx compile for each instruction set.
# _solvers/descent/standardisation.py explains the units that they work in.
#
#   steps.pxi            the update loops of plain and conjugate descent: start here
#   quadratics.pxi       the objectives that those loops minimise
#   runs.pxi             the state of one descent
#   unchecked_steps.pxi  many plain steps at once, for small problems
#   rows.pxi             the gradient from rows that are stored one after another, dense or sparse
#   paired.pxi           two conjugate descents that share their passes over sparse rows
#   columns.pxi          the gradient from data that are stored by columns
#   summaries.pxi        residual sums of squares, from cross-products
#   costs.pxi            the cost history
#
# All of them use `vec`, a SIMD vector of LANES doubles, and `mask`, a flag for each lane.
# ../vec.pxi declares these types and their operations. A `num` is a vector of double-doubles.

from fastlinreg._kernels.model cimport ModelView

include "../double_double.pxi"
include "../num.pxi"
include "../sizes.pxi"
include "unchecked_steps.pxi"
include "quadratics.pxi"
include "runs.pxi"
include "steps.pxi"
include "rows.pxi"
include "paired.pxi"
include "columns.pxi"
include "summaries.pxi"
include "costs.pxi"
