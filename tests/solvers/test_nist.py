"""NIST's Statistical Reference Datasets for linear least squares."""

import numpy as np
import pytest
from layouts import on_every_path
from public_data import nist

import fastlinreg as flr

pytestmark = pytest.mark.usefixtures("kernel")

DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": 1}
DEGREES |= {f"Wampler{number}": 5 for number in range(1, 6)}


def digits(values, certified):
    """NIST's log relative error, which is absolute where the certified value is 0."""
    error = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.maximum(error.max(), 1e-16))


@pytest.mark.parametrize("name", DEGREES)
def test_powers_given_as_columns(data_dir, name):
    X, y, params, _ = nist(data_dir, name)
    powers = np.hstack([X**power for power in range(1, DEGREES[name] + 1)])
    fit = flr.fit(powers, y, intercept=not name.startswith("NoInt"))
    assert fit.ok
    # Rounding Filip's powers to float64 costs the other digits.
    assert digits(fit.params, params) >= (7 if name == "Filip" else 13)


@pytest.mark.parametrize("name", DEGREES)
def test_powers_made_by_degree(data_dir, name):
    X, y, params, stderr = nist(data_dir, name)
    fit = flr.fit(X, y, intercept=not name.startswith("NoInt"), degree=DEGREES[name])
    assert fit.ok
    assert digits(fit.params, params) >= 13
    assert digits(fit.stderr, stderr) >= 10


@on_every_path("degree", "far powers")
@pytest.mark.parametrize("name", ["Pontius", "Filip", "Longley", "Wampler1", "Wampler5"])
def test_the_promise_holds_in_every_layout(data_dir, name, layout):
    X, y, _, _ = nist(data_dir, name)
    layout.check(X, y, degree=DEGREES[name])
