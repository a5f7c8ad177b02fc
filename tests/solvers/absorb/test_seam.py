"""The recipe of docs/architecture.md for an estimator that wraps ``solve``, beside ``absorb``."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from fastlinreg import _plan
from fastlinreg._core.data import Array, Data
from fastlinreg._core.effects import KeyCodes
from fastlinreg._core.grouping import Dependence
from fastlinreg._core.terms import terms_of
from fastlinreg._estimators.absorb.fit import fit_absorbed
from fastlinreg._estimators.residuals import residuals
from fastlinreg._layouts.rows import RowLayout
from fastlinreg._spec import Spec


def test_two_stage_least_squares_needs_no_covariance_code():
    rng, (firm, cluster) = np.random.default_rng(0), np.divmod(np.arange(200, dtype=np.int32), 10)
    z, shock, noise = rng.normal(size=(3, 200))
    d = z + shock + firm
    y = 2 * d + shock + noise - firm
    spec = Spec(intercept=False, cov_type="cluster", small_sample="none", absorb=True)
    solve = partial(fit_absorbed, keys=(KeyCodes(firm, 20),), solve=_plan.solve)

    def fit(x, target):
        data = Data(Array(x[:, None], 0), Array(target, 0), None, (), (), 200, 1)
        return data, solve(spec, RowLayout(data), Dependence((cluster[None],), None))[1]

    data, first = fit(z, d)
    rows, entries = np.arange(200, dtype=np.int32), np.zeros((200, 1), np.int64)
    left = residuals(first, terms_of(1, 1), data, rows, entries)[:, 0]
    slope = fit(d - left, y)[1].params[0, 0]
    found = fit(d - left, y - left * slope)[1]

    z, d, y = (
        (one.reshape(20, 10) - one.reshape(20, 10).mean(1)[:, None]).ravel() for one in (z, d, y)
    )
    expected = z @ y / (z @ d)
    error = np.linalg.norm(np.bincount(cluster, z * (y - d * expected))) / abs(z @ d)
    assert_allclose([found.params[0, 0], found.stderr[0, 0]], [expected, error])
