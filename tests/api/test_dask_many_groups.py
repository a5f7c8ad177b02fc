"""With more groups than one task may hold, Dask fits ranges of keys apart, to the same result."""

import numpy as np
import pytest

import fastlinreg as flr

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
flr_dask = pytest.importorskip("fastlinreg.dask")
dask_groups = pytest.importorskip("fastlinreg._api.dask_groups")
dask_shuffle = pytest.importorskip("fastlinreg._api.dask_shuffle")

X, BUDGET = ["a", "b"], 2**14  # the records of 58 groups


@pytest.fixture(autouse=True)
def solved(monkeypatch):
    """Shrink the budget, and list the bytes of records in each range that is solved."""
    sizes, fit_totals = [], dask_shuffle.fit_totals

    def spy(spec, totals):
        sizes.append(totals.n_bytes)
        return fit_totals(spec, totals)

    monkeypatch.setattr(dask_groups, "MOST_BYTES", BUDGET)
    monkeypatch.setattr(dask_shuffle, "fit_totals", spy)
    return sizes


def table(n_keys=150):
    """Shuffled keys with 12 rows each, and one key that has as many rows as all others."""
    rng = np.random.default_rng(0)
    key = rng.permutation(np.r_[np.arange(n_keys).repeat(12), np.full(12 * n_keys, 70)])
    a, b, noise = rng.normal(50, 1, (3, len(key)))
    return pd.DataFrame({"key": key, "a": a, "b": b, "y": key * a + noise, "w": noise / 50})


def assert_same(got, wanted):
    pd.testing.assert_frame_equal(got.to_frame(), wanted.to_frame(), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ("y", {"weights": "w", "full_cov": True}),
        (["y", "w"], {"weights": 2, "ridge": flr.each(np.arange(300).reshape(150, 2))}),
        ("y", {"ridge": [1, 10], "path": True, "cv": False, "scale": "range"}),
        ("y", {"bounds": (None, {"a": 60}), "degree": 2}),
    ],
)
def test_options(solved, y, options):
    got = flr_dask.fit_groups(X, y, "key", data=dd.from_pandas(table(), 5), **options)
    wanted = flr.fit_groups(X, y, "key", data=table(), **options)
    assert len(solved) > 1
    assert_same(got, wanted)
    np.testing.assert_allclose(got.aic, wanted.aic, rtol=1e-7)
    np.testing.assert_allclose(got.predict(table()), wanted.predict(table()))


@pytest.mark.parametrize(
    "keys",
    [
        lambda key: {"key": key.astype(str).astype("string[pyarrow]")},
        lambda key: {"key": pd.Categorical(-key)},
        lambda key: {"key": pd.to_datetime(key, unit="h", utc=True).dt.tz_convert("Asia/Tokyo")},
        lambda key: {"key": key % 7, "other": key / 2},
    ],
)
def test_keys_keep_their_order_and_type(solved, keys):
    columns = keys(table().key)
    frame = table().assign(**columns)
    got = flr_dask.fit_groups(X, "y", list(columns), data=dd.from_pandas(frame, 4))
    assert len(solved) > 1
    assert_same(got, flr.fit_groups(X, "y", list(columns), data=frame))


def test_partitions_may_be_empty_sorted_or_of_other_types(solved):
    frame = table().sort_values("key")
    parts = [frame[:0], *(frame[at : at + 300] for at in range(0, len(frame), 300))]
    parts[3] = parts[3].astype({"key": float})
    lazy = dd.from_map(lambda at: parts[at], range(len(parts)), enforce_metadata=False)
    got, wanted = (
        module.fit_groups(X, "y", "key", data=data)
        for module, data in ((flr_dask, lazy), (flr, frame))
    )
    assert solved
    assert got.keys.tolist() == list(range(150))
    np.testing.assert_allclose(got.params, wanted.params, rtol=1e-7)


def test_arrays_with_chunks_of_targets(solved):
    frame = table()
    features, key = frame[X].to_numpy(), frame.key.to_numpy()
    y = np.ma.masked_greater(np.outer(frame.w, [1.0, 0.9, 0.8]), 1.05)
    options = {"weights": 3, "missing": "drop"}
    got = flr_dask.fit_groups(
        da.from_array(features, 999), da.from_array(y, (999, 2)), key, **options
    )
    assert len(solved) > 2
    assert_same(got, flr.fit_groups(features, y, key, **options))


def test_a_range_does_not_grow_with_the_keys_and_partitions(solved):
    for n_keys, n_partitions in (150, 2), (1200, 8):
        flr_dask.fit_groups(X, "y", "key", data=dd.from_pandas(table(n_keys), n_partitions))
    assert sum(solved) > 20 * BUDGET
    assert max(solved) < 1.25 * BUDGET  # a key may lie on two shelves


def test_groups_with_fewer_rows_than_terms_are_solved_in_steps(solved):
    frame = table().assign(key=np.arange(3600) % 1800)
    options = {"ridge": flr.each(1 + np.arange(1800))}
    got = flr_dask.fit_groups(X, "y", "key", data=dd.from_pandas(frame, 3), **options)
    assert max(solved) <= BUDGET
    assert_same(got, flr.fit_groups(X, "y", "key", data=frame, **options))


def test_messages():
    frame = table()
    frame.loc[2000, "a"], frame.loc[frame.key == 149, "b"] = np.nan, 1.0
    lazy = dd.from_pandas(frame, 4)
    with pytest.raises(ValueError, match=r"in partition 2 .* missing value .* row 200 .*'a'"):
        flr_dask.fit_groups(X, "y", "key", data=lazy)
    with pytest.warns(flr.FitWarning) as caught:
        fits = [
            module.fit_groups(X, "y", "key", data=data, missing="drop")
            for module, data in ((flr_dask, lazy), (flr, frame))
        ]
    ours, theirs = (str(warning.message) for warning in caught)
    assert ours == theirs
    assert "1 of 3,600 rows dropped" in fits[0].summary()


def test_a_cluster_gives_the_same_bits(solved, tmp_path):
    distributed = pytest.importorskip("distributed")
    lazy = dd.from_pandas(table(), 5)
    wanted = flr_dask.fit_groups(X, "y", "key", data=lazy)
    solved.clear()
    # Workers in this process share the smaller budget.
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster),
    ):
        got = flr_dask.fit_groups(X, "y", "key", data=lazy)
    assert len(solved) > 1
    pd.testing.assert_frame_equal(got.to_frame(), wanted.to_frame(), check_exact=True)


@pytest.mark.parametrize(("n_partitions", "budget"), [(1, BUDGET), (40, 2**11), (3, 40_000)])
def test_any_number_of_partitions_and_ranges(solved, monkeypatch, n_partitions, budget):
    monkeypatch.setattr(dask_groups, "MOST_BYTES", budget)
    frame = table().groupby("key").head(6)
    got = flr_dask.fit_groups(X, "y", "key", data=dd.from_pandas(frame, n_partitions))
    assert solved
    assert_same(got, flr.fit_groups(X, "y", "key", data=frame))
