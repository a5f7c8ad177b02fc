"""Numbering the rows by their key, for callers that do not need the rows sorted.

Absorbed keys and the categories of a formula are read here. Each row gets a *code*: the position of
its key among the keys that occur, in ascending order, or -1 if a value is missing.
"""

from typing import Any

import numpy as np

from ..._core.checks import quoted
from ..._core.typing import RowIndex
from .columns import renumbered
from .groups import Key, RowContext, with_column
from .keys import Keys

__all__ = ["codes_among", "encode_keys", "renumbered"]


def encode_keys(columns: dict[str, Any], what: str, rows: RowContext) -> tuple[RowIndex, Keys]:
    """Return each row's code, and the keys that occur.

    ``columns`` maps names to the one or several columns that together form the key. ``what`` names
    the argument in messages.
    """
    keys: list[Key] = []
    codes: RowIndex = np.empty(0, np.int32)
    for name, value in columns.items():
        named = f"{what} {quoted(name)}"
        column, rows = rows.read(value, named)
        codes, keys = with_column(codes, keys, column, name, named, rows)
    return codes, Keys(keys)


def codes_among(
    levels: Keys, columns: list[Any], what: str, rows: RowContext, remedy: str | None
) -> RowIndex:
    """Return each row's position among the known ``levels``, or -1 if it is unknown or missing.

    If ``remedy`` is given, an unknown level raises ValueError instead, with that advice.
    """
    codes, found = encode_keys(dict(zip(levels.names, columns, strict=True)), what, rows)
    named = f"{what} {quoted(':'.join(levels.names))}"
    try:
        places = levels.match(found)
    except TypeError as error:
        raise TypeError(str(error).replace("groups holds", f"{named} holds")) from None
    if remedy is not None and (places < 0).any():
        unknown = np.flatnonzero(np.append(places < 0, False)[codes])
        raise ValueError(
            f"{named} has the unknown level {found.describe(codes[unknown[0]])}, in row "
            f"{unknown[0]} ({len(unknown):,} of {len(codes):,} rows have one); {remedy}"
        )
    return renumbered(codes, places)
