"""The options ``bounds`` and ``total``, from what the caller wrote to what the solvers take.

``read_bounds`` checks the spelling before any data is seen, and gives a hashable pair of *ends*,
(lower, upper). An end is one number for all terms, a tuple with a number for each term, or
``ByName``. A missing bound becomes an infinity. Once the terms are known, ``resolve_bounds``
matches names and lengths, and ``constraints_of`` checks that the total is within reach.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .checks import is_number, quoted
from .data import EPS


class ByName(tuple[tuple[str, float], ...]):
    """An end given as (name, bound) pairs. Terms that it does not name are unbounded."""


class _Stored(list[Any]):
    """The two ends as a file holds them, which are known to be [lower, upper]."""


Bound: TypeAlias = float | tuple[float, ...] | ByName
Bounds: TypeAlias = tuple[Bound, Bound]
UNBOUNDED = (-math.inf, math.inf)


class Constraints(NamedTuple):
    """The bounds of each term and the total, as the solvers take them. They can be satisfied."""

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    total: float | None


def read_bounds(value: Any, name: str) -> Bounds | None:
    """Check the option ``bounds``. Returns (lower, upper), or None if nothing is bounded."""
    if value is None:
        return None
    is_scipy = hasattr(value, "lb") and hasattr(value, "ub")
    if is_scipy:
        value = tuple(np.squeeze(end) for end in (value.lb, value.ub))
    is_pair = isinstance(value, tuple | list | np.ndarray) and len(value) == 2
    if not is_pair or (not is_scipy and _may_be_pairs_by_feature(value)):
        raise ValueError(
            "bounds must be one tuple (lower, upper), and not a pair for each feature; got "
            f"{quoted(value)}. Write bounds=(0, 1) for the same limits on every feature, or "
            "bounds=scipy.optimize.Bounds(lb=[...], ub=[...]) with a value for each"
        )
    lower, upper = map(_read_end, value, UNBOUNDED)
    if isinstance(lower, float) and isinstance(upper, float):
        _refuse_crossed(lower, upper, "")
    return None if (lower, upper) == UNBOUNDED else (lower, upper)


def _may_be_pairs_by_feature(value: Any) -> bool:
    """Whether two items could be the (lower, upper) of two features, as SciPy's minimize has it.

    Such a value is also a valid (lowers, uppers), and would be misread in silence.
    """
    if isinstance(value, list) and all(type(item) is tuple for item in value):
        return True
    is_table = all(
        isinstance(item, tuple | list | np.ndarray) and np.shape(item) == (2,) for item in value
    )
    if isinstance(value, _Stored) or not is_table:
        return False
    table = np.array(list(value), dtype=object)
    if not all(one is None or is_number(one) for one in table.flat):
        return False
    lower, upper = np.where(np.equal(table, np.array(None)), UNBOUNDED, table).T
    if (lower > upper).any() or (lower == upper).all():
        return False
    # A tuple of lists or arrays is our own spelling. It is suspect only if it pins a coefficient.
    is_ours = isinstance(value, tuple) and not any(isinstance(item, tuple) for item in value)
    return not is_ours or any(a == b and a is not None for a, b in table.T)


def _read_end(end: Any, unbounded: float) -> Bound:
    """Check the lower or the upper end. ``unbounded`` is the infinity that None stands for."""
    labels = getattr(getattr(end, "index", None), "dtype", None)  # a pandas Series has these
    if isinstance(end, Mapping) or (labels is not None and labels.kind not in "iu"):
        return ByName((str(key), _read_one(one, unbounded)) for key, one in end.items())
    values = np.asarray(end, dtype=object)
    if values.ndim > 1:
        raise ValueError(
            f"bounds are the same in every problem: a number, or one for each term; "
            f"got shape {values.shape}"
        )
    if values.ndim == 0:
        return _read_one(values.item(), unbounded)
    return tuple(_read_one(one, unbounded) for one in values)


def _read_one(value: Any, unbounded: float) -> float:
    """Check a single bound."""
    if value is None:
        return unbounded
    if not is_number(value):
        raise TypeError(f"bounds must hold numbers or None, got {quoted(value)}")
    if math.isnan(value) or value == -unbounded:
        side = "a lower" if unbounded < 0 else "an upper"
        raise ValueError(f"bounds has {side} bound of {value}; None means that there is none")
    return float(value) + 0.0  # adding 0.0 turns -0.0 into 0.0


def read_total(value: Any, name: str) -> float | None:
    """Check the option ``total``."""
    if value is None:
        return None
    if not is_number(value):
        raise TypeError(f"total must be a number, got {quoted(value)}")
    if not math.isfinite(value):
        raise ValueError(f"total must be finite, got {value}")
    return float(value)


def _refuse_crossed(lower: float, upper: float, whose: str) -> None:
    if lower > upper:
        raise ValueError(f"bounds has a lower bound of {lower} above the upper, {upper}{whose}")


def resolve_bounds(bounds: Bounds, names: Sequence[str]) -> Bounds:
    """Check the bounds against the terms' names, and replace any ``ByName`` by a tuple."""
    ends = []
    for end, unbounded in zip(bounds, UNBOUNDED, strict=True):
        if isinstance(end, ByName):
            given = dict(end)
            if unknown := given.keys() - set(names):
                raise ValueError(
                    f"bounds names {quoted(min(unknown))}, which is not among {quoted(names)}"
                )
            end = tuple(given.get(name, unbounded) for name in names)
        if isinstance(end, tuple) and len(end) != len(names):
            raise ValueError(
                f"bounds has {len(end)} values, but coef has {len(names)}; the intercept is free"
            )
        ends.append(end)
    lower, upper = (np.broadcast_to(end, len(names)) for end in ends)
    for at in np.flatnonzero(lower > upper).tolist():
        _refuse_crossed(lower[at], upper[at], f", for {quoted(names[at])}")
    return ends[0], ends[1]


@lru_cache(maxsize=64)
def constraints_of(bounds: Bounds | None, total: float | None, n_terms: int) -> Constraints:
    """Spread resolved bounds over the terms, and refuse a total that they cannot reach."""
    lower, upper = (tuple(np.broadcast_to(end, n_terms).tolist()) for end in bounds or UNBOUNDED)
    if total is None:
        return Constraints(lower, upper, None)
    with np.errstate(over="ignore"):
        (least, most), sizes = np.sum([lower, upper], axis=1), np.abs([lower, upper]).sum(axis=1)
    for end, size in zip((lower, upper), sizes, strict=True):
        # Bounds that sum to the total up to rounding, as 49 of 1/49 do to 1, pin every coefficient.
        if size < math.inf and abs(math.fsum(end) - total) <= 2 * EPS * size:
            return Constraints(end, end, None)
    if not least < total < most:
        raise ValueError(
            f"total={total:g} is out of reach: within their bounds, the {n_terms} coefficients sum "
            f"to between {least:g} and {most:g}"
        )
    return Constraints(lower, upper, total)


def to_stored(bounds: Bounds) -> list[Any]:
    """Convert resolved bounds for JSON, which has no infinity: those become None."""
    return [np.where(np.isinf(end), np.array(None), end).tolist() for end in map(np.array, bounds)]


def from_stored(stored: Any) -> Any:
    """Mark what ``to_stored`` wrote, so that ``read_bounds`` does not question its spelling."""
    return _Stored(stored) if isinstance(stored, list) else stored
