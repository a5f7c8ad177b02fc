"""``i()``, the indicators of an event study, with the spelling and the names of fixest.

``i(t, ref=2)`` is a category with an indicator for each level of t but the *reference*, 2. Its
columns have names such as ``t::3``. ``i(t, treated, ref=2)`` is those indicators times the number
``treated``. The parser splits that call into the two factors ``i(t, ref=2)`` and ``treated``, so
their product is computed, named (``t::3:treated``) and saved as any other is.
"""

import ast

import numpy as np

from ..._core.checks import quoted
from ..._core.typing import AnyArray
from .quoting import hide_backticks, restore_backticks


def _call_of_i(text: str) -> tuple[ast.Call, dict[str, str]] | None:
    """Return the tree and the aliases of an expression that is one call of ``i``, or else None."""
    if not text.startswith("i("):
        return None
    code, aliases = hide_backticks(text)
    match ast.parse(code, mode="eval").body:
        case ast.Call(func=ast.Name(id="i"), args=[_, *_]) as call:
            return call, aliases
    return None


def _spelled(node: ast.expr, aliases: dict[str, str]) -> tuple[str, bool]:
    """Return an argument as a column's name and True, or else as Python code and False."""
    if isinstance(node, ast.Name):
        return aliases.get(node.id, node.id), True
    return restore_backticks(ast.unparse(node), aliases), False


def split_product(text: str) -> tuple[str, tuple[str, bool]] | None:
    """Split ``i(t, x, ...)`` into the code of its indicators, and x as ``_spelled`` gives it.

    The result is None for any other expression.
    """
    if (found := _call_of_i(text)) is None or len(found[0].args) < 2:
        return None
    call, aliases = found
    multiplier = call.args.pop(1)
    if len(call.args) == 2:  # fixest takes the reference as its third argument
        call.keywords.append(ast.keyword("ref", call.args.pop()))
    if not call.keywords:  # these products do not sum to 1, so every level keeps its column
        call.keywords.append(ast.keyword("ref", ast.List([], ast.Load())))
    return _spelled(call, aliases)[0], _spelled(multiplier, aliases)


def indicated_name(text: str) -> str | None:
    """Return "t" for a factor such as ``i(t, ref=2)``, and None for any other factor."""
    found = _call_of_i(text)
    return found and _spelled(found[0].args[0], found[1])[0]


def indicator_coding(
    text: str, levels: AnyArray, references: list[object], *, reduced: bool
) -> tuple[AnyArray, list[str]]:
    """Return the numbers of the levels that get an indicator, and the indicators' names.

    A reference is a level or its text. If the factor is ``reduced``, the first level is left out.
    """
    import pandas

    series = pandas.Series(levels)
    values, labels = series.tolist(), series.astype(str).tolist()
    is_kept = np.arange(len(values)) >= reduced
    for reference in references:
        wanted = reference
        if series.dtype.kind == "M" and isinstance(reference, str):
            wanted = pandas.to_datetime(reference, errors="coerce")
        is_match = [bool(value == wanted) for value in values]
        if not any(is_match) and str(reference) not in labels:
            raise ValueError(
                f"the formula's {quoted(text)} has the reference {quoted(reference)}, which no "
                f"usable row has; the levels are {quoted(labels)}"
            )
        is_kept[is_match.index(True) if any(is_match) else labels.index(str(reference))] = False
    kept = np.flatnonzero(is_kept)
    return kept, [f"{indicated_name(text)}::{labels[at]}" for at in kept]
