"""The ladder for rolling windows. A run of windows climbs it as a whole."""

from typing import Any

import numpy as np

from .. import _parallel
from .._core.data import Data
from .._core.estimates import Estimates
from .._core.layouts import Windows
from .._core.memory import require_memory
from .._core.options import Options
from .._core.status import Status
from .._core.typing import Flags, Ints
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


def fit(data: Data, options: Options, windows: Windows) -> Estimates:
    # The clock is also what weights fade by, so a span with a halflife in rows plans apart.
    job = Job(data, options, windows.groups, clock=windows.clock)
    runs = rolling.plan_runs(job, windows)
    if windows.halflife:
        clock = windows.clock if windows.halflife_in_ticks else None
        decay = min(1 / windows.halflife, 1e300)
        job = Job(data, options, windows.groups, clock=clock, decay=decay)
    require_memory(
        64 * (runs.reach + 16) * record_size(job.width),
        f"rolling windows of {job.terms.count} terms",
    )
    entries = data.n_rows * data.n_targets
    estimates = Estimates.allocate(entries, job.terms, options.intercept, options.full_cov)
    if not entries:
        return estimates
    leaves_gaps = windows.lag > 0 or windows.groups.offsets[-1] < data.n_rows
    if leaves_gaps:
        estimates.status[:] = UNWRITTEN

    def fit_runs(job: Job, output: Output) -> None:
        with _parallel.progress_bar(options.progress, runs.count * job.n_tiles, " runs") as advance:
            _fit_runs(job, windows, runs, output, advance)

    def fit_each_window(job: Job, output: Output) -> None:
        spans = rolling.window_spans(job, windows, runs)
        total = tasks.rows_in(job, spans)
        with _parallel.progress_bar(options.progress, total, " rows") as advance:
            ladder.fit_spans(job, spans, output, advance)

    # Robust and leave-one-out errors need each window's own residuals.
    needs_rows = options.cov_type != "classical" or isinstance(options.ridge, tuple)
    fit_with_ridge(job, estimates, fit_each_window if needs_rows else fit_runs)
    if leaves_gaps:
        gaps = np.flatnonzero(estimates.status == UNWRITTEN)
        estimates.mark_unsolved(gaps, Status.TOO_FEW_ROWS)
        estimates.n_obs[gaps] = 0
    return estimates


def _fit_runs(
    job: Job, windows: Windows, runs: Runs, output: Output, advance: tasks.Advance
) -> None:
    splits, firsts = runs.cores()
    rungs = ladder.rungs(job, 8 * job.data.n_rows * job.n_tiles)
    run_work = job.data.n_rows / max(runs.count, 1) * 2 * tasks.solve_work(job.width)

    def attempt(kernels: Any, spans: Spans) -> bytearray:
        of_run, tile = np.divmod(unit_numbers(spans.units), job.n_tiles)
        has_core = splits[of_run] < firsts[of_run]
        cored, core = np.unique(of_run[has_core], return_inverse=True)
        cores = rolling.summarize_cores(job, splits[cored], firsts[cored], kernels)
        core_of = np.full(len(of_run), -1, np.int64)
        core_of[has_core] = core * job.n_tiles + tile[has_core]

        def roll(task: slice) -> bytearray:
            needs: bytearray = kernels.fit_runs(
                job.rows, job.model, output, runs, spans.take(task), cores, core_of[task]
            )
            advance(len(needs) - needs.count(ladder.DOUBLED_PRECISION))
            return needs

        sets = tasks.task_work(len(of_run) * run_work) / (run_work * tasks.MAX_LANES)
        cut = _parallel.slices(len(of_run), tasks.MAX_LANES * max(1, round(sets)))
        needs = bytearray().join(_parallel.run(roll, cut, job.options.threads))
        if ladder.RESIDUALS in needs:
            near_perfect = np.zeros((runs.count, job.n_tiles), np.bool_)
            near_perfect.flat[
                unit_numbers(spans.units)[ladder.needing(needs, ladder.RESIDUALS)]
            ] = 1
            _refit_from_rows(
                job, rolling.window_spans(job, windows, runs), firsts, near_perfect, output
            )
        return needs

    ladder.climb(rungs, Spans(range(runs.count * job.n_tiles)), attempt)


def _refit_from_rows(job: Job, spans: Spans, firsts: Ints, chosen: Flags, output: Output) -> None:
    """Fit the windows of the chosen (run, tile) pairs one by one, which measures their RSS."""
    assert spans.nows is not None
    of_run = np.searchsorted(firsts, spans.nows, side="right") - 1
    wanted = chosen[of_run, unit_numbers(spans.units) % job.n_tiles]
    wanted &= tasks.lengths_of(job, spans) <= MAX_MEASURED_WINDOW
    ladder.fit_spans(job, spans.take(np.flatnonzero(wanted)), output, _parallel.no_progress)


def warm_up(estimates: Estimates, windows: Windows, n_rows: int) -> Flags | None:
    """The entries that fail only because their group has not yet had enough rows."""
    if not estimates.status.any():
        return None
    offsets, order = windows.groups.offsets, windows.groups.order
    status = estimates.status.reshape(n_rows, -1)
    failed = np.asarray(status.any(axis=1))
    positions = np.flatnonzero(failed if order is None else failed[order])
    rows = positions if order is None else order[positions]
    starts = offsets[np.searchsorted(offsets, positions, side="right") - 1]
    n_obs = estimates.n_obs.reshape(status.shape)[rows]
    if windows.span is None:
        filling = positions - starts + 1 - min(windows.lag, n_rows) < (windows.length or np.inf)
    else:
        filling = _span_is_filling(windows, positions, starts)
    too_few = (status[rows] == Status.TOO_FEW_ROWS) | (
        (status[rows] == Status.RANK_DEFICIENT) & (n_obs < estimates.params.shape[1])
    )
    exempt = np.zeros(status.shape, np.bool_)
    exempt[rows] = too_few & filling[:, None]
    return exempt.ravel()


def _span_is_filling(windows: Windows, positions: Ints, starts: Ints) -> Flags:
    """Whether the window that each position receives still holds its group's first row."""
    assert windows.clock is not None
    assert windows.span is not None
    order = windows.groups.order
    times = (windows.clock if order is None else windows.clock[order]).view(np.uint64)
    if windows.lag:
        step_starts = np.flatnonzero(np.concatenate([[True], times[1:] != times[:-1]]))
        steps = np.searchsorted(step_starts, positions, side="right") - 1
        lagged = step_starts[np.maximum(steps - min(windows.lag, len(times)), 0)]
        positions = np.maximum(lagged, starts)
    filling: Flags = times[positions] - times[starts] < np.uint64(min(windows.span, 2**64 - 1))
    return filling
