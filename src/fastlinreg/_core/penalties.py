"""The options ``ridge``, ``lasso`` and ``cv``, checked and put in a hashable form for the ``Spec``.

A penalty takes one of four forms:

- a float, which applies to every problem;
- a tuple of *candidates*, among which each problem chooses, in the caller's order;
- an ``Each``, with a value for each *entry* (one target of one problem);
- "auto", for a lasso whose candidates are scaled to each entry's data.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .checks import is_number, quoted, read_count
from .typing import Floats

# lasso="auto" tries these fractions of the least value that zeroes every coefficient.
AUTO_STEPS = np.geomspace(1, 1e-3, 100)
DEFAULT_FOLDS = 5  # as in scikit-learn


@dataclass(frozen=True, eq=False)
class Each:
    """A penalty for each problem and target, as ``each`` returns it.

    In the spec of a ``Fit``, ``values`` is None: the values are kept with the estimates instead.
    """

    values: Floats | None = None

    def broadcast(self, shape: tuple[int, ...], name: str) -> Floats:
        """Spread the values to the shape of the fit. ``name`` is the option, for the message."""
        assert self.values is not None
        try:
            return np.broadcast_to(self.values, shape)
        except ValueError:
            raise ValueError(
                f"{name} has each(...) of shape {self.values.shape}, which must broadcast to "
                f"that of the problems and targets, {shape}"
            ) from None


class Paired(tuple[float, ...]):
    """Ridges that pair one to one with a list of lassos, as along the path of an elastic net.

    A plain list of ridges would be combined with every lasso.
    """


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
    """Check the option ``name``, which is "ridge" or "lasso"."""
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
    """Make the error for a list that looks like a penalty for each problem.

    The likely slip is ``ridge=earlier.ridge``, which would make every problem choose among them
    all.
    """
    return ValueError(
        f"{name} must be a number or a flat list of distinct candidates, got {fault}. Each is "
        "tried on every problem: a list is not a penalty for each problem or target. For that, "
        f"pass flr.each({name}); to choose among these, pass np.unique({name})"
    )


def _read_one(value: Any, name: str) -> float:
    if not is_number(value):
        auto = ', or "auto"' * (name == "lasso")
        raise TypeError(f"{name} must be a number or a list of numbers{auto}, got {quoted(value)}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)


def read_cv(value: Any, name: str) -> int | str | None:
    """Check the option ``cv``.

    Returns None for the default, False for no folds, a number of folds, or "labels". The labels
    themselves are read with the data, in ``_data/folds.py``.
    """
    if value is None or value is False:
        return value
    if is_number(value) or isinstance(value, bool | np.bool_):
        return read_count(value, name, least=2)
    first = value[0] if isinstance(value, list) and value else None
    is_splits = isinstance(first, tuple) and any(np.ndim(part) for part in first)
    if is_splits or hasattr(value, "get_n_splits") or hasattr(value, "__next__"):
        raise TypeError(
            f"cv must be a number of folds or a fold's label for each row, got {quoted(value)}; "
            "fastlinreg.sklearn takes scikit-learn's splitters"
        )
    return "labels"


def has_candidates(penalty: Penalty) -> bool:
    """Whether the penalty has several values to choose from."""
    return isinstance(penalty, tuple | str)


def steps_of(penalty: Penalty) -> Floats:
    """Return the candidates as an array.

    For ``each`` and "auto" they are factors, to be multiplied by each entry's own value.
    """
    if isinstance(penalty, str):
        return AUTO_STEPS
    return np.ones(1) if isinstance(penalty, Each) else np.array(penalty, ndmin=1)
