"""The runs of ``gradient_descent``: one for every entry and learning rate.

The results lie in ``Estimates`` rate by rate: all entries at the first rate, then all at the
second. This module builds the objective of some entries, hands it to ``Descents``, and adds the
figures that the steps cannot give. On summaries those come from a direct solve. On the rows, the
rank and the kind of total sum of squares take further passes.

An *entry* is one target of one problem. A *summary* holds the count, means and centred
cross-products of a problem's rows.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ... import _parallel
from ..._core.descent import Steps
from ..._core.rank import suspect_limits
from ..._core.status import Status
from ..._core.typing import Ints
from ..._estimates import Estimates
from ..._spec import Spec
from ..writer import write_results
from .descents import Descents, Objective, ReportSteps
from .entries import EntryRows
from .history import History
from .on_rows import RowObjective, spans_constant
from .on_summaries import SolvedChunk, SummaryObjective


@dataclass(slots=True)
class DescentBatch:
    """What all the runs of one call share. Several threads may use it, each for its own entries."""

    spec: Spec
    settings: Steps
    out: Estimates
    history: History
    advance: ReportSteps  # moves the progress bar
    safe_rates: list[float] = field(default_factory=list)  # to advise after a divergence

    @property
    def rate_starts(self) -> Ints:
        """Where each rate's results start in ``out``."""
        count = len(self.out.status)
        return np.arange(0, count, count // self.settings.n_rates)

    def run_chunk(self, chunk: SolvedChunk) -> None:
        """Run a chunk's entries. Every rate starts with the figures of the direct solution."""
        for start in self.rate_starts[1:]:
            self.out.put(start + chunk.entries, replace(chunk.exact, learning_rate=None))
        solvable = chunk.solvable()
        self.skip(len(chunk.entries) - len(solvable))
        if len(solvable):
            objective = SummaryObjective(chunk.summaries, self.spec, chunk.exact, solvable)
            self._run(objective, chunk.entries[solvable])

    def run_entry(self, entry: int, rows: EntryRows) -> None:
        """Run one entry at every rate."""
        out, runs = self.out, self.rate_starts + entry
        objective = RowObjective(rows, self.spec, reuse=not self.settings.conjugate)
        self._run(objective, np.array([entry]))
        assert out.n_iter is not None
        # Searches take more passes, which only a run that has converged is worth.
        converged = runs[out.status[runs] == Status.OK]
        if out.spans_constant is not None and spans_constant(rows, search=len(converged) > 0):
            # The terms contain an intercept of their own, so R² is taken about y's mean.
            squares = out.unexplained[runs], objective.units.y_variance[0]
            write_results(out, runs, spans_constant=True, sums_of_squares=squares)
        self._write_rank(objective, runs[out.status[runs] != Status.DIVERGED], converged)
        # A dependence that rounding hides keeps plain steps from converging. So a long run gets the
        # search for it too, if the features' types are coarse enough to hide one.
        is_long = self.settings.tol and np.any(out.n_iter[runs] >= objective.n_terms)
        if is_long and suspect_limits(rows.rounding).tolerance.any() and not self.spec.ridge:
            _ = objective.null_space
        write_results(out, runs, noise=objective.suspects())

    def _write_rank(self, objective: RowObjective, runs: Ints, converged: Ints) -> None:
        """Constant columns and a lack of rows are plain to see. Other dependences need a search."""
        out, n_params, is_penalised = self.out, self.out.params.shape[1], bool(self.spec.ridge)
        aliased = objective.units.flat[0] & (not is_penalised)
        rank = n_params - int(np.count_nonzero(aliased))
        if rank > objective.rows.n_obs:
            rank, aliased = objective.rows.n_obs, np.ones_like(aliased)
        elif len(converged) and not is_penalised:
            space = objective.null_space
            rank, aliased = space.rank(is_exact=False), aliased | space.involved
        write_results(out, runs, rank=rank)
        if rank < n_params and not is_penalised:
            null_test = None if out.null_test is None else objective.null_test()
            write_results(out, runs, aliased=aliased, inflation=np.inf, null_test=null_test)
            write_results(out, converged, deficient=True)

    def skip(self, n_entries: int) -> None:
        """Move the progress bar past entries that cannot be solved."""
        if self.spec.steps:
            self.advance(n_entries * self.settings.n_rates * self.settings.max_iter)

    def _run(self, objective: Objective, entries: Ints) -> None:
        steps_left = len(entries) * self.settings.n_rates * self.settings.max_iter

        def report(steps: int) -> None:
            nonlocal steps_left
            steps_left -= steps
            _parallel.poll()
            self.advance(steps)

        descents = Descents(objective, self.settings, entries, self.out, self.history, report)
        descents.run()
        self.safe_rates.append(descents.write())
        self.advance(steps_left)  # the bar also counts the steps that early stops saved
