# The kernels of gradient descent. _solve/descent/units.py explains the units they work in.

include "doubled.pxi"
include "num.pxi"
include "descent_bowls.pxi"
include "descent_steps.pxi"
include "descent_rows.pxi"
include "descent_costs.pxi"
