"""The covariance for two keys of clusters, V = V1 + V2 - V12.

V1 and V2 are clustered by one key each, and V12 by their pairs (Cameron, Gelbach and Miller, 2011,
"Robust inference with multiway clustering"). V need not be positive semidefinite. It is kept as it
is, because setting negative eigenvalues to 0 would make every standard error depend on the units
and offsets of all the other columns. A variance that is not positive gives a NaN error.

V is stored as root.T @ root - negative_root.T @ negative_root, in the local basis of the fit (see
_core/terms.py). Roots keep the covariance of a timestamp's slope and intercept, whose square
would be singular in float64.
"""

import numpy as np

from .._core.terms import terms_of
from .._core.typing import Floats
from .._estimates import Estimates

# V1, V2 and V12 each keep about ten digits, so a smaller share of V1 + V2 could be rounding.
MIN_SHARE_LEFT = 1e-9


def error_of_difference(positive: Floats, negative: Floats) -> Floats:
    """Return sqrt(positive**2 - negative**2), or NaN unless the difference is clearly positive.

    In a perfect fit both errors are 0, and so is the result.
    """
    with np.errstate(all="ignore"):
        share = 1 - np.where(negative == 0, 0, negative / positive) ** 2
        return positive * np.sqrt(np.where(share > MIN_SHARE_LEFT, share, np.nan))


def combine(first: Estimates, second: Estimates, pairs: Estimates, degree: int) -> None:
    """Give ``first`` the two-way covariance of three fits, each already scaled by its factor."""
    # A one-way variance that is 0 but for rounding is NaN, and here it adds 0.
    errors = np.array([first.stderr, second.stderr, pairs.stderr])
    is_known = ~np.isnan(errors[:2]).all(axis=0)
    errors[np.isnan(errors)] = 0
    found = error_of_difference(np.hypot(errors[0], errors[1]), errors[2])
    first.stderr = np.where(is_known, found, np.nan)
    if first.root is None:
        return

    def root_of(part: Estimates) -> Floats:
        """Return a part's root about the origin of ``first``."""
        assert part.root is not None
        assert part.origin is not None
        assert first.origin is not None
        terms = terms_of(first.origin.shape[1], degree)
        return terms.shift(part.root, (part.origin - first.origin)[:, None])

    with np.errstate(all="ignore"):
        stacked = np.concatenate([first.root, root_of(second)], axis=1)
        first.negative_root = root_of(pairs)
    # R of a QR decomposition has the same square in half the rows. Without an intercept, the
    # constant's column depends on the others, so it goes last and the row that it adds is left out.
    triangle = np.asarray(np.linalg.qr(stacked[:, :, ::-1], "r"))
    first.root = np.ascontiguousarray(triangle[:, : first.root.shape[1], ::-1])
