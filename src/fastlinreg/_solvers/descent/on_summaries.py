"""The objective of problems that have been summarised: a step costs terms^2, whatever the rows."""

import numpy as np

from ... import _parallel
from ..._core.status import Status
from ..._core.typing import Flags, Floats, Ints
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._kernels.families import LaneKernels
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import Spans
from ..._layouts.layout import Layout
from ..._layouts.precision import precisions_for, with_fallback
from ..._layouts.summaries import Summaries
from ..._spec import Spec
from .accuracy import Errors
from .standardisation import Some, Standardisation, Statistics, clear_noise, rounding_of_terms

_CHUNK_VALUES = 2**18  # of a chunk's matrices and points
_CHUNK_WORK = 4e7  # enough to outweigh a chunk's Python, which holds the GIL


def chunks_of(layout: Layout, n_terms: int, n_runs: int, steps: int) -> list[slice]:
    """Cut the entries, each of which has so many runs of about so many steps, into tasks."""
    width, count, n_rows = (
        n_terms + 1,
        layout.n_problems * layout.n_targets,
        layout.rows_per_problem,
    )
    work = n_rows * tasks.row_work(width) + n_runs * steps * (width + 8) ** 2 / 8
    size = int(min(_CHUNK_VALUES // (width * (width + n_runs)), _CHUNK_WORK // (work + 1)))
    # A short span fills one lane of the reduce, whereas a long one fills them all.
    least = 1 if n_rows > tasks.piece_rows(n_rows, width) else tasks.MAX_LANES
    n_sets = max(-(-count // least), 1)
    # Chunks may be few, so they are made equal, and their number one that threads can share.
    n_chunks = 1 << ((n_sets - 1) // max(size // least, 1)).bit_length()
    return _parallel.slices(count, -(-n_sets // n_chunks) * least)


def solve_directly(
    spec: Spec, layout: Layout, chunk: slice, out: Estimates
) -> tuple[Ints, Summaries, Estimates]:
    """Summarise some entries, and write their direct solutions, by which a descent is judged.

    Returns the numbers of the entries, their summaries and those solutions.
    """
    entries, summaries = layout.summarize(spec, chunk)
    exact, model = out.take(entries), summaries.model(spec)
    output = Output(exact, model, spec.largest_ridge)

    def attempt(kernels: LaneKernels, part: Spans) -> bytearray:
        some = (
            summaries if len(part.units) == len(summaries) else summaries.take(np.array(part.units))
        )
        return kernels.solve_records(model, output, some.records, part, 1)

    n_rows = int(len(summaries) * layout.rows_per_problem)
    with_fallback(
        precisions_for(spec.degree, summaries.width, n_rows), Spans(range(len(summaries))), attempt
    )
    if isinstance(entries, slice):  # then `exact` is a view
        return np.arange(entries.start, entries.stop), summaries, exact
    out.put(entries, exact)
    return entries, summaries, exact


def _residual_moments(
    summaries: Summaries, problems: Ints, vectors: Floats, constants: Floats
) -> tuple[Floats, Floats]:
    """The variance and the mean of constant + vector . [terms, y], in the summaries' units."""
    squares, mean = build_of("descent").residual_moments(
        summaries.gram, summaries.mean, summaries.origin, problems, vectors, constants
    )
    return squares / summaries.weight[problems, 0], mean


def _local_basis(summaries: Summaries, exact: Estimates, solvable: Ints) -> tuple[Floats, Floats]:
    """That of the exact solutions, whose covariance is in it: as ``Statistics`` has it."""
    if exact.origin is None or exact.target_origin is None:
        return np.empty((len(solvable), 0)), np.empty((len(solvable), 0))
    origin = np.column_stack([exact.origin[solvable], exact.target_origin[solvable]])
    return origin, summaries.mean[:, 0] / summaries.scale


class SummaryObjective:
    """An ``Objective`` for the ``solvable`` ones of some summaries, given their exact solutions."""

    def __init__(self, summaries: Summaries, spec: Spec, exact: Estimates, solvable: Ints) -> None:
        if len(solvable) < len(summaries):
            summaries = summaries.take(solvable)
        origin, local_mean = _local_basis(summaries, exact, solvable)
        self.summaries = summaries = summaries.in_raw_basis()
        self.exact, self.solvable = exact, solvable
        n, weight, kernels = summaries.terms.count, summaries.weight[:, 0], build_of("descent")
        # In Fortran order, so that NumPy's inner loops run over the problems, which are many.
        scale, mean, sd = kernels.column_moments(
            summaries.gram, summaries.mean, summaries.origin, summaries.scale, weight
        ).transpose(0, 2, 1)
        rounding = rounding_of_terms(summaries.rounding, n)
        clear_noise(sd[:, :n], mean[:, :n], rounding, bool(spec.ridge))
        sd[np.isnan(exact.unexplained[solvable]), n] = 0
        moments = Statistics(
            exact.n_obs[solvable],
            weight / summaries.weight_scale,
            mean[:, n],
            sd[:, n],
            mean[:, :n],
            sd[:, :n],
            origin,
            local_mean,
            summaries.low[:, :n],
            summaries.high[:, :n],
        )
        self.units = units = Standardisation(moments, spec)

        # From the summaries' columns to standardised ones. The target counts against the rest.
        sizes = np.empty_like(scale)
        sizes[:, :n], sizes[:, n] = units.column, -units.y
        self.factors = 1 / (scale * sizes)
        self.factors[:, :n][units.flat] = 0
        self.quadratics = kernels.MatrixQuadratics(
            summaries.gram[:, 0],
            self.factors / np.sqrt(weight)[:, None],
            None if spec.intercept else mean / sizes,
            units.penalty,
        )

        # That of a polynomial belongs to the local basis, not to this one.
        self.inflation = np.where(spec.degree == 1, exact.inflation[solvable], np.inf)
        self.gradient_floor = np.zeros(len(solvable))
        if (exact.status == Status.RANK_DEFICIENT).any():
            noise = units.noise(rounding) * exact.aliased[solvable]
            self.gradient_floor = np.sqrt(n) * noise.max(axis=1, initial=0)

    def _squares(self, problems: Some, points: Floats, share_of_y: float) -> Floats:
        vectors = self.factors[problems].copy("K")
        vectors[:, :-1] *= points
        vectors[:, -1] *= share_of_y
        numbers, constants = np.arange(len(self.factors))[problems], np.zeros(len(points))
        variance, mean = _residual_moments(self.summaries, numbers, vectors, constants)
        return variance if self.units.intercept else variance + mean * mean

    def squares(self, problems: Some, points: Floats) -> Floats:
        return self._squares(problems, points, 1.0)

    def minimisers(self, problems: Ints) -> Floats:
        coef = self.exact.params[self.solvable[problems], self.units.intercept :]
        return coef * self.units.column[problems] / self.units.y[problems, None]

    def is_near_minimiser(self, problems: Ints, points: Floats, allowed: float) -> Flags:
        minimisers = self.minimisers(problems)
        errors = np.abs(points - minimisers) * ~self.exact.aliased[self.solvable[problems]]
        size = np.abs(minimisers).max(axis=1, initial=1)
        return np.asarray(errors.max(axis=1, initial=0) <= allowed * size)

    def excess(self, problems: Ints, points: Floats) -> Floats:
        ways = points - self.minimisers(problems)
        return (self._squares(problems, ways, 0.0) + self.units.penalties(problems, ways)) / 2

    def errors(self, problems: Ints, points: Floats, squares: Floats) -> Errors:
        # The direct RSS keeps its digits where rounded coefficients of raw powers do not.
        units, norm = self.units, self.exact.resid_norm[self.solvable[problems]]
        above = squares - (norm / units.y[problems] / np.sqrt(units.moments.weight[problems])) ** 2
        if units.penalty is None:
            # Where columns are dependent only up to rounding, the solutions' RSS differ by that
            # rounding, and none is the least. Their fitted values still agree.
            tied = np.flatnonzero((self.gradient_floor[problems] > 0) & (units.degree == 1))
            if len(tied):
                above[tied] = np.minimum(above[tied], 2 * self.excess(problems[tied], points[tied]))
            return Errors(above, above)
        least_penalty = units.penalties(problems, self.minimisers(problems))
        return Errors(np.abs(above), above + units.penalties(problems, points) - least_penalty)


def summary_costs(summaries: Summaries, spec: Spec, problems: Ints, params: Floats) -> Floats:
    """J at each row of params, for its problem among summaries in the raw basis."""
    scale = summaries.scale[problems]
    vectors = np.full((len(params), summaries.width), -1.0)
    vectors[:, :-1] = params[:, spec.intercept :]
    vectors /= scale
    constants = params[:, 0] if spec.intercept else np.zeros(len(params))
    # The residuals are as large as their largest term, which may dwarf y, or y may be all zeros.
    size = np.maximum(np.abs(vectors).max(axis=1), np.abs(constants))
    unit = np.ldexp(0.5, np.frexp(size)[1])
    variance, mean = _residual_moments(
        summaries, problems, vectors / unit[:, None], constants / unit
    )
    mean_weight = summaries.weight[:, 0] / summaries.weight_scale / summaries.count
    costs: Floats = (variance + mean * mean) * unit * unit * mean_weight[problems] / 2
    return costs
