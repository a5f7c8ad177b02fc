"""The options of a descent, once checked."""

from dataclasses import dataclass

from .typing import Floats

DEFAULT_TOL = 1e-10


@dataclass(slots=True)
class Steps:
    rates: tuple[float, ...] | None  # None: automatic, or none needed
    is_sweep: bool  # the rates came as a list
    conjugate: bool
    max_iter: int
    tol: float
    cost_tol: float | None
    init: Floats | None  # (entries, parameters), perhaps a broadcast view
    history: bool
    history_asked: bool  # it is the caller's choice, not the default

    @property
    def n_rates(self) -> int:
        return len(self.rates) if self.rates else 1
