"""The names that a fit gives to columns, and finding those columns again in another frame.

A *label* is what a frame calls a column. In pandas it can be a number, a date or a tuple. A *name*
is the text that a fit shows and saves for that column. Usually it is ``str(label)``. Two labels
that print alike, such as 1 and "1", get the names "1 (int)" and "1 (str)".

In the functions below, ``what`` is the argument to blame in a message, such as "X", and ``owner``
is the frame that was searched.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from keyword import iskeyword
from typing import Any

import numpy as np

from .._core.checks import quoted, shortened

_MOST_LISTED = 12  # labels in a message
_OPTIONAL_SPACE = re.compile(r"(?<!\w) | (?!\w)")  # any space that does not separate two words
_WHOLE_LEVEL = re.compile(r"((?:::|\[(?:T\.)?)-?\d+)\.0(?!\d)")  # as in t::3.0 and C(t)[T.3.0]


class Name(str):
    """A name that remembers its label, so that the column 1 is not taken for the column "1"."""

    label: Any


def name_of(label: Any, text: str | None = None) -> str:
    """Return the name for a label. ``text`` replaces the usual spelling."""
    if text is None and type(label) is str and label.isidentifier():
        return label  # no number, date or tuple prints as an identifier
    name = Name(str(_plain(label)) if text is None else text)
    name.label = label
    return name


def _plain(label: Any) -> Any:
    """Replace NumPy's scalars in a tuple by Python's, which print without their type."""
    if isinstance(label, tuple):
        return tuple(p.item() if isinstance(p, np.number | np.str_) else p for p in label)
    return label


def _with_type(label: Any) -> str:
    return f"{_plain(label)} ({type(label).__name__})"


def names_of(labels: Sequence[Any], what: str) -> tuple[str, ...]:
    """Return a distinct name for each label, or raise if a label is repeated."""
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


def as_code(name: str) -> str:
    """Return a column's name as a formula spells it: in backticks, unless Python can read it."""
    # Python normalises identifiers, so that a micro sign would become the Greek letter.
    is_bare = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if is_bare and not iskeyword(name) else f"`{name}`"


def find_names(labels: Sequence[Any], names: Sequence[str]) -> list[list[int]]:
    """Return, for each of a fit's names, the positions of the labels that match it.

    Equal text is enough for a match, because saved files, Polars and Arrow keep names only as text.
    The original label decides only among several matches.
    """
    places: dict[str, list[int]] = {}
    for at, label in enumerate(labels):
        places.setdefault(label if type(label) is str else str(_plain(label)), []).append(at)
    found = [places.get(name, []) for name in names]
    for at, name in enumerate(names):
        if len(found[at]) > 1 and isinstance(name, Name):
            found[at] = [place for place in found[at] if labels[place] == name.label] or found[at]
        elif not found[at] and name.endswith(")"):  # a name like "1 (int)"
            alike = places.get(name.rpartition(" (")[0], [])
            found[at] = [place for place in alike if _with_type(labels[place]) == name]
    return found


def without_spacing(name: str) -> str:
    """Return a spelling of a name that is the same however its Python code is spaced or quoted."""
    return _OPTIONAL_SPACE.sub("", " ".join(name.split())).replace('"', "'")


def find_parameter(names: Sequence[str], wanted: str) -> int | None:
    """Return the position of a name among a fit's ``names``, or None if it has no clear match.

    A formula tidies its terms, so that ``I(x**2)`` is named ``I(x ** 2)``. Either spelling finds
    that term. Likewise ``t::3`` finds ``t::3.0``, a level of floats. An exact match comes first.
    """
    if wanted in names:
        return names.index(wanted)
    *spelled, wanted = (_WHOLE_LEVEL.sub(r"\1", without_spacing(one)) for one in (*names, wanted))
    places = [at for at, name in enumerate(spelled) if name == wanted]
    return places[0] if len(places) == 1 else None


def require_names(labels: Sequence[Any], names: Sequence[str], what: str, owner: str) -> list[int]:
    """Return the position of each name, or raise unless exactly one label matches it."""
    found = find_names(labels, names)
    for name, places in zip(names, found, strict=True):
        if not places:
            raise lacking(labels, name, what, owner)
        if len(places) > 1:
            raise repeated(owner, name)
    return [places[0] for places in found]


def lacking(labels: Sequence[Any], wanted: Any, what: str, owner: str) -> ValueError:
    """Return the error for a column that is absent. It suggests a similar label if there is one."""
    texts = {str(label).casefold(): label for label in labels}
    close = get_close_matches(str(wanted).casefold(), texts, n=1)
    listed = shortened(", ".join(map(repr, labels[:_MOST_LISTED])))
    listed += ", ..." * (len(labels) > _MOST_LISTED)
    hint = f"did you mean {quoted(texts[close[0]])}?" if close else f"it has {listed or 'none'}"
    return ValueError(f"{what} needs the column {quoted(wanted)}, which {owner} lacks; {hint}")


def repeated(what: str, label: Any) -> ValueError:
    """Return the error for a label that several columns have."""
    return ValueError(
        f"{what} has more than one column named {quoted(label)}; drop or rename the others"
    )
