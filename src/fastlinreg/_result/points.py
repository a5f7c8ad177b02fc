"""``Points``: the new rows at which a fit is evaluated, once they have been checked against it.

new_data.py makes them from the arguments of ``predict``, and prediction.py evaluates them.
"""

from dataclasses import dataclass
from typing import Any

from .._core.data import Operand
from .._core.typing import Flags, Ints, RowIndex


@dataclass(slots=True)
class Points:
    """The features of new rows, and all that says which of the fit's problems each row meets."""

    design: Operand  # the features, before any polynomial expansion
    n_rows: int
    stacked: bool = False  # True if the design has batch axes of its own: a design for each problem
    batch_shape: tuple[int, ...] = ()  # the batch axes of the predictions
    index: Any = None  # the pandas index of the rows, with which y and weights must agree
    owners: Ints | None = None  # for a fit by group: the group of each row, or -1 if it is unknown
    levels: tuple[RowIndex, ...] = ()  # for each absorbed key: the level of each row, or -1
    absent: Flags | None = None  # the rows with a missing value that the design does not show
    # Where y can be found by name: the caller's frame, or a formula's ``Encoder`` of that frame.
    source: Any = None
    # The ``Record``, if one row came as a dict, series or named tuple. It may hold y and weights.
    record: Any = None
