"""Choosing each entry's ridge from candidates, by exact leave-one-out error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.estimates import Estimates
from .._core.options import Options
from .._kernels.model import Output
from .._reduce.job import Job


def count_passes(options: Options) -> int:
    return len(options.ridge) + 1 if isinstance(options.ridge, tuple) else 1


def fit_with_ridge(job: Job, estimates: Estimates, fit_all: Callable[[Job, Output], None]) -> None:
    """Run ``fit_all`` with the job's ridge; given candidates, first once to score each."""
    candidates = job.options.ridge
    if not isinstance(candidates, tuple):
        estimates.ridge = candidates
        fit_all(job, Output(estimates, job.model, candidates))
        return
    # Where no candidate has a score, the largest is the safest.
    chosen = np.full(len(estimates.status), max(candidates))
    best = np.full(len(chosen), np.inf)
    score = np.full(len(chosen), np.nan)  # it stays NaN in the entries of other solvers
    scoring = job.with_options(replace(job.options, cov_type="leave-one-out"))
    for ridge in candidates:
        fit_all(scoring, Output(estimates, scoring.model, ridge, score))
        # Every candidate fits a constant target, whose scores differ only by rounding.
        score[np.isnan(estimates.unexplained) & np.isfinite(score)] = 0
        better = score < best
        best[better], chosen[better] = score[better], ridge
    others = np.isnan(score)
    estimates.aliased[~others] = False
    if isinstance(estimates.ridge, np.ndarray) and estimates.loo_norm is not None:
        chosen[others], best[others] = estimates.ridge[others], estimates.loo_norm[others]
    estimates.ridge, estimates.loo_norm = chosen, best
    final = job.with_options(job.options, tile=1)
    fit_all(final, Output(estimates, final.model, chosen))
