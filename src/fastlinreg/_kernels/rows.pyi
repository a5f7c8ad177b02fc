from .._core.data import Data
from .._core.typing import Floats, Ints, RowIndex

class Rows:
    def __init__(
        self,
        data: Data,
        drop: bool,
        order: RowIndex | None = None,
        clock: Ints | None = None,
        decay: float = 0.0,
        periods: Ints | RowIndex | None = None,
        n_unsorted: int = 0,
    ) -> None: ...
    def read_features(
        self, problem: int, rows: int | RowIndex, first: int, out: Floats
    ) -> None: ...
