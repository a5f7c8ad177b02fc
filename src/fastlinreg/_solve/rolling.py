"""The ladder for rolling windows. A run of windows climbs it as a whole."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import _parallel
from .._core.data import Data
from .._core.estimates import Estimates, with_origins_if_needed
from .._core.layouts import Windows
from .._core.memory import require_memory
from .._core.options import Options
from .._core.status import Status
from .._core.typing import Flags, Floats, Ints
from .._kernels.model import Output
from .._kernels.runs import Runs
from .._reduce import rolling, tasks
from .._reduce.job import Job, Spans, unit_numbers
from .._reduce.summaries import record_size
from . import ladder
from .penalty import fit_with_ridge

UNWRITTEN = -1
# Residuals under 1e-11 of y's spread are measured on a window's own rows. The cap keeps the work
# for each row bounded; a longer window's sigma is right to about 1e-15 of that spread.
MAX_MEASURED_WINDOW = 4096
# Rows that are so many half-lives old weigh less than the rounding of doubled precision.
HORIZON = 100


def fit(data: Data, options: Options, windows: Windows) -> tuple[Estimates, Flags | None]:
    """The estimates, and the entries that fail only because their window is still filling."""
    runs = rolling.plan_runs(Job(data, options, windows.groups, clock=windows.clock), windows)
    options = replace(options, decays=bool(windows.halflife))
    estimates = with_origins_if_needed(
        lambda options: _Windows(data, options, windows, runs).fit(), options
    )
    return estimates, _warm_up(estimates, windows, runs, data.n_rows)


class _Windows:
    """The fit of one call's windows."""

    def __init__(self, data: Data, options: Options, windows: Windows, runs: Runs) -> None:
        self.windows, self.runs, self.options = windows, runs, options
        clock = windows.clock if windows.halflife_in_ticks else None
        decay = min(1 / windows.halflife, 1e300) if windows.halflife else 0.0
        self.job = job = Job(data, options, windows.groups, clock=clock, decay=decay)
        # The rows at half the half-life (see decay.pxi).
        self.recent = decay and Job(data, options, windows.groups, clock=clock, decay=2 * decay)
        require_memory(
            64 * (runs.reach + 16) * record_size(job.width) * (1 + options.decays),
            f"rolling windows of {job.terms.count} terms",
        )
        entries = data.n_rows * data.n_targets
        self.estimates = Estimates.allocate(entries, job.terms, options, options.full_cov)

    def fit(self) -> Estimates:
        job, windows, options, estimates = self.job, self.windows, self.options, self.estimates
        data = job.data
        if not len(estimates.status):
            return estimates
        leaves_gaps = windows.lag > 0 or windows.groups.offsets[-1] < data.n_rows
        if leaves_gaps:
            estimates.status[:] = UNWRITTEN
        # Robust and leave-one-out errors need each window's own residuals.
        if options.cov_type == "classical" and not isinstance(options.ridge, tuple):
            fit_with_ridge(job, estimates, self._fit_runs)
        else:
            self._fit_each_window()
        if leaves_gaps:
            estimates.status.reshape(data.n_rows, -1)[rolling.stale_rows(windows, self.runs)] = (
                UNWRITTEN
            )
            gaps = np.flatnonzero(estimates.status == UNWRITTEN)
            estimates.mark_unsolved(gaps, Status.TOO_FEW_ROWS)
            estimates.n_obs[gaps] = 0
        return estimates

    def _fit_each_window(self) -> None:
        options, estimates = self.options, self.estimates
        if options.decays:  # for the counts of the rows, which _fit_spans needs
            ridge = max(options.ridge) if isinstance(options.ridge, tuple) else options.ridge
            classical = replace(options, ridge=ridge, cov_type="classical", progress=False)
            fit_with_ridge(self.job.with_options(classical), estimates, self._fit_runs)
        counts = self._counts()

        def fit_all(job: Job, output: Output) -> None:
            spans = rolling.window_spans(job, self.windows, self.runs)
            self._fit_spans(job, spans, output, counts, options.progress)

        fit_with_ridge(self.job, estimates, fit_all)

    def _counts(self) -> tuple[Ints, Floats] | None:
        """With a half-life: each entry's rows, and for how many half-lives its rows matter."""
        divisor = self.estimates.rss_divisor
        if divisor is None:
            return None
        # Where the newest rows are dropped, or fitted exactly, older ones matter for longer.
        with np.errstate(all="ignore"):
            horizon = HORIZON - np.log2(np.fmax(np.fmin(divisor, 1), 2.0 ** (-4 * HORIZON)))
        return self.estimates.n_obs.copy(), horizon

    def _fit_spans(
        self,
        job: Job,
        spans: Spans,
        output: Output,
        counts: tuple[Ints, Floats] | None,
        progress: bool = False,
    ) -> None:
        """Fit windows from their own rows. Rows that have faded away are counted, but not read."""
        if counts is not None:
            n_obs, horizon = counts
            row, tile = np.divmod(unit_numbers(spans.units), job.n_tiles)
            entries = row * job.data.n_targets + tile * job.tile
            enough = np.flatnonzero(n_obs[entries] >= self.options.min_rows)
            spans = rolling.without_old_rows(
                spans.take(enough), self.windows, horizon[entries[enough]]
            )
            job = job.with_options(replace(job.options, min_rows=1), job.tile)
        with _parallel.progress_bar(progress, tasks.rows_in(job, spans), " rows") as advance:
            ladder.fit_spans(job, spans, output, advance)
        if counts is not None:
            self.estimates.n_obs[:] = n_obs

    def _fit_runs(self, job: Job, output: Output) -> None:
        total = self.runs.count * job.n_tiles
        with _parallel.progress_bar(job.options.progress, total, " runs") as advance:

            def attempt(kernels: Any, spans: Spans) -> bytearray:
                needs = self._roll(job, output, kernels, spans, advance)
                if ladder.RESIDUALS in needs:
                    nearly_perfect = spans.take(ladder.needing(needs, ladder.RESIDUALS))
                    self._measure_residuals(job, output, kernels, nearly_perfect)
                return needs

            rungs = ladder.rungs(job, 8 * job.data.n_rows * job.n_tiles)
            ladder.climb(rungs, Spans(range(total)), attempt)

    def _roll(
        self,
        job: Job,
        output: Output,
        kernels: Any,
        spans: Spans,
        advance: tasks.Advance = _parallel.no_progress,
        nearly_perfect: bool = False,
    ) -> bytearray:
        """Fit the windows of these (run, tile) pairs."""
        runs = self.runs
        splits, firsts = runs.cores()
        of_run, tile = np.divmod(unit_numbers(spans.units), job.n_tiles)
        has_core = splits[of_run] < firsts[of_run]
        cored, core = np.unique(of_run[has_core], return_inverse=True)
        jobs = [job, self.recent.with_options(job.options, job.tile)] if self.recent else [job]
        cores = np.stack(
            [rolling.summarize_cores(one, splits[cored], firsts[cored], kernels) for one in jobs]
        )
        core_of = np.full(len(of_run), -1, np.int64)
        core_of[has_core] = core * job.n_tiles + tile[has_core]

        def roll(task: slice) -> bytearray:
            part = spans.take(task)
            needs: bytearray = kernels.fit_runs(
                job.rows, job.model, output, runs, part, cores, core_of[task], nearly_perfect
            )
            advance(len(needs) - needs.count(ladder.DOUBLED_PRECISION))
            return needs

        run_work = job.data.n_rows / max(runs.count, 1) * 2 * tasks.solve_work(job.width)
        sets = tasks.task_work(len(of_run) * run_work) / (run_work * tasks.MAX_LANES)
        cut = _parallel.slices(len(of_run), tasks.MAX_LANES * max(1, round(sets)))
        return bytearray().join(_parallel.run(roll, cut, job.options.threads))

    def _measure_residuals(self, job: Job, output: Output, kernels: Any, spans: Spans) -> None:
        """Fit these (run, tile) pairs again, in ways that measure the RSS on the rows."""
        splits, firsts = self.runs.cores()
        units = unit_numbers(spans.units)
        core_rows = (firsts - splits)[units // job.n_tiles]
        # The deviations from the core's fit serve all windows of a run at once.
        by_core = (core_rows > 0) & (core_rows <= MAX_MEASURED_WINDOW) & (not job.options.ridge)
        tried = units[by_core]
        needs = self._roll(job, output, kernels, Spans(tried), nearly_perfect=True)
        left = np.concatenate(
            [units[~by_core], tried[ladder.needing(needs, ladder.RESIDUALS)]], dtype=np.int64
        )
        if not len(left):
            return
        windows = rolling.window_spans(job, self.windows, self.runs)
        assert windows.nows is not None
        of_run = np.searchsorted(firsts, windows.nows, side="right") - 1
        wanted = np.isin(of_run * job.n_tiles + unit_numbers(windows.units) % job.n_tiles, left)
        wanted &= tasks.lengths_of(job, windows) <= MAX_MEASURED_WINDOW
        self._fit_spans(job, windows.take(np.flatnonzero(wanted)), output, self._counts())


def _warm_up(estimates: Estimates, windows: Windows, runs: Runs, n_rows: int) -> Flags | None:
    if not estimates.status.any():
        return None
    order = windows.groups.order
    status = estimates.status.reshape(n_rows, -1)
    failed = np.asarray(status.any(axis=1))
    positions = np.flatnonzero(failed if order is None else failed[order])
    rows = positions if order is None else order[positions]
    group_starts, starts, stops = rolling.window_bounds(windows, runs, positions)
    filling = (stops <= group_starts) | (
        (starts == group_starts) & (stops - starts < (windows.length or np.inf))
    )
    n_obs = estimates.n_obs.reshape(status.shape)[rows]
    too_few = (status[rows] == Status.TOO_FEW_ROWS) | (
        (status[rows] == Status.RANK_DEFICIENT) & (n_obs < estimates.params.shape[1])
    )
    exempt = np.zeros(status.shape, np.bool_)
    exempt[rows] = too_few & filling[:, None]
    return exempt.ravel()
