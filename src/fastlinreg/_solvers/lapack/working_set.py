"""The lasso, the elastic net and constraints for one large problem.

With W the total weight, the coefficients b minimise

    RSS / 2 + ridge * sum((b * scale)**2) / 2 + lasso * W * sum(abs(b * scale))

subject to lower <= b <= upper, and to sum(b) = total if that is given. ``scale`` holds the terms'
sizes under the option of that name, and is 1 by default. The intercept is free.

Most coefficients of such a fit stay at zero, so the whole Gram matrix is not needed. The kernels of
``_kernels/active_set/`` solve the problem on a *working set* of terms, from the Gram matrix of
those alone. A pass over the rows then checks that every other term would stay at zero, by a clear
margin. Any term that fails this check joins the set, and the problem is solved again. Memory thus
grows with the square of the set only. Friedman, Hastie and Tibshirani (2010), "Regularization paths
for generalized linear models via coordinate descent", use the same strategy around another inner
solver.

A *path* is a sequence of penalties, each of which starts from the solution before it. A term's
*descent* is its product with the residuals, which is minus the gradient of RSS / 2. Its *rest* is
the allowed value nearest to zero. A *flat* term is a constant column. All figures are in the
design's scaled units, and an axis of *parts* has length 2 in double-double.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import _parallel
from ..._core.constraints import constraints_of
from ..._core.data import ALL, EPS
from ..._core.memory import require_memory
from ..._core.status import Status
from ..._core.typing import Floats, Ints
from ..._data.source import passes
from ..._data.source.dense import Columns, compact
from ..._data.source.design import Design
from ..._data.source.selection import BLOCK
from ..._kernels import build_of
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    Matrix,
    add_outer,
    float64_product,
    multiply,
    multiply_add,
    transposed,
)
from ..._spec import Spec
from ..penalty import solving_order
from ..ties import explore_ties
from .equations import FLOOR, RSS_SHARE
from .writer import Outcome, Writer

_MARGIN = 1e-9  # a gradient outside the set must clear its limit by this share of the fit's size
_LEAST_TERMS = 128  # in a first set; fewer would not make its Gram matrix cheaper than a pass
_CHECKED_TOGETHER = 12  # the number of penalties that one pass checks
_MOST_IDLE_TIES = 256  # terms that join a set only to share in a tie
_MOST_PROJECTED = 256  # tied terms among which the kernels always find the smallest solution
_MOST_TIE_WORK = 4e9  # multiplications in a step of explore_ties, which then takes seconds in all
_LEAST_TIE_METRIC = 1e-4  # of a term, beside the largest: no column may sink into rounding
_MAX_PENALTY = 1e200  # a larger penalty has the same effect, and could overflow in the kernels


@dataclass
class _SetSolution:
    """What the kernel finds for one penalty on a working set."""

    coef: Floats  # (terms of the set, parts)
    tie: Floats  # a direction in which the objective stays level; zeros if the minimum is unique
    verified: bool  # whether the optimality conditions bound its error within the promise
    inflation: float  # the sum of the free terms' variance inflation factors
    rank: float  # of the free terms
    hat_trace: float  # their degrees of freedom, which a ridge makes fewer
    multiplier: float  # Lagrange's, for the constraint on the total


class WorkingSets:
    """What all targets of one design share: its columns' statistics, and the last Gram matrix."""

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
        self.noise = design.noise(design.per_slot(self.sums), design.per_slot(self.squares))[terms]
        self.flat = design.constant_slots(scale)[terms] | (self.squares == 0)
        if design.constant and not (spec.lasso or spec.ridge):
            # Without a penalty, the rank rule takes a spread that is only rounding for none.
            self.flat |= self.squares - self.sums**2 / self.weight <= self.noise
        self.norms = np.sqrt(self.squares) * ~self.flat
        lower, upper, self.total = constraints_of(spec.bounds, spec.total, n)
        self.lower, self.upper = np.array(lower), np.array(upper)
        self.sparse = columns.block(ALL, FLOAT64).real if design.sparse else None
        # One Gram matrix of all terms costs less than the passes that many fits would make.
        n_fits = n_targets * (1 + spec.n_kept // 8)
        self.takes_all = not (design.sparse and n) and n <= min(
            2 * len(self.rows), 768 + 64 * n_fits
        )
        self._gram: tuple[Ints, Floats] | None = None

    def gram(self, terms: Ints, parts: int) -> Floats:
        """Return the whole Gram matrix (parts, slots, slots) of the constant and these terms."""
        if self._gram and len(self._gram[1]) >= parts and np.array_equal(self._gram[0], terms):
            return self._gram[1]
        design, side = self.design, len(terms) + self.design.constant
        require_memory(
            48 * parts * side**2,
            f"a fit with about {len(terms) // 2:,} or more coefficients that are free",
            "use a larger lasso",
        )
        self._gram = None
        if design.sparse or parts == DOUBLE_DOUBLE:
            gram = np.zeros((DOUBLE_DOUBLE, side, side))
            for part in self.parts_for(side):
                add_outer(transposed(self.block(part, terms, parts)), gram, self.rows.threads)
        else:
            gram = passes.float64_gram(design, None, _parallel.no_progress, compact(terms))[0]
        gram = np.where(np.tri(side, dtype=np.bool_), gram, gram.swapaxes(1, 2))
        self._gram = terms, gram
        return gram

    def parts_for(self, width: int) -> list[slice]:
        """Cut the rows into blocks of a moderate size, for so many columns."""
        height = len(self.rows) if self.design.sparse else max(8 * BLOCK // (width + 1), 256)
        return _parallel.slices(len(self.rows), height)

    def block(self, part: slice, terms: Ints, parts: int) -> Matrix:
        _parallel.poll()
        return self.design.columns.block(part, parts, compact(terms), self.design.constant)

    def products(self, vectors: Floats) -> Floats:
        """Return the product of each row of ``vectors`` with every term, in one pass."""
        if self.sparse is not None:
            return np.asarray((vectors @ self.sparse) * ~self.flat)
        columns, n_rows = self.design.columns, len(self.rows)

        def of_strip(strip: slice) -> Floats:
            total = np.zeros((len(vectors), strip.stop - strip.start))
            for part in _parallel.slices(n_rows, BLOCK // total.shape[1]):
                total += float64_product(vectors[:, part], columns.block(part, FLOAT64, strip)[0])
                _parallel.poll()
            return total

        strips = _parallel.slices(columns.count, min(max(-(-columns.count // 4), 64), 1024))
        found = _parallel.run(of_strip, strips, self.rows.threads)
        return np.asarray(np.hstack([vectors[:, :0], *found]) * ~self.flat)

    def fit(self, tiles: Sequence[Columns], writer: Writer) -> None:
        """Fit each target along its penalties, which are read from the estimates, and write it."""
        out, n_kept = writer.estimates, self.spec.n_kept
        writers = [writer.of_candidate(at, self.spec) for at in range(n_kept)]
        given = [
            np.broadcast_to(p, len(out.status)).reshape(n_kept, -1) for p in (out.ridge, out.lasso)
        ]
        for target in _one_by_one(tiles):
            penalties = np.stack([own[:, writer.first + target.numbers] for own in given])
            order = solving_order(penalties)
            outcomes = _TargetPath(self, target).along(penalties[:, order, 0].T)
            for at, outcome in zip(order, outcomes, strict=True):
                writers[at].write(target, outcome)

    def largest_lassos(self, tile: Columns) -> list[float]:
        """Return each target's least lasso that keeps every coefficient at rest."""
        return [_TargetPath(self, target).largest_lasso() for target in _one_by_one([tile])]


def _one_by_one(tiles: Sequence[Columns]) -> Iterator[Columns]:
    return (tile.take(tile.numbers == number) for tile in tiles for number in tile.numbers)


class _TargetPath:
    """One target's working set and latest solution, as they change along its path."""

    def __init__(self, shared: WorkingSets, target: Columns) -> None:
        self.shared, self.target, self.design = shared, target, shared.design
        self.exponent = int(target.exponent[0])
        to_slots = self.design.columns.exponent - self.exponent
        self.lower, self.upper = np.ldexp(shared.lower, to_slots), np.ldexp(shared.upper, to_slots)
        self.sum_weights = np.ldexp(1.0, -to_slots.clip(-1000, 1000))
        self.y = target.block(ALL, DOUBLE_DOUBLE)
        self.roots = shared.rows.roots(ALL, FLOAT64)[0]
        self.y_sum = float(np.einsum("i,i", self.roots, self.y[0, :, 0])) * self.design.constant
        self.tss = max(float(np.square(self.y[0]).sum()) - self.y_sum**2 / shared.weight, 0.0)
        (self.products,) = shared.products(self.y[0].T)
        self.rest = np.clip(0.0, self.lower, self.upper)
        self.moved_norms = shared.norms
        if shared.total is not None:  # a move of one term is made up for by another
            costs = (shared.norms / self.sum_weights)[~shared.flat]
            self.moved_norms = shared.norms + self.sum_weights * (costs.min() if len(costs) else 1)
        self.parts = FLOAT64
        self.terms = np.flatnonzero(self.rest)
        self.start = self.rest.copy()
        self.has_spare_terms = False  # terms outside the set could share in a tie

    def penalty(self, ridge: float, lasso: float) -> tuple[Floats, Floats]:
        """Return each term's factors of coef**2 / 2 and of abs(coef), in scaled units."""
        shared = self.shared
        ridges = np.ldexp(
            ridge * shared.unit_mantissa**2, 2 * (shared.unit_exponent - shared.rows.exponent)
        )
        lassos = np.ldexp(
            lasso * shared.weight * shared.unit_mantissa, shared.unit_exponent - self.exponent
        )
        return np.minimum(ridges, _MAX_PENALTY), np.minimum(lassos, _MAX_PENALTY)

    def largest_lasso(self) -> float:
        """Return the least lasso under which no coefficient would leave its rest."""
        descent = self.descent_at_rest() * ~self.shared.flat
        up = np.where((self.upper > self.rest), descent, 0)
        down = np.where((self.lower < self.rest), -descent, 0)
        ratios = np.maximum(up, down) / (self.shared.weight * self.shared.unit_mantissa)
        ratios = np.ldexp(ratios, self.exponent - self.shared.unit_exponent)
        return float(ratios.max(initial=0)) * (1 + 64 * EPS)  # the pass has its own rounding

    def constants(self, coef: Floats, terms: Ints) -> Floats:
        """Return the best constant for each row of coefficients on these terms."""
        return np.asarray((self.y_sum - coef @ self.shared.sums[terms]) / self.shared.weight)

    def descent_at_rest(self) -> Floats:
        """Return each term's descent when all coefficients are at rest."""
        if not len(self.terms):
            return np.asarray(self.products - self.y_sum / self.shared.weight * self.shared.sums)
        return np.asarray(self.shared.products(self.residuals(self.rest[None, self.terms]))[0])

    def residuals(self, coef: Floats) -> Floats:
        """Return the weighted residuals for each row of coefficients on the set."""
        shared, columns, terms = self.shared, self.design.columns, compact(self.terms)
        constants = self.constants(coef, self.terms) * self.design.constant
        residuals = self.y[0].T - np.outer(constants, self.roots)
        coef = coef * ~shared.flat[self.terms]

        def subtract(part: slice) -> None:
            residuals[:, part] -= float64_product(columns.block(part, FLOAT64, terms)[0], coef.T).T

        if shared.sparse is not None:
            residuals -= (shared.sparse[:, terms] @ coef.T).T
        elif len(self.terms):
            height = max(BLOCK // len(self.terms), 16)
            _parallel.run(subtract, _parallel.slices(len(shared.rows), height), shared.rows.threads)
        return np.asarray(residuals)

    def double_double_rss(self, coef: Floats) -> float:
        """Measure RSS for coefficients (terms of the set, 2) whose float64 residuals cancel."""
        shared, constant = self.shared, self.design.constant
        slots = np.zeros((DOUBLE_DOUBLE, 1, constant + len(self.terms)))
        slots[:, 0, constant:] = coef.T * ~shared.flat[self.terms]
        slots[0, 0, :constant] = self.constants(coef[:, 0], self.terms)
        residuals = np.empty(len(shared.rows))
        for part in shared.parts_for(len(self.terms)):
            block = shared.block(part, self.terms, DOUBLE_DOUBLE)
            residuals[part] = passes.residuals(block, part, self.target, slots, 1)[0, 0]
        # The constant was rounded to float64, which shifts all residuals alike.
        residuals -= constant * self.roots * (self.roots * residuals).sum() / shared.weight
        return float(np.square(residuals).sum())

    def along(self, penalties: Floats) -> Iterator[Outcome]:
        """Yield the fit under each row (ridge, lasso) of ``penalties``.

        Penalties are solved in batches. If one needs more terms or more precision, the rest of its
        batch is solved again.
        """
        shared, n, done = self.shared, len(self.rest), 0
        if shared.takes_all:
            self.terms = np.arange(n)
        else:
            urgency = self.urgency(self.descent_at_rest(), self.penalty(*penalties[0])[1], 0.0)
            self.choose_terms(urgency, _LEAST_TERMS)
        problem = None
        while done < len(penalties):
            problem = problem or _SetProblem(self)
            batch = penalties[
                done : done + (len(penalties) if len(self.terms) == n else _CHECKED_TOGETHER)
            ]
            solutions = problem.along(batch)
            coef = np.array([one.coef[:, 0] for one in solutions])
            descents, rss = coef, problem.rss(coef)
            has_cancelled = np.isnan(rss)
            if len(self.terms) < n or has_cancelled.any():
                residuals = self.residuals(coef)
                descents, rss = shared.products(residuals), np.square(residuals).sum(axis=1)
            for at, solution in enumerate(solutions):
                self.start = self.rest.copy()
                self.start[self.terms] = np.nan_to_num(coef[at])
                if self.must_grow(solution, descents, batch, at):
                    problem = None
                    break
                if not solution.verified and self.parts == FLOAT64:
                    self.parts, problem = DOUBLE_DOUBLE, None
                    break
                if has_cancelled[at] and self.parts == DOUBLE_DOUBLE:
                    rss[at] = self.double_double_rss(solution.coef)
                terms = self.terms
                if solution.verified and not batch[at, 0]:  # a ridge leaves no ties
                    terms, solution = self.with_wide_ties(solution, batch[at])
                yield self.outcome(terms, solution, rss[at], batch[at])
                done += 1

    def urgency(self, descent: Floats, lasso: Floats, multiplier: float) -> Floats:
        """Return how fast the objective would fall, for each unit of a term's norm, if
        it left 0.
        """
        descent = descent - multiplier * self.sum_weights
        up = np.where(self.upper > 0, descent, -np.inf)
        gain = np.maximum(up, np.where(self.lower < 0, -descent, -np.inf)) - lasso
        if self.shared.total is None:
            gain[self.shared.flat] = -np.inf  # it would gain nothing, and outcome() knows its ties
        return np.asarray(np.nan_to_num(gain / self.moved_norms, nan=-np.inf, neginf=-np.inf))

    def must_grow(self, solution: _SetSolution, descents: Floats, batch: Floats, at: int) -> bool:
        """Check the terms outside the set for penalty ``at`` of a batch, and enlarge it if need be.

        The result is True if the set has grown.
        """
        self.has_spare_terms = False
        if len(self.terms) == len(self.rest):
            return False
        urgency = self.urgency(descents[at], self.penalty(*batch[at])[1], solution.multiplier)
        urgency[self.terms] = -np.inf
        margin = _MARGIN * (np.sqrt(self.tss) + np.abs(self.start) @ self.shared.norms)
        n_near = np.count_nonzero(urgency >= -margin)
        # In a perfect fit all terms are near. They can only show a tie, and a few of them will.
        has_tried = solution.tie.any() or len(self.terms) >= min(2 * len(self.shared.rows), 1024)
        # Under a tiny lasso all terms are near too, and there any gain changes the solution.
        is_minimum = urgency.max() <= (0 if batch[at, 1] else margin)
        if not n_near or (has_tried and n_near > _MOST_IDLE_TIES and is_minimum):
            self.has_spare_terms = bool(n_near)
            return False
        # Look ahead, to the last candidate that was solved. The set never shrinks, so this ends.
        last = self.penalty(*batch[len(descents) - 1])[1]
        ahead = self.urgency(descents[-1], last, solution.multiplier)
        urgency = np.where(urgency >= -margin, np.maximum(urgency, 0) + ahead.max(initial=0), ahead)
        wanted = max(n_near, np.count_nonzero(ahead > 0)) * 3 // 2
        self.choose_terms(urgency, int(np.clip(wanted, _LEAST_TERMS // 4, max(len(self.terms), 1))))
        return True

    def choose_terms(self, urgency: Floats, count: int) -> None:
        """Add the ``count`` most urgent terms to the set, and any more that the total needs."""
        urgency[self.terms] = -np.inf
        ranked = np.argsort(-urgency, kind="stable")[: max(np.count_nonzero(urgency > -np.inf), 1)]
        if (total := self.shared.total) is not None:
            for ends, sign in (self.shared.upper, 1), (self.shared.lower, -1):
                reach = sign * (ends[self.terms].sum() + np.cumsum(ends[ranked]) - total)
                count = max(count, int(np.count_nonzero(reach <= 1e-9 * abs(total))) + 1)
        self.terms = np.union1d(self.terms, ranked[:count])

    def with_wide_ties(
        self, solution: _SetSolution, penalties: Floats
    ) -> tuple[Ints, _SetSolution]:
        """Settle the ties that are too large for the kernels. Returns the terms and solution."""
        shared, coef, n_rows = self.shared, self.start, len(self.shared.rows)
        if not (self.has_spare_terms or (solution.tie.any() and len(self.terms) > _MOST_PROJECTED)):
            return self.terms, solution
        # A term is tight if moving it, on its side of zero, leaves the objective level.
        lasso = self.penalty(*penalties)[1]
        descent = shared.products(self.residuals(coef[None, self.terms]))[0]
        descent -= solution.multiplier * self.sum_weights
        side = np.sign(np.where(coef == 0, descent, coef)) * (lasso > 0)
        size = float(np.sqrt(self.tss) + np.abs(coef) @ shared.norms) or 1.0
        is_level = np.abs(descent - side * lasso) <= _MARGIN * size * self.moved_norms
        tight = np.flatnonzero(is_level & (self.moved_norms > 0) & (self.lower < self.upper))
        is_wide = len(tight) > n_rows
        # More is worth spending while the status itself is in question.
        most_work = _MOST_TIE_WORK * (10 if is_wide and not solution.tie.any() else 1)
        is_affordable = n_rows * len(tight) * min(n_rows, len(tight)) <= most_work
        if not (is_wide or (self.has_spare_terms and is_affordable and len(tight))):
            return self.terms, solution

        lower = np.where(side > 0, np.maximum(self.lower, 0), self.lower)[tight]
        upper = np.where(side < 0, np.minimum(self.upper, 0), self.upper)[tight]
        exponents, norms = shared.unit_exponent[tight], self.moved_norms[tight]
        metric = np.ldexp(shared.unit_mantissa[tight], exponents - exponents.max()) / norms
        metric = norms * np.maximum(metric / metric.max(), _LEAST_TIE_METRIC)
        ties = None
        if is_affordable:
            block = self.design.columns.block(ALL, FLOAT64, compact(tight))
            columns = block.real.toarray() if self.design.sparse else block[0]
            means = shared.sums[tight] / shared.weight * self.design.constant
            columns = (columns - np.outer(self.roots, means)) * ~shared.flat[tight]
            sums = np.stack([self.sum_weights * (shared.total is not None), side * lasso])
            sums = sums[:, tight] / metric
            sums /= np.where(sums.any(axis=1), np.abs(sums).max(axis=1), 1)[:, None]
            equations, start = np.vstack([columns / metric, sums]), coef[tight] * metric
            ties = explore_ties(equations, start, lower * metric, upper * metric, size)
        tie = np.zeros(len(coef))
        tie[self.terms] = solution.tie
        if ties is None:  # uniqueness is unproven, so every tight term counts as aliased
            unmarked = tight[tie[tight] == 0]
            tie[unmarked] = _MARGIN * (2 + np.sin(unmarked**2.0))
            return np.arange(len(coef)), replace(solution, coef=self.padded(solution), tie=tie)
        if not ties.direction.any():
            return self.terms, solution
        smallest, moved = self.padded(solution), ties.smallest / metric
        moved = np.where(ties.smallest == lower * metric, lower, moved)
        moved = np.where(ties.smallest == upper * metric, upper, moved)
        smallest[tight] = 0
        smallest[tight, 0], tie[tight] = moved, ties.direction / metric
        n_free = int(np.count_nonzero((lower < moved) & (moved < upper)))
        rank = max(min(n_free, ties.rank) - (shared.total is not None), 0)
        settled = replace(solution, coef=smallest, tie=tie, rank=rank, hat_trace=rank)
        return np.arange(len(coef)), settled

    def padded(self, solution: _SetSolution) -> Floats:
        """The solution's coefficients (terms, parts), with zeros for the terms outside the set."""
        coef = np.zeros((len(self.rest), self.parts))
        coef[self.terms] = solution.coef
        return coef

    def outcome(
        self, terms: Ints, solution: _SetSolution, rss: float, penalties: Floats
    ) -> Outcome:
        """Describe a solution on these terms for the writer."""
        shared, design, constant = self.shared, self.design, self.design.constant
        slots, tie = np.zeros((DOUBLE_DOUBLE, 1, design.width)), np.zeros(design.width)
        slots[: self.parts, 0, constant + terms] = solution.coef.T
        slots[0, 0, :constant] = self.constants(solution.coef[:, 0], terms)
        tie[constant + terms] = solution.tie
        tie[:constant] = -solution.tie @ shared.sums[terms] / shared.weight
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
        if not penalties.any():  # their sum bounds each feature's own
            outcome.inflations = solution.inflation
        if aliased.any():
            outcome.null_test = design.null_test(tie[None], shared.squares, shared.noise, idle)
        return outcome


class _SetProblem:
    """The quadratic problem on one working set, centred, and held by the kernel of one
    precision.
    """

    def __init__(self, owner: _TargetPath) -> None:
        self.owner, shared, terms, parts = owner, owner.shared, owner.terms, owner.parts
        gram, constant = shared.gram(terms, parts), owner.design.constant
        if len(gram) == FLOAT64:  # the products with y are the gradient at zero
            cross = np.append(np.full(constant, owner.y_sum), owner.products[terms])[None, None]
        else:
            cross = np.zeros((DOUBLE_DOUBLE, 1, gram.shape[1]))
            for part in shared.parts_for(len(terms)):
                block = shared.block(part, terms, DOUBLE_DOUBLE)
                cross = multiply(transposed(owner.y[:, part]), block, shared.rows.threads, cross)
        if constant:
            gram, cross = _centred(gram, gram[:, 1:]), _centred(gram, cross)
        varies = ~shared.flat[terms]
        gram, cross = (np.moveaxis(a[:parts], 0, -1) * varies[:, None] for a in (gram, cross))
        gram[~varies] = 0
        self.gram, self.cross = gram[:, :, 0].copy(), cross[0, :, 0]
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
            len(terms) if shared.spec.ridge else len(shared.rows) - constant,
        )

    def rss(self, coef: Floats) -> Floats:
        """Return RSS from the Gram matrix for each row of coefficients; NaN where it
        has cancelled.
        """
        rss = self.owner.tss + (coef * (float64_product(coef, self.gram) - 2 * self.cross)).sum(
            axis=1
        )
        size = self.owner.tss + np.square(coef) @ self.owner.shared.squares[self.owner.terms]
        return np.where(rss > 10 * RSS_SHARE * size, rss, np.nan)

    def along(self, penalties: Floats) -> list[_SetSolution]:
        """Solve for each penalty in turn, and stop early at a solution that needs double-double."""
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
            solutions.append(_SetSolution(self.coef.copy(), tie, verified, *figures))
            if not verified and self.owner.parts == FLOAT64:
                break
        return solutions


def _centred(gram: Floats, products: Floats) -> Floats:
    """Take the constant's share out of products (parts, any, slots), and drop its own slot."""
    weight, sums = gram[:, :1, :1], gram[:, :1, 1:]
    means = sums[:1] / weight[0]
    if len(gram) == FLOAT64:
        return np.asarray(products[:, :, 1:] - products[:, :, :1] * means)
    means = np.concatenate([means, multiply_add(means, -weight, sums)[:1] / weight[0]])
    return multiply(products[:, :, :1], -means, 1, products[:, :, 1:])
