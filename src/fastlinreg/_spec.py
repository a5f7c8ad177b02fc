"""``Spec``: what to fit, as the checked options of one call.

Each public function passes its arguments to ``read_spec``, and the resulting ``Spec`` goes with the
data down to the solvers and stays in the ``Fit``. A field that carries an ``Option`` is checked,
saved and shown according to that one declaration. The docstring of ``fastlinreg.fit`` says what
each option means.

A *route* is one solver's way through a call (see _plan.py). It lists the *features* that it
supports, which are the names of options and of some combinations of them. A *candidate* is one of
several penalties that a call tries. An *entry* is one target of one problem.

Calls with equal options share one immutable ``Spec``. So what a ``Spec`` caches is computed once,
which matters because a small fit takes only microseconds.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ._core.caching import cached_property
from ._core.checks import is_number, read_choice, read_count, read_flag
from ._core.constraints import (
    Bounds,
    from_stored,
    read_bounds,
    read_total,
    resolve_bounds,
    to_stored,
)
from ._core.descent import Steps
from ._core.penalties import (
    DEFAULT_FOLDS,
    Each,
    Paired,
    Penalty,
    has_candidates,
    read_cv,
    read_penalty,
    steps_of,
)
from ._core.terms import Terms
from ._core.time_units import read_time_unit
from ._core.typing import AnyArray, Floats


class Option(NamedTuple):
    """How a keyword of the public functions is handled."""

    # Takes the value and the keyword's name. Returns the checked value, or raises.
    read: Callable[[Any, str], Any]
    # What ``summary`` says if the value is not the default. The value fills any ``{}``.
    shown: str = ""
    # Whether a file holds the value: "always", "never", or "if given" other than the default.
    saved: str = "if given"
    # Whether a route has to declare that it supports values other than the default.
    routed: bool = True


def _option(default: Any, *handling: Any, **more: Any) -> Any:
    """Declare a field of ``Spec``. The other arguments are those of ``Option``."""
    return field(default=default, metadata={"option": Option(*handling, **more)})


def _one_of(*choices: str | None) -> Callable[[Any, str], Any]:
    return partial(read_choice, choices=choices)


def _read_cov_type(value: Any, name: str) -> Any:
    choices = ("classical", "hc0", "hc1", "hc2", "hc3", "cluster", "hac", "ar1")
    is_known = isinstance(value, str) and value.lower() in choices  # statsmodels uses capitals
    return read_choice(value.lower() if is_known else value, name, choices)


def _read_optional_count(value: Any, name: str, least: int = 1) -> int | None:
    return None if value is None else read_count(value, name, least)


def _read_tuning(value: Any, name: str) -> float | None:
    if value is None:
        return None
    if not is_number(value):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be positive and finite, got {value!r}")
    return float(value)


# With these constants, each robust loss is 95% as efficient as least squares under normal noise.
DEFAULT_TUNINGS = {"huber": 1.345, "bisquare": 4.685}
# A robust fit can pass near half of a few rows, which shrinks its scale and so its errors. With
# fewer rows for each parameter than these, a 5% test would reject 9% to 33% of true nulls.
LEAST_ROWS_FOR_ERRORS = {"huber": 3, "bisquare": 4}


@dataclass(frozen=True)
class Spec:
    """The options of a call, and the facts that follow from them alone."""

    intercept: bool = _option(True, read_flag, "no intercept", "always")
    degree: int = _option(1, read_count, "degree {}", "always")
    time_unit: str | None = _option(None, read_time_unit, "time unit: {}", routed=False)
    loss: str = _option("squared", _one_of("squared", *DEFAULT_TUNINGS), "{} loss")
    tuning: float | None = _option(None, _read_tuning, "tuning {:g}", routed=False)
    ridge: Penalty = _option(0.0, read_penalty, saved="always")
    lasso: Penalty = _option(0.0, read_penalty)
    bounds: Bounds | None = _option(None, read_bounds, "bounded")
    total: float | None = _option(None, read_total, "total {:g}")
    cv: int | str | None = _option(None, read_cv, routed=False)
    path: bool = _option(False, read_flag)
    scale: str | None = _option(None, _one_of(None, "standard", "range", "max"), saved="always")
    missing: str = _option("raise", _one_of("raise", "drop"), saved="always")
    min_rows: int = _option(1, read_count, saved="always")
    cov_type: str = _option("classical", _read_cov_type, saved="always")
    lags: int | None = _option(None, partial(_read_optional_count, least=0), routed=False)
    small_sample: str = _option("min", _one_of("min", "each", "none"), routed=False)
    full_cov: bool = _option(False, read_flag, saved="always")
    singular: str = _option("smallest", _one_of("smallest", "nan"), "NaN where undetermined")
    # A file records the solver that ran, and not the one that was asked for.
    solver: str = _option(
        "auto", _one_of("auto", "normal", "lapack", "descent"), saved="never", routed=False
    )
    threads: int | None = _option(None, _read_optional_count, saved="never", routed=False)
    progress: bool = _option(False, read_flag, saved="never", routed=False)

    # The library sets the remaining fields. A route must declare its support for them too.
    halflife: bool = False  # the weights of a window's rows decay with their age
    absorb: bool = False  # there are absorbed keys; cleared once the rows have been demeaned
    has_categories: bool = False  # a formula encodes levels, which a problem's rows may lack
    origins: bool = False  # the estimates keep a local basis (see ``NeedsOriginsError``)
    steps: Steps | None = field(default=None, compare=False)  # the options of ``gradient_descent``

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields alone, without the cached properties."""
        return Spec, tuple(getattr(self, name) for name in _DEFAULTS)

    def changed(self, **changes: Any) -> "Spec":
        """Return a spec with other values in some fields. The same changes give the same object."""
        key = tuple(changes.items())
        if key not in self._changed:
            self._changed[key] = replace(self, **changes)
        return self._changed[key]

    @cached_property
    def _changed(self) -> dict[tuple[Any, ...], "Spec"]:
        return {}

    @cached_property
    def allocations(self) -> dict[int, Any]:
        """Where ``Estimates.allocate`` remembers its arrays, by the number of features."""
        return {}

    @cached_property
    def drop(self) -> bool:
        """True if rows with missing values are left out, instead of being refused."""
        return self.missing == "drop"

    @cached_property
    def is_constrained(self) -> bool:
        """True with a lasso, bounds or a total, which all need the active-set solver."""
        return bool(self.lasso or self.bounds or self.total is not None)

    @cached_property
    def has_candidates(self) -> bool:
        """True if the call tries several penalties."""
        return has_candidates(self.ridge) or has_candidates(self.lasso)

    @cached_property
    def has_each(self) -> bool:
        """True if a penalty is given for each entry, by ``fastlinreg.each``."""
        return isinstance(self.ridge, Each) or isinstance(self.lasso, Each)

    @cached_property
    def folds(self) -> int | str | None:
        """The number of contiguous folds that judge the candidates.

        It is "labels" if the caller assigns the rows to folds, and None if no folds are used.
        """
        if self.cv is None and self.has_candidates and self.is_constrained:
            return DEFAULT_FOLDS
        return self.cv or None

    @cached_property
    def leaves_one_out(self) -> bool:
        """True if a list of ridges is judged by leave-one-out errors."""
        return self.has_candidates and self.cv is None and not self.is_constrained

    @cached_property
    def n_candidates(self) -> int:
        """The number of (ridge, lasso) pairs that each entry tries."""
        ridges = 1 if isinstance(self.ridge, Paired) else len(steps_of(self.ridge))
        return ridges * len(steps_of(self.lasso))

    @cached_property
    def n_kept(self) -> int:
        """The number of fits that the result holds for each entry: its candidates, or 1."""
        return self.n_candidates if self.path else self.steps.n_rates if self.steps else 1

    def penalties(self, entries: AnyArray) -> Floats:
        """Return the ridges and the lassos of these entries, with shape (2, candidates, entries).

        Among the candidates, the lasso varies fastest. With ``lasso="auto"`` the lassos are
        fractions of the least penalty that zeroes every coefficient, which only a solver can know.
        """
        ridges, lassos = steps_of(self.ridge), steps_of(self.lasso)
        if not isinstance(self.ridge, Paired):
            ridges, lassos = np.repeat(ridges, len(lassos)), np.tile(lassos, len(ridges))
        found = np.empty((2, len(ridges), len(entries)))
        for out, steps, given in zip(
            found, (ridges, lassos), (self.ridge, self.lasso), strict=True
        ):
            values = given.values if isinstance(given, Each) else None
            out[:] = steps[:, None] if values is None else values[entries]
        return found

    def candidates(self) -> list["Spec"]:
        """Split a path of ridges into one spec for each ridge.

        If the path is judged, each ridge stays a list of one value, so that it gets its error.
        """
        ridges = [(ridge,) if self.leaves_one_out else ridge for ridge in self.ridges]
        return [replace(self, ridge=ridge, path=False, cv=None) for ridge in ridges]

    @cached_property
    def depends_on_data(self) -> bool:
        """True if ``bound_to`` must be called before solving."""
        return bool(self.bounds or self.has_each)

    def bound_to(
        self, shape: tuple[int, ...], terms: Terms, features: Sequence[str] | None
    ) -> "Spec":
        """Resolve the options that refer to the data's shape or names.

        ``each`` is broadcast to ``shape`` and flattened, and bounds are put in the order of terms.
        """
        spec = self
        if self.bounds and any(isinstance(end, tuple) for end in self.bounds):
            names = terms.parameter_names(features, self.intercept)[self.intercept :]
            spec = self.changed(bounds=resolve_bounds(self.bounds, names))
        return spec.with_each(lambda each, name: each.broadcast(shape, name).ravel())

    def with_each(self, change: Callable[[Each, str], Floats | None]) -> "Spec":
        """Return a spec in which each ``Each`` holds the values ``change(each, option name)``."""
        if not self.has_each:
            return self
        given = {"ridge": self.ridge, "lasso": self.lasso}
        changes: dict[str, Any] = {
            name: Each(change(one, name)) for name, one in given.items() if isinstance(one, Each)
        }
        return replace(self, **changes)

    @cached_property
    def tests_predictions(self) -> bool:
        """True if a prediction that the data do not determine must be NaN.

        With categories it must, or a level without rows would be predicted as the reference level.
        """
        return self.singular == "nan" or self.has_categories

    @cached_property
    def has_dependent_rows(self) -> bool:
        """True if the standard errors allow for correlation between rows."""
        return self.cov_type == "cluster" or self.follows_time

    @cached_property
    def follows_time(self) -> bool:
        """True if the standard errors depend on the order of the rows in time."""
        return self.cov_type in ("hac", "ar1")

    @cached_property
    def ridges(self) -> tuple[float, ...]:
        """The ridges to try. For ``each``, only the least and the largest of its values."""
        if isinstance(self.ridge, Each) and (values := self.ridge.values) is not None:
            return float(values.min(initial=np.inf)), float(values.max(initial=0))
        return tuple(steps_of(self.ridge).tolist())

    @cached_property
    def largest_ridge(self) -> float:
        return max(self.ridges)

    @cached_property
    def needs_ranges(self) -> bool:
        """True if a solver needs the minimum and maximum of each column, to scale it by."""
        return self.scale in ("range", "max") and bool(self.ridge or self.lasso or self.steps)

    @cached_property
    def features(self) -> frozenset[str]:
        """The names of all that a route must support in order to serve this call."""
        names = {name for name in _ROUTED if getattr(self, name) != _DEFAULTS[name]}
        kinds = {
            "ridge list": self.leaves_one_out,
            "folds": self.folds,
            "each": self.has_each,
            "singular": self.tests_predictions,
            "constrained": self.is_constrained,
            "constrained path": self.is_constrained and self.path,
            "dependent rows": self.has_dependent_rows,
        }
        return frozenset(names | {name for name, applies in kinds.items() if applies})

    def describe(self, feature: str) -> str:
        """Return the words for a feature in an error message, as close to the call as possible."""
        feature = "cov_type" if feature == "dependent rows" else feature
        if feature.startswith("constrained"):
            feature = next(name for name in ("lasso", "bounds", "total") if name in self.features)
        if feature in OPTIONS:
            return f"{feature}={getattr(self, feature)!r:.40}"
        listed = "lasso" if has_candidates(self.lasso) else "ridge"
        return {
            "ridge list": "a list for ridge",
            "folds": "cv" if self.cv else f"cv, which chooses among the values of {listed},",
            "each": "each(...)",
            "sparse": "a sparse X",
        }.get(feature, feature)

    def shown(self) -> list[str]:
        """Return the words that ``summary`` has for the options that are not at their default."""
        return [
            option.shown.format(value)
            for name, option in OPTIONS.items()
            if option.shown and (value := getattr(self, name)) != _DEFAULTS[name]
        ]

    def saved(self) -> dict[str, Any]:
        """Return the options that a file holds, as JSON values. ``restore_spec`` reads them."""
        stored = {name: _EACH for name in OPTIONS if isinstance(getattr(self, name), Each)}
        stored |= {"bounds": to_stored(self.bounds)} if self.bounds else {}
        return {
            name: stored.get(name, getattr(self, name))
            for name, option in OPTIONS.items()
            if option.saved == "always"
            or (option.saved == "if given" and getattr(self, name) != _DEFAULTS[name])
        }


# The features under which a fit has no standard errors.
_WITHOUT_ERRORS = {"constrained", "folds", "path", "each"}
_EACH: Any = "each"  # in a file, this stands for penalties that are stored as an array
_DEFAULTS = {one.name: one.default for one in fields(Spec)}
OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Spec) if f.metadata}
_ROUTED = [name for name in _DEFAULTS if name not in OPTIONS or OPTIONS[name].routed]
_ROUTED.remove("has_categories")  # routes see it as the feature "singular"
_take_options = itemgetter(*OPTIONS)
_RIDGE, _LASSO, _NUMBERS = list(OPTIONS).index("ridge"), list(OPTIONS).index("lasso"), (float, int)


def read_spec(arguments: Mapping[str, Any]) -> Spec:
    """Check the options among a function's arguments, which are usually its ``locals()``.

    Other arguments are ignored, and options that the function lacks keep their defaults.
    """
    try:
        values = _take_options(arguments)
    except KeyError:
        values = _take_options(_DEFAULTS | dict(arguments))
    # A cache must not keep an array of penalties alive, nor confuse (1,) with (True,).
    if type(values[_RIDGE]) in _NUMBERS and type(values[_LASSO]) in _NUMBERS:
        try:
            return _checked_and_cached(*values)
        except TypeError:  # perhaps a value has no hash; the checks say what is wrong with it
            pass
    return _checked(*values)


def restore_spec(saved: Mapping[str, Any]) -> Spec:
    """Build the spec of a loaded fit from what ``Spec.saved`` gave."""
    penalties = {name: Each() for name in ("ridge", "lasso") if saved.get(name) == _EACH}
    return read_spec({**saved, **penalties, "bounds": from_stored(saved.get("bounds"))})


def _checked(*values: Any) -> Spec:
    """Check the values of all options, in the order of ``OPTIONS``: each alone, then together."""
    pairs = zip(OPTIONS.items(), values, strict=True)
    spec = Spec(*(option.read(value, name) for (name, option), value in pairs))
    if spec.tuning is None and spec.loss != "squared":
        spec = replace(spec, tuning=DEFAULT_TUNINGS[spec.loss])
    if spec.tuning is not None and spec.loss == "squared":
        raise ValueError("tuning is for loss='huber' or 'bisquare'; least squares would ignore it")
    if spec.lags is not None and spec.cov_type != "hac":
        raise ValueError(f"lags is for cov_type='hac'; {spec.describe('cov_type')} would ignore it")
    if spec.small_sample != "min" and spec.cov_type not in ("cluster", "hac"):
        raise ValueError(
            "small_sample is for cov_type='cluster' or 'hac'; "
            f"{spec.describe('cov_type')} would ignore it"
        )
    if (spec.path or spec.cv) and not spec.has_candidates:
        option = "path=True" if spec.path else "cv"
        raise ValueError(f'{option} needs candidates: a list for ridge or lasso, or lasso="auto"')
    if spec.cv is False and not spec.path:
        raise ValueError("cv=False leaves no way to choose a penalty; it is for path=True")
    if spec.cov_type != "classical" and (named := spec.features & _WITHOUT_ERRORS):
        raise ValueError(
            f"{spec.describe(min(named))} is for fits that have no standard errors, and would "
            f"ignore {spec.describe('cov_type')}; leave one of them out"
        )
    return spec


_checked_and_cached = lru_cache(maxsize=128, typed=True)(_checked)
