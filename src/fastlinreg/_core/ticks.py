"""Dates and durations, which are whole ticks, as numbers in another unit."""

from typing import NamedTuple

import numpy as np

from .typing import AnyArray, Floats

ROUNDING = 2.0**-106  # of a count that is read in double-double


class Rate(NamedTuple):
    """A tick is ``units / ticks`` of the unit. rows.pyx rounds each step just as this does."""

    units: float
    ticks: float

    def convert(self, times: AnyArray) -> Floats:
        """The times in the unit, to within a few roundings; NaN for NaT."""
        return np.where(np.isnat(times), np.nan, times.view(np.int64) * self.units / self.ticks)

    def remainder(self, times: AnyArray, low: Floats) -> Floats:
        """What ``convert`` rounds away, given what float64 rounds away from the ticks."""
        product, error = _two_product(times.view(np.int64).astype(np.float64), self.units)
        back, back_error = _two_product(product / self.ticks, self.ticks)
        return (((product - back) - back_error) + error + low * self.units) / self.ticks


def _two_product(a: Floats, b: float) -> tuple[Floats, Floats]:
    """Dekker's TwoProduct: a * b rounded, and the error of that."""
    a_high, b_high = (x * (2.0**27 + 1) - (x * (2.0**27 + 1) - x) for x in (a, np.float64(b)))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
