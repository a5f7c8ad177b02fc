"""What can be said of the residuals of a perfect, or nearly perfect, fit.

From a summary, RSS is what is left when large sums of squares cancel. The *size* of a fit is the
sum of those: y's own squares, plus each term's squares times its squared coefficient. On strongly
correlated columns the size dwarfs y's squares, and even double-double can lose RSS altogether.
Solvers then measure the residuals on the rows. Where no rows are left, ``is_unresolved`` says
whether RSS must be reported as NaN. _kernels/lanes/guards.pxi applies the same constants.
"""

import numpy as np

from .data import EPS
from .typing import Flags, Floats

RSS_ERROR = 2.0**-100  # the most that double-double gets RSS wrong, as a share of the size
RESOLVED_SHARE = 1e-25  # down to this share of the size, RSS gives sigma to six digits
# A fit is perfect if its residuals are within 100 roundings of y's spread, or one of its size.
# Integers are never rounded, so their residuals must also be under 0.001.
PERFECT_SHARE, PERFECT_INTEGER_VARIANCE = (100 * EPS) ** 2, 1e-6


def is_unresolved(
    rss: Floats, tss: Floats, uncentred: Floats, size: Floats, integer_squares: Floats
) -> Flags:
    """Whether the residuals may be real, although a summary cannot give six digits of sigma.

    ``uncentred`` holds y's squares about zero. ``integer_squares`` is the RSS that residuals of 1
    would have, or infinity if y holds floats.
    """
    most = np.minimum(
        PERFECT_SHARE * tss + EPS**2 * uncentred, PERFECT_INTEGER_VARIANCE * integer_squares
    )
    return (rss < RESOLVED_SHARE * size) & (np.maximum(rss, RSS_ERROR * size) > most)
