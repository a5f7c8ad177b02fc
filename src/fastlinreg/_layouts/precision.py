"""The precision fallback: solve in float64, and again in double-double where that falls short.

The lane kernels fit one small problem in each lane of a SIMD vector. They are compiled in float64
and in double-double, where a number is a pair of floats and has about 32 digits.

The float64 build checks its own error bounds (_kernels/lanes/guards.pxi), and returns a byte for
each unit that says what the unit still needs. A *unit* is one problem with some of its targets
(job.py). Only the units that need more precision are solved again, so one hard problem does not
slow the others.
"""

from collections.abc import Callable

import numpy as np

from .._core.typing import Ints
from .._kernels import build_of
from .._kernels.families import LaneKernels
from .job import Spans

# What the kernels say that a unit still needs.
MORE_PRECISION, RESIDUALS = 1, 2
# Under this many multiplications, double-double takes less time than the Python around it.
FREE_PRODUCTS = 20_000


def most_free_rows(width: int) -> int:
    """Up to how many rows of ``width`` columns float64 would save no time."""
    return 2 * FREE_PRODUCTS // (width * (width + 1)) - 2 * width


def precisions_for(degree: int, width: int, n_rows: int) -> tuple[LaneKernels, ...]:
    """The builds to try in turn on a call of so many rows.

    Polynomials always need double-double.
    """
    if degree > 1 or n_rows <= most_free_rows(width):
        return (build_of("double_double"),)
    return build_of("float64"), build_of("double_double")


def needing(needs: bytearray, need: int) -> Ints:
    """The indexes of the units for which a kernel reported this need."""
    return np.flatnonzero(np.frombuffer(needs, np.uint8) == need)


def with_fallback(
    precisions: tuple[LaneKernels, ...],
    spans: Spans,
    attempt: Callable[[LaneKernels, Spans], bytearray],
) -> None:
    """Give each precision the spans on which the one before fell short."""
    for kernels in precisions:
        needs = attempt(kernels, spans)
        if MORE_PRECISION not in needs:
            return
        spans = spans.take(needing(needs, MORE_PRECISION))
