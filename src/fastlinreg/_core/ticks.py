"""Converting dates and durations to numbers in the caller's unit, in double-double precision.

NumPy stores a time as a 64-bit count of *ticks*, such as nanoseconds. Counted in years as one
float64, it would keep only about 0.2 microseconds. So a time is read as two floats: the rounded
value, and the remainder that rounding lost. The kernels do the same in ``rows.pyx``, with the same
roundings, so that both give the same bits.
"""

from typing import NamedTuple

import numpy as np

from .typing import AnyArray, Floats

ROUNDING = 2.0**-106  # of a count that is read in double-double
_SPLITTER = 2.0**27 + 1  # splits a float64 into two halves, whose products are exact


class Rate(NamedTuple):
    """The length of a tick, as the fraction ``units / ticks`` of the caller's unit."""

    units: float
    ticks: float

    def convert(self, times: AnyArray) -> Floats:
        """The times in the unit, to within a few roundings; NaN for NaT."""
        return np.where(np.isnat(times), np.nan, times.view(np.int64) * self.units / self.ticks)

    def remainder(self, times: AnyArray, low: Floats) -> Floats:
        """The exact times in the unit, less the result of ``convert``.

        ``low`` is what each count of ticks loses when it is rounded to float64.
        """
        product, error = _two_product(times.view(np.int64).astype(np.float64), self.units)
        back, back_error = _two_product(product / self.ticks, self.ticks)
        return (((product - back) - back_error) + error + low * self.units) / self.ticks


def _two_product(a: Floats, b: float) -> tuple[Floats, Floats]:
    """Return the rounded product a * b and its rounding error.

    The method is from Dekker (1971), "A floating-point technique for extending the available
    precision".
    """
    a_high, b_high = (x * _SPLITTER - (x * _SPLITTER - x) for x in (a, np.float64(b)))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
