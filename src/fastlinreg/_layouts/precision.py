"""The precision fallback: float64 first, and double-double where its error bound is too large."""

from collections.abc import Callable

import numpy as np

from .._core.typing import Ints
from .._kernels import build_of
from .._kernels.families import LaneKernels
from .job import Spans

# What the kernels say that a unit still needs.
MORE_PRECISION, RESIDUALS = 1, 2
# Under this many products, double-double costs less than the call itself.
FREE_PRODUCTS = 20_000


def most_free_rows(width: int) -> int:
    return 2 * FREE_PRODUCTS // (width * (width + 1)) - 2 * width


def precisions_for(degree: int, width: int, n_rows: int) -> tuple[LaneKernels, ...]:
    """The kernels to try in turn on a call of so many rows."""
    if degree > 1 or n_rows <= most_free_rows(width):
        return (build_of("double_double"),)
    return build_of("float64"), build_of("double_double")


def needing(needs: bytearray, need: int) -> Ints:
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
