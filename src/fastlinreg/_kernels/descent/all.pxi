# The kernels of gradient descent. _solve/descent/units.py explains the units they work in.

from fastlinreg._kernels.model cimport ModelView

include "../double_double.pxi"
include "../num.pxi"
include "../sizes.pxi"
include "unchecked_steps.pxi"
include "quadratics.pxi"
include "runs.pxi"
include "steps.pxi"
include "rows.pxi"
include "columns.pxi"
include "summaries.pxi"
include "costs.pxi"
