"""A short way from small arrays to their ``Fit``, for a call that has been seen before.

Reading the options, choosing a route and allocating take ten times as long as such a fit. So they
are done once for each kind of call. Anything unusual, in the data or in the outcome, goes the long
way, which has every message.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from numpy import ndarray

from .. import _kernels, _plan
from .._core.terms import terms_of
from .._core.typing import AnyArray
from .._data.arguments import read_data
from .._data.labels import NO_LABELS
from .._layouts.rows import RowLayout
from .._result.axes import ProblemAxes
from .._result.fit import Fit
from .._result.warning import warn, warning_of
from .._spec import OPTIONS, read_spec

Function = TypeVar("Function", bound=Callable[..., Fit])
Shortcut = Callable[[AnyArray, AnyArray, Any], Fit | None]

_MOST_KINDS = 32
_shortcuts: dict[tuple[Any, ...], Shortcut | None] = {}  # None for a kind that has come once


def quick_when_small(long_way: Function) -> Function:
    @wraps(long_way)
    def fit(X: Any, y: Any = None, **options: Any) -> Fit:
        if type(X) is not ndarray or type(y) is not ndarray or y.ndim != 1 or _plan.is_forced():
            return long_way(X, y, **options)
        across = X.shape[1:]
        kind: tuple[Any, ...] = X.dtype, y.dtype, across, across > y.shape, _kernels.active
        weights, others = None, options
        if options:
            if type(options.get("weights")) is ndarray:
                others = options.copy()
                weights = others.pop("weights")
                kind += (weights.dtype, weights.shape == y.shape)
            kind += (*others.items(), *map(type, others.values()))
        try:
            shortcut = _shortcuts.get(kind)
        except TypeError:  # an option is an array
            return long_way(X, y, **options)
        if shortcut and (result := shortcut(X, y, weights)) is not None:
            return result
        result = long_way(X, y, **options)
        if (
            shortcut is None
            and len(y) <= _plan.MAX_ONE_CALL_ROWS
            and others.keys() <= OPTIONS.keys()
        ):
            if kind not in _shortcuts and len(_shortcuts) >= _MOST_KINDS:
                _shortcuts.clear()
            _shortcuts[kind] = _prepare(X, y, weights, others) if kind in _shortcuts else None
        return result

    return cast(Function, fit)


def _prepare(X: AnyArray, y: AnyArray, weights: Any, options: dict[str, Any]) -> Shortcut:
    """For a call that has succeeded."""
    spec = read_spec(options)
    is_plain = X.dtype.kind in "biuf" and y.dtype.kind in "biuf"
    is_plain &= weights is None or (weights.dtype.char in "fd" and weights.shape == y.shape)
    plan = is_plain and _plan.one_call(spec, RowLayout(read_data(X, y, weights, None, spec)[0]))
    if not plan:
        return lambda X, y, weights: None
    spec, solver = plan
    state = {
        "_axes": ProblemAxes((), (), ()),
        "_spec": spec,
        "_terms": terms_of(X.size // len(y), spec.degree),
        "_labels": NO_LABELS,
        "_packing": solver.packing,
    }
    solve, is_singular, texts = solver.solve, solver.exact is None and not spec.ridge, {}

    def shortcut(X: AnyArray, y: AnyArray, weights: Any) -> Fit | None:
        if not (packed := solve(X, y, weights)):
            return None
        result = object.__new__(Fit)
        result.__dict__.update(state, _packed=packed)
        if is_singular:  # in every column, so that only the rows change its words
            if len(y) not in texts:
                texts[len(y)] = warning_of(result)
            warn(texts[len(y)])
        return result

    return shortcut
