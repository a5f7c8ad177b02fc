"""Words for columns and problems, shared by warnings, tables, frames and plots."""

from collections.abc import Sequence

import numpy as np

from .._core.checks import quoted, shortened
from .figures import Figures

_NOUNS = {"stack": "problem", "groups": "group", "rolling": "row"}


def term_name(fit: Figures, term: int) -> str:
    """One term's name, without making up thousands of others."""
    if not fit._labels.features and term < fit._terms.n_features:
        return f"x{term}"
    return fit._names[term + fit._spec.intercept]


def listing(first: Sequence[str], total: int, separator: str = ", ") -> str:
    """Join the first few of ``total`` items, and count the rest."""
    rest = total - len(first)
    return separator.join(first) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def batch_noun(fit: Figures) -> str:
    """What the batch axes run over."""
    return _NOUNS[fit._axes.layout]


def candidate_noun(fit: Figures) -> str:
    """What the axis of candidates runs over."""
    return "candidate" if fit._spec.path else "learning rate"


def penalty_names(fit: Figures) -> list[str]:
    """Those in use."""
    return [name for name in ("ridge", "lasso") if getattr(fit._spec, name)]


def candidate_figures(fit: Figures) -> list[str]:
    """Return the names of the attributes that vary along the axis of candidates."""
    return penalty_names(fit) if fit._spec.path else ["learning_rate"]


def optional_figures(fit: Figures) -> list[str]:
    """Return the names of the attributes that this fit has, and that other fits lack."""
    unused = {"ridge", "lasso"}.difference(penalty_names(fit))
    return [name for name in fit._estimates.shown_figures() if name not in unused]


def target_names(fit: Figures) -> tuple[str, ...] | None:
    """The names along the one axis of targets, if it has any."""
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
    return str(indices[0] if len(indices) == 1 else tuple(indices))
