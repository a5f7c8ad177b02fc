# What follows a fit: predictions, costs at given parameters, and p-values.

from libc.math cimport fabs

include "../double_double.pxi"
include "../sizes.pxi"
include "fitted.pxi"
include "tails.pxi"
include "weights.pxi"
