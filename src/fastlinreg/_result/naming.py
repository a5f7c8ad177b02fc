"""The words for a fit's columns, problems and figures, shared by warnings, tables and plots.

A fit's shape is (*candidates, *batch, *targets). The *candidates* are the penalties of a path or
the learning rates of a sweep. The *batch* axes run over the problems of a stack, over groups, or
over the rows of a rolling fit. An *entry* is a flat position in that shape.
"""

from collections.abc import Sequence

import numpy as np

from .._core.checks import quoted, shortened
from .figures import Figures

_NOUNS = {"stack": "problem", "groups": "group", "rolling": "row"}


def term_name(fit: Figures, term: int) -> str:
    """Return the name of one term, counted without the intercept.

    Unnamed features are named directly, since listing the names of a very wide fit is slow.
    """
    if not fit._labels.features and term < fit._terms.n_features:
        return f"x{term}"
    return fit._names[term + fit._spec.intercept]


def listing(first: Sequence[str], total: int, separator: str = ", ") -> str:
    """Join the first few of ``total`` items, and count the rest."""
    rest = total - len(first)
    return separator.join(first) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def batch_noun(fit: Figures) -> str:
    """Return the word for one item of the batch axes: "problem", "group" or "row"."""
    return _NOUNS[fit._axes.layout]


def candidate_noun(fit: Figures) -> str:
    """Return the word for one item of the axis of candidates."""
    return "candidate" if fit._spec.path else "learning rate"


def penalty_names(fit: Figures) -> list[str]:
    """Return those of "ridge" and "lasso" that the fit uses."""
    return [name for name in ("ridge", "lasso") if getattr(fit._spec, name)]


def candidate_figures(fit: Figures) -> list[str]:
    """Return the names of the attributes that vary along the axis of candidates."""
    return penalty_names(fit) if fit._spec.path else ["learning_rate"]


def optional_figures(fit: Figures) -> list[str]:
    """Return the names of the attributes that this fit has, and that other fits lack."""
    unused = {"ridge", "lasso"}.difference(penalty_names(fit))
    unused |= {"cost"} if fit._spec.loss != "squared" else set()  # which is that of least squares
    return [name for name in fit._estimates.shown_figures() if name not in unused]


def target_names(fit: Figures) -> tuple[str, ...] | None:
    """Return the names of the targets, if they have names and lie along exactly one axis."""
    return fit._labels.targets if len(fit._axes.targets) == 1 else None


def describe_entry(fit: Figures, entry: int) -> str:
    """Say which problem an entry is, as in ``group 'Peru', target 2``."""
    place = [int(i) for i in np.unravel_index(entry, fit.shape)][len(fit._axes.candidates) :]
    batch, target = place[: len(fit._axes.batch)], place[len(fit._axes.batch) :]
    words = []
    if fit._axes.candidates and fit._estimates.learning_rate is not None:
        words.append(f"rate {fit._estimates.learning_rate[entry]:g}")
    elif fit._axes.candidates:
        words += [f"{name} {getattr(fit, name).flat[entry]:g}" for name in penalty_names(fit)]
    if batch:
        which = _position(batch) if fit._axes.keys is None else fit._axes.keys.describe(batch[0])
        words.append(f"{batch_noun(fit)} {shortened(which)}")
    if target:
        names = target_names(fit)
        words.append(f"target {quoted(names[target[0]]) if names else _position(target)}")
    return ", ".join(words)


def _position(indices: list[int]) -> str:
    """Write a position as a number if it has one axis, and as a tuple otherwise."""
    return str(indices[0] if len(indices) == 1 else tuple(indices))
