"""The precision fallback: try float64, and redo in double-double what that cannot vouch for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.typing import Ints
from .._kernels import build_of
from .job import Spans

# What the kernels say that a unit still needs.
DOUBLED_PRECISION, RESIDUALS = 1, 2
# Under this many products, doubled precision costs less than the call itself.
FREE_PRODUCTS = 20_000


def rungs(degree: int, width: int, n_rows: int) -> tuple[Any, ...]:
    """The kernels to try in turn on a call of so many rows."""
    if degree > 1 or (n_rows + 2 * width) * width * (width + 1) <= 2 * FREE_PRODUCTS:
        return (build_of("doubled"),)
    return build_of("plain"), build_of("doubled")


def needing(needs: bytearray, need: int) -> Ints:
    return np.flatnonzero(np.frombuffer(needs, np.uint8) == need)


def climb(
    ladder: tuple[Any, ...], spans: Spans, attempt: Callable[[Any, Spans], bytearray]
) -> None:
    """Give each rung the spans on which the one below fell short."""
    for kernels in ladder:
        needs = attempt(kernels, spans)
        if DOUBLED_PRECISION not in needs:
            return
        spans = spans.take(needing(needs, DOUBLED_PRECISION))
