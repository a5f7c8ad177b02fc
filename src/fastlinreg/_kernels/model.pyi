from .._core.constraints import Constraints
from .._core.terms import Terms
from .._core.typing import Floats
from .._estimates import Estimates

class Model:
    def __init__(
        self,
        terms: Terms,
        tile: int,
        intercept: bool,
        rounding: Floats,
        ranges: bool = False,
        scale: str | None = None,
        min_rows: float = 1,
        errors: str = "classical",
        decays: bool = False,
        constraints: Constraints | None = None,
    ) -> None: ...

class Output:
    def __init__(
        self, estimates: Estimates, model: Model, ridge: float | Floats, score: Floats | None = None
    ) -> None: ...
    def lags_of(self, entry: int) -> int: ...
