"""What to fit. The fields of ``Spec`` are the one table that checks, saves and shows options."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ._core.checks import is_number, read_choice, read_count, read_flag
from ._core.descent import Steps


class Option(NamedTuple):
    """How a keyword of the public functions is handled."""

    read: Callable[[Any, str], Any]  # takes the value and the name; raises, or returns it checked
    shown: str = ""  # the words of ``summary``, where it is not the default
    saved: str = "if given"  # or "always", or "never"
    routed: bool = True  # a route must declare that it supports anything but the default


def _option(default: Any, *handling: Any, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(*handling, **more)})


def _one_of(*choices: str | None) -> Callable[[Any, str], Any]:
    return partial(read_choice, choices=choices)


def _read_cov_type(value: Any, name: str) -> Any:
    choices = ("classical", "hc0", "hc1", "hc2", "hc3", "cluster", "hac")
    is_known = isinstance(value, str) and value.lower() in choices  # statsmodels uses capitals
    return read_choice(value.lower() if is_known else value, name, choices)


def _read_lags(value: Any, name: str) -> int | None:
    return None if value is None else read_count(value, name, least=0)


def _read_threads(value: Any, name: str) -> int | None:
    return None if value is None else read_count(value, name)


def _read_ridge(ridge: Any, _name: str) -> float | tuple[float, ...]:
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


@dataclass(frozen=True)
class Spec:
    intercept: bool = _option(True, read_flag, "no intercept", "always")
    degree: int = _option(1, read_count, "degree {}", "always")
    # A tuple holds candidates, in the caller's order.
    ridge: float | tuple[float, ...] = _option(0.0, _read_ridge, saved="always")
    scale: str | None = _option(None, _one_of(None, "standard", "range", "max"), saved="always")
    missing: str = _option("raise", _one_of("raise", "drop"), saved="always")
    min_rows: int = _option(1, read_count, saved="always")
    cov_type: str = _option("classical", _read_cov_type, saved="always")
    lags: int | None = _option(None, _read_lags, routed=False)
    small_sample: str = _option("min", _one_of("min", "each", "none"), routed=False)
    full_cov: bool = _option(False, read_flag, saved="always")
    singular: str = _option("smallest", _one_of("smallest", "nan"), "NaN where undetermined")
    # A file holds the solver that ran, beside its options.
    solver: str = _option(
        "auto", _one_of("auto", "normal", "lapack", "descent"), saved="never", routed=False
    )
    threads: int | None = _option(None, _read_threads, saved="never", routed=False)
    progress: bool = _option(False, read_flag, saved="never", routed=False)

    # These are set by the library. Routes must declare them too.
    halflife: bool = False  # weights decay
    origins: bool = False  # the estimates keep a local basis (see NeedsOriginsError)
    steps: Steps | None = field(default=None, compare=False)  # those of gradient_descent

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, tuple(getattr(self, name) for name in _DEFAULTS)

    def changed(self, **changes: Any) -> "Spec":
        """As ``dataclasses.replace``, but remembered: a small fit has microseconds in all."""
        key = tuple(changes.items())
        if key not in self._changed:
            self._changed[key] = replace(self, **changes)
        return self._changed[key]

    @cached_property
    def _changed(self) -> dict[tuple[Any, ...], "Spec"]:
        return {}

    @cached_property
    def plans(self) -> dict[int, Any]:
        """Where the plan remembers what it chose for small problems."""
        return {}

    @cached_property
    def drop(self) -> bool:
        return self.missing == "drop"

    @cached_property
    def chooses_ridge(self) -> bool:
        return isinstance(self.ridge, tuple)

    @cached_property
    def has_dependent_rows(self) -> bool:
        return self.cov_type in ("cluster", "hac")

    @cached_property
    def ridges(self) -> tuple[float, ...]:
        """The candidates, or the one penalty."""
        return self.ridge if isinstance(self.ridge, tuple) else (self.ridge,)

    @cached_property
    def largest_ridge(self) -> float:
        return max(self.ridges)

    @cached_property
    def needs_ranges(self) -> bool:
        return self.scale in ("range", "max") and bool(self.ridge or self.steps)

    @cached_property
    def features(self) -> frozenset[str]:
        """What a route must support: every routed field that differs from its default."""
        names = {name for name in _ROUTED if getattr(self, name) != _DEFAULTS[name]}
        kinds = {"ridge list": self.chooses_ridge, "dependent rows": self.has_dependent_rows}
        return frozenset(names | {name for name, applies in kinds.items() if applies})

    def describe(self, feature: str) -> str:
        """A feature as the caller wrote it."""
        feature = "cov_type" if feature == "dependent rows" else feature
        if feature in OPTIONS:
            return f"{feature}={getattr(self, feature)!r}"
        return "a list for ridge" if feature == "ridge list" else feature

    def shown(self) -> list[str]:
        """The options in words, for ``summary``."""
        return [
            option.shown.format(value)
            for name, option in OPTIONS.items()
            if option.shown and (value := getattr(self, name)) != _DEFAULTS[name]
        ]

    def saved(self) -> dict[str, Any]:
        """The options that a file holds. ``read_spec`` takes them back."""
        return {
            name: getattr(self, name)
            for name, option in OPTIONS.items()
            if option.saved == "always"
            or (option.saved == "if given" and getattr(self, name) != _DEFAULTS[name])
        }


_DEFAULTS = {one.name: one.default for one in fields(Spec)}
OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Spec) if f.metadata}
_ROUTED = [name for name in _DEFAULTS if name not in OPTIONS or OPTIONS[name].routed]
_take_options = itemgetter(*OPTIONS)


def read_spec(arguments: Mapping[str, Any]) -> Spec:
    """Check the options among a function's arguments. Those that it lacks keep their defaults."""
    try:
        values = _take_options(arguments)
    except KeyError:
        values = _take_options(_DEFAULTS | dict(arguments))
    if type(arguments.get("ridge", 0.0)) in (float, int):
        try:
            return _checked_once(*values)
        except TypeError:  # perhaps a value has no hash; the checks say what is wrong with it
            pass
    return _checked(*values)


def _checked(*values: Any) -> Spec:
    pairs = zip(OPTIONS.items(), values, strict=True)
    spec = Spec(*(option.read(value, name) for (name, option), value in pairs))
    if spec.lags is not None and spec.cov_type != "hac":
        raise ValueError(f"lags is for cov_type='hac'; {spec.describe('cov_type')} would ignore it")
    if spec.small_sample != "min" and not spec.has_dependent_rows:
        raise ValueError(
            "small_sample is for cov_type='cluster' or 'hac'; "
            f"{spec.describe('cov_type')} would ignore it"
        )
    return spec


_checked_once = lru_cache(maxsize=128, typed=True)(_checked)
