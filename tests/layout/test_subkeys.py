"""Summaries by sub-key merge into the fit of any choice of their rows."""

import numpy as np
from checks import assert_exact
from exact import exact_fit

from fastlinreg._api.run import run
from fastlinreg._data.arguments import read_data
from fastlinreg._data.keys.keys import read_groups
from fastlinreg._layouts.rows import RowLayout
from fastlinreg._layouts.subkeys import summarize_cells
from fastlinreg._layouts.totals import PieceLayout
from fastlinreg._spec import Spec


def test_the_other_folds_of_each_group_and_target(kernel):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(90, 2)) + np.array([1.7e9, 0]), rng.normal(size=(90, 2))
    keys, folds, spec = rng.integers(0, 3, 90), rng.integers(0, 4, 90), Spec()
    data, labels = read_data(X, y, None, None, spec)
    groups, _ = read_groups(keys, None, data, labels, spec)
    cells = summarize_cells(spec, RowLayout(data, groups), folds)
    entries, others = cells.merged(cells.subkeys != 2)
    assert entries.tolist() == list(range(6))
    fit = run(spec, PieceLayout(others, (3,), (2,)), labels)
    for key, target in np.ndindex(3, 2):
        rows = (keys == key) & (folds != 2)
        assert_exact(fit[key, target], exact_fit(X[rows], y[rows, target]))
