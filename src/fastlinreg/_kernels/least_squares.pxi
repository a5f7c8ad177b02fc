# The kernels of the normal equation, written on `num` and built in both precisions.

include "num.pxi"
