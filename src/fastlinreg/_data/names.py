"""The names that a fit gives to columns, and finding those columns again in another frame."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np


class Name(str):
    """A label as text. It remembers the label, so that 1 is not taken for "1"."""

    label: Any


def name_of(label: Any, text: str | None = None) -> str:
    if text is None and type(label) is str and label.isidentifier():
        return label  # which no number, date or tuple prints as
    name = Name(str(_plain(label)) if text is None else text)
    name.label = label
    return name


def _plain(label: Any) -> Any:
    """NumPy's scalars print with their type inside a tuple, and pandas gives either kind."""
    if isinstance(label, tuple):
        return tuple(p.item() if isinstance(p, np.number | np.str_) else p for p in label)
    return label


def _with_type(label: Any) -> str:
    return f"{_plain(label)} ({type(label).__name__})"


def names_of(labels: Sequence[Any], what: str) -> tuple[str, ...]:
    """A name for each label. Different labels that print alike are told apart by their types."""
    names = tuple(map(name_of, labels))
    if len(set(names)) < len(names):
        counts = Counter(names)
        names = tuple(
            name if counts[name] == 1 else name_of(label, _with_type(label))
            for name, label in zip(names, labels, strict=True)
        )
        for label, name in zip(labels, names, strict=True):
            if names.count(name) > 1:
                raise repeated(what, label)
    return names


def find_names(labels: Sequence[Any], names: Sequence[str]) -> list[list[int]]:
    """The places among the labels that answer to each of a fit's names.

    A file keeps names as text only, and so do Polars and Arrow, so text is enough for a match.
    """
    homes: dict[str, list[int]] = {}
    for at, label in enumerate(labels):
        homes.setdefault(label if type(label) is str else str(_plain(label)), []).append(at)
    found = [homes.get(name, []) for name in names]
    for at, name in enumerate(names):
        if len(found[at]) > 1 and isinstance(name, Name):
            found[at] = [home for home in found[at] if labels[home] == name.label] or found[at]
        elif not found[at] and name.endswith(")"):
            alike = homes.get(name.rpartition(" (")[0], [])
            found[at] = [home for home in alike if _with_type(labels[home]) == name]
    return found


def require_names(labels: Sequence[Any], names: Sequence[str], what: str, owner: str) -> list[int]:
    """As ``find_names``, where each name must have one place."""
    found = find_names(labels, names)
    for name, homes in zip(names, found, strict=True):
        if not homes:
            raise lacking(labels, name, what, owner)
        if len(homes) > 1:
            raise repeated(owner, name)
    return [homes[0] for homes in found]


def lacking(labels: Sequence[Any], wanted: Any, what: str, owner: str) -> ValueError:
    texts = {str(label).casefold(): label for label in labels}
    close = get_close_matches(str(wanted).casefold(), texts, n=1)
    listed = ", ".join(map(repr, labels[:12])) + ", ..." * (len(labels) > 12)
    hint = f"did you mean {texts[close[0]]!r}?" if close else f"it has {listed or 'none'}"
    return ValueError(f"{what} needs the column {wanted!r}, which {owner} lacks; {hint}")


def repeated(what: str, label: Any) -> ValueError:
    return ValueError(f"{what} has more than one column named {label!r}; drop or rename the others")
