"""Choosing each entry's penalty from candidates, by their errors."""

import numpy as np

from .._core.typing import Flags, Floats, Ints
from .._estimates import Estimates
from .._spec import Spec


def scale_auto_steps(penalties: Floats, largest: Floats) -> None:
    """Where nothing is left to shrink any lasso will do, but 0 would not make the fit unique."""
    penalties[1] *= np.where(largest > 0, largest, 1e-15)


def solving_order(penalties: Floats) -> Ints:
    """For each ridge, from the largest lasso down, so that each fit starts near its solution."""
    return np.lexsort((-penalties[1].max(axis=1), -penalties[0].max(axis=1)))


def mean_of_folds(roots: Floats, is_used: Flags) -> Floats:
    """The root of the mean square over the last axis, which stays in range."""
    with np.errstate(all="ignore"):
        norm: Floats = np.hypot.reduce(np.where(is_used, roots, 0), axis=-1)
        return np.asarray(norm / np.sqrt(is_used.sum(axis=-1)))


def write_penalties(
    spec: Spec, out: Estimates, entries: Ints, penalties: Floats, errors: Floats | None
) -> Floats:
    """Note the penalties to be fitted, and return them: all on a path, and else the best."""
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
    """As ``Choice``, given all candidates at once, along the first axis."""
    known = np.isfinite(errors)
    largest = np.where(lassos == lassos.max(axis=0), ridges, -1).argmax(axis=0)
    best: Ints = np.where(known, errors, np.inf).argmin(axis=0)
    return np.where(known.any(axis=0), best, largest)


class Choice:
    """The least score so far, for each of some entries.

    The first of equal scores wins. Where no candidate has a score, the largest is the safest.
    """

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self.best = np.full(shape, np.inf)

    def offer(self, score: Floats, is_largest: bool) -> Flags:
        """Take a candidate's scores, and return where it is now the choice."""
        better: Flags = (score < self.best) | (is_largest & np.isinf(self.best))
        self.best = np.fmin(self.best, score)
        return better
