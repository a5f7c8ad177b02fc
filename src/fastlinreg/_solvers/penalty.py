"""Choosing each fit's penalty from a list of candidates, by their estimated errors.

Every solver uses these rules, so the choice does not depend on the route. The least error wins, and
the first of equal errors. If no candidate has a finite error, the largest penalty wins, as the
safest.

An *entry* is one target of one problem. An array of ``penalties`` has the shape (2, candidates,
entries), with the ridges before the lassos. An array of ``errors`` has the shape (candidates,
entries). A *path* keeps the fit of every candidate.
"""

import numpy as np

from .._core.typing import Flags, Floats, Ints
from .._estimates import Estimates
from .._spec import Spec

_ANY_LASSO = 1e-15  # stands in for a largest lasso of 0, which would not make the fit unique


def scale_auto_steps(penalties: Floats, largest: Floats) -> None:
    """Turn the relative steps of ``lasso="auto"`` into penalties, in place.

    ``largest`` is each entry's least lasso that zeroes all of its coefficients.
    """
    penalties[1] *= np.where(largest > 0, largest, _ANY_LASSO)


def solving_order(penalties: Floats) -> Ints:
    """Order the candidates by ridge and then by lasso, both descending.

    Each fit then starts from the solution before it, which is near its own.
    """
    return np.lexsort((-penalties[1].max(axis=1), -penalties[0].max(axis=1)))


def mean_of_folds(roots: Floats, is_used: Flags) -> Floats:
    """Return the root mean square of the used folds' errors, which lie along the last axis.

    No square overflows on the way.
    """
    with np.errstate(all="ignore"):
        norm: Floats = np.hypot.reduce(np.where(is_used, roots, 0), axis=-1)
        return np.asarray(norm / np.sqrt(is_used.sum(axis=-1)))


def write_penalties(
    spec: Spec, out: Estimates, entries: Ints, penalties: Floats, errors: Floats | None
) -> Floats:
    """Store the penalties to be fitted, and return them: all on a path, and otherwise the best."""
    if errors is not None and not spec.path:
        best = choose(errors, *penalties)[None]
        errors = np.take_along_axis(errors, best, axis=0)
        penalties = np.take_along_axis(penalties, best[None], axis=1)
    for array, values in (
        (out.ridge, penalties[0]),
        (out.lasso, penalties[1]),
        (out.cv_root, errors),
    ):
        if isinstance(array, np.ndarray) and values is not None:
            array.reshape(spec.n_kept, -1)[:, entries] = values
    return penalties


def choose(errors: Floats, ridges: Floats, lassos: Floats) -> Ints:
    """Return the number of each entry's best candidate, given all of them along the first axis."""
    known = np.isfinite(errors)
    largest = np.where(lassos == lassos.max(axis=0), ridges, -1).argmax(axis=0)
    best: Ints = np.where(known, errors, np.inf).argmin(axis=0)
    return np.where(known.any(axis=0), best, largest)


class Choice:
    """The same choice as ``choose``, for candidates that are scored one after another."""

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self.best = np.full(shape, np.inf)

    def offer(self, score: Floats, *, is_largest: bool) -> Flags:
        """Take one candidate's scores, and return the entries for which it is now the best."""
        better: Flags = (score < self.best) | (is_largest & np.isinf(self.best))
        self.best = np.fmin(self.best, score)
        return better
