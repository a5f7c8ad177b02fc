# The kernels of gradient descent. _solve/descent/units.py explains the units they work in.

include "../doubled.pxi"
include "../num.pxi"
include "bowls.pxi"
include "steps.pxi"
include "rows.pxi"
include "costs.pxi"
