"""What the estimators share: reading their input, keeping a fit, and predicting from it."""

from copy import copy
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .. import Fit
from .._api.run import run
from .._core.typing import Floats
from .._data.arguments import read_data
from .._data.arrays import is_sparse
from .._data.plain import frame_library, plain_columns, series_library
from .._layouts.rows import RowLayout
from .._spec import read_spec

_SPARSE_FORMATS = ["csr", "csc", "coo"]
# Up to this many times y's spread, the terms of X @ coef_ leave their sum about 12 digits.
_HARMLESS_TERMS = 1e3
_ROWS_SAMPLED = 32


class Sample(NamedTuple):
    """The arguments of ``fit``, checked."""

    X: Any  # a frame of numbers stays as it came, so that its names reach result_ and warnings
    matrix: Any  # X as an array or a sparse matrix
    y: Any
    weights: Floats | None
    split_params: dict[str, Any]  # the metadata that the splitter asked for

    @property
    def total_weight(self) -> float:
        return float(self.y.shape[0] if self.weights is None else self.weights.sum())


class _Solution(NamedTuple):
    """The fits behind ``coef_`` and ``intercept_``, and those two as they were fitted."""

    fits: list[Fit]
    owners: Any  # which fit each target is in, if there are several
    coef: Floats
    intercept: Any


class LinearModel(BaseEstimator):  # type: ignore[misc]
    """Subclasses give ``_solve``, which ends in ``_keep``."""

    fit_intercept: bool
    _many_targets = True
    _keeps_lone_target = False  # whether coef_ has an axis for the one column of a 2-D y
    _cancels = False
    _refuses_bad_values = True  # before it computes anything with them

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : float or array-like of shape (n_samples,), optional
        """
        return self._fit(X, y, sample_weight, {})

    def _fit(self, X: Any, y: Any, sample_weight: Any, split_params: dict[str, Any]) -> Self:
        self._validate_params()
        if sample_weight is None and self._refuses_bad_values and self._fit_plainly(X, y):
            return self
        matrix, y = validate_data(
            self,
            X,
            y,
            accept_sparse=_SPARSE_FORMATS,
            multi_output=self._many_targets,
            y_numeric=True,
        )
        weights = _read_weights(sample_weight, y.shape[0])
        columns = _numeric_columns(X)
        sample = Sample(matrix if columns is None else X, matrix, y, weights, split_params)
        return self._fit_sample(sample, columns)

    def _fit_plainly(self, X: Any, y: Any) -> bool:
        """scikit-learn's checks take longer than the fit. So they are left for when it fails."""
        matrix, names = _float_matrix(X)
        y = series.values(y) if (series := series_library(y)) else y
        if matrix is None or not (_is_float_array(y, 1) and len(matrix) == len(y) > 1):
            return False
        before = self.__dict__.copy()
        try:
            self.n_features_in_ = matrix.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if names is not None:
                self.feature_names_in_ = np.array(names, object)
            self._fit_sample(Sample(X, matrix, y, None, {}), names)
        except ValueError:
            self.__dict__ = before
            return False
        return True

    def _fit_sample(self, sample: Sample, columns: list[Any] | None) -> Self:
        self._columns = columns
        self._solve(sample)
        self._cancels = cancels(sample.matrix, sample.y, sample.weights, self.coef_)
        return self

    def _solve(self, sample: Sample) -> None:
        raise NotImplementedError

    def _options(self, weights: Floats | None) -> dict[str, Any]:
        """The keywords of ``fastlinreg.fit`` that mean the same in every estimator."""
        options: dict[str, Any] = {"intercept": self.fit_intercept, "weights": weights}
        if getattr(self, "positive", False):
            options["bounds"] = (0, None)
        if (n_jobs := getattr(self, "n_jobs", None)) is not None and n_jobs >= 0:
            options["threads"] = n_jobs
        return options

    def _keep(self, *fits: Fit, owners: Any = None) -> None:
        self.result_ = fits[0] if owners is None else None
        coef = _by_target([one.coef for one in fits], owners)
        if coef.shape[:-1] == (1,) and not self._keeps_lone_target:
            coef = coef[0]
        intercept = _by_target([one.intercept for one in fits], owners)
        self.coef_ = coef.copy()
        self.intercept_ = intercept.copy() if self.fit_intercept else 0.0
        self._solution = _Solution(list(fits), owners, coef, copy(self.intercept_))

    def predict(self, X: Any) -> Any:
        """Return ``X @ coef_.T + intercept_``, of shape (n_samples,) or (n_samples, n_targets).

        Where that sum would cancel, as on timestamps, ``result_`` predicts instead,
        unless ``coef_`` or ``intercept_`` has been changed since.
        """
        if not self._cancels and (values := self._predict_plainly(X)) is not None:
            return values
        check_is_fitted(self, "coef_")
        checked = validate_data(self, X, accept_sparse=_SPARSE_FORMATS, reset=False)
        if not (
            self._cancels
            and np.array_equal(self.coef_, self._solution.coef)
            and np.array_equal(self.intercept_, self._solution.intercept)
        ):
            return checked @ self.coef_.T + self.intercept_
        # A frame keeps its integers whole. But Fit pairs columns by name, and we by position.
        columns, solution = _numeric_columns(X), self._solution
        rows = X if columns is not None and self._columns in (None, columns) else checked
        values = _by_target([one.predict(rows).T for one in solution.fits], solution.owners).T
        return values.reshape(checked.shape[0], *solution.coef.shape[:-1])

    def _predict_plainly(self, X: Any) -> Any:
        """None unless scikit-learn's checks, which take longer than this, would pass X as it is."""
        (matrix, names), fitted = _float_matrix(X), vars(self)
        expected = fitted.get("feature_names_in_")
        if "coef_" not in fitted or names != (None if expected is None else expected.tolist()):
            return None
        if matrix is None or matrix.shape[1] != fitted.get("n_features_in_"):
            return None
        with np.errstate(all="ignore"):
            values = matrix @ self.coef_.T + self.intercept_
        # A bad value shows in the result, unless BLAS may have skipped its coefficient.
        return values if np.isfinite(values if self.coef_.all() else matrix).all() else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = False
        return tags


class CrossValidated(LinearModel):
    """An estimator with ``cv``, to whose splitter it routes metadata."""

    cv: Any
    _refuses_bad_values = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty, and fit all the rows with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), or for ``RidgeCV`` also (n_samples, n_targets)
        sample_weight : float or array-like of shape (n_samples,), optional
        **params
            Metadata for the splitter, such as ``groups``, where metadata routing is enabled.
        """
        if routes_metadata():
            routed = process_routing(self, "fit", sample_weight=sample_weight, **params)
            params = routed["splitter"]["split"]
        elif params:
            raise ValueError(
                f"fit got {', '.join(params)}, which can reach the splitter only after "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        return self._fit(X, y, sample_weight, params)

    def get_metadata_routing(self) -> Any:
        """Return the ``MetadataRouter`` that leads from ``fit`` to the splitter."""
        # A generator of splits asks for nothing, and check_cv would use it up.
        splitter = self.cv if hasattr(self.cv, "split") else check_cv(None)
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=splitter, method_mapping=to_split)

    def _splits(self, sample: Sample) -> list[tuple[Any, Any]]:
        splits = list(check_cv(self.cv).split(sample.X, sample.y, **sample.split_params))
        if not splits:
            raise ValueError("cv gave no splits; if it is a generator, an earlier fit used it up")
        return splits


def _is_float_array(values: Any, ndim: int) -> bool:
    """Whether scikit-learn's checks would pass it as it is, if it is finite."""
    is_array = type(values) is np.ndarray and values.ndim == ndim and values.size > 0
    return is_array and values.dtype in (np.float64, np.float32)


def _float_matrix(X: Any) -> tuple[Any, list[str] | None]:
    """X as an array and its names, if it is an array of floats or a small frame of float64."""
    if _is_float_array(X, 2):
        return X, None
    names = list(library.labels(X)) if (library := frame_library(X)) else []
    columns = plain_columns(X, names) if library and library.name != "pyarrow" else None
    if columns and all(column.dtype == np.float64 for column in columns):
        return np.array(columns).T, names
    return None, None


def routes_metadata() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def constraints_of(twin: Any, *but: str) -> dict[str, Any]:
    """What scikit-learn's estimator allows for each parameter, but those that we check."""
    return {name: rule for name, rule in twin._parameter_constraints.items() if name not in but}


def fit_quietly(X: Any, y: Any, *, weights: Floats | None, **options: Any) -> Fit:
    """``fastlinreg.fit`` without folds or a warning. A filter would affect other threads too."""
    spec = read_spec(options)
    rows, labels = read_data(X, y, weights, None, spec, sparse=True)
    return run(spec, RowLayout(rows), labels)


def cancels(X: Any, y: Any, weights: Floats | None, coef: Floats) -> bool:
    """Whether ``X @ coef.T`` loses digits near these rows. If not, it is the faster way."""
    rows: Any = slice(None, None, len(y) // _ROWS_SAMPLED or 1)
    if weights is not None:
        used = np.flatnonzero(weights)
        rows = used[:: len(used) // _ROWS_SAMPLED or 1]
    terms = abs((X.tocsr() if is_sparse(X) else X)[rows].astype(float)) @ np.abs(coef).T
    return bool(np.any(terms / _HARMLESS_TERMS > np.ptp(y[rows].astype(float), axis=0)))


def _by_target(parts: list[Any], owners: Any) -> Any:
    """Join the fits' arrays along their first axis, in the order of the targets."""
    if owners is None:
        return parts[0]
    return np.concatenate(parts)[np.argsort(np.argsort(owners, kind="stable"))]


def _numeric_columns(X: Any) -> list[Any] | None:
    """The labels of a frame that holds only numbers; None for anything else."""
    if isinstance(X, np.ndarray):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and all(
        dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean
        for dtype in frame.schema.dtypes()
    ):
        return frame.columns
    return None


def _read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, got {weights.min()}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero")
    return weights
