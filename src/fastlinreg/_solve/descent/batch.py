"""A descent for every entry of a batch: the choice of route, the threads and the history."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _parallel
from ..._core.data import Data, Sparse
from ..._core.descent import Settings
from ..._core.estimates import Estimates, with_origins_if_needed
from ..._core.options import Options
from ..._core.status import Status
from ..._core.terms import count_terms, terms_of
from ..._core.typing import AnyArray, Ints
from ..._reduce.job import Job
from .. import ladder
from .history import History
from .on_rows import RowSurface, spans_constant
from .on_summaries import SummarySurface, chunks_of, solve_exactly
from .runs import Runs, Surface
from .sample import Sample

_ALWAYS_SUMMARISED = 256  # terms
_NEVER_SUMMARISED = 512
_TERMS_PER_PASS = 16  # summarising this many more terms costs about one more pass


def runs_on_rows(data: Data, options: Options, passes: int) -> bool:
    """Whether so many passes over the rows would be cheaper than a summary and steps on it."""
    terms = count_terms(data.n_features, options.degree)
    most = min(data.n_rows - 1, _TERMS_PER_PASS * passes, _NEVER_SUMMARISED)
    return isinstance(data.X, Sparse) or terms > max(most, _ALWAYS_SUMMARISED)


def descend(data: Data, options: Options, settings: Settings) -> tuple[Estimates, float]:
    """The estimates, rates running slowest, and a rate that would serve those that diverged."""
    if runs_on_rows(data, options, settings.max_iter * settings.n_rates):
        options = dataclasses.replace(options, keep_origins=True)
    return with_origins_if_needed(lambda options: _descend(data, options, settings), options)


def _descend(data: Data, options: Options, settings: Settings) -> tuple[Estimates, float]:
    count = data.n_problems * data.n_targets
    history = History(settings, count * settings.n_rates)
    out = _allocate(count * settings.n_rates, data, options, settings)
    steps = settings.max_iter * settings.n_rates  # for one entry, at most
    with _parallel.progress_bar(options.progress, count * steps, "step") as advance:
        batch = _Batch(data, options, settings, out, history, advance)
        if runs_on_rows(data, options, steps):
            safe_rates = [batch.on_rows(entry) for entry in range(count)]
        else:
            job = Job(data, options, tile=1, ranges=options.scale in ("range", "max"))
            chunks = chunks_of(job, settings.n_rates, min(settings.max_iter, 500))
            safe_rates = _parallel.run(
                lambda at: batch.on_summaries(job, at), chunks, options.threads
            )
    out.cost_history = history.joined()
    return out, min(safe_rates, default=np.inf)


def _allocate(count: int, data: Data, options: Options, settings: Settings) -> Estimates:
    terms = terms_of(data.n_features, options.degree)
    out = Estimates.allocate(count, terms, options, options.full_cov)
    assert not isinstance(options.ridge, tuple)
    out.ridge, out.n_iter = options.ridge, np.zeros(count, np.int64)
    if not settings.conjugate:
        out.learning_rate = np.repeat(settings.rates or np.nan, count // settings.n_rates)
    return out


def _solution_arrays(out: Estimates) -> dict[str, AnyArray]:
    """The arrays that a direct solve fills."""
    names = set(Estimates.__slots__) - {"n_iter", "learning_rate", "cost_history"}
    return {name: array for name in names if isinstance(array := getattr(out, name), np.ndarray)}


@dataclasses.dataclass(slots=True)
class _Batch:
    data: Data
    options: Options
    settings: Settings
    out: Estimates
    history: History
    advance: Callable[[int], object]

    def _of_all_rates(self, entries: slice) -> list[slice]:
        count = len(self.out.status) // self.settings.n_rates
        firsts = range(0, len(self.out.status), count)
        return [slice(first + entries.start, first + entries.stop) for first in firsts]

    def on_summaries(self, job: Job, units: slice) -> float:
        summaries = ladder.summarize(job, units)
        arrays = _solution_arrays(self.out)
        views: dict[str, Any] = {name: array[units] for name, array in arrays.items()}
        exact = Estimates(**views, ridge=self.out.ridge)
        solve_exactly(job, summaries, exact)
        for entries in self._of_all_rates(units)[1:]:
            for array in arrays.values():
                array[entries] = array[units]
        solvable = np.flatnonzero(exact.status <= Status.RANK_DEFICIENT)
        with np.errstate(all="ignore"):
            surface = None
            if len(solvable):
                surface = SummarySurface(summaries, self.options, exact, solvable)
            return self._run(surface, units.start + solvable, len(exact.status))

    def on_rows(self, entry: int) -> float:
        out, every_rate = self.out, self._of_all_rates(slice(entry, entry + 1))
        with np.errstate(all="ignore"):
            sample = Sample(self.data, self.options, entry)
            for entries in every_rate:
                out.mark_unsolved(entries, sample.status)
                out.n_obs[entries] = sample.n_obs
            if sample.status != Status.OK:
                return self._run(None, np.array([entry]), 1)
            surface = RowSurface(sample, self.options, plain=not self.settings.conjugate)
            safe_rate = self._run(surface, np.array([entry]), 1)
            runs = np.array([entries.start for entries in every_rate])
            self._note_constant(surface, runs)
            self._note_rank(surface, runs)
        return safe_rate

    def _note_constant(self, surface: RowSurface, entries: Ints) -> None:
        """Centre TSS if the terms span a constant. As for the rank, only a run that has converged
        is worth more passes."""
        out, units = self.out, surface.units
        search = bool((out.status[entries] == Status.OK).any())
        if out.spans_constant is not None and spans_constant(surface.sample, search):
            out.spans_constant[entries] = True
            out.unexplained[entries] /= units.y_variance[0] or np.nan

    def _note_rank(self, surface: RowSurface, entries: Ints) -> None:
        """Constant columns and a lack of rows are plain to see. Other dependences take more
        passes, which are spent only on a run that would otherwise be called OK."""
        out, n_params = self.out, self.out.params.shape[1]
        entries = entries[out.status[entries] != Status.DIVERGED]
        converged = entries[out.status[entries] == Status.OK]
        aliased = surface.units.flat[0] & (not self.options.ridge)
        rank = varying = n_params - int(np.count_nonzero(aliased))
        if varying > surface.sample.n_obs:
            rank, aliased = surface.sample.n_obs, np.ones_like(aliased)
        elif len(converged) and not self.options.ridge:
            space = surface.null_space
            rank, aliased = space.rank(is_exact=False), aliased | space.involved
        out.rank[entries] = rank
        if rank < n_params and not self.options.ridge:
            out.aliased[entries], out.inflation[entries] = aliased, np.inf
            out.status[converged] = Status.RANK_DEFICIENT

    def _run(self, surface: Surface | None, entries: Ints, n_entries: int) -> float:
        steps_left = n_entries * self.settings.n_rates * self.settings.max_iter

        def report(steps: int) -> None:
            nonlocal steps_left
            steps_left -= steps
            _parallel.poll()
            self.advance(steps)

        safe_rate = np.inf
        if surface is not None:
            runs = Runs(surface, self.settings, entries, self.out, self.history, report)
            runs.run()
            safe_rate = runs.write()
        self.advance(steps_left)
        return safe_rate
