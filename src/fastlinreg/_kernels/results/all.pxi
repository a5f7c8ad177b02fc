# The kernels for what follows a fit, which builds/results_*.pyx compile for each instruction set.
#
#   ar1.pxi      standard errors under autoregressive noise; series.pxi reads its rows
#   fitted.pxi   predictions, residuals, intervals, and the RSS at given parameters
#   tails.pxi    p-values, from tables of piecewise polynomials
#   weights.pxi  the sum of the weights' logarithms, for the likelihood

from libc.math cimport fabs

include "../double_double.pxi"
include "../sizes.pxi"
include "fitted.pxi"
include "series.pxi"
include "ar1.pxi"
include "tails.pxi"
include "weights.pxi"
