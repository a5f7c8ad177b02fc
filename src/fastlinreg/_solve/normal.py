"""The normal equation for stacks and groups: which solver takes which shape."""

from dataclasses import replace

import numpy as np

from .. import _parallel
from .._core.data import Array, Data, Sparse
from .._core.estimates import Estimates, with_origins_if_needed
from .._core.layouts import Groups
from .._core.memory import require_memory
from .._core.options import Options
from .._core.typing import Flags, Ints
from .._kernels.model import Output
from .._reduce.job import MAX_FULL_LANE_TERMS, MAX_LANE_TERMS, Job
from .._reduce.tasks import Advance
from . import ladder, targets
from .penalty import count_passes, fit_with_ridge

# A lone fit keeps its covariance unasked, unless that would dwarf the data or the work.
MAX_UNASKED_COVARIANCE = 2000
_ANY_LENGTH_TERMS = 80  # up to which the lanes beat LAPACK however long the problems are


def fit(data: Data, options: Options, groups: Groups | None = None) -> Estimates:
    return with_origins_if_needed(lambda options: _fit(data, options, groups), options)


def _fit(data: Data, options: Options, groups: Groups | None) -> Estimates:
    job = Job(data, options, groups)
    n_terms = job.terms.count
    lone = groups is None and not data.batch_shape and not data.target_shape
    keep_covariance = options.full_cov or (
        lone and (n_terms <= MAX_LANE_TERMS or n_terms < min(data.n_rows, MAX_UNASKED_COVARIANCE))
    )
    entries = 1 if lone else job.n_problems * data.n_targets
    estimates = Estimates.allocate(entries, job.terms, options, keep_covariance)
    if not entries:
        return estimates
    if options.progress:
        n_rows = data.n_rows * data.n_problems if groups is None else int(groups.offsets[-1])
        total = n_rows * data.n_targets * count_passes(options)
        with _parallel.progress_bar(True, total, " rows") as advance:
            _fit_all(job, estimates, advance)
    else:
        _fit_all(job, estimates, _parallel.no_progress)
    return estimates


def _fit_all(job: Job, estimates: Estimates, advance: Advance) -> None:
    if isinstance(job.data.X, Sparse):
        _share_out(job, estimates, advance)
    elif job.data.target_shape and targets.suits(job):
        targets.fit_targets(job, estimates, advance)
    elif job.terms.count > MAX_LANE_TERMS or (job.data.batch_shape and _has_few_rows(job)):
        _share_out(job, estimates, advance)
    else:
        _fit_in_lanes(job, None, estimates, advance)


def _fit_in_lanes(job: Job, problems: Ints | None, estimates: Estimates, advance: Advance) -> None:
    def fit_units(job: Job, output: Output) -> None:
        if problems is None or len(problems) == job.n_problems:
            spans = job.spans()
        else:
            spans = job.spans((problems[:, None] * job.n_tiles + np.arange(job.n_tiles)).ravel())
        ladder.fit_spans(job, spans, output, job.counting_targets(advance))

    fit_with_ridge(job, estimates, fit_units)


def _share_out(job: Job, estimates: Estimates, advance: Advance) -> None:
    """Give each problem to the quickest of the wide batches, the lanes and LAPACK."""
    data, ridge, n_entries = job.data, job.options.ridge, len(estimates.status)

    def advance_rows(rows: int) -> None:
        advance(rows * data.n_targets * count_passes(job.options))

    estimates.ridge = np.full(n_entries, max(ridge)) if isinstance(ridge, tuple) else ridge
    estimates.loo_norm = np.full(n_entries, np.nan) if isinstance(ridge, tuple) else None
    left = np.ones(job.n_problems, np.bool_)
    if data.n_rows < data.n_features:
        from .large import fit_wide_stack  # SciPy is slow to import

        left = ~fit_wide_stack(job, estimates, advance_rows)
    in_lanes = _quicker_in_lanes(job, left)
    if in_lanes.any():
        _fit_in_lanes(job, np.flatnonzero(in_lanes), estimates, advance)
    if (left := left & ~in_lanes).any():
        from .large import fit_large

        far_powers = fit_large(job, np.flatnonzero(left), estimates, advance_rows)
        if len(far_powers):
            _fit_far_powers(job, far_powers, estimates)


def _fit_far_powers(job: Job, problems: Ints, estimates: Estimates) -> None:
    """Only the lanes can change a polynomial's basis, so they take these whatever their size."""
    data, n_terms = job.data, job.terms.count
    is_sparse = isinstance(data.X, Sparse)
    require_memory(
        2000 * n_terms**2 + 8 * data.n_rows * data.n_features * is_sparse,
        f"a fit of {n_terms:,} powers of features that lie far from zero",
        "subtract a start from times and the like, or lower the degree",
    )
    if isinstance(data.X, Sparse):  # its terms are dense anyway, and far more
        job = Job(replace(data, X=Array(data.X.matrix.toarray(), 0)), job.options)
    _fit_in_lanes(job, problems, estimates, _parallel.no_progress)


def _has_few_rows(job: Job) -> bool:
    """Whether a stack's null spaces would cost the lanes more than a solve on the rows' side."""
    m, n = job.data.n_rows, job.data.n_features
    saving = (n - m) * n * n - 35 * (100 + m * m)  # about a nanosecond each
    return job.options.ridge == 0 and saving * job.n_problems > 1e6


def _quicker_in_lanes(job: Job, among: Flags) -> Flags:
    """The lanes spare each problem a millisecond of Python, and lose where arithmetic dwarfs it."""
    n, ridge = job.terms.count, job.options.ridge
    if isinstance(job.data.X, Sparse) or n > MAX_FULL_LANE_TERMS:
        return np.zeros_like(among)
    if n <= MAX_LANE_TERMS:
        return among
    rows = job.data.n_rows if job.groups is None else np.diff(job.groups.offsets)
    apart = targets.differ_in_rows(job)
    # Without a penalty, few rows send the lanes to their careful rung.
    if not (apart and ridge and not isinstance(ridge, tuple)):
        among = among & (rows >= n)
    is_full = among.sum() * (job.data.n_targets if apart else 1) >= 4
    if is_full and apart:
        return among
    # Each further tile of targets repeats the design's work, and polynomials are doubled.
    repeats = (1 if apart else 2 * job.n_tiles - 1) * (10 if job.options.degree > 1 else 1)
    if repeats == 1 and n <= _ANY_LENGTH_TERMS:
        return among
    products = (rows + n) * float(n * n * repeats)
    return among & (products <= (4e8 if is_full else 1e8 if n <= MAX_FULL_LANE_TERMS // 2 else 0))
