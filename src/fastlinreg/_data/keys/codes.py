"""Keys as a code for each row, where nothing needs the rows sorted: levels and categories."""

from typing import Any

import numpy as np

from ..._core.checks import quoted
from ..._core.typing import RowIndex
from .columns import renumbered
from .groups import Key, RowContext, with_column
from .keys import Keys

__all__ = ["codes_among", "encode_keys", "renumbered"]


def encode_keys(columns: dict[str, Any], what: str, rows: RowContext) -> tuple[RowIndex, Keys]:
    """Each row's place among the combinations that occur, or -1 if it lacks a value; and those."""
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
    """Each row's place among known levels, or -1. With a remedy, an unknown one is an error."""
    codes, found = encode_keys(dict(zip(levels.names, columns, strict=True)), what, rows)
    named = f"{what} {':'.join(levels.names)!r}"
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
