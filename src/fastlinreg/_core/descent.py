"""The options of a descent, after _data/descent.py has checked them."""

from dataclasses import dataclass

from .typing import Floats

DEFAULT_TOL = 1e-10


@dataclass(slots=True, kw_only=True)
class Steps:
    """How to step and when to stop. The docstring of ``gradient_descent`` explains each option."""

    conjugate: bool  # False for the plain method
    max_iter: int
    tol: float
    cost_tol: float | None = None
    rates: tuple[float, ...] | None = None  # None for an automatic rate, or for conjugate steps
    is_sweep: bool = False  # True if the rates came as a list, which adds an axis to the result
    init: Floats | None = None  # (entries, parameters), perhaps a broadcast view
    history: bool = False  # whether to keep the cost after each step
    params_history: bool = False  # whether to keep the parameters after each step too
    history_asked: bool = False  # True if the caller chose ``history``, and False for the default

    @property
    def n_rates(self) -> int:
        return len(self.rates) if self.rates else 1
