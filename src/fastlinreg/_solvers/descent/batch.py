"""The routes of ``gradient_descent``: a run for every entry and rate, with rates running slowest.

A run stops once no coordinate of its gradient exceeds ``tol`` and its RSS is the least (see
``accuracy``), or after ``max_iter`` steps, or once its cost has risen tenfold.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ... import _parallel
from ..._core.descent import Steps
from ..._core.status import Status
from ..._core.typing import Ints
from ..._estimates import Estimates, NeedsOriginsError
from ..._layouts.layout import NONE, Layout, Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .history import History
from .on_rows import RowObjective, spans_constant
from .on_summaries import SummaryObjective, chunks_of, solve_directly
from .runs import Descents, Objective
from .sample import Sample, samples


def on_summaries(spec: Spec, layout: Layout, problems: Problems, out: Estimates) -> Problems:
    """It takes all problems."""
    with _batch_of(spec, out) as batch:
        steps = batch.settings
        chunks = chunks_of(layout, out.aliased.shape[1], steps.n_rates, min(steps.max_iter, 500))
        safe_rates = _parallel.run(partial(batch.on_summaries, layout), chunks, spec.threads)
    out.safe_rate = min(safe_rates, default=np.inf)
    return NONE


def on_rows(
    spec: Spec, layout: RowLayout, problems: Problems, out: Estimates, reuse: bool = False
) -> Problems:
    """With ``reuse``, plain steps take their gradients from earlier passes where they can."""
    if out.local is None:
        raise NeedsOriginsError
    with _batch_of(spec, out) as batch, np.errstate(all="ignore"):
        for entry, sample in samples(spec, layout, problems):
            out.safe_rate = min(out.safe_rate, batch.on_rows(entry, sample, reuse))
    return NONE


on_rows_with_reuse = partial(on_rows, reuse=True)


@contextmanager
def _batch_of(spec: Spec, out: Estimates) -> Iterator["_Batch"]:
    settings, count = spec.steps, len(out.status)
    assert settings is not None
    history = History(settings, count)
    with _parallel.progress_bar(spec.progress, count * settings.max_iter, "step") as advance:
        yield _Batch(spec, settings, out, history, advance)
    out.cost_history = history.joined()


@dataclasses.dataclass(slots=True)
class _Batch:
    spec: Spec
    settings: Steps
    out: Estimates
    history: History
    advance: Callable[[int], object]

    @property
    def _firsts(self) -> Ints:
        """The first entry of each rate."""
        count = len(self.out.status)
        return np.arange(0, count, count // self.settings.n_rates)

    def on_summaries(self, layout: Layout, chunk: slice) -> float:
        entries, summaries, exact = solve_directly(self.spec, layout, chunk, self.out)
        for first in self._firsts[1:]:
            self.out.put(first + entries, dataclasses.replace(exact, learning_rate=None))
        solvable = np.flatnonzero(exact.status <= Status.RANK_DEFICIENT)
        with np.errstate(all="ignore"):
            objective = None
            if len(solvable):
                objective = SummaryObjective(summaries, self.spec, exact, solvable)
            return self._run(objective, entries[solvable], len(entries))

    def on_rows(self, entry: int, sample: Sample, reuse: bool) -> float:
        out, runs = self.out, self._firsts + entry
        out.mark_unsolved(runs, sample.status)
        out.n_obs[runs] = sample.n_obs
        if sample.status != Status.OK:
            return self._run(None, np.array([entry]), 1)
        objective = RowObjective(sample, self.spec, reuse=reuse and not self.settings.conjugate)
        safe_rate = self._run(objective, np.array([entry]), 1)
        self._note_constant(objective, runs)
        self._note_rank(objective, runs)
        return safe_rate

    def _note_constant(self, objective: RowObjective, entries: Ints) -> None:
        """Centre TSS if the terms span a constant. As for the rank, only a run that has converged
        is worth more passes."""
        out, units = self.out, objective.units
        search = bool((out.status[entries] == Status.OK).any())
        if out.spans_constant is not None and spans_constant(objective.sample, search):
            out.spans_constant[entries] = True
            out.unexplained[entries] /= units.y_variance[0] or np.nan

    def _note_rank(self, objective: RowObjective, entries: Ints) -> None:
        """Constant columns and a lack of rows are plain to see. Other dependences take more
        passes, which are spent only on a run that would otherwise be called OK."""
        out, n_params = self.out, self.out.params.shape[1]
        entries = entries[out.status[entries] != Status.DIVERGED]
        converged = entries[out.status[entries] == Status.OK]
        aliased = objective.units.flat[0] & (not self.spec.ridge)
        rank = varying = n_params - int(np.count_nonzero(aliased))
        if varying > objective.sample.n_obs:
            rank, aliased = objective.sample.n_obs, np.ones_like(aliased)
        elif len(converged) and not self.spec.ridge:
            space = objective.null_space
            rank, aliased = space.rank(is_exact=False), aliased | space.involved
        out.rank[entries] = rank
        if rank < n_params and not self.spec.ridge:
            out.aliased[entries], out.inflation[entries] = aliased, np.inf
            out.status[converged] = Status.RANK_DEFICIENT
            if out.null_test is not None:
                out.null_test[entries] = objective.null_test()

    def _run(self, objective: Objective | None, entries: Ints, n_entries: int) -> float:
        steps_left = n_entries * self.settings.n_rates * self.settings.max_iter

        def report(steps: int) -> None:
            nonlocal steps_left
            steps_left -= steps
            _parallel.poll()
            self.advance(steps)

        safe_rate = np.inf
        if objective is not None:
            runs = Descents(objective, self.settings, entries, self.out, self.history, report)
            runs.run()
            safe_rate = runs.write()
        self.advance(steps_left)
        return safe_rate
