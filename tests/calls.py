"""The same long table put through each fitting function, by each of its routes."""

import numpy as np
import pytest

import fastlinreg as flr


def _stack(X, y, weights=None, **options):
    # Splitting the first axis never copies, so types and strides reach the library as they are.
    X, y, weights = (
        None if part is None else part.reshape(-1, 20, *part.shape[1:]) for part in (X, y, weights)
    )
    return flr.fit(X, y, weights=weights, **options)


CALLS = {
    "fit": flr.fit,
    "stack": _stack,
    "groups": lambda X, y, **options: flr.fit_groups(X, y, np.arange(len(y)) % 3, **options),
    "rolling": lambda X, y, **options: flr.fit_rolling(X, y, 20, min_rows=12, **options),
}
through_every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
