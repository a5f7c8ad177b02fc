"""Keys as a code for each row, where nothing needs the rows sorted: levels and categories."""

from typing import Any

import numpy as np

from ..._core.data import Chunk
from ..._core.typing import AnyArray, RowIndex
from ..._kernels import grouping
from .columns import KeyColumn
from .groups import Key, RowContext
from .keys import Keys


def encode_keys(columns: dict[str, Any], what: str, rows: RowContext) -> tuple[RowIndex, Keys]:
    """Each row's place among the combinations that occur, or -1 if it lacks a value; and those."""
    keys: list[Key] = []
    codes: RowIndex = np.empty(0, np.int32)
    for name, value in columns.items():
        named = f"{what} {name!r}"
        column, rows = rows.read(value, named)
        ranks, levels = _occurring(*column.encode(rows.threads))
        if not rows.drop and ranks.min(initial=0) < 0:
            rows.refuse_missing(ranks < 0, named)
        if keys:
            pairs = Chunk(codes.astype(np.int64) * len(levels) + ranks, (codes < 0) | (ranks < 0))
            ranks, used = _occurring(*KeyColumn([pairs]).encode(rows.threads))
            earlier, own = np.divmod(used, max(len(levels), 1))
            keys, levels = [key._replace(values=key.values[earlier]) for key in keys], levels[own]
        codes = ranks
        keys.append(Key(name, levels, column.aware, column.origin))
    return codes, Keys(keys)


def _occurring(codes: RowIndex, levels: AnyArray) -> tuple[RowIndex, AnyArray]:
    counts = np.zeros(len(levels) + 1, np.int32)
    grouping.count_keys(codes, 2**64 - 1, counts)  # from -1 on
    if (occurs := counts[1:] > 0).all():
        return codes, levels
    return renumbered(codes, np.cumsum(occurs) - 1), levels[occurs]


def renumbered(codes: RowIndex, table: AnyArray) -> RowIndex:
    """``table[codes]``, in place, where -1 stays."""
    grouping.translate(codes, table.astype(np.int32), codes)
    return codes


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
