"""The general route of the lanes, for stacks, groups, and windows that need their residuals.

Each fit minimises RSS + ridge * |coef * scale|**2. ``scale`` holds the terms' sizes under the
option of that name, and is 1 by default. The kernels reduce a problem's rows to a *summary* (count,
means and centred cross-products), and solve the normal equation on that by elimination, with one
problem in each SIMD lane. A float64 solution stands if ``_kernels/lanes/guards.pxi`` can bound its
error. Otherwise the problem is solved again in double-double, which also finds the rank and the
smallest solution.

A ``Job`` holds a call's data and options in the kernels' form. A *unit* is one problem with a
*tile* of its targets, and a *span* is a unit with its range of rows. A short span is fitted whole,
within one call of a kernel. A long span is cut into *pieces*, whose summaries all threads make;
they are merged before the solve. A kernel returns its *needs*: a byte for each unit, which tells
whether that needs more precision or a pass over its residuals.
"""

from collections.abc import Callable

import numpy as np

from ... import _parallel
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.families import LaneKernels
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import Job, Spans
from ..._layouts.layout import NONE, Problems
from ..._layouts.precision import MORE_PRECISION, RESIDUALS, needing, precisions_for, with_fallback
from ..._layouts.rows import RowLayout
from ..._layouts.tasks import Advance
from ..._spec import Spec
from ..penalty import Choice
from .second_pass import summed_over_pieces, sums_of_cells

FitAll = Callable[[Job, Output], None]  # fits a route's problems once, for one job and output
_LEAST_CUT = 2e6  # from this many products, cutting a problem into pieces repays its Python
_LONG_WAVE = 64  # the number of long spans whose summaries are held at one time


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit these problems, and leave none to later routes."""

    def fit_some(job: Job, output: Output, spans: Spans) -> None:
        if not spec.progress:
            return fit_spans(job, spans, output, _parallel.no_progress)
        with _parallel.progress_bar(
            show=True, total=tasks.rows_in(job, spans), unit=" rows"
        ) as advance:
            fit_spans(job, spans, output, advance)

    def fit_all(job: Job, output: Output) -> None:
        fit_some(job, output, layout.spans(job, problems))

    job = layout.job(spec)
    if spec.leaves_one_out and not spec.path:
        unsure = _choose_by_spectrum(job, layout.spans(job, problems), out)
        if len(unsure.units):
            _choose_by_refitting(job, out, lambda job, output: fit_some(job, output, unsure))
        _fit_chosen(job, out, fit_all)
    else:
        fit_with_ridge(job, out, fit_all)
    return NONE


def fit_with_ridge(job: Job, out: Estimates, fit_all: FitAll) -> None:
    """Run ``fit_all`` for the job's ridges: once for each on a path, and otherwise for the best."""
    spec = job.spec
    if spec.path:
        for number, one in enumerate(spec.candidates()):
            fit_with_ridge(job.with_spec(one), out.of_candidate(number, spec), fit_all)
        return None
    if not spec.leaves_one_out:
        ridge = out.ridge if spec.has_each else spec.largest_ridge
        return fit_all(job, Output(out, job.model, ridge))
    _choose_by_refitting(job, out, fit_all)
    # The pass that scored a lone ridge has written its fit, unless that has errors.
    if len(spec.ridges) > 1 or not spec.largest_ridge:
        _fit_chosen(job, out, fit_all)
    return None


def _choose_by_spectrum(job: Job, spans: Spans, out: Estimates) -> Spans:
    """Choose each entry's ridge from one eigendecomposition (``_kernels/lanes/ridge_list.pxi``).

    The result holds the spans for which that would be too slow, or was not accurate enough.
    """
    n, ridges, count = job.terms.count, np.array(job.spec.ridges), len(spans.units)
    rows = tasks.rows_in(job, spans) / max(count, 1)
    # Operations for each problem: Jacobi's rotations, against a fit and a pass for each ridge.
    rotations = (42 * n + 200) * n * n
    refits = len(ridges) * (rows * n + n * n + 10 * rows + 200) * n
    if job.spec.degree > 1 or len(ridges) < 2 or not 0 < rotations < refits:
        return spans
    kernels, needs = build_of("float64"), np.full(count, MORE_PRECISION, np.uint8)

    chosen, norms = out.ridge, out.loo_norm
    assert isinstance(chosen, np.ndarray)
    assert norms is not None

    def choose(task: slice | Ints) -> None:
        part = spans.take(task)
        needs[task] = kernels.choose_ridges(job.rows, job.model, part, ridges, chosen, norms)

    _parallel.run(choose, tasks.split(job, spans)[0], job.spec.threads)  # type: ignore[arg-type]
    return spans.take(np.flatnonzero(needs))


def _choose_by_refitting(job: Job, out: Estimates, fit_all: FitAll) -> None:
    """Choose each entry's ridge by fitting every candidate, and scoring its
    leave-one-out errors.
    """
    spec = job.spec
    assert isinstance(out.ridge, np.ndarray)
    assert out.loo_norm is not None
    choice = Choice(len(out.status))
    score = np.full(len(out.status), np.nan)  # it stays NaN in the entries of other routes
    scoring = job.with_spec(spec.changed(cov_type="leave-one-out"))
    for ridge in spec.ridges:
        fit_all(scoring, Output(out, scoring.model, ridge, score))
        # Every candidate fits a constant target, whose scores differ only by rounding.
        score[np.isnan(out.unexplained) & np.isfinite(score)] = 0
        ours = ~np.isnan(score)
        out.ridge[choice.offer(score, is_largest=ridge == spec.largest_ridge) & ours] = ridge
    out.loo_norm[ours] = choice.best[ours]
    if len(spec.ridges) > 1:
        out.aliased[ours] = False


def _fit_chosen(job: Job, out: Estimates, fit_all: FitAll) -> None:
    """Fit each entry with the ridge that was chosen for it, so that no targets share a tile."""
    final = job.with_spec(job.spec, tile=1)
    fit_all(final, Output(out, final.model, out.ridge))


def fit_spans(job: Job, spans: Spans, output: Output, advance: Advance) -> None:
    """Fit the unit of each span, in the precision that it needs. ``advance`` counts rows done."""
    n_rows = tasks.rows_in(job, spans)
    precisions = precisions_for(
        job.spec.degree, job.width, n_rows + 2 * job.width * (len(spans.units) - 1)
    )

    def attempt(kernels: LaneKernels, part: Spans) -> bytearray:
        return kernels.fit_units(job.rows, job.model, output, part)

    def fit_short(task: slice | Ints) -> None:
        part = spans.take(task)
        with_fallback(precisions, part, attempt)
        if advance is not _parallel.no_progress:
            advance(tasks.rows_in(job, part))

    # A lane sums the scores of its own problem's clusters or periods. So a lone problem would leave
    # the other lanes idle, unless it is cut into pieces like a long one.
    is_lone = job.spec.has_dependent_rows and len(spans.units) == 1
    is_cut = is_lone and n_rows * job.width * (job.width + 16) > _LEAST_CUT
    if not is_cut and tasks.is_one_task(job, len(spans.units), n_rows):
        with_fallback(precisions, spans, attempt)
        advance(n_rows)
        return
    short, long = ([], np.zeros(1, np.int64)) if is_cut else tasks.split(job, spans)
    if job.spec.has_dependent_rows and len(long) >= 4 * tasks.MAX_LANES:
        # So many long problems can have a lane each, which spares listing their scores.
        long = long[np.argsort(tasks.lengths_of(job, spans)[long], kind="stable")]
        sets = [long[part] for part in _parallel.slices(len(long), tasks.MAX_LANES)]
        long = long[:0]
        _parallel.run(fit_short, sets, job.spec.threads)
    _parallel.run_apart(fit_short, short, job.spec.threads)  # type: ignore[arg-type]
    for wave in _parallel.slices(len(long), _LONG_WAVE):
        with_fallback(
            precisions,
            spans.take(long[wave]),
            lambda kernels, part: _fit_long(
                job, part, output, kernels, advance if kernels is precisions[0] else lambda _: None
            ),
        )


def _fit_long(
    job: Job, spans: Spans, output: Output, kernels: LaneKernels, advance: Advance
) -> bytearray:
    """Fit long spans in one precision, with all threads sharing each pass. Return their needs."""
    records = tasks.summarize_long(job, spans, kernels, advance)

    def solve_with(part: Spans, records: Floats, *, second_pass: bool) -> bytearray:
        sums = _residual_sums(job, part, output, kernels, records) if second_pass else None
        return kernels.solve_records(
            job.model, output, records, Spans(part.units), job.data.n_targets, sums
        )

    needs = solve_with(
        spans, records, second_pass=job.spec.cov_type != "classical" or job.spec.halflife
    )
    if RESIDUALS in needs:
        again = needing(needs, RESIDUALS)
        solve_with(spans.take(again), records[again], second_pass=True)
    return needs


def _residual_sums(
    job: Job, spans: Spans, output: Output, kernels: LaneKernels, records: Floats
) -> Floats:
    """Pass over the residuals of long spans, and return the sums that their errors need."""
    pieces, owners = tasks.pieces_of(job, spans)
    add_up = sums_of_cells if job.spec.has_dependent_rows else summed_over_pieces
    return add_up(job, pieces, owners, output, kernels, records)
