"""Backticks, which let a formula name a column that is no Python identifier: `net sales`.

Before a formula or an expression is parsed, each such name is replaced by an identifier, its
*alias*. Text that is shown or saved gets its backticks back.
"""

import re

from ..names import as_code

STRING_LITERAL = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_STRING_OR_QUOTED_NAME = re.compile(rf"{STRING_LITERAL}|`([^`]*)`")
_ALIAS = re.compile(r"_quoted\d+_")


def hide_backticks(text: str) -> tuple[str, dict[str, str]]:
    """Return the text without backticks, and the column's name for each alias in it."""
    alias_of: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:  # a string literal
            return match[0]
        if as_code(name) != name:
            name = alias_of.setdefault(name, f"_quoted{len(alias_of)}_")
        return f" {name}"

    code = _STRING_OR_QUOTED_NAME.sub(hide, text).strip()
    return code, {alias: name for name, alias in alias_of.items()}


def restore_backticks(code: str, aliases: dict[str, str]) -> str:
    return _ALIAS.sub(lambda match: as_code(aliases.get(match[0], match[0])), code)
