"""The keys of the new rows that ``predict`` and ``residuals`` are given.

A fit by group needs each row's group, and a fit with absorbed keys needs each row's levels. The
caller may pass them, or leave them to be found in a frame under the names that were fitted.
new_data.py calls these functions while it reads the other arguments.
"""

from typing import Any

from .._core.typing import RowIndex
from .._data.frames import Frame, Series, may_be_label
from .._data.keys.groups import RowContext, default_names
from .._data.keys.keys import Keys
from .._data.records import Record
from .effects import name_of_key
from .figures import Figures
from .points import Points

UNKNOWN_REMEDY = "pass unknown='nan' to predict NaN there"


def groups_in(frame: Frame | None, keys: Keys | None) -> tuple[Series | None, ...] | None:
    """Return the frame's columns that hold the fit's group keys, or None if it lacks one.

    Keys that were fitted as bare arrays have only made-up names, so they are never looked up.
    """
    if frame is None or keys is None:
        return None
    if keys.library is None and list(keys.names) == default_names(len(keys.names)):
        return None
    columns = tuple(map(frame.column_named, keys.names))
    return None if any(column is None for column in columns) else columns


def absorbed_columns(fit: Figures, absorb: Any, source: Frame | Record | None) -> list[Any]:
    """Return the columns of all absorbed keys, in the order in which they were fitted.

    They come from the argument ``absorb`` or, if that is None, from ``source``: the frame or the
    single row that holds X.
    """
    from .._data.absorbed import split_absorbed

    names = tuple(name for levels in fit._labels.absorbed for name in levels.names)
    if not names:
        raise ValueError("absorb= is for fits with absorbed keys, and this one has none")
    if absorb is None:
        if source is None or not any(levels.library for levels in fit._labels.absorbed):
            raise ValueError("a fit with absorbed keys needs absorb=, the levels of each row of X")
        if isinstance(source, Record):
            return [source.take([name], "X") for name in names]
        return list(source.select(names, "absorb").columns())
    frame = source if isinstance(source, Frame) else None
    # Beside a frame, a list of text may still be the levels of its rows.
    is_flat = isinstance(absorb, list) and all(map(may_be_label, absorb))
    if frame and is_flat and not any(map(frame.has, absorb[: len(names)])):
        frame = None
    given = {name: one for key in split_absorbed(absorb, frame) for name, one in key.items()}
    if len(given) != len(names):
        raise ValueError(f"the fit absorbed {len(names)} keys {names}, but absorb has {len(given)}")
    return [given[name] for name in names] if set(given) == set(names) else list(given.values())


def read_levels(
    fit: Figures, points: Points, columns: list[Any], unknown: str
) -> tuple[RowIndex, ...]:
    """Return, for each absorbed key, the number of each row's level among the fitted levels.

    A level that is unknown or missing raises an error, or with ``unknown="nan"`` gets -1.
    """
    from .._data.absorbed import ABSORBED_KEY
    from .._data.keys.codes import codes_among

    if not fit._estimates.effects:
        raise ValueError("an average of fits with absorbed keys has no effects to predict with")
    rows = RowContext(points.n_rows, points.index, drop=True, threads=fit._spec.threads)
    found = []
    remedy = UNKNOWN_REMEDY if unknown == "raise" else None
    for levels in fit._labels.absorbed:
        own, columns = columns[: len(levels.names)], columns[len(levels.names) :]
        found.append(codes := codes_among(levels, own, ABSORBED_KEY, rows, remedy))
        if remedy and codes.min(initial=0) < 0:
            raise ValueError(
                f"{ABSORBED_KEY} {name_of_key(levels)!r} has a missing value in row "
                f"{codes.argmin()}; {remedy}"
            )
    return tuple(found)
