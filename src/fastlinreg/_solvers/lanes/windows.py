"""The routes of the lanes for rolling windows, whose summaries slide along the rows.

A *summary* holds the count, means and centred cross-products of some rows. Consecutive windows are
grouped into *runs*, and each SIMD lane takes one run. All windows of a run share a stretch of rows,
its *core*, which this module summarises first. The kernel then builds each window by merging the
rows on either side into the core, and never subtracts a row (``_kernels/lanes/rolling.pxi``). If
any window of a run needs double-double, the whole run is repeated in that precision.

A ``Job`` holds the call's data and options in the kernels' form, and a *tile* is a set of targets
that share a summary. While sliding, ``Spans`` number the (run, tile) pairs. Windows that need their
residuals are instead passed to ``spans.py``, each as a span of its own rows.
"""

from dataclasses import replace

import numpy as np

from ... import _parallel
from ..._core.memory import require_memory
from ..._core.status import Status
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates
from ..._kernels.families import LaneKernels
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import Job, Spans, unit_numbers
from ..._layouts.layout import NONE, Problems
from ..._layouts.precision import MORE_PRECISION, RESIDUALS, needing, precisions_for, with_fallback
from ..._layouts.summaries import record_size
from ..._layouts.windows import WindowLayout, summarize_ranges
from ..._spec import Spec
from .spans import fit_spans, fit_with_ridge

# The residuals of a nearly perfect fit are measured on the rows, for all windows of a run at once.
# Where that fails, each window is read by itself, and this cap keeps the work for each row bounded.
# A longer window then has only its summary, which may leave sigma NaN (_core/perfect_fits.py).
MAX_MEASURED_WINDOW = 4096
# A column counts until its rows are 100 half-lives old (decay.pxi), and rows 60 half-lives older
# still weigh nothing beside those. Where a column no longer counts, none of its rows may be read.
_HALFLIVES_READ, _HALFLIVES_READ_IF_SINGULAR = 160, 90
_LEAST_DIVISOR = 2.0**-400  # which bounds how many more half-lives are read


def fit_sliding(spec: Spec, layout: WindowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit all windows from their summaries alone, and leave none to later routes."""
    windows = _WindowPasses(spec, layout, out)
    fit_with_ridge(windows.job, out, windows.fit_runs)
    return NONE


def fit_decayed(spec: Spec, layout: WindowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit all windows under a half-life, with options that need the residuals.

    Each window is read row by row. Rows that are too old to matter are counted but not read, which
    bounds the work of an expanding window.
    """
    if spec.path:
        for number, one in enumerate(spec.candidates()):
            fit_decayed(one, layout, problems, out.of_candidate(number, spec))
        return NONE
    windows = _WindowPasses(spec, layout, out)
    # Sliding first counts the rows, of which only the recent ones are then read.
    plain = replace(spec, lasso=0.0, bounds=None, total=None, cov_type="classical", progress=False)
    fit_with_ridge(
        windows.job.with_spec(replace(plain, ridge=min(spec.ridges))), out, windows.fit_runs
    )
    counts = windows.counts()
    out.aliased[:] = False

    def fit_all(job: Job, output: Output) -> None:
        windows.fit_spans(job, layout.spans(job, problems), output, counts, progress=spec.progress)

    fit_with_ridge(windows.job, out, fit_all)
    return NONE


class _WindowPasses:
    """The state that the passes over one call's windows share."""

    def __init__(self, spec: Spec, layout: WindowLayout, out: Estimates) -> None:
        self.spec, self.layout, self.runs, self.estimates = spec, layout, layout.runs, out
        self.job = layout.job(spec)
        # Inference under a half-life needs the squared weights too (_kernels/lanes/decay.pxi).
        self.recent = layout.at_half_the_halflife(spec) if spec.halflife else None
        require_memory(
            64 * (self.runs.reach + 16) * record_size(self.job.width) * (1 + spec.halflife),
            f"rolling windows of {self.job.terms.count} terms",
        )

    def counts(self) -> tuple[Ints, Floats] | None:
        """Return each entry's number of rows, and for how many half-lives its rows matter.

        The figures come from a sliding fit that has already run. Without a half-life there are
        none.
        """
        divisor = self.estimates.rss_divisor
        if divisor is None:
            return None
        # Where the newest rows are dropped, or fitted exactly, older ones matter for longer.
        is_singular = self.estimates.status == Status.RANK_DEFICIENT
        horizon = np.where(is_singular, _HALFLIVES_READ_IF_SINGULAR, _HALFLIVES_READ)
        with np.errstate(all="ignore"):
            horizon = horizon - np.log2(np.fmax(np.fmin(divisor, 1), _LEAST_DIVISOR))
        return self.estimates.n_obs.copy(), horizon

    def fit_spans(
        self,
        job: Job,
        spans: Spans,
        output: Output,
        counts: tuple[Ints, Floats] | None,
        *,
        progress: bool = False,
    ) -> None:
        """Fit windows from their own rows. Given ``counts``, the very old rows are not read."""
        if counts is not None:
            n_obs, horizon = counts
            row, tile = np.divmod(unit_numbers(spans.units), job.n_tiles)
            entries = row * job.data.n_targets + tile * job.tile
            enough = np.flatnonzero(n_obs[entries] >= self.spec.min_rows)
            spans = self.layout.without_old_rows(spans.take(enough), horizon[entries[enough]])
            job = job.with_spec(job.spec.changed(min_rows=1), job.tile)
        with _parallel.progress_bar(progress, tasks.rows_in(job, spans), " rows") as advance:
            fit_spans(job, spans, output, advance)
        if counts is not None:
            self.estimates.n_obs[:] = n_obs

    def fit_runs(self, job: Job, output: Output) -> None:
        """Fit all windows by sliding, and repeat the runs that need more precision or residuals."""
        total = self.runs.count * job.n_tiles
        with _parallel.progress_bar(job.spec.progress, total, " runs") as advance:

            def attempt(kernels: LaneKernels, spans: Spans) -> bytearray:
                needs = self._roll(job, output, kernels, spans, advance)
                if RESIDUALS in needs:
                    nearly_perfect = spans.take(needing(needs, RESIDUALS))
                    self._measure_residuals(job, output, kernels, nearly_perfect)
                return needs

            with_fallback(
                precisions_for(job.spec.degree, job.width, 8 * job.data.n_rows * job.n_tiles),
                Spans(range(total)),
                attempt,
            )

    def _roll(
        self,
        job: Job,
        output: Output,
        kernels: LaneKernels,
        spans: Spans,
        advance: tasks.Advance = _parallel.no_progress,
        *,
        nearly_perfect: bool = False,
    ) -> bytearray:
        """Fit the windows of these (run, tile) pairs, and return what each pair still needs.

        ``nearly_perfect`` makes the kernel slide the deviations from the core's fit, so that RSS
        does not cancel.
        """
        runs = self.runs
        splits, firsts = runs.cores()
        of_run, tile = np.divmod(unit_numbers(spans.units), job.n_tiles)
        has_core = splits[of_run] < firsts[of_run]
        cored, core = np.unique(of_run[has_core], return_inverse=True)
        jobs = [job, self.recent.with_spec(job.spec, job.tile)] if self.recent else [job]
        cores = np.stack(
            [summarize_ranges(one, splits[cored], firsts[cored], kernels) for one in jobs]
        )
        core_of = np.full(len(of_run), -1, np.int64)
        core_of[has_core] = core * job.n_tiles + tile[has_core]

        def roll(task: slice) -> bytearray:
            part = spans.take(task)
            needs = kernels.fit_runs(
                job.rows, job.model, output, runs, part, cores, core_of[task], nearly_perfect
            )
            advance(len(needs) - needs.count(MORE_PRECISION))
            return needs

        run_work = job.data.n_rows / max(runs.count, 1) * 2 * tasks.solve_work(job.width)
        sets = tasks.task_work(len(of_run) * run_work) / (run_work * tasks.MAX_LANES)
        cut = _parallel.slices(len(of_run), tasks.MAX_LANES * max(1, round(sets)))
        return bytearray().join(_parallel.run_apart(roll, cut, job.spec.threads))

    def _measure_residuals(
        self, job: Job, output: Output, kernels: LaneKernels, spans: Spans
    ) -> None:
        """Fit these (run, tile) pairs again, in ways that measure RSS on the rows."""
        splits, firsts = self.runs.cores()
        units = unit_numbers(spans.units)
        core_rows = (firsts - splits)[units // job.n_tiles]
        # The deviations from the core's fit serve all windows of a run at once.
        by_core = core_rows > 0
        by_core &= not (job.spec.ridge or job.spec.is_constrained)
        tried = units[by_core]
        needs = self._roll(job, output, kernels, Spans(tried), nearly_perfect=True)
        left = np.concatenate([units[~by_core], tried[needing(needs, RESIDUALS)]], dtype=np.int64)
        if not len(left):
            return
        windows = self.layout.spans(job, range(self.layout.n_problems))
        assert windows.nows is not None
        of_run = np.searchsorted(firsts, windows.nows, side="right") - 1
        wanted = np.isin(of_run * job.n_tiles + unit_numbers(windows.units) % job.n_tiles, left)
        wanted &= tasks.lengths_of(job, windows) <= MAX_MEASURED_WINDOW
        self.fit_spans(job, windows.take(np.flatnonzero(wanted)), output, self.counts())
