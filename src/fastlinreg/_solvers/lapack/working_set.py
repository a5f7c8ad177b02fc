"""The solver of one large lasso, elastic net or constrained problem, along a path of penalties.

``constrained.py`` states the problem and defines its words. A *path* is a sequence of penalties,
each of which starts from the solution before it.

Most coefficients of such a fit stay at zero, so the whole Gram matrix is not needed.
``gram_solver.py`` solves the problem on a *working set* of terms, from the Gram matrix of those
alone. A pass over the rows then checks that every other term would stay at zero, by a clear margin.
Any term that fails this check joins the set, and the problem is solved again. Memory thus grows
with the square of the set only. Friedman, Hastie and Tibshirani (2010), "Regularization paths for
generalized linear models via coordinate descent", use the same strategy around another inner
solver.

A set can outgrow its matrix, if the design is sparse or the free terms far outnumber the rows. Then
``column_solver.py`` takes over. If it cannot verify its solution, the working set resumes there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..._core.status import Status
from ..._core.typing import Floats, Ints
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._linalg import DOUBLE_DOUBLE, FLOAT64
from ..._linalg.blas_threads import one_blas_thread
from ..._spec import Spec
from ..penalty import solving_order
from ..ties import dependent_columns, explore_ties
from .column_solver import ColumnSolver, are_independent
from .constrained import ConstrainedDesign, ConstrainedTarget, SetSolution
from .gram_solver import Grams, GramSolver
from .writer import Outcome, Writer

_MARGIN = 1e-9  # a gradient outside the set must clear its limit by this share of the fit's size
# The size of the first dense set. The Gram matrix of fewer terms would cost as much as a pass.
_FIRST_TERMS = 120
_SPARE_TERMS = 24  # a set takes this many terms beyond those that are expected to be free
_MOST_GROWTH = 3  # a set gains at most this many terms at once for each term in use
# A set that holds more than this share of the dense terms takes them all, and needs no gathering.
_MOST_PICKED = 0.85
# A larger sparse set goes to the column solver. A path reuses its factor, so it pays for longer.
_LARGEST_SET, _LARGEST_SET_ON_PATH = 600, 2500
_TERMS_PER_ROW = 3  # with more terms than this in a set for each row, the rows' side is quicker
_CHECKED_TOGETHER = 12  # the number of penalties that one pass checks
_MOST_IDLE_TIES = 256  # at most this many terms join a set only to share in a tie
_MOST_PROJECTED = 256  # among this many tied terms, the kernels always find the smallest solution
_MOST_TIE_WORK = 4e9  # the most multiplications in a step of explore_ties, or a few seconds in all
_MOST_SCREENED = 10_000  # the most terms whose Gram matrix is formed only to look for ties
# In a tie, each term's unit is at least this share of the largest, so none is lost in rounding.
_LEAST_TIE_METRIC = 1e-4


class WorkingSets:
    """The fits of all targets of one design."""

    def __init__(self, design: Design, spec: Spec, n_targets: int) -> None:
        self.spec, self.shared = spec, ConstrainedDesign(design, spec)
        self.grams = Grams(self.shared)
        # One Gram matrix of all terms costs less than the passes that many fits would make.
        n, n_fits = design.terms.count, n_targets * (1 + spec.n_kept // 8)
        most_terms = max(min(2 * len(design.rows), 128 + 128 * n_fits), min(16 * n_fits, 512))
        self.takes_all = not (design.sparse and n) and n <= most_terms

    def fit(self, tiles: Sequence[Columns], writer: Writer) -> None:
        """Fit each target along its penalties, which are read from the estimates, and write it."""
        out, n_kept = writer.estimates, self.spec.n_kept
        writers = [writer.of_candidate(at, self.spec) for at in range(n_kept)]
        given = [
            np.broadcast_to(p, len(out.status)).reshape(n_kept, -1) for p in (out.ridge, out.lasso)
        ]
        with one_blas_thread():  # once, rather than for each of many small products
            for target in _one_by_one(tiles):
                penalties = np.stack([own[:, writer.first + target.numbers] for own in given])
                order = solving_order(penalties)
                outcomes = _TargetPath(self, target).along(penalties[:, order, 0].T)
                for at, outcome in zip(order, outcomes, strict=True):
                    writers[at].write(target, outcome)

    def largest_lassos(self, tile: Columns) -> list[float]:
        """Return each target's least lasso that keeps every coefficient at rest."""
        return [ConstrainedTarget(self.shared, one).largest_lasso() for one in _one_by_one([tile])]


def _one_by_one(tiles: Sequence[Columns]) -> Iterator[Columns]:
    return (tile.take(tile.numbers == number) for tile in tiles for number in tile.numbers)


class _TargetPath:
    """One target's working set and latest solution, as they change along its path."""

    def __init__(self, owner: WorkingSets, target: Columns) -> None:
        self.owner, self.shared, self.design = owner, owner.shared, owner.shared.design
        self.target = ConstrainedTarget(self.shared, target)
        self.terms = np.flatnonzero(self.target.rest)  # the working set
        self.start = self.target.rest.copy()
        self.has_spare_terms = False  # terms outside the set could share in a tie
        # Each of these gives way for good, once a solution could not be verified.
        self.parts, self.may_round, self.may_use_columns = FLOAT64, True, self.shared.total is None
        spec = self.shared.spec
        self.may_merge = bool(spec.lasso) and not spec.ridge and spec.total is None
        self.is_merged = False  # True while each term also stands for its copies
        if self.design.sparse:
            is_path = spec.n_kept > _CHECKED_TOGETHER
            self.largest_set = _LARGEST_SET_ON_PATH if is_path else _LARGEST_SET
        else:
            self.largest_set = max(_TERMS_PER_ROW * len(self.shared.rows), _LARGEST_SET)

    def along(self, penalties: Floats) -> Iterator[Outcome]:
        """Yield the fit under each row (ridge, lasso) of ``penalties``.

        Penalties are solved in batches. If one needs more terms or more precision, the rest of its
        batch is solved again.
        """
        target, n, done, solver = self.target, len(self.start), 0, None
        if self.owner.takes_all:
            self.terms = np.arange(n)
        else:
            urgency = self.urgency(target.descent_at_rest(), target.penalty(*penalties[0])[1], 0.0)
            count = _FIRST_TERMS
            if self.design.sparse:  # its terms are nearly orthogonal, so most that gain will stay
                count = min(int(np.count_nonzero(urgency > 0)) + 1, self.largest_set + 1)
            self.choose_terms(urgency, count)
        tried = -1  # the last penalty that went to the column solver
        while done < len(penalties):
            if solver is None and tried < done and self.outgrows_gram(penalties[done]):
                tried = done
                if outcome := self.from_columns(penalties[done]):
                    yield outcome
                    done += 1
                    continue
            state = self.terms, self.start, self.parts
            solver = solver or GramSolver(
                target, self.owner.grams, *state, may_round=self.may_round
            )
            batch = penalties[done:][: None if len(self.terms) == n else _CHECKED_TOGETHER]
            solutions = solver.along(batch)
            coef = np.array([one.coef[:, 0] for one in solutions])
            descents, rss = coef, solver.rss(coef)
            has_cancelled = np.isnan(rss)
            if len(self.terms) < n or has_cancelled.any():
                descents, rss = target.descents(coef, self.terms)
            for at, solution in enumerate(solutions):
                self.start = target.rest.copy()
                self.start[self.terms] = np.nan_to_num(coef[at])
                if self.must_grow(solution, descents, batch, at):
                    solver = None
                    break
                may_tie = self.is_merged and (self.has_spare_terms or not batch[at, 1])
                if may_tie or (not solution.verified and self.parts == FLOAT64):
                    self.fall_back(was_rounded=solver.is_rounded)
                    solver = None
                    break
                if has_cancelled[at] and self.parts == DOUBLE_DOUBLE:
                    rss[at] = target.double_double_rss(solution.coef, self.terms)
                terms = self.terms
                if solution.verified and not batch[at, 0]:  # a ridge leaves no ties
                    terms, solution = self.with_wide_ties(solution, batch[at])
                yield self.outcome(terms, solution, rss[at], batch[at])
                done += 1

    def fall_back(self, *, was_rounded: bool) -> None:
        """Turn to the next remedy for a float64 solution that could not be verified."""
        if self.merge_copies():
            return
        self.may_round = False
        if not was_rounded:  # double-double finds all ties, those of copies among them
            self.parts, self.is_merged = DOUBLE_DOUBLE, False
            self.target.hold_at_zero(np.zeros(len(self.start), np.bool_))

    def merge_copies(self) -> bool:
        """Let one term stand for all its copies, and return whether that changed the problem.

        Rare words that occur in the same texts are such copies. Under a lasso only the sum of their
        coefficients matters, and one term alone can take it without a tie.
        """
        if not self.may_merge:
            return False
        originals, self.may_merge = self.shared.originals, False
        is_copy = originals != np.arange(len(originals))
        self.is_merged = bool(is_copy.any())
        self.target.hold_at_zero(is_copy)
        self.start = np.bincount(originals, self.start, len(originals)).astype(float)
        self.terms = np.unique(originals[self.terms])
        return self.is_merged

    def shared_among_copies(self, terms: Ints, solution: SetSolution) -> tuple[Ints, SetSolution]:
        """Share each coefficient equally among its copies, which gives the smallest solution."""
        originals, everything = self.shared.originals, np.arange(len(self.start))
        counts, coef = np.bincount(originals)[originals], np.zeros(len(originals))
        coef[terms] = solution.coef[:, 0]
        coef = coef[originals] / counts
        generic = np.sin((everything + 1.0) ** 2)
        tie = (generic - np.bincount(originals, generic)[originals] / counts) * (coef != 0)
        return everything, replace(solution, coef=coef[:, None], tie=tie)

    def outgrows_gram(self, penalties: Floats) -> bool:
        """Tell whether the column solver can take this penalty, and should."""
        is_wide_net = penalties[0] > 0 and np.count_nonzero(self.start) > len(self.shared.rows)
        suits = penalties.any() if self.design.sparse else is_wide_net
        return bool(self.may_use_columns and suits and len(self.terms) > self.largest_set)

    def from_columns(self, penalties: Floats) -> Outcome | None:
        """Return the column solver's fit, if it is verified. The set becomes the terms in use."""
        self.merge_copies()
        solver = ColumnSolver(self.target, *self.target.penalty(*penalties))
        least_free = self.largest_set // 2 if self.design.sparse else 0
        solution, rss = solver.minimise(self.start, least_free)
        self.start = solution.coef[:, 0]
        self.terms = np.union1d(np.flatnonzero(self.start), self.terms[:1])  # a set is never empty
        self.may_use_columns = solution.verified or len(self.terms) <= least_free
        everything = np.arange(len(self.start))
        return self.outcome(everything, solution, rss, penalties) if solution.verified else None

    def urgency(self, descent: Floats, lasso: Floats, multiplier: float) -> Floats:
        """Return how fast the objective would fall as each term left 0, for a unit of its norm."""
        descent = descent - multiplier * self.target.sum_weights
        up = np.where(self.target.upper > 0, descent, -np.inf)
        gain = np.maximum(up, np.where(self.target.lower < 0, -descent, -np.inf)) - lasso
        if self.shared.total is None:
            gain[self.shared.flat] = -np.inf  # it would gain nothing, and outcome() knows its ties
        return np.asarray(
            np.nan_to_num(gain / self.target.moved_norms, nan=-np.inf, neginf=-np.inf)
        )

    def must_grow(self, solution: SetSolution, descents: Floats, batch: Floats, at: int) -> bool:
        """Check the terms outside the set for penalty ``at`` of a batch, and enlarge it if need be.

        The result is True if the set has grown.
        """
        self.has_spare_terms = False
        if len(self.terms) == len(self.target.rest):
            return False
        urgency = self.urgency(
            descents[at], self.target.penalty(*batch[at])[1], solution.multiplier
        )
        urgency[self.terms] = -np.inf
        margin = _MARGIN * (np.sqrt(self.target.tss) + np.abs(self.start) @ self.shared.norms)
        n_near = np.count_nonzero(urgency >= -margin)
        # In a perfect fit all terms are near. They can only show a tie, and a few of them will.
        has_tried = solution.tie.any() or len(self.terms) >= min(2 * len(self.shared.rows), 1024)
        # Under a tiny lasso all terms are near too, and there any gain changes the solution.
        is_minimum = urgency.max() <= (0 if batch[at, 1] else margin)
        if not n_near or (has_tried and n_near > _MOST_IDLE_TIES and is_minimum):
            self.has_spare_terms = bool(n_near)
            return False
        # Look ahead, to the last candidate that was solved. Each check adds terms, so this ends.
        last = self.target.penalty(*batch[len(descents) - 1])[1]
        ahead = self.urgency(descents[-1], last, solution.multiplier)
        ahead[self.terms] = -np.inf
        urgency = np.where(urgency >= -margin, np.maximum(urgency, 0) + ahead.max(initial=0), ahead)
        wanted = max(n_near, np.count_nonzero(ahead > 0)) * 5 // 4 + _SPARE_TERMS
        # Among correlated terms, most that gain now would stop gaining once a few had joined.
        most = max(
            _MOST_GROWTH * int(np.count_nonzero(self.start)), len(self.terms) // 2, _FIRST_TERMS
        )
        self.choose_terms(urgency, int(np.minimum(wanted, most)))
        return True

    def choose_terms(self, urgency: Floats, count: int) -> None:
        """Add the ``count`` most urgent terms to the set, and any more that the total needs."""
        outside = np.delete(np.arange(len(urgency)), self.terms)
        ranked = outside[np.argsort(-urgency[outside])]
        ranked = ranked[: max(np.count_nonzero(urgency[outside] > -np.inf), 1)]
        if (total := self.shared.total) is not None:
            for ends, sign in (self.shared.upper, 1), (self.shared.lower, -1):
                reach = sign * (ends[self.terms].sum() + np.cumsum(ends[ranked]) - total)
                count = max(count, int(np.count_nonzero(reach <= 1e-9 * abs(total))) + 1)
        self.terms = np.union1d(self.terms, ranked[:count])
        if not self.design.sparse and len(self.terms) > _MOST_PICKED * len(urgency):
            self.terms = np.arange(len(urgency))

    def with_wide_ties(self, solution: SetSolution, penalties: Floats) -> tuple[Ints, SetSolution]:
        """Settle the ties that are too large for the kernels. Returns the terms and solution."""
        shared, coef, n_rows = self.shared, self.start, len(self.shared.rows)
        if not (self.has_spare_terms or (solution.tie.any() and len(self.terms) > _MOST_PROJECTED)):
            return self.terms, solution
        # A term is tight if moving it, on its side of zero, leaves the objective level.
        lasso = self.target.penalty(*penalties)[1]
        descent = self.target.descents(coef[None, self.terms], self.terms)[0][0]
        descent -= solution.multiplier * self.target.sum_weights
        side = np.sign(np.where(coef == 0, descent, coef)) * (lasso > 0)
        size = float(np.sqrt(self.target.tss) + np.abs(coef) @ shared.norms) or 1.0
        is_level = np.abs(descent - side * lasso) <= _MARGIN * size * self.target.moved_norms
        tight = np.flatnonzero(
            is_level & (self.target.moved_norms > 0) & (self.target.lower < self.target.upper)
        )
        is_wide = len(tight) > n_rows
        n_free_apart = 0  # free terms that can share in no tie
        if self.has_spare_terms and not is_wide and n_rows * len(tight) ** 2 > _MOST_TIE_WORK:
            apart = np.setdiff1d(tight, tight := self.dependent_among(tight))
            is_free = (self.target.lower < coef) & (coef < self.target.upper)
            n_free_apart = int((is_free & ((coef != 0) | (lasso == 0)))[apart].sum())
        # More is worth spending while the status itself is in question.
        most_work = _MOST_TIE_WORK * (10 if is_wide and not solution.tie.any() else 1)
        is_affordable = n_rows * len(tight) * min(n_rows, len(tight)) <= most_work
        if not (is_wide or (self.has_spare_terms and len(tight))):
            return self.terms, solution

        lower = np.where(side > 0, np.maximum(self.target.lower, 0), self.target.lower)[tight]
        upper = np.where(side < 0, np.minimum(self.target.upper, 0), self.target.upper)[tight]
        exponents, norms = shared.unit_exponent[tight], self.target.moved_norms[tight]
        metric = np.ldexp(shared.unit_mantissa[tight], exponents - exponents.max()) / norms
        metric = norms * np.maximum(metric / metric.max(), _LEAST_TIE_METRIC)
        ties = None
        if is_affordable:
            columns = shared.matrix_of(tight)
            columns = columns.toarray() if self.design.sparse else columns
            means = shared.sums[tight] / shared.weight * self.design.constant
            columns = (columns - np.outer(shared.roots, means)) * ~shared.flat[tight]
            sums = np.stack([self.target.sum_weights * (shared.total is not None), side * lasso])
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
        rank = max(min(n_free, ties.rank) + n_free_apart - (shared.total is not None), 0)
        settled = replace(solution, coef=smallest, tie=tie, rank=rank, hat_trace=rank)
        return np.arange(len(coef)), settled

    def dependent_among(self, terms: Ints) -> Ints:
        """Return those of these terms that may be in a linear dependence, and so in a tie."""
        if self.design.sparse and are_independent(self.shared, terms):
            return terms[:0]
        if len(terms) > _MOST_SCREENED:
            return terms
        return terms[dependent_columns(self.owner.grams.of(terms, FLOAT64).centred[:, :, 0])]

    def padded(self, solution: SetSolution) -> Floats:
        """The solution's coefficients (terms, parts), with zeros for the terms outside the set."""
        coef = np.zeros((len(self.target.rest), self.parts))
        coef[self.terms] = solution.coef
        return coef

    def outcome(self, terms: Ints, solution: SetSolution, rss: float, penalties: Floats) -> Outcome:
        """Describe a solution on these terms for the writer."""
        shared, design, constant = self.shared, self.design, self.design.constant
        if self.is_merged:
            terms, solution = self.shared_among_copies(terms, solution)
        slots, tie = np.zeros((DOUBLE_DOUBLE, 1, design.width)), np.zeros(design.width)
        slots[: solution.coef.shape[1], 0, constant + terms] = solution.coef.T
        slots[0, 0, :constant] = self.target.constants(solution.coef[:, 0], terms)
        tie[constant + terms] = solution.tie
        tie[:constant] = -solution.tie @ shared.sums[terms] / shared.weight
        idle = (
            shared.flat
            & (self.target.lower < self.target.upper)
            & (not penalties.any() and shared.total is None)
        )
        aliased = design.per_slot((tie[constant:] != 0) | idle)
        status = Status.RANK_DEFICIENT if aliased.any() else Status.OK
        outcome = Outcome(
            slots,
            np.array([rss]),
            np.array([self.target.tss]),
            penalties[0],
            int(solution.rank) + constant,
            aliased,
            np.inf if aliased.any() else solution.inflation + len(self.target.rest) - solution.rank,
            max(len(shared.rows) - solution.hat_trace - constant, 0),
            False,
            status=status if solution.verified else Status.NOT_CONVERGED,
        )
        if not penalties.any():  # their sum bounds each feature's own
            outcome.inflations = solution.inflation
        if aliased.any():
            outcome.null_test = design.null_test(tie[None], shared.squares, shared.noise, idle)
        return outcome
