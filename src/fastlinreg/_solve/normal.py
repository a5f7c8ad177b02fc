"""The normal equation for stacks and groups: which solver takes which shape."""

from .. import _parallel
from .._core.data import Data, Sparse
from .._core.estimates import Estimates
from .._core.layouts import Groups
from .._core.options import Options
from .._kernels.model import Output
from .._reduce.job import MAX_LANE_TERMS, Job
from .._reduce.tasks import Advance
from . import ladder, targets
from .penalty import count_passes, fit_with_ridge

# A lone fit keeps its covariance unasked, unless that would dwarf the data or the work.
MAX_UNASKED_COVARIANCE = 2000


def fit(data: Data, options: Options, groups: Groups | None = None) -> Estimates:
    job = Job(data, options, groups)
    n_terms = job.terms.count
    lone = groups is None and not data.batch_shape and not data.target_shape
    keep_covariance = options.full_cov or (
        lone and (n_terms <= MAX_LANE_TERMS or n_terms < min(data.n_rows, MAX_UNASKED_COVARIANCE))
    )
    entries = 1 if lone else job.n_problems * data.n_targets
    estimates = Estimates.allocate(entries, job.terms, options.intercept, keep_covariance)
    if not entries:
        return estimates
    if n_terms > MAX_LANE_TERMS or isinstance(data.X, Sparse):
        from .large import fit_large  # SciPy is slow to import

        fit_large(job, estimates)
    elif options.progress:
        n_rows = data.n_rows * data.n_problems if groups is None else int(groups.offsets[-1])
        total = n_rows * data.n_targets * count_passes(options)
        with _parallel.progress_bar(True, total, " rows") as advance:
            _fit_in_lanes(job, estimates, advance)
    else:
        _fit_in_lanes(job, estimates, _parallel.no_progress)
    return estimates


def _fit_in_lanes(job: Job, estimates: Estimates, advance: Advance) -> None:
    def fit_all(job: Job, output: Output) -> None:
        ladder.fit_spans(job, job.spans(), output, job.counting_targets(advance))

    if job.data.target_shape and targets.suits(job):
        targets.fit_targets(job, estimates, advance)
    else:
        fit_with_ridge(job, estimates, fit_all)
