"""The prepared call: a short way from small arrays and frames to their ``Fit``.

Reading the options, choosing a route and allocating memory take several times as long as a small
fit itself. Programs that fit in a loop repeat the same *kind* of call: the same options, types and
columns, on new values. So the second call of a kind prepares a *shortcut*, which holds a solver
with all of that done (``_solvers/lanes/one_call.py``), and later calls use it.

A shortcut returns None for anything unusual in the data or in the outcome. The call then goes the
general way, which has every check and every message. Both ways give the same result.
"""

from collections.abc import Callable
from functools import wraps
from types import NoneType
from typing import Any, TypeVar, cast

from numpy import ndarray

from .. import _kernels, _plan
from .._core.data import Data
from .._core.typing import AnyArray
from .._data.arguments import read_data
from .._data.model import spec_for
from .._data.plain import Plain, frame_library, is_plain, read_plain
from .._layouts.rows import RowLayout
from .._layouts.tasks import LONGEST_PIECE
from .._result.fit import Fit
from .._result.warning import warn, warning_of
from .._solvers import routes
from .._spec import OPTIONS, read_spec

Function = TypeVar("Function", bound=Callable[..., Fit])
Shortcut = Callable[[Any, AnyArray, Any], Fit | None]
Kind = tuple[Any, ...]

_MOST_KINDS = 32  # a full cache is cleared, which bounds the memory of its solvers
_shortcuts: dict[Kind, Shortcut | None] = {}  # None for a kind that has come only once
# For a formula that only lists columns, and a frame's labels: its features and its target.
_columns_of: dict[Kind, tuple[list[str], str]] = {}


def quick_when_small(general_way: Function) -> Function:
    """Decorate ``fit``, so that it tries the shortcut for its kind of call first.

    The wrapper is written inline, because each further Python call would show in its time.
    """

    @wraps(general_way)
    def fit(X: Any, y: Any = None, **options: Any) -> Fit:
        if routes.override:
            return general_way(X, y, **options)
        features, targets, weights, others, plain = X, y, None, options, None
        if type(X) is ndarray and type(y) is ndarray:
            across = X.shape[1:]  # the comparison below tells a wide problem from a tall one
            kind: Kind = (X.dtype, y.dtype, across, across > y.shape, _kernels.active)
            if y.ndim != 1:  # then the plan depends on every length
                kind += (X.shape, y.shape)
            if options and type(options.get("weights", 0)) in (ndarray, NoneType):
                others = options.copy()
                weights = others.pop("weights")
        else:
            others = options.copy()
            weights, frame = others.pop("weights", None), others.pop("data", None)
            formula = _formula_key(X, frame) if y is None else None
            columns, target = _columns_of.get(formula, (X, y)) if formula else (X, y)
            if (plain := read_plain(columns, target, weights, frame)) is None:
                return _note_columns(formula, general_way(X, y, **options))
            features, targets, weights = plain[:3]
            kind = (plain.names, formula, len(features) > len(targets), _kernels.active)
            kind += (targets.dtype, *[column.dtype for column in features])
        if weights is not None:
            kind += (weights.dtype, weights.shape == targets.shape)
        if others:
            # The types are included since True == 1, although only one of them may be valid.
            kind += (*others.items(), *map(type, others.values()))
        try:
            shortcut = _shortcuts.get(kind)
        except TypeError:  # an option is an array
            kind, shortcut = (), None
        if shortcut and (result := shortcut(features, targets, weights)) is not None:
            return result
        result = general_way(X, y, **options)
        is_small = targets.size <= LONGEST_PIECE
        if kind and shortcut is None and is_small and others.keys() <= OPTIONS.keys():
            if kind not in _shortcuts and len(_shortcuts) >= _MOST_KINDS:
                _shortcuts.clear()
            is_known = kind in _shortcuts
            _shortcuts[kind] = _prepare(X, y, weights, plain, others, result) if is_known else None
        return result

    return cast(Function, fit)


def _formula_key(text: Any, frame: Any) -> Kind | None:
    """Return the key of ``_columns_of``, or None unless these are a formula and a known frame."""
    library = type(text) is str and frame_library(frame)
    return (text, library.labels(frame)) if library else None


def _note_columns(key: Kind | None, result: Fit) -> Fit:
    """Remember the columns of a formula that only lists columns, and return the fit unchanged."""
    labels = result._labels
    if key and labels.formula.only_names_columns and labels.features and labels.targets:
        if len(_columns_of) >= _MOST_KINDS:
            _columns_of.clear()
        _columns_of[key] = list(map(str, labels.features)), str(labels.targets[0])
    return result


def _never(X: Any, y: AnyArray, weights: Any) -> None:
    """Stand in as the shortcut of a kind of call that cannot have one."""


def _prepare(
    X: Any, y: Any, weights: Any, plain: Plain | None, options: dict[str, Any], like: Fit
) -> Shortcut:
    """Return the shortcut for the kind of a call that has just succeeded, with the result ``like``.

    ``plain`` holds the call's columns if they came from a frame.
    """
    labels, formula, shape = like._labels, like._labels.formula, (plain.y if plain else y).shape
    if not (plain or (is_plain(X) and is_plain(y))):
        return _never
    if plain and formula:
        named = (*(labels.targets or ()), *(labels.features or ()))
        if not (formula.only_names_columns and named == plain.names[1:]):
            return _never
    if weights is not None and not (
        weights.dtype.char in "fd" and weights.shape == shape and len(shape) == 1
    ):
        return _never
    spec = spec_for(formula, read_spec(options))
    data: Data = plain.data() if plain else read_data(X, y, weights, None, spec)[0]
    if not (plan := _plan.one_call(spec, RowLayout(data))):
        return _never
    spec, solver = plan
    state = {name: getattr(like, name) for name in ("_axes", "_terms", "_labels")}
    state |= {"_spec": spec, "_packing": solver.packing}
    solve, is_singular, texts = solver.solve, solver.is_wide, {}

    def shortcut(X: Any, y: AnyArray, weights: Any) -> Fit | None:
        if not (packed := solve(X, y, weights)):
            return None
        result = object.__new__(Fit)
        result.__dict__.update(state, _packed=packed, _n_rows=len(y))
        if is_singular:  # all columns are aliased, so the warning depends only on the rows
            if len(y) not in texts:
                texts[len(y)] = warning_of(result)
            warn(texts[len(y)])
        return result

    return shortcut
