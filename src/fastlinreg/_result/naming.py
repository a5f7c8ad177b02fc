"""Words for columns and problems, shared by warnings, tables, frames and plots."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .figures import Figures

_NOUNS = {"stack": "problem", "groups": "group", "rolling": "row"}


def distinct_names(names: Iterable[str]) -> list[str]:
    """Append underscores to each repeat of a name, until no other name is the same."""
    names = list(names)
    taken, seen = set(names), set()
    if len(taken) == len(names):
        return names
    for at, name in enumerate(names):
        if name in seen:
            while name in taken:
                name += "_"
            taken.add(name)
            names[at] = name
        seen.add(name)
    return names


def term_name(fit: "Figures", term: int) -> str:
    """One term's name, without making up thousands of others."""
    if not fit._labels.features and term < fit._terms.n_features:
        return f"x{term}"
    return fit._names[term + fit._options.intercept]


def listing(first: Sequence[str], total: int, separator: str = ", ") -> str:
    """Join the first few of ``total`` items, and count the rest."""
    rest = total - len(first)
    return separator.join(first) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def batch_noun(fit: "Figures") -> str:
    """What the batch axes run over."""
    return _NOUNS[fit._layout]


def target_names(fit: "Figures") -> tuple[str, ...] | None:
    """The names along the one axis of targets, if it has any."""
    return fit._labels.targets if fit._n_target_axes == 1 else None


def describe_entry(fit: "Figures", entry: int) -> str:
    """Say which problem an entry is, as in ``group 'Peru', target 2``."""
    place = [int(i) for i in np.unravel_index(entry, fit.shape)]
    first_target = len(place) - fit._n_target_axes
    batch, target = place[fit._n_rate_axes : first_target], place[first_target:]
    words = []
    if fit._n_rate_axes and fit._estimates.learning_rate is not None:
        words.append(f"rate {fit._estimates.learning_rate[entry]:g}")
    if batch:
        which = _position(batch) if fit._keys is None else fit._keys.describe(batch[0])
        words.append(f"{batch_noun(fit)} {which}")
    if target:
        names = target_names(fit)
        words.append(f"target {repr(names[target[0]]) if names else _position(target)}")
    return ", ".join(words)


def _position(indices: list[int]) -> str:
    return str(indices[0] if len(indices) == 1 else tuple(indices))
