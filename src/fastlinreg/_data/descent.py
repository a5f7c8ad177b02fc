"""Checks of the arguments that only ``gradient_descent`` and ``cost`` take."""

import math
from typing import Any

import numpy as np

from .._core.checks import is_number, read_choice, read_count, read_flag
from .._core.descent import Steps
from .._core.terms import count_terms, terms_of
from .._core.typing import AnyArray, Floats
from .._spec import Spec
from .arrays import real_array
from .frames import Frame, Series, recognise
from .labels import Labels


def read_steps(
    learning_rate: Any,
    max_iter: Any,
    tol: Any,
    cost_tol: Any,
    method: Any,
    init: Floats | None,
    history: Any,
    is_single: bool,
) -> Steps:
    conjugate = read_choice(method, "method", ("plain", "conjugate")) == "conjugate"
    rates, is_sweep = _read_rates(learning_rate)
    if conjugate and rates:
        raise ValueError(
            "method='conjugate' finds the length of each step itself; leave out "
            f"learning_rate={learning_rate!r}, or use method='plain'"
        )
    return Steps(
        rates,
        is_sweep,
        conjugate,
        read_count(max_iter, "max_iter", least=0),
        _read_tolerance(tol, "tol"),
        None if cost_tol is None else _read_tolerance(cost_tol, "cost_tol"),
        init,
        is_single if history is None else read_flag(history, "history"),
        history is not None,
    )


def read_params(params: Any, what: str, n_features: int, labels: Labels, spec: Spec) -> AnyArray:
    """Parameters (..., k) of any real type, with NaN for missing ones."""
    values, mask = real_array(params, what)
    k = count_terms(n_features, spec.degree) + spec.intercept
    if values.shape[-1:] != (k,):
        order = "the intercept, then " * spec.intercept + "one for each term"
        raise ValueError(f"{what} has shape {values.shape}, but its last axis must be {k}: {order}")
    values = values if mask is None else np.where(mask, np.nan, values)
    places = _order_by_name(recognise(params, what), labels, spec)
    return values if places is None else values[..., places]


def _order_by_name(params: Any, labels: Labels, spec: Spec) -> list[int] | None:
    """Where each parameter lies, if all terms are named. The name left is the intercept's."""
    if isinstance(params, Series):
        given = params.index
    else:
        given = params.labels if isinstance(params, Frame) else None
    if given is None or not labels.features:
        return None
    places = {str(name): at for at, name in enumerate(given)}
    terms = terms_of(len(labels.features), spec.degree).names(labels.features)
    order = [places.pop(name, -1) for name in terms]
    # Numbers are the default labels of both, which say nothing of an intercept's place.
    if -1 in order or len(places) != spec.intercept or not isinstance(given[0], str):
        return None
    return [*places.values(), *order]


def read_init(
    init: Any, entries: tuple[int, ...], n_features: int, labels: Labels, spec: Spec
) -> Floats:
    values = read_params(init, "init", n_features, labels, spec).astype(np.float64, copy=False)
    shape = (*entries, values.shape[-1])
    try:
        each = np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"init has shape {values.shape}, which must broadcast to that of the "
            f"parameters, {shape}"
        ) from None
    if not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
        raise ValueError(f"init must be finite, got {values[place]} at {list(place)}")
    return each.reshape(math.prod(entries), shape[-1])


def _read_rates(given: Any) -> tuple[tuple[float, ...] | None, bool]:
    """The rates, or None for "auto", and whether they came as a list."""
    wanted = "learning_rate must be 'auto', a positive number or a flat list of them"
    if isinstance(given, str):
        if given != "auto":
            raise ValueError(f"{wanted}, got {given!r}")
        return None, False
    rates = np.asarray(given, dtype=object)
    if rates.ndim > 1 or not rates.size:
        raise ValueError(f"{wanted}, got shape {rates.shape}")
    for rate in rates.flat:
        if not is_number(rate):
            raise TypeError(f"{wanted}, got {rate!r}")
        if not 0 < rate < math.inf:
            raise ValueError(f"learning_rate must be positive and finite, got {rate}")
    return tuple(map(float, rates.flat)), rates.ndim == 1


def _read_tolerance(value: Any, name: str) -> float:
    if not is_number(value):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)
