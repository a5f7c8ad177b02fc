"""Small-sample factors, which multiply a covariance after a solver has computed it.

N is the number of rows in use, K the rank, and G the number of clusters or of distinct times.
Every array has one value for each entry, which is one target of one problem. docs/errors.md lists
the factor of each kind of error.
"""

import numpy as np

from .._core.typing import AnyArray, Floats, Ints
from .._estimates import Estimates
from .._spec import Spec


def scale_covariance(out: Estimates, factor: Floats | float) -> None:
    """Multiply each entry's covariance by its factor, in place."""
    scale = np.sqrt(factor).reshape(-1, 1)
    out.stderr *= scale
    if out.excluded_f is not None:
        out.excluded_f /= factor
    for root in (out.root, out.negative_root):
        if root is not None:
            root *= scale[:, None]


def cluster_factor(spec: Spec, out: Estimates, n_clusters: Ints) -> Floats:
    """Return (N - 1) / (N - K) * G / (G - 1).

    The factor is NaN for a single cluster, because the scores of all rows sum to 0.
    """
    if spec.small_sample == "none":
        return np.where(n_clusters > 1, 1.0, np.nan)
    return ratio(out.n_obs - 1, out.n_obs - out.rank) * ratio(n_clusters, n_clusters - 1)


def add_to_rank(spec: Spec, out: Estimates, count: Ints, in_factor: Ints) -> None:
    """Account for ``count`` parameters that an estimator removed before it called the solver.

    ``in_factor`` of those parameters are added to K in the small-sample factor. K enters every
    factor only as 1 / (N - K), so one ratio corrects each kind of error.
    """
    df = out.n_obs - out.rank
    has_factor = spec.cov_type != "hc0" and spec.small_sample != "none"
    scale_covariance(out, np.where(df > count, ratio(df, df - in_factor * has_factor), np.nan))
    out.rank += count
    if out.df_resid is not None:
        out.df_resid = np.maximum(out.df_resid - count, 0)
    if spec.cov_type == "hac" and out.df_test is not None:
        out.df_test = np.minimum(out.df_test, df - count)


def ratio(above: AnyArray, below: AnyArray) -> Floats:
    """Return above / below, with NaN where no degree of freedom is left below."""
    return np.asarray(above / np.where(below > 0, below, np.nan))
