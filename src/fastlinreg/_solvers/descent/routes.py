"""The descent's entry points, which the router calls with the problems to solve.

One works on summaries and one on the rows. Both serve ``gradient_descent``, whose options are in
``spec.steps``, and ``fit(solver="descent")``, which has none. Both solve every problem that they
are given, and write the results into ``out``.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ... import _parallel
from ..._core.status import Status
from ..._estimates import Estimates, NeedsOriginsError
from ..._layouts.layout import NONE, Layout, Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from . import least_squares
from .batch import DescentBatch
from .entries import entries_of
from .history import History
from .on_summaries import chunks_of, solve_directly

_USUAL_STEPS = 500  # tasks are sized for at most this many, since most runs stop before max_iter


def on_summaries(spec: Spec, layout: Layout, problems: Problems, out: Estimates) -> Problems:
    """Summarise the entries in chunks, one chunk to a thread, and descend on the summaries."""
    solve = DescentBatch.run_chunk if spec.steps else least_squares.solve_chunk

    def fit_chunk(chunk: slice) -> None:
        with np.errstate(all="ignore"):
            solve(batch, solve_directly(spec, layout, chunk, out))

    n_terms = out.aliased.shape[1]
    with _open_batch(spec, out) as batch:
        steps = min(spec.steps.max_iter, _USUAL_STEPS) if spec.steps else 2 * n_terms
        chunks = chunks_of(layout, n_terms, batch.settings.n_rates, steps)
        _parallel.run(fit_chunk, chunks, spec.threads)
    return NONE


def on_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Descend for one entry at a time. The threads share each pass over its rows."""
    if out.local is None:
        raise NeedsOriginsError
    solve = DescentBatch.run_entry if spec.steps else least_squares.solve_entry
    with _open_batch(spec, out) as batch, np.errstate(all="ignore"):
        for entry, rows in entries_of(spec, layout, problems):
            runs = batch.rate_starts + entry
            out.mark_unsolved(runs, rows.status)
            out.n_obs[runs] = rows.n_obs
            if rows.status == Status.OK:
                solve(batch, entry, rows)
            else:
                batch.skip(1)
    return NONE


@contextmanager
def _open_batch(spec: Spec, out: Estimates) -> Iterator[DescentBatch]:
    """Set up the progress bar and the history. Store what all runs share when they are done."""
    settings = spec.steps or least_squares.settings_for(out.aliased.shape[1])
    # A fit cannot know its number of steps, and a total of 0 turns the bar into a counter.
    total = len(out.status) * spec.steps.max_iter if spec.steps else 0
    history = History(settings, len(out.status))
    with _parallel.progress_bar(spec.progress, total, "step") as advance:
        batch = DescentBatch(spec, settings, out, history, advance)
        yield batch
    out.cost_history = history.joined()
    out.params_history = history.joined_params(out.params.shape[1])
    out.safe_rate = min(batch.safe_rates, default=np.inf)
