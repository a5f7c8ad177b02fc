"""Hypothesis strategies for rows to fit and for the options of the model."""

from typing import NamedTuple

import numpy as np
from checks import assert_fits_rows, ordinary, with_gaps
from hypothesis import strategies as st


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # one target, or a column for each
    weights: np.ndarray | None  # for each row, or shaped like y

    def assert_fits(self, fit, rows, decay=None, **options):
        """``fit`` must be that of these rows, with their weights multiplied by ``decay``."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        X, y, weights = self.X[rows], self.y[rows], weights[rows]
        if y.ndim == 1:
            assert_fits_rows(fit, X, y, weights, decay=decay, **options)
            return
        for target in {0, y.shape[1] - 1}:
            own = weights[:, target] if weights.ndim == 2 else weights
            assert_fits_rows(fit[target], X, y[:, target], own, decay=decay, **options)


@st.composite
def tables(draw, rows):
    """Rows for missing="drop", which may hold gaps, infinities and exact dependences."""
    seed = draw(st.integers(0, 999))
    targets = draw(st.sampled_from([(), (), (1,), (3,), (17,)]))
    X, y = ordinary((rows, draw(st.integers(1, 3))), targets, seed=seed)
    kind = draw(st.sampled_from(["plain", "offset", "few values"]))
    X = {"plain": X, "offset": X + 100, "few values": np.round(X / 2)}[kind]
    shape = draw(st.sampled_from([None, (rows,), y.shape]))
    weights = None
    if shape is not None:
        weights = np.random.default_rng(seed).choice([0, 0.3, 1, 1.7, 25], shape)
    if draw(st.booleans()):
        X, y = with_gaps(X, 0.04, seed=seed + 1), with_gaps(y, 0.1, seed=seed + 2)
    if draw(st.integers(0, 4)) == 4:
        row = draw(st.integers(0, rows - 1))
        X[row], y[row] = 1, 1  # no gap beside the infinity, which would drop its row
        (X if draw(st.booleans()) else y)[row] = np.inf
    return Table(X, y, weights)


def model_options():
    return st.fixed_dictionaries(
        {
            "intercept": st.sampled_from([True, True, False]),
            "degree": st.sampled_from([1, 1, 2]),
            "ridge": st.sampled_from([0, 0, 0.25]),
            "scale": st.sampled_from([None, "standard", "range", "max"]),
        }
    )
