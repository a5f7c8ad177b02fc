"""Dask collections give the fit of their data in memory, on any scheduler."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exact import exact_fit, standardised_error

import fastlinreg as flr
from fastlinreg import _parallel

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
callbacks = pytest.importorskip("dask.callbacks")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
flr_dask = pytest.importorskip("fastlinreg.dask")


def arrays(rows, targets=(), n_features=3):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (*rows, n_features))
    return X, rng.normal(size=(*rows, *targets)), rng.uniform(0, 2, rows)


def assert_same(got, wanted):
    assert (got.shape, list(got.names)) == (wanted.shape, list(wanted.names))
    np.testing.assert_array_equal(got.n_obs, wanted.n_obs)
    np.testing.assert_array_equal(got.status, wanted.status)
    np.testing.assert_array_equal(got.ridge, wanted.ridge)
    np.testing.assert_allclose(got.params, wanted.params, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(got.stderr, wanted.stderr, rtol=1e-6)


def test_a_tall_problem_is_exact_and_the_same_on_any_scheduler():
    X, y, weights = arrays((500,))
    X[:, 2] = X[:, 1] + 1e-7 * X[:, 2] + 1e4
    lazy = da.from_array(X, ((0, 1, 199, *[10] * 30), (2, 1))), da.from_array(y, 77)
    fits = []
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            fits.append(flr_dask.fit(*lazy, weights=da.from_array(weights, 300)))
    assert standardised_error(fits[0].params, exact_fit(X, y, weights=weights)) <= 1e-10
    np.testing.assert_array_equal(fits[0].params, fits[1].params)
    np.testing.assert_allclose(fits[0].cov, flr.fit(X, y, weights=weights).cov, rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "targets", "X_chunks", "y_chunks"),
    [
        ((7, 30), (), (3, -1, -1), (2, -1)),
        ((7, 30), (), (3, 11, 2), (-1, 7)),
        ((3, 4, 30), (2,), (2, 3, -1, -1), 1),
        ((30,), (5, 7), None, (-1, 2, 3)),
        ((30,), (5, 7), -1, (8, 4, -1)),
        ((30,), (9,), 13, None),
        ((3, 30), (), ((2, 0, 1), (30,), (3,)), None),
    ],
)
@pytest.mark.parametrize("weighted", [None, "scalar", "rows", "each problem", "each target"])
def test_stacks_and_targets(rows, targets, X_chunks, y_chunks, weighted):
    X, y, each = arrays(rows, targets)
    choices = {"scalar": 2, "rows": each.ravel()[:30], "each problem": each, "each target": y**2}
    weights = choices.get(weighted)
    lazy = [
        a if cut is None else da.from_array(a, cut) for a, cut in [(X, X_chunks), (y, y_chunks)]
    ]
    lazy_weights = da.from_array(weights, 20) if weighted == "each target" else weights
    assert_same(flr_dask.fit(*lazy, weights=lazy_weights), flr.fit(X, y, weights=weights))


@pytest.mark.parametrize(
    "options",
    [{"ridge": 3, "scale": "range"}, {"degree": 2, "full_cov": True}, {"intercept": False}],
)
def test_options(options):
    X, y, _ = arrays((4, 40))
    got = flr_dask.fit(da.from_array(X, (3, 15, 3)), y, **options)
    assert_same(got, flr.fit(X, y, **options))
    np.testing.assert_allclose(got.predict(X), flr.fit(X, y, **options).predict(X), atol=1e-10)


@pytest.mark.parametrize("options", [{"cov_type": "hc3"}, {"ridge": [0.1, 10, 1000]}])
def test_options_that_need_the_rows_need_them_in_one_chunk(options):
    X, y, _ = arrays((6, 40))
    got = flr_dask.fit(da.from_array(X, ((0, 4, 2), (40,), (3,))), y, **options)
    assert_same(got, flr.fit(X, y, **options))
    with pytest.raises(ValueError, match="rows are one chunk"):
        flr_dask.fit(da.from_array(X, (4, 20, 3)), y, **options)


@pytest.mark.parametrize("y_chunks", [25, 40, (10, 40, 25, 25), None])
def test_chunks_of_unknown_size(y_chunks):
    X, y, _ = arrays((100,))
    keep = X[:, 0] > 3
    lazy_X, lazy_y = da.from_array(X, (25, 2))[da.from_array(keep, 25)], y[keep]
    if y_chunks:
        lazy_y = da.from_array(y, (y_chunks,))[da.from_array(keep, (y_chunks,))]
    assert_same(flr_dask.fit(lazy_X, lazy_y, weights=2), flr.fit(X[keep], y[keep], weights=2))
    assert np.isnan(lazy_X.shape[0])


def test_missing_values_are_named_or_dropped_with_one_warning():
    X, y, _ = arrays((6, 40))
    y = np.ma.array(y, mask=np.arange(240).reshape(6, 40) >= 190)
    lazy = da.from_array(X, (2, 20, 3))
    with pytest.raises(ValueError, match=r"in block \(2, .*y has a missing value"):
        flr_dask.fit(lazy, y)
    with pytest.warns(flr.FitWarning, match=r"1 of 6 fits") as caught:
        fit = flr_dask.fit(lazy, y, missing="drop")
    assert fit.n_obs.tolist() == [40, 40, 40, 40, 30, 0]
    assert [warning.filename for warning in caught] == [__file__]


def partition(number):
    rng = np.random.default_rng(number)
    size = 0 if number == 2 else 60
    columns = {name: rng.normal(number, 1, size) for name in ("a", "b", "y")}
    columns |= {"w": rng.uniform(1, 2, size), "day": rng.integers(0, 2, size)}
    return pd.DataFrame(columns | {"shop": rng.choice(["p", "q", f"r{number}"], size).astype(str)})


def whole(count):
    return pd.concat(map(partition, range(count)), ignore_index=True)


def test_frames_by_name_or_by_column(tmp_path):
    frame = whole(12)
    for number in range(12):
        partition(number).to_parquet(tmp_path / f"{number}.parquet")
    wanted = flr.fit_groups(["a", "b"], "y", ["shop", "day"], weights="w", data=frame)
    for lazy in (dd.read_parquet(tmp_path), dd.from_pandas(frame, npartitions=5)):
        for got in (
            flr_dask.fit_groups(["a", "b"], "y", ["shop", "day"], weights="w", data=lazy),
            flr_dask.fit_groups(lazy[["a", "b"]], lazy.y, (lazy.shop, lazy.day), weights=lazy.w),
        ):
            assert got.keys.tolist() == wanted.keys.tolist()
            assert_same(got, wanted)
        got = flr_dask.fit("a", ["y", "b"], weights=3, data=lazy[lazy.day == 1])
        assert_same(got, flr.fit("a", ["y", "b"], weights=3, data=frame[frame.day == 1]))


def test_frames_are_aligned_by_their_divisions():
    frame = whole(2)
    X, y = dd.from_pandas(frame, npartitions=3)[["a"]], dd.from_pandas(frame.y, npartitions=2)
    assert_same(flr_dask.fit(X, y), flr.fit(["a"], "y", data=frame))
    with pytest.raises(ValueError, match="no known divisions"):
        flr_dask.fit(X, y.clear_divisions())


def test_groups_of_arrays():
    X, y, _ = arrays((200,), (5,))
    keys = np.arange(200) % 3, np.array(["a", "b"]).repeat(100)
    lazy = da.from_array(X, 70), da.from_array(y, (90, 2))
    got = flr_dask.fit_groups(*lazy, (da.from_array(keys[0], 33), keys[1]))
    assert_same(got, flr.fit_groups(X, y, keys))
    assert got.keys[1] == (0, "b")


READS = []


def load(number):
    READS.append(number)
    return partition(number)


def load_block(number):
    return np.tile(load(number)[["a", "b", "y"]].to_numpy(), (3000, 1))


def test_the_data_is_read_once_and_each_task_keeps_to_its_thread(monkeypatch):
    monkeypatch.setenv("FASTLINREG_THREADS", "4")
    monkeypatch.setattr(_parallel._pool, "invite", lambda *_: pytest.fail("a task took more cores"))
    READS.clear()
    lazy = dd.from_map(load, range(5), meta=partition(2))
    flr_dask.fit_groups(["a", "b"], lazy.y * 2, "shop", weights="w", data=lazy)
    assert sorted(READS) == [0, 1, 2, 3, 4]
    READS.clear()
    blocks = [da.from_delayed(dask.delayed(load_block)(n), (np.nan, 3), float) for n in range(2)]
    table = da.concatenate(blocks, allow_unknown_chunksizes=True) + 1
    assert flr_dask.fit(table[:, :2], table[:, 2]).n_obs == 360_000
    assert sorted(READS) == [0, 1]


def never(*_):
    raise AssertionError("the data was read")


def test_bad_arguments_are_refused_before_any_work():
    X = da.ones((10, 2)).map_blocks(never, meta=np.empty((0, 0)))
    frame = dd.from_map(never, range(2), meta=partition(0).iloc[:0])
    for arguments, options, error, message in [
        ((X, X[:9, 0]), {}, ValueError, r"y has shape \(9,\)"),
        ((X + 1j, X[:, 0]), {}, TypeError, "complex"),
        ((X, X[:, 0]), {"weights": X}, ValueError, "weights has shape"),
        ((X, frame.y), {}, TypeError, "to_dask_array"),
        ((frame.a, X), {}, TypeError, "y must be a Dask frame"),
        (([1, 2], [1, 2]), {}, TypeError, "must be a Dask array"),
        ((["a", "shop"], "y"), {"data": frame}, TypeError, "column 'shop' of X"),
        ((["a"], "why"), {"data": frame}, ValueError, "needs the column 'why'"),
        ((["a"], "y"), {"data": partition(0)}, TypeError, "data must be a Dask frame"),
        ((["a"], "y"), {"data": frame, "cov_type": "hc0"}, ValueError, "residual"),
    ]:
        with pytest.raises(error, match=message):
            flr_dask.fit(*arguments, **options)
    for lazy in (X, frame):
        with pytest.raises(TypeError, match=r"fastlinreg\.dask\.fit"):
            flr.fit(lazy, np.ones(10))


def test_a_cluster_that_loses_a_worker_gives_the_same_answer(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, test_process = tmp_path / "lost", os.getpid()

    def lose_worker_midway(piece):
        worker = distributed.get_worker()
        worker.pieces_seen = getattr(worker, "pieces_seen", 0) + 1
        if worker.name == 0 and worker.pieces_seen == 3 and not marker.exists():
            assert os.getpid() != test_process
            marker.touch()
            os._exit(1)  # with the totals that it holds
        return piece

    lazy = dd.from_pandas(whole(20), npartitions=40)
    X, y, _ = arrays((8, 50), (2,))
    stack = da.from_array(X, (3, 20, 3))
    wanted = flr_dask.fit_groups(["a", "b"], "y", "shop", data=lazy), flr_dask.fit(stack, y)
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Without a dashboard the scheduler still serves a health page: on a free port.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.wait_for_workers(2)
        shaky = lazy.map_partitions(lose_worker_midway, meta=lazy)
        got = flr_dask.fit_groups(["a", "b"], "y", "shop", data=shaky), flr_dask.fit(stack, y)
        with dask.config.set(delayed_pure=True), ThreadPoolExecutor(3) as pool:
            y, ridges = da.from_array(y), [1, 100, 10_000]
            shrunk = list(pool.map(lambda ridge: flr_dask.fit(stack, y, ridge=ridge), ridges))
    for fit, ridge in zip(shrunk, ridges, strict=True):
        assert_same(fit, flr.fit(X, y.compute(), ridge=ridge))
    assert marker.exists()
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours.params, theirs.params)


@pytest.mark.parametrize(
    "prepare", [lambda frame: frame.categorize(["key"]), lambda frame: frame.set_index("key")]
)
def test_keys_may_be_categorized_or_the_index(prepare):
    X, y, weights = arrays((60,))
    table = pd.DataFrame({"x": X[:, 0], "y": y, "w": weights, "key": [*"abc"] * 20, "unused": 0})
    lazy = prepare(dd.from_pandas(table, 3))
    got = flr_dask.fit_groups(["x"], "y", ["key"], weights="w", data=lazy)
    assert_same(got, flr.fit_groups(["x"], "y", "key", weights="w", data=table))
    assert got.keys.tolist() == ["a", "b", "c"]


def test_fits_that_differ_only_in_options_share_no_tasks():
    X, y, _ = arrays((60,))
    frame = whole(2)
    tall, one_chunk, lazy = da.from_array(X, (20, 3)), da.from_array(X), dd.from_pandas(frame, 3)
    lazy_y = da.from_array(y)
    results = {}

    def recall(graph):
        graph.update({key: results[key] for key in results.keys() & graph.keys()})

    # As a cluster and Dask's cache do, compute each key once.
    cache = callbacks.Callback(recall, posttask=lambda key, got, *_: results.update({key: got}))
    with dask.config.set(delayed_pure=True), cache:
        for options in ({}, {"ridge": 50}, {"ridge": 50, "scale": "range"}, {"degree": 2}):
            for design in (tall, one_chunk):
                assert_same(flr_dask.fit(design, lazy_y, **options), flr.fit(X, y, **options))
            for roles in (("a", "y"), ("y", "a")):
                got = flr_dask.fit_groups(*roles, "day", data=lazy, **options)
                assert_same(got, flr.fit_groups(*roles, "day", data=frame, **options))


@pytest.fixture
def folders(tmp_path):
    """The matching Parquet files of two folders, the second with a gap in its eighth."""
    for name in "Xy":
        (tmp_path / name).mkdir()
    for number in range(12):
        frame = partition(number)
        frame.drop(columns="y").to_parquet(tmp_path / "X" / f"{number:02}.parquet")
        frame["gap"] = np.nan if number == 7 else frame.y
        frame[["y", "gap", "w"]].to_parquet(tmp_path / "y" / f"{number:02}.parquet")
    return str(tmp_path / "X"), str(tmp_path / "y")


def test_partitions_of_parquet_files_stay_as_they_were_paired(folders):
    left, right = map(dd.read_parquet, folders)
    got = flr_dask.fit_groups(left[["a", "b"]], right.y, left.day, weights=right.w)
    assert_same(got, flr.fit_groups(["a", "b"], "y", "day", weights="w", data=whole(12)))
    with pytest.raises(ValueError, match="in partition 7 "):
        flr_dask.fit(left[["a"]], right.gap)


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_an_error_names_the_callers_partition(folders, filesystem):
    lazy = dd.read_parquet(folders[1], filesystem=filesystem)
    # Arrow lists files in the order of the folder.
    (gap,) = (at for at in range(12) if lazy.partitions[at].compute().gap.hasnans)
    with pytest.raises(ValueError, match=f"in partition {gap} "):
        flr_dask.fit(["w"], "gap", data=lazy)


def test_only_the_named_columns_are_read():
    asked = set()

    def read(number, columns=None):
        asked.update(columns)
        return partition(number)[columns]

    flr_dask.fit(["a"], "y", data=dd.from_map(read, range(4), meta=partition(2)))
    assert asked == {"a", "y"}


def test_xarray_stands_for_its_dask_array():
    xr = pytest.importorskip("xarray")
    X, y, weights = arrays((30,), (4, 5))
    keys = np.arange(30) % 2
    lazy = [xr.DataArray(array).chunk(dim_0=11) for array in (X, y, keys, weights)]
    assert_same(flr_dask.fit(X, lazy[1]), flr.fit(X, y))
    got = flr_dask.fit_groups(*lazy[:3], weights=lazy[3])
    assert_same(got, flr.fit_groups(X, y, keys, weights=weights))
    both = xr.Dataset({"u": lazy[3], "v": lazy[3] ** 2})
    with pytest.raises(TypeError, match="to_dataarray"):
        flr_dask.fit(X, both)
    assert_same(flr_dask.fit(X, both.to_dataarray().T), flr.fit(X, np.c_[weights, weights**2]))
