include "../vec.pxi"
include "../double_double.pxi"
include "../lanes/all.pxi"
