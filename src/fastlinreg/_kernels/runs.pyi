"""The types of ``runs.pyx``: the planning of rolling windows."""

from .._core.typing import AnyArray, Ints, RowIndex
from .rows import Rows

class Runs:
    count: int
    reach: int
    step_starts: RowIndex | None
    def __init__(
        self,
        rows: Rows,
        offsets: Ints,
        rows_in_window: int | None,
        span: int | AnyArray | None,
        lag: int,
        reach: int,
    ) -> None: ...
    def cores(self) -> Ints: ...
