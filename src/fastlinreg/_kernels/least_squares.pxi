# The kernels of the normal equation, written on `num` and built in both precisions.

include "num.pxi"
include "pack.pxi"
include "gram.pxi"
include "summary.pxi"
include "reduce.pxi"
include "solve.pxi"
include "singular.pxi"
include "inspect.pxi"
include "answer.pxi"
include "units.pxi"
include "rolling.pxi"
