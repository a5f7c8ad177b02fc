"""The ladder: every problem tries plain precision, and climbs to doubled where that falls short.

The careful rung also finds the rank, and the smallest solution of a singular problem.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _parallel
from .._core.estimates import Estimates
from .._core.options import Options
from .._core.typing import Floats, Ints
from .._kernels import build_of
from .._kernels.model import Output
from .._reduce import tasks
from .._reduce.job import Job, Spans
from .._reduce.summaries import Summaries, record_size
from .._reduce.tasks import Advance

# What the kernels say that a unit still needs.
DOUBLED_PRECISION, RESIDUALS = 1, 2
# Under this many products, doubled precision costs less than the call itself.
FREE_PRODUCTS = 20_000


def rungs(job: Job, n_rows: int) -> tuple[Any, ...]:
    """The kernels to try in turn on a call of so many rows."""
    width = job.width
    if job.options.degree > 1 or (n_rows + 2 * width) * width * (width + 1) <= 2 * FREE_PRODUCTS:
        return (build_of("doubled"),)
    return build_of("plain"), build_of("doubled")


def needing(needs: bytearray, need: int) -> Ints:
    return np.flatnonzero(np.frombuffer(needs, np.uint8) == need)


def climb(
    ladder: tuple[Any, ...], spans: Spans, attempt: Callable[[Any, Spans], bytearray]
) -> None:
    """Give each rung the spans on which the one below fell short."""
    for kernels in ladder:
        needs = attempt(kernels, spans)
        if DOUBLED_PRECISION not in needs:
            return
        spans = spans.take(needing(needs, DOUBLED_PRECISION))


def fit_spans(job: Job, spans: Spans, output: Output, advance: Advance) -> None:
    """Fit each span's unit. ``advance`` hears of the rows done."""
    n_rows = tasks.rows_in(job, spans)
    ladder = rungs(job, n_rows + 2 * job.width * (len(spans.units) - 1))

    def attempt(kernels: Any, part: Spans) -> bytearray:
        needs: bytearray = kernels.fit_units(job.rows, job.model, output, part)
        return needs

    def fit_short(task: slice | Ints) -> None:
        part = spans.take(task)
        climb(ladder, part, attempt)
        if advance is not _parallel.no_progress:
            advance(tasks.rows_in(job, part))

    if tasks.is_one_task(job, len(spans.units), n_rows):
        climb(ladder, spans, attempt)
        advance(n_rows)
        return
    short, long = tasks.split(job, spans)
    _parallel.run(fit_short, short, job.options.threads)  # type: ignore[arg-type]
    for wave in _parallel.slices(len(long), 64):
        climb(
            ladder,
            spans.take(long[wave]),
            lambda kernels, part: _fit_long(
                job, part, output, kernels, advance if kernels is ladder[0] else lambda _: None
            ),
        )


def _fit_long(job: Job, spans: Spans, output: Output, kernels: Any, advance: Advance) -> bytearray:
    records = tasks.summarize_long(job, spans, kernels, advance)

    def solve_with(part: Spans, records: Floats, second_pass: bool) -> bytearray:
        sums = _inspect(job, part, output, kernels, records) if second_pass else None
        needs: bytearray = kernels.solve_records(
            job.model, output, records, Spans(part.units), job.data.n_targets, sums
        )
        return needs

    needs = solve_with(spans, records, job.options.cov_type != "classical" or job.options.decays)
    if RESIDUALS in needs:
        again = needing(needs, RESIDUALS)
        solve_with(spans.take(again), records[again], True)
    return needs


def _inspect(job: Job, spans: Spans, output: Output, kernels: Any, records: Floats) -> Floats:
    pieces, owners = tasks.pieces_of(job, spans)

    def inspect(piece: slice) -> Floats:
        record = records[owners[piece]]
        return np.array(
            kernels.inspect_unit(job.rows, job.model, output, record, pieces.take(piece))
        )

    sums = _parallel.run(inspect, _parallel.slices(len(owners), 1), job.options.threads)
    with np.errstate(all="ignore"):
        return np.add.reduceat(sums, np.searchsorted(owners, np.arange(len(records))))


def summarize(job: Job, units: slice = slice(None)) -> Summaries:
    """Summaries accurate enough for their own fit, and for any merge with others."""
    spans = job.spans(units)
    records = np.empty((len(spans.units), record_size(job.width)))
    summaries = Summaries(
        records,
        job.terms,
        job.tile,
        job.data.n_targets,
        job.options.intercept,
        job.data.X.rounding,
        job.data.target_rounding,
        job.ranges,
    )
    ladder = rungs(job, tasks.rows_in(job, spans) + 2 * job.width * len(records))
    model = summaries.model()

    def summarize_short(task: slice | Ints) -> None:
        part, out = spans.take(task), records[task]
        needs = ladder[0].summarize_units(job.rows, model, part, out, True)
        if DOUBLED_PRECISION in needs:
            again = needing(needs, DOUBLED_PRECISION)
            careful = out[again]
            ladder[1].summarize_units(job.rows, model, part.take(again), careful)
            out[again] = careful
        if not isinstance(task, slice):
            records[task] = out

    short, long = tasks.split(job, spans)
    _parallel.run(summarize_short, short, job.options.threads)  # type: ignore[arg-type]
    for kernels in ladder:
        if len(long):
            found = tasks.summarize_long(job, spans.take(long), kernels, _parallel.no_progress)
            records[long] = found
            long = long[needing(kernels.check_mergeable(model, found), DOUBLED_PRECISION)]
    return summaries


def solve(summaries: Summaries, options: Options) -> Estimates:
    """Solve on the careful rung, with one ``ridge`` and classical errors."""
    if isinstance(options.ridge, tuple):
        raise ValueError("choosing a ridge needs the rows, which summaries no longer have")
    n_targets, count = summaries.n_targets, len(summaries)
    if summaries.tile == 1:
        n_targets = 1  # units are entries, so any run of them will do
    entries = count // -(-n_targets // summaries.tile) * n_targets
    estimates = Estimates.allocate(entries, summaries.terms, options, options.full_cov)
    estimates.ridge = options.ridge
    model = summaries.model(replace(options, cov_type="classical"))
    output = Output(estimates, model, options.ridge)
    kernels = build_of("doubled")

    def solve_some(task: slice) -> None:
        units = Spans(range(count)[task])
        kernels.solve_records(model, output, summaries.records[task], units, n_targets)

    step = tasks.MAX_LANES * (1 + int(tasks.LEAST_WORK / 16 / tasks.solve_work(summaries.width)))
    _parallel.run(solve_some, _parallel.slices(count, step), options.threads)
    return estimates
