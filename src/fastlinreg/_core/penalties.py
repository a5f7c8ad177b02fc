"""The forms of ``ridge``, ``lasso`` and ``cv``."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .checks import is_number, read_count
from .typing import Floats

# lasso="auto" tries these shares of the least value that zeroes every coefficient.
AUTO_STEPS = np.geomspace(1, 1e-3, 100)
DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Each:
    """What ``each`` returns. A ``Fit`` keeps the values with its estimates, and none here."""

    values: Floats | None = None

    def broadcast(self, shape: tuple[int, ...], name: str) -> Floats:
        assert self.values is not None
        try:
            return np.broadcast_to(self.values, shape)
        except ValueError:
            raise ValueError(
                f"{name} has each(...) of shape {self.values.shape}, which must broadcast to "
                f"that of the problems and targets, {shape}"
            ) from None


class Paired(tuple[float, ...]):
    """Ridges that go one to one with a list of lassos, where a list would go with them all."""


# A tuple holds candidates, in the caller's order. Only a lasso can be "auto".
Penalty: TypeAlias = float | tuple[float, ...] | Each | str


def each(values: Any) -> Each:
    """Give each problem and target its own ``ridge`` or ``lasso``, where a list gives candidates.

    Parameters
    ----------
    values : array-like
        Broadcast to ``Fit.shape``. For groups, in the order of ``Fit.keys``, which are sorted.

    Raises
    ------
    ValueError, TypeError
        For a value that is negative, not finite or not a number.

    Examples
    --------
    >>> flr.fit([1, 2, 3], [[2, 2], [4, 4], [6, 6]], ridge=each([0, 2])).coef
    array([[2.],
           [1.]])
    """
    array = np.ma.asarray(values)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"each takes numbers, got values of type {array.dtype}")
    floats = np.array(np.ma.filled(array.astype(np.float64), np.nan))
    if len(bad := floats[~((floats >= 0) & (floats < np.inf))]):
        raise ValueError(f"each penalty must be finite and not negative, got {bad[0]}")
    return Each(floats)


def read_penalty(value: Any, name: str) -> Penalty:
    if isinstance(value, Each | Paired):
        return value
    if name == "lasso" and isinstance(value, str) and value == "auto":
        return value
    if isinstance(value, str | bytes) or not hasattr(value, "__len__"):
        return _read_one(value, name)
    candidates = np.asarray(value, dtype=object)
    if candidates.ndim == 0:
        return _read_one(candidates.item(), name)
    if not candidates.size:
        raise ValueError(
            f"{name} must be a number or a flat list of at least one, got an empty one"
        )
    if candidates.ndim > 1:
        raise _not_candidates(name, f"shape {candidates.shape}")
    penalties = tuple(_read_one(one, name) for one in candidates)
    if (distinct := len(set(penalties))) < len(penalties):
        raise _not_candidates(name, f"repeats ({distinct:,} distinct among {len(penalties):,})")
    return penalties


def _not_candidates(name: str, fault: str) -> ValueError:
    """The likely slip is ``ridge=earlier.ridge``, which would choose afresh among all of them."""
    return ValueError(
        f"{name} must be a number or a flat list of distinct candidates, got {fault}. Each is "
        "tried on every problem: a list is not a penalty for each problem or target. For that, "
        f"pass flr.each({name}); to choose among these, pass np.unique({name})"
    )


def _read_one(value: Any, name: str) -> float:
    if not is_number(value):
        auto = ', or "auto"' * (name == "lasso")
        raise TypeError(f"{name} must be a number or a list of numbers{auto}, got {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)


def read_cv(value: Any, name: str) -> int | str | None:
    """A number of folds, False for none, or "labels", which are read with the data."""
    if value is None or value is False:
        return value
    if is_number(value) or isinstance(value, bool | np.bool_):
        return read_count(value, name, least=2)
    first = value[0] if isinstance(value, list) and value else None
    is_splits = isinstance(first, tuple) and any(np.ndim(part) for part in first)
    if is_splits or hasattr(value, "get_n_splits") or hasattr(value, "__next__"):
        raise TypeError(
            f"cv must be a number of folds or a fold's label for each row, got {value!r:.60}; "
            "fastlinreg.sklearn takes scikit-learn's splitters"
        )
    return "labels"


def has_candidates(penalty: Penalty) -> bool:
    return isinstance(penalty, tuple | str)


def steps_of(penalty: Penalty) -> Floats:
    """The candidates; for ``each`` and "auto", as multiples of a value for each entry."""
    if isinstance(penalty, str):
        return AUTO_STEPS
    return np.ones(1) if isinstance(penalty, Each) else np.array(penalty, ndmin=1)
