"""Checks of the arguments that only ``gradient_descent`` and ``cost`` take.

``read_steps`` turns the options of a descent into ``Steps``. ``read_params`` and ``read_init`` turn
the caller's parameters into arrays in the order of ``Fit.params``: the intercept, then the terms.
"""

import math
from typing import Any

import numpy as np

from .._core.checks import is_number, quoted, read_choice, read_count, read_flag
from .._core.descent import Steps
from .._core.terms import count_terms, terms_of
from .._core.typing import AnyArray, Floats
from .._spec import Spec
from .arrays import real_array
from .frames import Frame, Series, recognise
from .labels import Labels


def read_steps(
    *,
    learning_rate: Any,
    max_iter: Any,
    tol: Any,
    cost_tol: Any,
    method: Any,
    init: Floats | None,
    history: Any,
    is_single: bool,
) -> Steps:
    """Check the options of a descent. A single fit keeps its cost history by default."""
    conjugate = read_choice(method, "method", ("plain", "conjugate")) == "conjugate"
    rates, is_sweep = _read_rates(learning_rate)
    if conjugate and rates:
        raise ValueError(
            "method='conjugate' finds the length of each step itself; leave out "
            f"learning_rate={quoted(learning_rate)}, or use method='plain'"
        )
    keeps_params = isinstance(history, str) and history == "params"
    if isinstance(history, str) and not keeps_params:
        raise TypeError(f"history must be True, False or 'params', got {quoted(history)}")
    return Steps(
        conjugate=conjugate,
        max_iter=read_count(max_iter, "max_iter", least=0),
        tol=_read_tolerance(tol, "tol"),
        cost_tol=None if cost_tol is None else _read_tolerance(cost_tol, "cost_tol"),
        rates=rates,
        is_sweep=is_sweep,
        init=init,
        history=is_single if history is None else keeps_params or read_flag(history, "history"),
        params_history=keeps_params,
        history_asked=history is not None,
    )


def read_params(params: Any, what: str, n_features: int, labels: Labels, spec: Spec) -> AnyArray:
    """Return parameters of shape (..., k), with NaN for missing ones. ``what`` is their name."""
    values, mask = real_array(params, what)
    k = count_terms(n_features, spec.degree) + spec.intercept
    if values.shape[-1:] != (k,):
        order = "the intercept, then " * spec.intercept + "one for each term"
        raise ValueError(f"{what} has shape {values.shape}, but its last axis must be {k}: {order}")
    values = values if mask is None else np.where(mask, np.nan, values)
    places = _order_by_name(recognise(params, what), labels, spec)
    return values if places is None else values[..., places]


def _order_by_name(params: Any, labels: Labels, spec: Spec) -> list[int] | None:
    """Return the position of each parameter in a series or frame that names every term.

    The one name that is left over is the intercept's. None means that the given order stands.
    """
    if isinstance(params, Series):
        given = params.index
    else:
        given = params.labels if isinstance(params, Frame) else None
    if given is None or not labels.features:
        return None
    places = {str(name): at for at, name in enumerate(given)}
    terms = terms_of(len(labels.features), spec.degree).names(labels.features)
    order = [places.pop(name, -1) for name in terms]
    # Default labels are numbers in both X and params. A match between those is only chance.
    if -1 in order or len(places) != spec.intercept or not isinstance(given[0], str):
        return None
    return [*places.values(), *order]


def read_init(
    init: Any, entries: tuple[int, ...], n_features: int, labels: Labels, spec: Spec
) -> Floats:
    """Return a finite start for each entry. ``entries`` is the shape of problems and targets."""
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
    """Return the rates, or None for "auto", and whether they came as a list."""
    wanted = "learning_rate must be 'auto', a positive number or a flat list of them"
    if isinstance(given, str):
        if given != "auto":
            raise ValueError(f"{wanted}, got {quoted(given)}")
        return None, False
    rates = np.asarray(given, dtype=object)
    if rates.ndim > 1 or not rates.size:
        raise ValueError(f"{wanted}, got shape {rates.shape}")
    for rate in rates.flat:
        if not is_number(rate):
            raise TypeError(f"{wanted}, got {quoted(rate)}")
        if not 0 < rate < math.inf:
            raise ValueError(f"learning_rate must be positive and finite, got {rate}")
    return tuple(map(float, rates.flat)), rates.ndim == 1


def _read_tolerance(value: Any, name: str) -> float:
    if not is_number(value):
        raise TypeError(f"{name} must be a number, got {quoted(value)}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)
