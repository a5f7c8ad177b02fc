"""Running a descent for each problem and rate of an objective, and judging how it ended."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..._core.descent import DEFAULT_TOL, Steps
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Flags, Floats, Ints
from ..._estimates import Estimates
from ..._kernels import build_of
from .accuracy import COEF_ERROR, RELATIVE, Errors, is_perfect, looseness
from .history import History
from .standardisation import Some, Standardisation

FINEST_TOL = 1e-14  # a gradient below this may be nothing but rounding
_FIRST_STAGE = 2**10  # steps
ReportSteps = Callable[[int], object]


class Objective(Protocol):
    """The costs of some problems, whether they come from summaries or from rows."""

    units: Standardisation
    # (problems,): the gradient that columns dependent up to rounding can leave for ever.
    gradient_floor: Floats
    inflation: Floats  # (problems,): the trace of the inverse Hessian; inf where unknown

    @property
    def quadratics(self) -> Any:
        """The same costs, for the kernels."""

    def squares(self, problems: Some, points: Floats) -> Floats:
        """The mean squared residual of each point, at level 0."""

    def excess(self, problems: Ints, points: Floats) -> Floats:
        """The cost of points near the minimiser, at level 0, less the least; NaN if unknown.

        It is measured as half the mean squared error of the fitted values, with the penalty on
        the error of the point. A difference of two costs would cancel.
        """

    def errors(self, problems: Ints, points: Floats, squares: Floats) -> Errors:
        """Those near the minimiser, at level 0, given their ``squares``; NaN if unknown."""

    def is_near_minimiser(self, problems: Ints, points: Floats, allowed: float) -> Flags:
        """Tell whether perfect fits also have the coefficients that the data determine."""


def new_runs(count: int) -> AnyArray:
    """Records for the kernels (see descent/steps.pxi) of runs that only ``tol`` will stop."""
    runs = np.zeros(count, build_of("descent").RUN)
    runs["least_fall"], runs["rise_left"], runs["fall"] = -np.inf, np.inf, np.nan
    return runs


def _as_slice(index: Ints) -> Some:
    """The same index, as a slice if it is consecutive."""
    first = int(index[0])
    return slice(first, first + len(index)) if (index[1:] - index[:-1] == 1).all() else index


class Descents:
    """One run for each rate and problem, problems running fastest."""

    def __init__(
        self,
        objective: Objective,
        settings: Steps,
        entries: Ints,
        estimates: Estimates,
        history: History,
        report: ReportSteps,
    ) -> None:
        """``entries`` numbers the objective's problems among those of one rate."""
        self.objective, self.settings, self.estimates = objective, settings, estimates
        self.units, self.report = objective.units, report
        n_rates, each = settings.n_rates, np.arange(len(entries))
        self.problems = np.tile(each, n_rates)
        firsts = np.arange(n_rates) * (len(estimates.status) // n_rates)
        self.entries = (firsts[:, None] + entries).ravel()
        self.owners, self.places = _as_slice(self.problems), _as_slice(self.entries)

        self.history = history
        self.costs = history.widened(np.empty((len(self.problems), 0)), 0)

        self.init = None if settings.init is None else settings.init[entries]
        points, level = self.units.to_points(self.init)
        squares = self.units.y_square if self.init is None else objective.squares(each, points)
        self.first_cost = self._costs(each, points, level, squares)[self.owners]
        self.points = points[self.owners]
        self.tol = np.maximum(settings.tol or DEFAULT_TOL, objective.gradient_floor)[self.owners]

        self.runs = runs = new_runs(len(self.problems))
        runs["problem"], runs["history_row"] = self.problems, np.arange(len(runs))
        runs["level"], runs["level_precond"] = (
            level[self.owners],
            self.units.level_precond[self.owners],
        )
        size = 1 + level * level + np.einsum("ij,ij->i", points, points)
        runs["noise"] = 1e-22 * size[self.owners]
        # A rising cost never falls again. It may grow tenfold, so that its curve shows the rise.
        runs["rise_left"] = 9 * self.first_cost + runs["noise"]
        if settings.cost_tol is not None:
            runs["least_fall"] = settings.cost_tol / self.units.cost[self.owners]
        if settings.conjugate:  # beyond the minimiser it would follow rounding errors
            tol = np.maximum(settings.tol, objective.gradient_floor)[self.owners]
            runs["tol"] = np.maximum(tol, FINEST_TOL)
        else:
            runs["tol"] = self.tol if settings.tol else -1.0
            self._set_rates()

    def _set_rates(self) -> None:
        unit = self.units.rate[self.owners]
        if self.settings.rates is None:
            self.runs["rate"] = self._safe_rates(self.runs)
            rates = self.runs["rate"] / unit
        else:
            rates = np.repeat(self.settings.rates, len(self.units.rate))
            self.runs["rate"] = rates * unit
        assert self.estimates.learning_rate is not None
        self.estimates.learning_rate[self.places] = rates

    def _kernel(self, runs: AnyArray, points: Floats, max_steps: int = 0) -> Any:
        self._make_room(max_steps)
        quadratics, precond, offset = (
            self.objective.quadratics,
            self.units.precond,
            self.units.offset,
        )
        return build_of("descent").Descent(
            quadratics, precond, offset, runs, points, self.costs, max_steps, self.report
        )

    def _make_room(self, steps: int) -> None:
        if self.costs is not None:
            self.costs = self.history.widened(self.costs, steps)

    def _safe_rates(self, runs: AnyArray) -> Floats:
        curvatures = self._kernel(runs, self.points[: len(runs)]).curvatures()
        rates: Floats = 1 / np.where(curvatures > 0, curvatures, 1.0)
        return rates

    def _advance(self, runs: AnyArray, points: Floats, max_steps: int, stage: int = 0) -> None:
        """Step in stages of doubling length, between which the history grows."""
        if self.costs is None and not self.settings.conjugate:
            stage = max_steps
        # Conjugate directions start afresh in each. So the first is longer than they need, and
        # they are staged without a history too, which must not change the iterates.
        stage = min(stage or max(_FIRST_STAGE, 32 * points.shape[1]), max_steps)
        kernel = self._kernel(runs, points, stage)
        kernel.conjugate() if self.settings.conjugate else kernel.plain()
        del kernel  # it holds the history that is about to be outgrown
        if stage < max_steps and len(unfinished := np.flatnonzero(runs["steps"] >= stage)):
            resumed, moved = runs[unfinished], points[unfinished]
            self._advance(resumed, moved, max_steps, 2 * stage)
            runs[unfinished], points[unfinished] = resumed, moved

    def _resume(self, which: Ints) -> Flags:
        """Go on to a finer tolerance, and tell which runs made headway."""
        runs, points, max_iter = self.runs, self.points, self.settings.max_iter
        before = runs["grad_max"][which]
        runs["tol"][which] = before / 16
        # Rounding may keep plain steps from that tolerance for ever, so they are judged again
        # at the next power of two but one.
        bits = np.frexp(runs["steps"][which] + 16)[1] + 1
        if self.settings.conjugate:
            bits[:] = max_iter.bit_length()
        for bit in np.unique(bits).tolist():
            some = which[bits == bit]
            resumed, moved = runs[some], points[some]
            self._advance(resumed, moved, min(2**bit, max_iter))
            runs[some], points[some] = resumed, moved
        after = runs["grad_max"][which]
        if self.settings.conjugate:
            headway: Flags = after <= before / 16
        else:  # far above rounding, the largest coordinate may rise for a while
            headway = (after < 0.999 * before) | (after > DEFAULT_TOL)
        return headway

    def _costs(self, problems: Some, points: Floats, level: Floats, squares: Floats) -> Floats:
        return (squares + level * level + self.units.penalties(problems, points)) / 2

    def run(self) -> None:
        """Descend, going on with a finer tolerance wherever a small gradient proved too little."""
        runs, points, settings = self.runs, self.points, self.settings
        self._advance(runs, points, settings.max_iter)
        self.squares = self.objective.squares(self.owners, points)
        self.is_least = self._is_least(np.arange(len(runs)))
        moving = runs["grad_max"] <= runs["tol"]
        while settings.tol:
            early = moving & ~self.is_least & ~self._levelled_off()
            # Columns dependent up to rounding leave a false gradient, and following it leads away.
            grad = self.objective.gradient_floor[self.owners] * np.sqrt(self.squares)
            early &= runs["grad_max"] > np.maximum(grad, FINEST_TOL / 100)
            early &= runs["steps"] < settings.max_iter
            again = np.flatnonzero(early & (runs["rise_left"] >= 0))
            if not len(again):
                break
            moving[again] = self._resume(again)
            self.squares[again] = self.objective.squares(self.problems[again], points[again])
            self.is_least[again] = self._is_least(again)
        if settings.conjugate and not settings.tol:
            self._stand_still(np.flatnonzero(~self._levelled_off()))

    def _is_least(self, which: Ints) -> Flags:
        """Whether the gradient is small, and the cost is the least that there is."""
        found: Flags = self.runs["grad_max"][which] <= self.tol[which]
        if not found.any():
            return found
        which = which[found]
        some = _as_slice(which)
        problems, level = self.problems[some], self.runs["level"][some]
        variance = self.units.y_variance[problems]
        spread = np.where(variance > 0, variance.clip(1e-18), 1.0)
        allowed = 5 * max(self.settings.tol, DEFAULT_TOL) * spread
        # Where the columns are far from dependent, the gradient itself bounds the excess.
        inflation = self.objective.inflation[problems]
        grad = np.abs(self.runs["grad_max"][some]) + 1e-11
        bound = (self.points.shape[1] * inflation + 1) * grad**2
        low = (inflation < 1e6) & (bound <= allowed)
        proven = low & (bound <= RELATIVE * self.squares[some]) & (self.units.penalty is None)
        if not low.all():
            points = self.points[which]
            low |= self._costs(problems, points, level, self.squares[which]) <= allowed
        if not low.all():
            excess = self.objective.excess(problems[~low], points[~low]) + level[~low] ** 2 / 2
            low[~low] = excess <= allowed[~low]
        if (in_doubt := low & ~proven).any():
            low[in_doubt] = self._has_least_rss(which[in_doubt])
        found[found] = low
        return found

    def _has_least_rss(self, which: Ints) -> Flags:
        tol, some = self.settings.tol, _as_slice(which)
        problems, points = self.problems[some], self.points[some]
        squares, lift = self.squares[some], self.runs["level"][some] ** 2
        least: Flags = is_perfect(squares + lift, self.units.y_variance[problems], tol)
        if least.any() and self.units.penalty is None:
            # On nearly dependent columns, very different coefficients leave no visible residual.
            perfect = _as_slice(np.flatnonzero(least))
            least[perfect] = self.objective.is_near_minimiser(
                problems[perfect], points[perfect], COEF_ERROR * looseness(tol)
            )
        if not least.all():
            rest = _as_slice(np.flatnonzero(~least))
            problems, points = problems[rest], points[rest]
            squares, lift = squares[rest], lift[rest]
            rss, objective = self.objective.errors(problems, points, squares)
            least[rest] = Errors(rss + lift, objective + lift).are_small(
                squares, self.units.penalties(problems, points), RELATIVE * looseness(tol)
            )
        return least

    def _levelled_off(self) -> Flags:
        fall = self.runs["fall"]
        passed: Flags = (fall <= self.runs["least_fall"]) & (fall >= -self.runs["noise"])
        return passed

    def _stand_still(self, which: Ints) -> None:
        """Conjugate steps from the minimiser have length 0: count them without taking them."""
        if len(which):
            self._make_room(self.settings.max_iter)
        if self.costs is not None:
            for run, steps in zip(which, self.runs["steps"][which], strict=True):
                self.costs[run, steps + 1 :] = 0
        self.runs["steps"][which] = self.settings.max_iter

    def write(self) -> float:
        """Put the results over the exact ones in the estimates, where those are known.

        Returns a rate at which no problem that diverged would, or infinity.
        """
        out, entries, runs, units = self.estimates, self.entries, self.runs, self.units
        problems, places, level = self.owners, self.places, runs["level"]
        assert out.n_iter is not None
        out.n_iter[places] = runs["steps"]
        self._write_params()
        self.write_residuals(slice(None))
        for values in (out.stderr, out.root):  # those of the exact solution hold only there
            if values is not None:
                values[entries[~self.is_least]] = np.nan
        out.status[entries[~(self.is_least | self._levelled_off())]] = Status.NOT_CONVERGED

        rose = ~(runs["rise_left"] >= 0) | (runs["fall"] < -runs["noise"])
        diverged = rose & ~self.is_least
        if self.costs is not None:
            last = self._costs(problems, self.points, level, self.squares)
            last[diverged] = np.nan
            build_of("descent").falls_to_costs(
                self.costs, runs, self.first_cost, last, units.cost[problems]
            )
            self.history.add(entries, self.costs, runs["steps"])
        if not diverged.any():
            return np.inf
        out.mark_unsolved(entries[diverged], Status.DIVERGED)
        troubled, firsts = np.unique(self.problems[diverged], return_index=True)
        return float((self._safe_rates(runs[diverged][firsts]) / units.rate[troubled]).min())

    def write_residuals(self, which: Some) -> None:
        out, units = self.estimates, self.units
        entries, problems = self.entries[which], self.problems[which]
        squares = self.squares[which] + self.runs["level"][which] ** 2
        out.resid_norm[entries] = (
            np.sqrt(squares) * (units.y * np.sqrt(units.moments.weight))[problems]
        )
        spans = None if out.spans_constant is None else out.spans_constant[entries]
        total = units.total_squares(problems, spans)
        out.unexplained[entries] = np.where(total > 0, squares / total, np.nan)

    def _write_params(self) -> None:
        out, entries, units, problems = self.estimates, self.places, self.units, self.owners
        params = np.empty((len(self.runs), out.params.shape[1]), order="F")
        params[:, units.intercept :] = coef = units.to_coef(problems, self.points)
        if units.intercept:
            params[:, 0] = units.to_intercept(problems, coef, self.runs["level"])
        if units.intercept and not self.settings.conjugate:
            # Far from y's mean, the level has rounded away the little that the intercept moved.
            walked = self.runs["moved"] * units.y[problems]
            if self.init is not None:
                walked += self.init[problems, 0] + units.shifted(problems, self.init[problems, 1:])
            is_early = 2 * np.abs(walked) < np.abs(units.moments.y_mean[problems])
            early = np.flatnonzero(is_early & ~self.is_least)
            params[early, 0] = walked[early] - units.shifted(self.problems[early], coef[early])
        out.params[entries] = params
        if out.origin is not None:
            origin = units.moments.origin[problems, :-1]
            slots = params if units.intercept else np.insert(params, 0, 0.0, axis=1)
            local = terms_of(origin.shape[1], units.degree).shift(slots, -origin)
            units.write_local(out, entries, problems, local, self.runs["level"])
