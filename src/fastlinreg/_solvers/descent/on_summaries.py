"""The objective of problems that have been summarised: a step costs terms^2, whatever the rows.

The cost is quadratic in the parameters, so a problem's means and centred cross-products determine
it. With G the standardised cross-products of the terms and b their products with y, the gradient at
a point p is Gp - b, plus the penalty's share. _layouts/summaries.py describes how they are stored.

A summary also yields the exact solution, for less than the price of a few steps. Each chunk of
entries is therefore solved directly first. That solution never guides the steps. It tells whether a
run has converged, and supplies the rank and the standard errors.

An *entry* is one target of one problem.
"""

from typing import NamedTuple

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

_CHUNK_VALUES = 2**18  # a chunk's matrices and points should stay in the cache
_CHUNK_WORK = 4e7  # enough arithmetic to outweigh a chunk's Python code, which holds the GIL


def chunks_of(layout: Layout, n_terms: int, n_runs: int, steps: int) -> list[slice]:
    """Cut the entries into tasks. Each entry has ``n_runs`` runs of about ``steps`` steps."""
    width, n_rows = n_terms + 1, layout.rows_per_problem
    count = layout.n_problems * layout.n_targets
    work = n_rows * tasks.row_work(width) + n_runs * steps * (width + 8) ** 2 / 8
    size = int(min(_CHUNK_VALUES // (width * (width + n_runs)), _CHUNK_WORK // (work + 1)))
    # Short problems are summarised side by side, one in each lane of a SIMD vector, so a chunk
    # holds whole sets of them. A long problem fills the lanes by itself.
    least = 1 if n_rows > tasks.piece_rows(n_rows, width) else tasks.MAX_LANES
    n_sets = max(-(-count // least), 1)
    # Chunks may be few. To share them evenly among threads, make a power of two of equal ones.
    n_chunks = 1 << ((n_sets - 1) // max(size // least, 1)).bit_length()
    return _parallel.slices(count, -(-n_sets // n_chunks) * least)


class SolvedChunk(NamedTuple):
    """Some entries' numbers, with their summaries and their direct solutions."""

    entries: Ints
    summaries: Summaries
    exact: Estimates

    def solvable(self) -> Ints:
        """Return the positions of the entries that have a solution."""
        return np.flatnonzero(self.exact.status <= Status.RANK_DEFICIENT)


def solve_directly(spec: Spec, layout: Layout, chunk: slice, out: Estimates) -> SolvedChunk:
    """Summarise some entries, solve their normal equations, and store the solutions in ``out``."""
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
    if isinstance(entries, slice):  # then `exact` is a view of `out`
        return SolvedChunk(np.arange(entries.start, entries.stop), summaries, exact)
    out.put(entries, exact)
    return SolvedChunk(entries, summaries, exact)


def _residual_moments(
    summaries: Summaries, problems: Ints, vectors: Floats, constants: Floats
) -> tuple[Floats, Floats]:
    """Return the variance and mean of constant + vector . [terms, y], in the summaries' units."""
    squares, mean = build_of("descent").residual_moments(
        summaries.gram, summaries.mean, summaries.origin, problems, vectors, constants
    )
    return squares / summaries.weight[problems, 0], mean


def _local_basis(summaries: Summaries, exact: Estimates, solvable: Ints) -> tuple[Floats, Floats]:
    """Return ``origin`` and ``local_mean`` for ``Statistics``.

    The descent keeps the local basis of the exact solutions, since their covariance refers to it.
    """
    if exact.origin is None or exact.target_origin is None:
        return np.empty((len(solvable), 0)), np.empty((len(solvable), 0))
    origin = np.column_stack([exact.origin[solvable], exact.target_origin[solvable]])
    return origin, summaries.mean[:, 0] / summaries.scale


class SummaryObjective:
    """An ``Objective`` (see descents.py) for the summaries at the positions ``solvable``.

    ``exact`` holds the direct solutions of all the summaries.
    """

    def __init__(self, summaries: Summaries, spec: Spec, exact: Estimates, solvable: Ints) -> None:
        if len(solvable) < len(summaries):
            summaries = summaries.take(solvable)
        origin, local_mean = _local_basis(summaries, exact, solvable)
        self.summaries = summaries = summaries.in_raw_basis()
        self.exact, self.solvable = exact, solvable
        n, weight, kernels = summaries.terms.count, summaries.weight[:, 0], build_of("descent")
        # In Fortran order, so that NumPy's inner loops run over the problems, which are many.
        scale, columns = np.asfortranarray(summaries.scale), np.arange(n + 1)
        mean = summaries.origin + summaries.mean[:, 0] + summaries.mean[:, 1]
        squares = summaries.gram[:, 0, columns * (columns + 3) // 2]  # the triangle's diagonal
        mean = np.asfortranarray(mean) / scale
        sd = np.sqrt(np.asfortranarray(squares).clip(0) / weight[:, None]) / scale
        rounding = rounding_of_terms(summaries.rounding, summaries.terms)
        clear_noise(sd[:, :n], mean[:, :n], rounding, penalised=bool(spec.ridge))
        sd[np.isnan(exact.unexplained[solvable]), n] = 0  # the direct solve found y constant
        moments = Statistics(
            n_obs=exact.n_obs[solvable],
            weight=weight / summaries.weight_scale,
            y_mean=mean[:, n],
            y_sd=sd[:, n],
            mean=mean[:, :n],
            sd=sd[:, :n],
            origin=origin,
            local_mean=local_mean,
            low=summaries.low[:, :n],
            high=summaries.high[:, :n],
        )
        self.units = units = Standardisation(moments, spec)

        # These factors turn the summaries' columns into standardised ones. The factor of y is
        # negative, so that a residual is [point, 1] times the standardised [terms, y].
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

        # A polynomial's inflation describes the local basis, and the descent uses the raw powers.
        self.inflation = np.where(spec.degree == 1, exact.inflation[solvable], np.inf)
        self.gradient_floor = np.zeros(len(solvable))
        if (exact.status == Status.RANK_DEFICIENT).any():
            noise = units.noise(rounding) * exact.aliased[solvable]
            self.gradient_floor = np.sqrt(n) * noise.max(axis=1, initial=0)

    def _mean_squares(self, problems: Some, points: Floats, *, with_y: bool) -> Floats:
        """Return the mean square of the residuals or, without y, of the fitted values."""
        vectors = self.factors[problems].copy("K")
        vectors[:, :-1] *= points
        vectors[:, -1] *= with_y
        numbers, constants = np.arange(len(self.factors))[problems], np.zeros(len(points))
        variance, mean = _residual_moments(self.summaries, numbers, vectors, constants)
        return variance if self.units.intercept else variance + mean * mean

    def mean_squares(self, problems: Some, points: Floats) -> Floats:
        return self._mean_squares(problems, points, with_y=True)

    def minimisers(self, problems: Ints) -> Floats:
        """Return the direct solutions, as points."""
        coef = self.exact.params[self.solvable[problems], self.units.intercept :]
        return coef * self.units.column[problems] / self.units.y[problems, None]

    def is_near_minimiser(self, problems: Ints, points: Floats, allowed: float) -> Flags:
        minimisers = self.minimisers(problems)
        errors = np.abs(points - minimisers) * ~self.exact.aliased[self.solvable[problems]]
        size = np.abs(minimisers).max(axis=1, initial=1)
        return np.asarray(errors.max(axis=1, initial=0) <= allowed * size)

    def excess(self, problems: Ints, points: Floats) -> Floats:
        errors = points - self.minimisers(problems)
        of_fit = self._mean_squares(problems, errors, with_y=False)
        return (of_fit + self.units.penalties(problems, errors)) / 2

    def errors(self, problems: Ints, points: Floats, mean_squares: Floats) -> Errors:
        # Take the least RSS from the direct solve. Computing it from rounded coefficients of raw
        # powers would lose its digits.
        units, norm = self.units, self.exact.resid_norm[self.solvable[problems]]
        least = (norm / units.y[problems] / np.sqrt(units.moments.weight[problems])) ** 2
        above = mean_squares - least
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
    """Return J at each row of ``params``, for the summary that ``problems`` names for that row.

    The summaries must be in the raw basis, whose terms are the powers of x itself.
    """
    scale = summaries.scale[problems]
    vectors = np.full((len(params), summaries.width), -1.0)
    vectors[:, :-1] = params[:, spec.intercept :]
    vectors /= scale
    constants = params[:, 0] if spec.intercept else np.zeros(len(params))
    # Scale the residuals by their largest term, which may dwarf y, so that squares stay in range.
    size = np.maximum(np.abs(vectors).max(axis=1), np.abs(constants))
    unit = np.ldexp(0.5, np.frexp(size)[1])
    variance, mean = _residual_moments(
        summaries, problems, vectors / unit[:, None], constants / unit
    )
    mean_weight = summaries.weight[:, 0] / summaries.weight_scale / summaries.count
    costs: Floats = (variance + mean * mean) * unit * unit * mean_weight[problems] / 2
    return costs
