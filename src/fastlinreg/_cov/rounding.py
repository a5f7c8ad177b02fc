"""The rule that tells when a robust, clustered or HAC variance is 0 but for rounding.

A sandwich learns about the noise only from the residuals. If the fit forces the residuals of a row
or a cluster to sum to 0, as an indicator of that row or cluster does, then the variance of some
estimate can be exactly 0. Rounding turns that 0 into a tiny number, and pure noise would get a
p-value of 0. Such a variance is NaN. ``unless_rounding`` in _kernels/lanes/bartlett.pxi is the same
rule for the kernels.
"""

from contextlib import suppress

import numpy as np

from .._core.typing import Floats
from .._linalg.blas_threads import blas_threads_for

# A float64 solve may leave errors of about 1e-11 sigma in the residuals. A variance that was summed
# from squares is real if it exceeds this share of the classical variance.
RESIDUAL_SHARE = 1e-20
# A variance that comes from the meat (the sum of the scores' outer products) also carries the
# rounding of that matrix, which is some multiple of 1e-16 of its trace.
MEAT_SHARE = 1e-12
_EIGENVALUE_NOISE = 1e-14  # of a meat's largest eigenvalue; the root of less would pass for real
_LEAST_PIVOT = 1e-8  # as a share of the trace; a smaller one may be the rounding of a singular meat


def root_of_meat(meat: Floats) -> Floats:
    """Return a square matrix R with R.T @ R = meat, less the directions that hold only rounding."""
    with blas_threads_for(len(meat)):
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(meat)
            if (lower.diagonal() ** 2 > _LEAST_PIVOT * meat.trace()).all():
                return np.asarray(lower.T)
        values, vectors = np.linalg.eigh(meat)
    values[values < _EIGENVALUE_NOISE * values.max(initial=0)] = 0
    return np.asarray((vectors * np.sqrt(values)).T)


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
