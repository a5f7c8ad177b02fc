"""A Polars frame of many short columns is copied as one block, with no change to the result."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg._data import buffers

FIRST = pl.nth(0)
GAP = pl.when(pl.int_range(pl.len()) != 3).then(FIRST)
LONG = pl.all().mul(1000).cast(pl.Int64) + 2**60


@pytest.mark.parametrize(
    ("steps", "is_copied"),
    [
        ([GAP], True),
        ([pl.all().cast(pl.Float32)], True),
        ([LONG], True),
        ([LONG, GAP], False),
        ([FIRST.cast(pl.Float32)], False),
    ],
)
@pytest.mark.parametrize("picked", [slice(None), slice(150, None, -1)])
def test_many_targets(monkeypatch, steps, is_copied, picked):
    rng = np.random.default_rng(0)
    X, frame = rng.normal(size=(30, 2)), pl.DataFrame(rng.normal(size=(30, 200)))
    for step in steps:
        frame = frame.with_columns(step)
    names, viewed, view = frame.columns[picked], [], buffers.arrow_chunks
    monkeypatch.setattr(buffers, "arrow_chunks", lambda one: viewed.append(one) or view(one))
    got = flr.fit(X, names, data=frame, missing="drop")
    assert len(viewed) == (0 if is_copied else len(names))

    monkeypatch.setattr(buffers, "_MANY_COLUMNS", 1000)
    wanted = flr.fit(X, names, data=frame, missing="drop")
    assert got.to_frame()["target"].to_list() == names
    assert_array_equal(got.n_obs, wanted.n_obs)
    assert_allclose(got.params, wanted.params, rtol=1e-9)
    assert_allclose(got.stderr, wanted.stderr, rtol=1e-9)
