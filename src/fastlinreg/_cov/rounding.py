"""The rule that tells when a robust, clustered or HAC variance is 0 but for rounding.

A sandwich learns about the noise only from the residuals. If the fit forces the residuals of a row
or a cluster to sum to 0, as an indicator of that row or cluster does, then the variance of some
estimate can be exactly 0. Rounding turns that 0 into a tiny number, and pure noise would get a
p-value of 0. Such a variance is NaN. ``unless_rounding`` in _kernels/lanes/bartlett.pxi is the same
rule for the kernels.
"""

import numpy as np

from .._core.typing import Floats

# A float64 solve may leave errors of about 1e-11 sigma in the residuals. A variance that was summed
# from squares is real if it exceeds this share of the classical variance.
RESIDUAL_SHARE = 1e-20
# A variance that comes from the meat (the sum of the scores' outer products) also carries the
# rounding of that matrix, which is some multiple of 1e-16 of its trace.
MEAT_SHARE = 1e-12
EIGENVALUE_NOISE = 1e-14  # of a meat's largest eigenvalue; the root of less would pass for real


def unless_rounding(
    variances: Floats, unit_variances: Floats, sigma_squared: Floats, meat_roots: Floats | None
) -> Floats:
    """Return sandwich variances (targets, parameters), with NaN where rounding explains them.

    The classical variances are the outer product of ``sigma_squared`` and ``unit_variances``.
    ``meat_roots`` holds a root of each target's meat in an orthonormal basis of the design, or is
    None if the variances were summed from squares. A perfect fit keeps its variances of 0.
    """
    noise = RESIDUAL_SHARE * sigma_squared
    if meat_roots is not None:
        noise = MEAT_SHARE * (sigma_squared + np.square(meat_roots).sum(axis=(1, 2)))
    return np.where(
        variances < np.outer(noise * (sigma_squared > 0), unit_variances), np.nan, variances
    )
