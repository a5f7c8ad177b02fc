"""The rows at which a fit is evaluated."""

from dataclasses import dataclass
from typing import Any

from .._core.data import Operand
from .._core.typing import Flags, Ints, RowIndex


@dataclass(slots=True)
class Points:
    """Where to evaluate a fit, checked against it."""

    design: Operand
    stacked: bool  # whether the design has batch axes of its own
    batch_shape: tuple[int, ...]  # that of the output
    n_rows: int
    owners: Ints | None  # the group of each row, or -1
    index: Any  # the pandas index of the rows
    levels: tuple[RowIndex, ...] = ()  # of each absorbed key, or -1
    absent: Flags | None = None  # rows that are missing, though the design does not show it
    # Where else to look for y by name: a frame, or a formula's encoder of one.
    source: Any = None
