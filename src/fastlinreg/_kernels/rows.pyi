from .._core.data import Data
from .._core.typing import Ints, RowIndex

class Rows:
    def __init__(
        self,
        data: Data,
        drop: bool,
        order: RowIndex | None = None,
        clock: Ints | None = None,
        decay: float = 0.0,
    ) -> None: ...
