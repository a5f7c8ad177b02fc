"""Checks of the keyword options."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._core.options import Options

SCALES = (None, "standard", "range", "max")
COV_TYPES = ("classical", "hc0", "hc1", "hc2", "hc3")


def read_options(
    *,
    intercept: Any = True,
    ridge: Any = 0.0,
    scale: Any = None,
    degree: Any = 1,
    missing: Any = "raise",
    min_rows: Any = 1,
    cov_type: Any = "classical",
    full_cov: Any = False,
    threads: Any = None,
    progress: Any = False,
) -> Options:
    """Check the options. Defaults are tested in line: a small fit has microseconds in all."""
    if type(missing) is not str or missing != "raise":
        read_choice(missing, "missing", ("raise", "drop"))
    if type(cov_type) is not str or cov_type != "classical":
        if isinstance(cov_type, str) and cov_type.lower() in COV_TYPES:
            cov_type = cov_type.lower()  # statsmodels spells these in capitals
        read_choice(cov_type, "cov_type", COV_TYPES)
    return Options(
        intercept is True or read_flag(intercept, "intercept"),
        ridge if type(ridge) is float and ridge == 0.0 else _read_ridge(ridge),
        None if scale is None else read_choice(scale, "scale", SCALES),
        1 if type(degree) is int and degree == 1 else read_count(degree, "degree"),
        missing == "drop",
        1 if type(min_rows) is int and min_rows == 1 else read_count(min_rows, "min_rows"),
        cov_type,
        full_cov is not False and read_flag(full_cov, "full_cov"),
        None if threads is None else read_count(threads, "threads"),
        progress is not False and read_flag(progress, "progress"),
    )


def read_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def read_choice(value: Any, name: str, choices: tuple[str | None, ...]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        *first, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(first)} or {last}, got {value!r}")
    return value


def is_number(value: Any) -> bool:
    """Whether this is a real scalar. Python counts booleans as such, and NumPy its spans."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def read_count(value: Any, name: str, least: int = 1) -> int:
    if not (is_number(value) and isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer of at least {least}, got {value!r}")
    count = int(value)
    if count < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {count}")
    if count >= 2**62:
        raise ValueError(f"{name} must be below 2**62, got {count}")
    return count


def _read_ridge(ridge: Any) -> float | tuple[float, ...]:
    if isinstance(ridge, str | bytes) or not hasattr(ridge, "__len__"):
        return _read_penalty(ridge)
    candidates = np.asarray(ridge, dtype=object)
    if candidates.ndim == 0:
        return _read_penalty(candidates.item())
    if not candidates.size:
        raise ValueError("ridge must be a number or a flat list of at least one, got an empty one")
    if candidates.ndim > 1:
        raise _not_candidates(f"shape {candidates.shape}")
    penalties = tuple(map(_read_penalty, candidates))
    if (distinct := len(set(penalties))) < len(penalties):
        raise _not_candidates(f"repeats ({distinct:,} distinct among {len(penalties):,})")
    return penalties


def _not_candidates(fault: str) -> ValueError:
    """The likely slip is ``ridge=earlier.ridge``, which would choose afresh among all of them."""
    return ValueError(
        f"ridge must be a number or a flat list of distinct candidates, got {fault}. Each is "
        "tried on every problem: a list is not a penalty for each problem or target. For that, "
        "fit those that share a penalty together; to choose among these, pass np.unique(ridge)"
    )


def _read_penalty(value: Any) -> float:
    if not is_number(value):
        raise TypeError(f"ridge must be a number or a list of numbers, got {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"ridge must be finite and not negative, got {value}")
    return float(value)
