"""Spec, array-likes, shapes and weights: what is viewed, converted or refused."""

import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

from fastlinreg._data.arguments import read_data, read_design
from fastlinreg._data.missing import refuse_missing
from fastlinreg._spec import Spec, read_spec

X = np.arange(12.0).reshape(4, 3) ** 2
Y = np.array([1.0, 3.0, 2.0, 7.0])


def read(X=X, y=Y, weights=None, degree=1, **flags):
    return read_data(X, y, weights, None, read_spec({"degree": degree}), **flags)


def test_options_take_numpy_scalars_and_any_list():
    assert read_spec({}) == Spec()
    assert read_spec(
        {
            "intercept": np.False_,
            "ridge": np.array([2, 0.5]),
            "degree": np.int8(2),
            "cov_type": "HC3",
        }
    ) == Spec(intercept=False, ridge=(2.0, 0.5), degree=2, cov_type="hc3")
    assert read_spec({"ridge": np.array(3)}).ridge == 3.0
    assert read_spec({"ridge": range(2)}).ridge == (0.0, 1.0)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("intercept", ["no", 1, None]),
        ("ridge", [-1, np.nan, np.inf, "1", None, True, [], [[1]], [1, -1], [1, "a"]]),
        ("scale", ["z", True, ["max"]]),
        ("degree", [0, 1.0, True, "2", 2**80]),
        ("missing", ["omit", None, np.array([1, 2])]),
        ("min_rows", [0, 2.5]),
        ("cov_type", ["hc4", None, np.array([1, 2])]),
        ("full_cov", ["yes"]),
        ("threads", [0, -1, 1.5]),
        ("progress", ["yes"]),
    ],
)
def test_a_bad_option_is_named(name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=f"^{name} must .*got"):
            read_spec({name: value})


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "i8", "e", ">f4", "f8", "g"])
def test_real_arrays_are_viewed(dtype, tmp_path):
    plain = X.astype(dtype)
    np.save(tmp_path / "X.npy", plain)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for given in (plain, plain[::-1, ::2], plain[:, 0], mapped, np.ma.array(plain, mask=X > 200)):
        values = read(given)[0].X.values
        assert type(values) is np.ndarray
        assert np.shares_memory(values, given)


def test_objects_are_converted_and_masks_kept():
    row = [Decimal("0.1"), Fraction(1, 4), None, True, 10**20, np.float32(2)]
    np.testing.assert_array_equal(read([row], [1])[0].X.read(), [[[0.1, 0.25, np.nan, 1, 1e20, 2]]])
    rows = [np.ma.array([1, 2], mask=[0, 1]), [3, 4]]
    np.testing.assert_array_equal(read(rows, [1, 2])[0].X.read(), [[[1, np.nan], [3, 4]]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": X.astype(str)}, TypeError, "X must hold real numbers, but holds text"),
        ({"X": np.array([1, "2", 3, 4], object)}, TypeError, r"text \('2' at \[1\]\)"),
        ({"X": X + 0j}, TypeError, "complex"),
        ({"y": np.arange(4).astype("M8[D]")}, TypeError, "y must .* dates"),
        ({"y": [np.timedelta64(1, "s"), None, 1, 2]}, TypeError, "timedelta64"),
        ({"y": [10**400, 1, 2, 3]}, ValueError, "too large"),
        ({"X": {"a": Y}}, TypeError, "got dict"),
        ({"X": iter(X)}, TypeError, "X must be an array"),
        ({"y": None}, TypeError, "y must be an array"),
        ({"X": ["a", "b"]}, TypeError, "data=frame"),
        ({"y": "price"}, TypeError, "data=frame"),
        ({"X": 3.0}, ValueError, "scalar"),
        ({"X": [[1, 2], [3]]}, ValueError, "rectangular"),
        ({"y": Y[:3]}, ValueError, r"y has shape \(3,\), but X has shape \(4, 3\)"),
        ({"X": X[None]}, ValueError, r"must begin with \(1, 4\)"),
        ({"X": X[None], "y": Y[None], "stack": False}, ValueError, "stack"),
        ({"weights": Y[:, None]}, ValueError, r"weights has shape \(4, 1\)"),
        ({"weights": [1, np.nan, -2, 1]}, ValueError, "negative, got -2 at row 2"),
        ({"X": scipy.sparse.csr_array(X)}, TypeError, "toarray"),
        ({"X": scipy.sparse.csr_array(X + 0j), "sparse": True}, TypeError, "complex"),
        ({"X": np.ones((4, 100)), "degree": 10}, ValueError, "degree=10 on 100 features.* GB"),
        ({"X": Y, "degree": 10**9}, ValueError, "GB"),
    ],
)
def test_bad_data_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        read(**arguments)


def test_weights_are_broadcast_to_the_rows_or_shaped_like_y():
    stack, targets = np.ones((2, 4, 3)), np.ones((2, 4, 5))
    for weights in (2, Y, np.ones((2, 1)), np.ones((2, 4)), np.ma.masked_less(Y - 2, 0)):
        assert read(stack, targets, weights)[0].weights.read().shape == (2, 4, 1)
    assert read(stack, targets, targets)[0].weights.n_columns == 5


def test_duplicates_in_a_sparse_matrix_are_summed_in_a_copy():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3, 3, 3, 3]), shape=(4, 2))
    assert read(matrix, sparse=True)[0].X.matrix.data.tolist() == [2, 5]
    assert matrix.data.tolist() == [1, 2, 4]


def test_the_first_bad_value_with_weight_is_named():
    stack, targets, weights = (
        np.ones((2, 3, 70_000, 2)),
        np.ones((2, 3, 70_000, 2)),
        np.ones(70_000),
    )
    stack[0, 0, 5], weights[5] = np.nan, 0
    refuse_missing(*read(stack, targets, weights))
    targets[1, 2, 69_000, 1] = -np.inf
    with pytest.raises(ValueError, match=r"y has an inf.*problem \(1, 2\), row 69000, target 1"):
        refuse_missing(*read(stack, targets, weights))
    with pytest.raises(ValueError, match=r"X has a missing.*problem \(0, 0\), row 5, column 0"):
        refuse_missing(*read(stack, targets))
    with pytest.raises(ValueError, match=r"weights has a missing.* at row 1;"):
        refuse_missing(*read(weights=[1, None, 1, 1]))
    sparse = scipy.sparse.csc_array(np.where((X == 1) | (X == 64), np.nan, X))
    with pytest.raises(ValueError, match="at row 2, column 2"):
        refuse_missing(*read(sparse, weights=[0, 1, 1, 1], sparse=True))


def test_a_design_must_have_the_features_of_the_fit():
    assert read_design(X[None], None, 3, None)[1:] == ((1,), 4)
    with pytest.raises(ValueError, match=r"a single row has shape \(1, 3\)"):
        read_design(X[0], None, 3, None)


def test_arrays_and_lists_load_no_frame_library():
    code = (
        "import sys, numpy as np, fastlinreg as flr\n"
        "flr.fit_groups([1, 2, 4, 3], np.arange(4.0), ['a', 'a', 'b', 'b'])\n"
        "assert not {'narwhals', 'pandas', 'polars', 'pyarrow', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
