"""The covariance of some contrasts of a fit's parameters, and their Wald statistic.

A *contrast* is a weighted sum of the parameters, and an *entry* is one target of one problem.
Covariances are kept as roots, in the fit's local basis (see _core/terms.py), because a square would
lose half of the digits. ``Fit.test`` and the first stage of instruments both test through here.
"""

from typing import NamedTuple, Self

import numpy as np

from .._core.typing import AnyArray, Floats
from .._estimates import Estimates
from .._spec import Spec
from .rounding import MEAT_SHARE
from .two_way import MIN_SHARE_LEFT, error_of_difference

# A smaller share of the largest singular value of a root is rounding.
_MIN_SINGULAR_VALUE = 1e-13


class ContrastCovariance(NamedTuple):
    """The covariance of q contrasts of each entry's parameters, kept as roots (entries, k, q).

    The covariance is root.T @ root, less the same square of ``negative_root`` if there is one.
    """

    root: Floats
    negative_root: Floats | None
    # For a sandwich: a root of the covariance that rounding alone could give (_cov/rounding.py).
    noise_root: Floats | None

    @classmethod
    def of(cls, spec: Spec, own: Estimates, root: Floats, contrasts: Floats) -> Self:
        """Apply contrasts (entries or 1, q, slots) to a root in the local basis of ``own``."""
        weights, noise = contrasts.swapaxes(1, 2), None
        if spec.cov_type != "classical":
            # The errors of the parameters may cancel in a contrast, but the collinearity of the
            # design explains no more than a factor of sqrt(inflation).
            share = np.nan_to_num(np.sqrt(MEAT_SHARE / np.maximum(own.inflation, 1)))
            noise = (share[:, None] * np.hypot.reduce(root, axis=1))[:, :, None] * weights
        negative = None if own.negative_root is None else own.negative_root @ weights
        return cls(root @ weights, negative, noise)

    def errors(self) -> Floats:
        """Return the standard error of each contrast, or NaN if its variance is not positive."""
        errors: Floats = np.hypot.reduce(self.root, axis=1)
        if self.noise_root is not None:
            errors[errors < np.hypot.reduce(self.noise_root, axis=1)] = np.nan
        if self.negative_root is not None:
            errors = error_of_difference(errors, np.hypot.reduce(self.negative_root, axis=1))
        return errors

    def wald(self, gaps: Floats, n_tested: AnyArray, inverse_sd: Floats | None = None) -> Floats:
        """Return F = gaps' V^-1 gaps / n_tested, or NaN unless V is positive definite.

        In a singular fit, V counts only along its ``n_tested`` largest axes. To find them,
        each contrast is measured in its own error. The error of a dependent column in tiny units is
        mostly rounding, so the columns with a positive ``inverse_sd`` share one standardised unit.
        """
        if gaps.shape[1] == 1:
            return np.asarray(np.square(gaps / self.errors())[:, 0])
        fvalue, scale = np.full(len(gaps), np.nan), np.hypot.reduce(self.root, axis=1)
        known = np.isfinite(scale).all(axis=1) & np.isfinite(gaps).all(axis=1) & (n_tested > 0)
        if inverse_sd is not None:
            largest = np.where(inverse_sd > 0, scale / inverse_sd, 0).max(axis=1, keepdims=True)
            scale = np.where(inverse_sd > 0, largest * inverse_sd, scale)
        unit, count = np.where(scale > 0, scale, 1)[known, None], n_tested[known]
        _, sizes, axes = np.linalg.svd(self.root[known] / unit, full_matrices=False)
        used = np.arange(sizes.shape[1]) < count[:, None]

        def whitened(rows: Floats) -> Floats:
            """Express rows along the axes in use, in units in which ``root`` is orthonormal."""
            along = (rows[known] / unit) @ axes.swapaxes(1, 2)
            return np.where((used & (sizes > 0))[:, None], along / sizes[:, None], 0)

        is_definite = ~(used & (sizes < _MIN_SINGULAR_VALUE * sizes[:, :1])).any(axis=1)
        if self.noise_root is not None:
            is_definite &= (np.square(whitened(self.noise_root)).sum(axis=1) < 1).all(axis=1)
        parts, eigenvalues = whitened(gaps[:, None]), np.ones(sizes.shape)
        if self.negative_root is not None:
            negative = whitened(self.negative_root)
            taken, vectors = np.linalg.eigh(np.nan_to_num(negative.swapaxes(1, 2) @ negative))
            parts, eigenvalues = parts @ vectors, 1 - taken
            is_definite &= (eigenvalues > MIN_SHARE_LEFT).all(axis=1)
        squares = (parts[:, 0] ** 2 / eigenvalues).sum(axis=1)
        squares[~scale[known].any(axis=1)] = np.inf  # a perfect fit
        fvalue[known] = np.where(is_definite, squares / count, np.nan)
        return fvalue
