"""The lasso and constraints for one large problem, in memory of the order of its free terms.

The kernels of active_set/ solve the problem on a *working set* of terms, from their Gram matrix.
A pass over the rows then checks that every other term would stay at zero, by a clear margin.
Those that would not join the set. One pass checks several candidates of a path.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ... import _parallel
from ..._core.constraints import constraints_of
from ..._core.data import ALL, EPS
from ..._core.memory import require_memory
from ..._core.status import Status
from ..._core.typing import Floats, Ints
from ..._data.source.dense import Columns, compact
from ..._data.source.design import Design
from ..._data.source.selection import BLOCK
from ..._kernels import build_of
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, Matrix, add_outer, multiply, multiply_add, transposed
from ..._spec import Spec
from ..penalty import solving_order
from .equations import FLOOR
from .writer import Outcome, Writer

_MARGIN = 1e-9  # of a gradient outside the set, beside the size of its terms
_LEAST_TERMS = 128
_CHECKED_TOGETHER = 12  # candidates
_MOST_IDLE_TIES = 256  # terms that join a set only to share in a tie that is known already
_MAX_PENALTY = 1e200  # as in the kernels


@dataclass
class _Solution:
    coef: Floats  # (terms of the set, parts)
    tie: Floats
    verified: bool
    inflation: float
    rank: float
    hat_trace: float
    multiplier: float


class WorkingSets:
    """What the targets of one design share. All figures are in the design's scaled units."""

    def __init__(self, design: Design, spec: Spec, n_targets: int) -> None:
        self.design, self.spec, self.rows = design, spec, design.rows
        columns, n, self.weight = design.columns, design.terms.count, design.rows.total_weight
        terms, scale = (
            slice(design.constant, None),
            spec.scale if spec.lasso or spec.ridge else None,
        )
        mantissa, self.unit_exponent = (part[terms] for part in design.units(scale))
        self.unit_mantissa, self.is_scaled = mantissa, scale in ("standard", "range")
        self.sums, self.squares = columns.moments(columns.origin)
        self.flat = design.constant_slots(scale)[terms] | (self.squares == 0)
        self.norms = np.sqrt(self.squares) * ~self.flat
        self.noise = design.noise(design.per_slot(self.sums), design.per_slot(self.squares))[terms]
        lower, upper, self.total = constraints_of(spec.bounds, spec.total, n)
        self.lower, self.upper = np.array(lower), np.array(upper)
        self.sparse = columns.block(ALL, FLOAT64).real if design.sparse else None
        # One Gram matrix of all terms costs less than the passes that many fits would make.
        n_fits = n_targets * (1 + spec.n_kept // 8)
        self.takes_all = not design.sparse and n <= min(len(self.rows), 256 + 64 * n_fits)
        self._gram: tuple[Ints, Floats] | None = None

    def parts(self) -> list[slice]:
        height = len(self.rows) if self.design.sparse else 4 * self.design.height(0)
        return _parallel.slices(len(self.rows), height)

    def gram(self, terms: Ints, parts: int) -> Floats:
        """(parts, slots, slots), of the constant and these terms."""
        if self._gram and len(self._gram[1]) >= parts and np.array_equal(self._gram[0], terms):
            return self._gram[1]
        design, side = self.design, len(terms) + self.design.constant
        require_memory(
            48 * parts * side**2,
            f"a fit with about {len(terms) // 2:,} or more coefficients that are free",
            "use a larger lasso",
        )
        self._gram = None
        gram = np.zeros((DOUBLE_DOUBLE if design.sparse else parts, side, side))
        for block in (self.block(part, terms, parts) for part in self.parts_for(side)):
            if len(gram) == FLOAT64:
                gram[0] += block[0].T @ block[0]
            else:
                add_outer(transposed(block), gram, self.rows.threads)
        if len(gram) == DOUBLE_DOUBLE:
            gram = np.where(np.tri(side, dtype=np.bool_), gram, gram.swapaxes(1, 2))
        self._gram = terms, gram
        return gram

    def parts_for(self, width: int) -> list[slice]:
        height = len(self.rows) if self.design.sparse else max(8 * BLOCK // (width + 1), 256)
        return _parallel.slices(len(self.rows), height)

    def block(self, part: slice, terms: Ints, parts: int) -> Matrix:
        _parallel.poll()
        return self.design.columns.block(part, parts, compact(terms), self.design.constant)

    def fit(self, tiles: Sequence[Columns], writer: Writer) -> None:
        out, n_kept = writer.estimates, self.spec.n_kept
        writers = [writer.of_candidate(at, self.spec) for at in range(n_kept)]
        given = [
            np.broadcast_to(p, len(out.status)).reshape(n_kept, -1) for p in (out.ridge, out.lasso)
        ]
        for target in _one_by_one(tiles):
            penalties = np.stack([own[:, writer.first + target.numbers] for own in given])
            order = solving_order(penalties)
            outcomes = _Target(self, target).along(penalties[:, order, 0].T)
            for at, outcome in zip(order, outcomes, strict=True):
                writers[at].write(target, outcome)

    def largest_lassos(self, tile: Columns) -> list[float]:
        return [_Target(self, target).largest_lasso() for target in _one_by_one([tile])]


def _one_by_one(tiles: Sequence[Columns]) -> Iterator[Columns]:
    return (tile.take(tile.numbers == number) for tile in tiles for number in tile.numbers)


class _Target:
    """One target's way along its candidates."""

    def __init__(self, shared: WorkingSets, target: Columns) -> None:
        self.shared, self.target, self.design = shared, target, shared.design
        self.exponent = int(target.exponent[0])
        to_slots = self.design.columns.exponent - self.exponent
        self.lower, self.upper = np.ldexp(shared.lower, to_slots), np.ldexp(shared.upper, to_slots)
        self.sum_weights = np.ldexp(1.0, -to_slots.clip(-1000, 1000))
        self.y = target.block(ALL, DOUBLE_DOUBLE)
        self.roots = shared.rows.roots(ALL, FLOAT64)[0]
        self.y_sum = float(self.roots @ self.y[0, :, 0]) * self.design.constant
        self.tss = max(float(np.square(self.y[0]).sum()) - self.y_sum**2 / shared.weight, 0.0)
        self.rest = np.clip(0.0, self.lower, self.upper)
        self.parts = FLOAT64
        self.terms = np.flatnonzero(self.rest)
        self.start = self.rest.copy()

    def penalty(self, ridge: float, lasso: float) -> tuple[Floats, Floats]:
        """Of each slot: the factors of coef**2 / 2, and of abs(coef)."""
        shared = self.shared
        ridges = np.ldexp(
            ridge * shared.unit_mantissa**2, 2 * (shared.unit_exponent - shared.rows.exponent)
        )
        lassos = np.ldexp(
            lasso * shared.weight * shared.unit_mantissa, shared.unit_exponent - self.exponent
        )
        return np.minimum(ridges, _MAX_PENALTY), np.minimum(lassos, _MAX_PENALTY)

    def largest_lasso(self) -> float:
        (descent,), _ = self.residual_pass(self.rest[None, self.terms])
        up = np.where((self.upper > self.rest), descent, 0)
        down = np.where((self.lower < self.rest), -descent, 0)
        ratios = np.maximum(up, down) / self.penalty(0.0, 1.0)[1]
        return float(ratios.max(initial=0)) * (1 + 64 * EPS)  # the pass has its own rounding

    def constants(self, coef: Floats) -> Floats:
        return np.asarray((self.y_sum - coef @ self.shared.sums[self.terms]) / self.shared.weight)

    def residual_pass(self, coef: Floats, of_all: bool = True) -> tuple[Floats, Floats]:
        """For rows of coefficients on the set: minus the gradient in all terms, and the RSS."""
        shared, columns = self.shared, self.design.columns
        descent, rss = np.zeros((len(coef), columns.count)), np.zeros(len(coef))
        levels = self.constants(coef) * self.design.constant
        coef = coef * ~shared.flat[self.terms]
        for part in shared.parts() if of_all else shared.parts_for(len(self.terms)):
            if shared.sparse is not None:
                block, fitted = shared.sparse, shared.sparse[:, self.terms] @ coef.T
            else:
                block = columns.block(part, FLOAT64, ALL if of_all else compact(self.terms))[0]
                fitted = (block[:, compact(self.terms)] if of_all else block) @ coef.T
            residuals = self.y[0, part] - np.outer(self.roots[part], levels) - fitted
            rss += np.square(residuals).sum(axis=0)
            if of_all:
                descent += residuals.T @ block
            _parallel.poll()
        return descent * ~shared.flat, rss

    def along(self, penalties: Floats) -> Iterator[Outcome]:
        """The fit under each row (ridge, lasso)."""
        shared, n, done = self.shared, len(self.rest), 0
        if shared.takes_all:
            self.terms = np.arange(n)
        else:
            (descent,), _ = self.residual_pass(self.rest[None, self.terms])
            urgency = self.urgency(descent, self.penalty(*penalties[0])[1], 0.0)
            self.choose_terms(urgency, _LEAST_TERMS)
        problem = None
        while done < len(penalties):
            problem = problem or _OnSet(self)
            batch = penalties[
                done : done + (len(penalties) if len(self.terms) == n else _CHECKED_TOGETHER)
            ]
            solutions = problem.along(batch)
            coef = np.array([one.coef[:, 0] for one in solutions])
            descents, rss = self.residual_pass(coef, len(self.terms) < n)
            for at, solution in enumerate(solutions):
                self.start = self.rest.copy()
                self.start[self.terms] = np.nan_to_num(coef[at])
                if self.must_grow(solution, descents, batch, at):
                    problem = None
                    break
                if not solution.verified and self.parts == FLOAT64:
                    self.parts, problem = DOUBLE_DOUBLE, None
                    break
                yield self.outcome(solution, rss[at], batch[at])
                done += 1

    def urgency(self, descent: Floats, lasso: Floats, multiplier: float) -> Floats:
        """How fast the objective would fall, for each term's norm, if it left zero."""
        descent = descent - multiplier * self.sum_weights
        up = np.where(self.upper > 0, descent, -np.inf)
        gain = np.maximum(up, np.where(self.lower < 0, -descent, -np.inf)) - lasso
        if self.shared.total is None:
            gain[self.shared.flat] = -np.inf  # it would gain nothing, and outcome() knows its ties
        return np.asarray(np.nan_to_num(gain / self.shared.norms, nan=0.0, neginf=-np.inf))

    def must_grow(self, solution: _Solution, descents: Floats, batch: Floats, at: int) -> bool:
        if len(self.terms) == len(self.rest):
            return False
        urgency = self.urgency(descents[at], self.penalty(*batch[at])[1], solution.multiplier)
        urgency[self.terms] = -np.inf
        margin = _MARGIN * (np.sqrt(self.tss) + np.abs(self.start) @ self.shared.norms)
        n_near = np.count_nonzero(urgency >= -margin)
        is_idle = solution.tie.any() and n_near > _MOST_IDLE_TIES and urgency.max() <= margin
        if not n_near or is_idle:
            return False
        # Look ahead, to the last candidate that was solved. The set never shrinks, so this ends.
        last = self.penalty(*batch[len(descents) - 1])[1]
        ahead = self.urgency(descents[-1], last, solution.multiplier)
        urgency = np.where(urgency >= -margin, np.maximum(urgency, 0) + ahead.max(initial=0), ahead)
        wanted = max(n_near, np.count_nonzero(ahead > 0)) * 3 // 2
        self.choose_terms(urgency, int(np.clip(wanted, _LEAST_TERMS // 4, max(len(self.terms), 1))))
        return True

    def choose_terms(self, urgency: Floats, count: int) -> None:
        """Add so many of the most urgent, and any more that the total needs."""
        urgency[self.terms] = -np.inf
        ranked = np.argsort(-urgency, kind="stable")[: max(np.count_nonzero(urgency > -np.inf), 1)]
        if (total := self.shared.total) is not None:
            for ends, sign in (self.shared.upper, 1), (self.shared.lower, -1):
                reach = sign * (ends[self.terms].sum() + np.cumsum(ends[ranked]) - total)
                count = max(count, int(np.count_nonzero(reach <= 1e-9 * abs(total))) + 1)
        self.terms = np.union1d(self.terms, ranked[:count])

    def outcome(self, solution: _Solution, rss: float, penalties: Floats) -> Outcome:
        shared, design, constant = self.shared, self.design, self.design.constant
        slots, tie = np.zeros((DOUBLE_DOUBLE, 1, design.width)), np.zeros(design.width)
        slots[: self.parts, 0, constant + self.terms] = solution.coef.T
        slots[0, 0, :constant] = self.constants(solution.coef[:, 0])
        tie[constant + self.terms] = solution.tie
        tie[:constant] = -solution.tie @ shared.sums[self.terms] / shared.weight
        idle = (
            shared.flat & (self.lower < self.upper) & (not penalties.any() and shared.total is None)
        )
        aliased = design.per_slot((tie[constant:] != 0) | idle)
        status = Status.RANK_DEFICIENT if aliased.any() else Status.OK
        outcome = Outcome(
            slots,
            np.array([rss]),
            np.array([self.tss]),
            penalties[0],
            int(solution.rank) + constant,
            aliased,
            np.inf if aliased.any() else solution.inflation + len(self.rest) - solution.rank,
            max(len(shared.rows) - solution.hat_trace - constant, 0),
            False,
            status=status if solution.verified else Status.NOT_CONVERGED,
        )
        if aliased.any():
            outcome.null_test = design.null_test(tie[None], shared.squares, shared.noise, idle)
        return outcome


class _OnSet:
    """The problem on one working set, in one precision."""

    def __init__(self, owner: _Target) -> None:
        self.owner, shared, terms, parts = owner, owner.shared, owner.terms, owner.parts
        gram, constant = shared.gram(terms, parts), owner.design.constant
        cross = np.zeros((len(gram), 1, gram.shape[1]))
        for part in shared.parts_for(len(terms)):
            y = transposed(owner.y[: len(gram), part])
            cross = multiply(y, shared.block(part, terms, len(gram)), shared.rows.threads, cross)
        if constant:
            gram, cross = _centred(gram, gram[:, 1:]), _centred(gram, cross)
        varies = ~shared.flat[terms]
        gram, cross = (np.moveaxis(a[:parts], 0, -1) * varies[:, None] for a in (gram, cross))
        gram[~varies] = 0
        rounding = FLOOR if parts == DOUBLE_DOUBLE else EPS * (8 + np.sqrt(len(terms)))
        self.floor = rounding * shared.squares[terms] * varies
        self.coef = np.zeros((len(terms), parts))
        self.coef[:, 0] = owner.start[terms]
        exponents = shared.unit_exponent[terms]
        kernels = build_of("lone_float64" if parts == FLOAT64 else "lone_double_double")
        self.quadratic = kernels.Quadratic(
            np.ravel(gram),
            np.ravel(cross),
            np.sqrt(owner.tss),
            np.ldexp(shared.unit_mantissa[terms], exponents - exponents.max()),
            owner.lower[terms],
            owner.upper[terms],
            owner.sum_weights[terms],
            shared.total,
            rounding,
            8 * EPS * shared.is_scaled,
        )

    def along(self, penalties: Floats) -> list[_Solution]:
        """It stops at a solution that double-double may have to do again."""
        shared, terms, solutions = self.owner.shared, self.owner.terms, []
        for row in penalties:
            ridge, lasso = (own[terms] for own in self.owner.penalty(*row))
            noise = self.floor + FLOOR * ridge
            if not row.any():
                noise = np.maximum(noise, shared.noise[terms] * ~shared.flat[terms])
            tie = np.empty(len(terms))
            verified, _, *figures = self.quadratic.minimise(
                ridge, lasso, noise, bool(row.any()), self.coef.reshape(-1), tie
            )
            solutions.append(_Solution(self.coef.copy(), tie, verified, *figures))
            if not verified and self.owner.parts == FLOAT64:
                break
        return solutions


def _centred(gram: Floats, products: Floats) -> Floats:
    """Products (parts, any, slots) with the terms, less their share of the constant."""
    weight, sums = gram[:, :1, :1], gram[:, :1, 1:]
    means = sums[:1] / weight[0]
    if len(gram) == FLOAT64:
        return np.asarray(products[:, :, 1:] - products[:, :, :1] * means)
    means = np.concatenate([means, multiply_add(means, -weight, sums)[:1] / weight[0]])
    return multiply(products[:, :, :1], -means, 1, products[:, :, 1:])
