"""Running a descent for each problem and rate of an objective, and judging how it ended.

The kernel in _kernels/descent/steps.pxi takes the steps. It stops a run when no coordinate of the
gradient exceeds ``tol``, when a step gains no more than ``cost_tol``, after ``max_iter`` steps, or
when the cost has risen tenfold. A small gradient proves little on nearly dependent columns. So
``Descents`` then compares each run's cost with the least possible, and resumes the runs that fall
short with a finer tolerance. Finally it converts the points to the caller's parameters.

Points, levels and costs are in the units of standardisation.py.

An *entry* is one target of one problem. A *summary* holds the count, means and centred
cross-products of a problem's rows.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..._core.descent import DEFAULT_TOL, Steps
from ..._core.status import Status
from ..._core.typing import AnyArray, Flags, Floats, Ints
from ..._estimates import Estimates
from ..._kernels import build_of
from ..._parallel import no_progress
from ..writer import write_results
from .accuracy import COEF_ERROR, RSS_ERROR, Errors, is_perfect, looseness
from .history import History
from .standardisation import Some, Standardisation

ReportSteps = Callable[[int], object]  # takes the number of steps since its last call

FINEST_TOL = 1e-14  # a gradient below this may be nothing but rounding
_NO_TOL = -1.0  # no gradient is this small, so the run takes all of its steps
_FIRST_STAGE, _FIRST_STAGE_PER_TERM = 2**10, 32  # steps; see Descents._advance
_COST_NOISE = 1e-22  # the rounding of a step's fall in cost, relative to the point's squared length
_MAX_RISE = 9  # a rising cost is followed to ten times the first, so that a plot shows the rise
_TIGHTENING = 16  # a resumed run must shrink its gradient by this factor
_SOME_PROGRESS = 0.999  # a gradient that shrinks by less than this has stalled
_MAX_EXCESS = 5  # a converged cost is within this many times tol of the least, in y's variance
_MIN_VARIANCE = 1e-18  # y's variance counts as at least this share of its mean square
_GRADIENT_ERROR = 1e-11  # the most by which a computed gradient may understate the true one
_MAX_INFLATION = 1e6  # beyond this, the gradient's bound on the excess cost is not trusted


class Objective(Protocol):
    """The costs of some problems, whether they come from summaries or from rows.

    In the methods, row i of ``points`` belongs to problem ``problems[i]``, and the level is 0.
    """

    units: Standardisation
    # For each problem, the gradient that remains for ever if columns are dependent up to rounding.
    gradient_floor: Floats
    inflation: Floats  # for each problem, the trace of the inverse Hessian; inf where unknown

    @property
    def quadratics(self) -> Any:
        """The same costs, as the kernel reads them: see _kernels/descent/quadratics.pxi."""

    def mean_squares(self, problems: Some, points: Floats) -> Floats:
        """Return the mean squared residual at each point."""

    def excess(self, problems: Ints, points: Floats) -> Floats:
        """Return each point's cost less the least cost, or NaN if that is unknown.

        A difference of two costs would cancel. So this is computed from the point's error e, as
        e'He / 2 with H the Hessian.
        """

    def errors(self, problems: Ints, points: Floats, mean_squares: Floats) -> Errors:
        """Return the errors of each point's RSS and objective, or NaN if they are unknown."""

    def is_near_minimiser(self, problems: Ints, points: Floats, allowed: float) -> Flags:
        """Tell whether the coefficients that the data determine are within ``allowed`` of it."""


def new_runs(count: int) -> AnyArray:
    """Make records for the kernel (see _kernels/descent/runs.pxi), with no stop on the cost."""
    runs = np.zeros(count, build_of("descent").RUN)
    runs["least_fall"], runs["rise_left"], runs["fall"] = -np.inf, np.inf, np.nan
    return runs


def _as_slice(index: Ints) -> Some:
    """Return the same index as a slice if it is consecutive, since a slice copies nothing."""
    first = int(index[0])
    return slice(first, first + len(index)) if (index[1:] - index[:-1] == 1).all() else index


class Descents:
    """One run for each rate and problem of an objective. The runs of one rate are adjacent.

    ``entries`` tells where each problem's result lies in ``estimates``, at the first rate. Call
    ``run``, and then ``write``. In the methods, ``which`` holds the numbers of some runs.
    """

    mean_squares: Floats  # of each run's residuals, without its level
    converged: Flags  # True where the gradient is within tol and the cost is the least

    def __init__(
        self,
        objective: Objective,
        settings: Steps,
        entries: Ints,
        estimates: Estimates,
        history: History,
        report: ReportSteps,
    ) -> None:
        self.objective, self.settings, self.estimates = objective, settings, estimates
        self.units, self.report, self.history = objective.units, report, history
        n_rates, each = settings.n_rates, np.arange(len(entries))
        rate_starts = np.arange(n_rates) * (len(estimates.status) // n_rates)
        # Each run's problem in the objective, and its entry in the estimates.
        self.problems = np.tile(each, n_rates)
        self.entries = (rate_starts[:, None] + entries).ravel()
        self.owners = owners = _as_slice(self.problems)  # the same as self.problems, but faster
        self.costs = history.widened(np.empty((len(self.problems), 0)), 0)

        self.init = None if settings.init is None else settings.init[entries]
        points, level = self.units.to_points(self.init)
        squares = self.units.y_square if self.init is None else objective.mean_squares(each, points)
        self.first_cost = self._costs(each, points, level, squares)[owners]
        self.points = points[owners]
        self.tol = np.maximum(settings.tol or DEFAULT_TOL, objective.gradient_floor)[owners]

        self.runs = runs = new_runs(len(self.problems))
        runs["problem"], runs["history_row"] = self.problems, np.arange(len(runs))
        runs["level"], runs["level_precond"] = level[owners], self.units.level_precond[owners]
        size = 1 + level * level + np.einsum("ij,ij->i", points, points)
        runs["noise"] = _COST_NOISE * size[owners]
        runs["rise_left"] = _MAX_RISE * self.first_cost + runs["noise"]
        if settings.cost_tol is not None:
            runs["least_fall"] = settings.cost_tol / self.units.cost[owners]
        if settings.conjugate:  # it must stop even with tol=0, or it would follow rounding errors
            runs["tol"] = np.maximum(max(settings.tol, FINEST_TOL), objective.gradient_floor)[
                owners
            ]
        else:
            runs["tol"] = self.tol if settings.tol else _NO_TOL
            self._set_rates()

    def _set_rates(self) -> None:
        unit = self.units.rate[self.owners]
        if self.settings.rates is None:
            self.runs["rate"] = self._safe_rates(self.runs)
            write_results(self.estimates, self.entries, learning_rate=self.runs["rate"] / unit)
        else:
            self.runs["rate"] = np.repeat(self.settings.rates, len(self.units.rate)) * unit

    def _safe_rates(self, runs: AnyArray) -> Floats:
        """Return the inverse of the largest curvature: half the rate at which a run diverges."""
        curvatures = self._kernel(runs, self.points[: len(runs)]).curvatures()
        rates: Floats = 1 / np.where(curvatures > 0, curvatures, 1.0)
        return rates

    def _costs(self, problems: Some, points: Floats, level: Floats, mean_squares: Floats) -> Floats:
        return (mean_squares + level * level + self.units.penalties(problems, points)) / 2

    # Taking steps.

    def run(self) -> None:
        """Descend, and go on with a finer tolerance wherever a small gradient proved too little."""
        runs, points, settings = self.runs, self.points, self.settings
        self._record_params(runs, points)
        self._advance(runs, points, settings.max_iter)
        self.mean_squares = self.objective.mean_squares(self.owners, points)
        self.converged = self._has_converged(np.arange(len(runs)))
        can_improve = runs["grad_max"] <= runs["tol"]
        while settings.tol:
            stopped_early = can_improve & ~self.converged & ~self._passed_cost_tol()
            # Columns dependent up to rounding leave a false gradient, and following it leads away.
            floor = self.objective.gradient_floor[self.owners] * np.sqrt(self.mean_squares)
            stopped_early &= runs["grad_max"] > np.maximum(floor, FINEST_TOL / 100)
            stopped_early &= (runs["steps"] < settings.max_iter) & (runs["rise_left"] >= 0)
            if not len(which := np.flatnonzero(stopped_early)):
                break
            can_improve[which] = self._tighten(which)
            self.mean_squares[which] = self.objective.mean_squares(
                self.problems[which], points[which]
            )
            self.converged[which] = self._has_converged(which)
        if settings.conjugate and not settings.tol:
            self._stand_still(np.flatnonzero(~self._passed_cost_tol()))

    def _kernel(self, runs: AnyArray, points: Floats, max_steps: int = 0) -> Any:
        self._widen_history(max_steps)
        problems = self.objective.quadratics, self.units.precond, self.units.offset
        return build_of("descent").Descent(
            *problems, runs, points, self.costs, max_steps, self.report
        )

    def _widen_history(self, steps: int) -> None:
        if self.costs is not None:
            self.costs = self.history.widened(self.costs, steps)

    def _advance(self, runs: AnyArray, points: Floats, max_steps: int, stage: int = 0) -> None:
        """Take up to ``max_steps`` in all, in stages of doubling length.

        The history grows between stages, so its memory follows the steps that are really taken.
        Conjugate directions start afresh in each stage, so the first stage is longer than they
        usually need. They are staged without a history too, to keep the iterates the same.
        """
        if self.costs is None and not self.settings.conjugate:
            stage = max_steps
        stage = min(stage or max(_FIRST_STAGE, _FIRST_STAGE_PER_TERM * points.shape[1]), max_steps)
        start = (runs.copy(), points.copy()) if self.history.keeps_params else None
        kernel = self._kernel(runs, points, stage)
        kernel.conjugate() if self.settings.conjugate else kernel.plain()
        del kernel  # it holds the history, which the next stage replaces
        if start is not None:
            self._replay(*start, runs["steps"])
        if stage < max_steps and len(unfinished := np.flatnonzero(runs["steps"] >= stage)):
            resumed, moved = runs[unfinished], points[unfinished]
            self._advance(resumed, moved, max_steps, 2 * stage)
            runs[unfinished], points[unfinished] = resumed, moved

    def _replay(self, runs: AnyArray, points: Floats, last_steps: Ints) -> None:
        """Take the steps of a stage again from its start, and record the parameters after each.

        The kernel keeps no parameters on its way, so it is stopped after each step. A plain descent
        then resumes. Conjugate directions would be lost, so those runs begin again each time.
        """
        problems = self.objective.quadratics, self.units.precond, self.units.offset
        runs["tol"], runs["least_fall"], runs["rise_left"] = _NO_TOL, -np.inf, np.inf
        first_steps = runs["steps"].copy()
        for step in range(first_steps.min() + 1, last_steps.max() + 1):
            if not len(which := np.flatnonzero((first_steps < step) & (step <= last_steps))):
                continue
            some, moved = runs[which], points[which]
            kernel = build_of("descent").Descent(*problems, some, moved, None, step, no_progress)
            kernel.conjugate() if self.settings.conjugate else kernel.plain()
            some["steps"] = step
            self._record_params(some, moved)
            if not self.settings.conjugate:
                runs[which], points[which] = some, moved

    def _record_params(self, runs: AnyArray, points: Floats) -> None:
        if self.history.keeps_params:
            entries = self.entries[runs["history_row"]]
            self.history.add_params(entries, runs["steps"], self._scaled_params(runs, points))

    def _tighten(self, which: Ints) -> Flags:
        """Resume these runs with a finer tolerance, and tell which of them made progress."""
        runs, points, max_iter = self.runs, self.points, self.settings.max_iter
        before = runs["grad_max"][which]
        runs["tol"][which] = before / _TIGHTENING
        # Rounding may keep plain steps from ever reaching that tolerance. So they are judged again
        # at a power of two, between two and four times the steps that they have taken.
        exponents = np.frexp(runs["steps"][which] + 16)[1] + 1
        if self.settings.conjugate:
            exponents[:] = max_iter.bit_length()
        for exponent in np.unique(exponents).tolist():
            some = which[exponents == exponent]
            resumed, moved = runs[some], points[some]
            self._advance(resumed, moved, min(2**exponent, max_iter))
            runs[some], points[some] = resumed, moved
        after = runs["grad_max"][which]
        if self.settings.conjugate:
            return np.asarray(after <= before / _TIGHTENING)
        # Far above rounding, the gradient's largest coordinate may rise for a while.
        return np.asarray((after < _SOME_PROGRESS * before) | (after > DEFAULT_TOL))

    def _stand_still(self, which: Ints) -> None:
        """Count the steps that tol=0 asks for. Conjugate steps from the minimiser have length 0."""
        if len(which):
            self._widen_history(self.settings.max_iter)
        if self.costs is not None:
            for run, steps in zip(which, self.runs["steps"][which], strict=True):
                self.costs[run, steps + 1 :] = 0  # the history holds each step's fall until write
        while self.history.keeps_params and len(which):
            self._record_params(self.runs[which], self.points[which])
            which = which[self.runs["steps"][which] < self.settings.max_iter]
            self.runs["steps"][which] += 1
        self.runs["steps"][which] = self.settings.max_iter

    # Judging the result.

    def _has_converged(self, which: Ints) -> Flags:
        """Tell whether the gradient is small, the cost is near the least, and the RSS is right.

        The cheap tests come first, and each later one looks only at the runs still in doubt.
        """
        converged: Flags = self.runs["grad_max"][which] <= self.tol[which]
        if not converged.any():
            return converged
        which = which[converged]
        some = _as_slice(which)
        problems, level = self.problems[some], self.runs["level"][some]
        variance = self.units.y_variance[problems]
        variance = np.where(variance > 0, variance.clip(_MIN_VARIANCE), 1.0)
        allowed = _MAX_EXCESS * max(self.settings.tol, DEFAULT_TOL) * variance

        # Where the columns are far from dependent, the gradient itself bounds the excess cost.
        inflation = self.objective.inflation[problems]
        gradient = np.abs(self.runs["grad_max"][some]) + _GRADIENT_ERROR
        bound = (self.points.shape[1] * inflation + 1) * gradient**2
        is_low = (inflation < _MAX_INFLATION) & (bound <= allowed)
        is_proven = is_low & (bound <= RSS_ERROR * self.mean_squares[some])
        is_proven &= self.units.penalty is None
        if not is_low.all():  # the excess is no more than the whole cost
            points = self.points[which]
            is_low |= self._costs(problems, points, level, self.mean_squares[which]) <= allowed
        if (rest := ~is_low).any():
            excess = self.objective.excess(problems[rest], points[rest]) + level[rest] ** 2 / 2
            is_low[rest] = excess <= allowed[rest]
        if (in_doubt := is_low & ~is_proven).any():
            is_low[in_doubt] = self._has_least_rss(which[in_doubt])
        converged[converged] = is_low
        return converged

    def _has_least_rss(self, which: Ints) -> Flags:
        """Apply the limits of accuracy.py."""
        tol, some = self.settings.tol, _as_slice(which)
        problems, points = self.problems[some], self.points[some]
        squares, of_level = self.mean_squares[some], self.runs["level"][some] ** 2
        is_least: Flags = is_perfect(squares + of_level, self.units.y_variance[problems], tol)
        if is_least.any() and self.units.penalty is None:
            # On nearly dependent columns, very different coefficients leave no visible residual.
            perfect = _as_slice(np.flatnonzero(is_least))
            is_least[perfect] = self.objective.is_near_minimiser(
                problems[perfect], points[perfect], COEF_ERROR * looseness(tol)
            )
        if not is_least.all():
            rest = _as_slice(np.flatnonzero(~is_least))
            problems, points = problems[rest], points[rest]
            squares, of_level = squares[rest], of_level[rest]
            rss, objective = self.objective.errors(problems, points, squares)
            is_least[rest] = Errors(rss + of_level, objective + of_level).are_small(
                squares, self.units.penalties(problems, points), RSS_ERROR * looseness(tol)
            )
        return is_least

    def _passed_cost_tol(self) -> Flags:
        fall = self.runs["fall"]
        passed: Flags = (fall <= self.runs["least_fall"]) & (fall >= -self.runs["noise"])
        return passed

    # Storing the result.

    def write(self) -> float:
        """Store each run's result. On summaries, this overwrites the direct solution.

        Return a rate at which none of the problems that diverged would do so, or infinity.
        """
        out, entries, runs, units = self.estimates, self.entries, self.runs, self.units
        problems, places, level = self.owners, _as_slice(entries), runs["level"]
        units.write_params(out, places, problems, self._params(), level)
        units.write_residuals(out, places, problems, self.mean_squares + level**2)
        write_results(out, places, n_iter=runs["steps"])
        if out.scaled_params is not None:
            write_results(
                out,
                places,
                scaled_params=self._scaled_params(runs, self.points),
                feature_offset=units.moments.mean[problems] if units.centred else 0.0,
                feature_scale=units.scale[problems],
            )
            self._record_params(runs, self.points)
        # The standard errors of the direct solution hold only at the minimiser.
        write_results(out, entries[~self.converged], stderr=np.nan, root=np.nan)
        out.status[entries[~(self.converged | self._passed_cost_tol())]] = Status.NOT_CONVERGED

        # The cost of a plain descent is convex in the number of steps, so a rise never turns back.
        rose = ~(runs["rise_left"] >= 0) | (runs["fall"] < -runs["noise"])
        diverged = rose & ~self.converged
        if self.costs is not None:
            last_cost = self._costs(problems, self.points, level, self.mean_squares)
            last_cost[diverged] = np.nan
            build_of("descent").falls_to_costs(
                self.costs, runs, self.first_cost, last_cost, units.cost[problems]
            )
            self.history.add(entries, self.costs, runs["steps"])
        if not diverged.any():
            return np.inf
        out.mark_unsolved(entries[diverged], Status.DIVERGED)
        troubled, first_runs = np.unique(self.problems[diverged], return_index=True)
        return float((self._safe_rates(runs[diverged][first_runs]) / units.rate[troubled]).min())

    def _scaled_params(self, runs: AnyArray, points: Floats) -> Floats:
        """Return the textbook's theta for these runs: the parameters of the scaled design Z."""
        units, problems = self.units, runs["problem"]
        params = units.to_params(problems, points, runs["level"])
        if units.intercept and not self.settings.conjugate:
            params[:, 0] = self._stepped_intercept(runs, problems)
        elif units.centred:
            params[:, 0] = units.moments.y_mean[problems] + runs["level"] * units.y[problems]
        params[:, units.intercept :] *= units.scale[problems]
        return params

    def _stepped_intercept(self, runs: AnyArray, problems: Some) -> Floats:
        """Return the intercept on Z of plain runs, as its start plus the sum of its own steps."""
        intercept: Floats = runs["moved"] * self.units.y[problems]
        if self.init is not None:
            start = self.init[problems]
            intercept += start[:, 0] + self.units.intercept_shift(problems, start[:, 1:])
        return intercept

    def _params(self) -> Floats:
        """Return each run's parameters in the caller's units."""
        units, problems = self.units, self.owners
        params = units.to_params(problems, self.points, self.runs["level"])
        if units.intercept and not self.settings.conjugate:
            # Early in a run the intercept is tiny beside y's mean, and the level rounds it away.
            # The sum of the intercept's own steps keeps those digits.
            intercept = self._stepped_intercept(self.runs, problems)
            is_early = 2 * np.abs(intercept) < np.abs(units.moments.y_mean[problems])
            early = np.flatnonzero(is_early & ~self.converged)
            shift = units.intercept_shift(self.problems[early], params[early, 1:])
            params[early, 0] = intercept[early] - shift
        return params
