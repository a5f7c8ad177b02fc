"""The functions that a formula's Python code can call without defining them.

Most are formulaic's own. A *stateful* transform, such as ``center`` or ``bs``, takes a dict as
``_state``. Its first call fills that dict with what it learns, such as a mean or knots, and later
calls reuse it. This module wraps the ones that mishandle missing values, replaces ``C``,
and adds ``i``.

A name in a formula may also mean one of the caller's variables, which this module looks up.
"""

import math
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

SPLINES = ("bs", "cr", "cs", "cc")
STANDARDISERS = ("center", "scale", "standardize")


class Category(NamedTuple):
    """The result of ``C`` or ``i``: the values as they came, and how to encode them."""

    values: Any
    metadata: Any  # formulaic's, which holds the contrasts
    levels: list[Any] | None  # those of ``levels=``
    references: list[Any] | None = None  # only from ``i(...)``: the levels that get no column


def _category(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Category:
    from formulaic.transforms import C

    levels = None if levels is None else list(levels)
    if contrasts is None and not options:
        return Category(data, default_contrasts(), levels)
    return Category(data, C(None, contrasts, **options).__formulaic_metadata__, levels)


@cache
def default_contrasts() -> Any:
    """Return formulaic's metadata for treatment contrasts against the first level."""
    from formulaic.transforms import C

    return C(None).__formulaic_metadata__


def _indicators(data: Any, *, ref: Any = None) -> Category:
    """``i()``, once the parser has taken out its multiplier (see indicators.py)."""
    references = [] if ref is None else list(ref) if isinstance(ref, list | tuple) else [ref]
    return _category(data, spans_intercept=ref is None)._replace(references=references)


def _standardiser(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Make a transform learn from finite values only. One NaN would spoil its mean."""

    def apply(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        values = np.asarray(data, np.float64)
        if not _state:
            finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
            if not finite.any():
                raise ValueError("there are no values to learn it from")
            if not finite.all():
                transform(values[finite], *arguments, _state=_state, **options)
        return transform(values, *arguments, _state=_state, **options)

    return apply


def _spline(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Make a spline's basis NaN wherever it is undefined, and tell whether it spans the constant.

    formulaic gives zeros for such rows at degree 0, and lets them spoil a centring constraint.
    """
    from inspect import signature

    from formulaic import FactorValues

    parameters = signature(transform)

    def apply(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        x = np.asarray(data, np.float64).ravel()
        given = parameters.bind(x, *arguments, **options).arguments | _state
        defined = np.isfinite(x)
        if given.get("extrapolation") == "na":
            lower, upper = given.get("lower_bound"), given.get("upper_bound")
            defined &= (lower is None or x >= lower) & (upper is None or x <= upper)
        basis = transform(x[defined], *arguments, _state=_state, **options)
        columns = {field: np.full(len(x), np.nan) for field in basis}
        for field, column in columns.items():
            column[defined] = basis[field]
        # Without constraints, the columns of a cubic regression spline sum to 1. Its first column
        # is then dropped beside an intercept, as a category's first level is.
        is_free = "constraints" in _state and _state["constraints"] is None
        spans = basis.__formulaic_metadata__.spans_intercept or (
            is_free and given.get("extrapolation") != "zero"
        )
        return FactorValues(
            columns, kind="numerical", spans_intercept=spans, drop_field=next(iter(basis), None)
        )

    return apply


@cache
def transforms() -> dict[str, Any]:
    """Return the built-in names of a formula's Python code, with their values."""
    from formulaic.transforms import TRANSFORMS, stateful_transform

    known: dict[str, Any] = dict(TRANSFORMS)
    for names, wrap in (STANDARDISERS, _standardiser), (SPLINES, _spline):
        known |= {name: stateful_transform(wrap(known[name])) for name in names}
    # formulaic's exp10 computes x**10.
    own: dict[str, Any] = {"C": _category, "i": _indicators, "exp10": lambda x: 10.0**x}
    return known | own


def callers_variables() -> Mapping[str, Any]:
    """Return the variables that are visible in the function that called this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "fastlinreg":
        frame = frame.f_back
    return {**frame.f_builtins, **frame.f_globals, **frame.f_locals}


def replaces_transform(name: str, value: Any) -> bool:
    """Return True if the caller's value is a function of their own under a transform's name.

    A name that was only imported is not meant for the formula: ``math.log`` cannot take a column,
    ``numpy.poly`` is another function altogether, and patsy's transforms are the same as ours.
    """
    from formulaic.transforms import TRANSFORMS

    is_imported = any(value is names.get(name) for names in (vars(math), vars(np), TRANSFORMS))
    is_patsys = str(getattr(value, "__module__", "")).startswith("patsy.")
    return callable(value) and not (is_imported or is_patsys)
