"""What the estimators share: checking their input, storing a fit, and predicting from it.

Each estimator inherits first from ``LinearModel`` here, and then from its scikit-learn namesake.
The namesake supplies the constructor and the rules for the parameters. ``LinearModel`` replaces
``fit`` and ``predict``, and calls the estimator's own ``_solve`` for the numerical work.

On small data, scikit-learn's input checks take longer than the fit. So ``fit`` and ``predict``
first try clean float arrays and frames without those checks. Anything unusual then goes through
them, and gets scikit-learn's own messages.
"""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .. import Fit, fit
from .._api.run import run
from .._core.typing import Floats
from .._data.arguments import read_data
from .._data.arrays import is_sparse
from .._data.plain import frame_library, plain_columns, series_library
from .._layouts.rows import RowLayout
from .._result.warning import warn_about
from .._spec import read_spec

_SPARSE_FORMATS = ["csr", "csc", "coo"]
# While the terms of X @ coef_ are within this many times y's spread, their sum keeps 12 digits.
_MOST_CANCELLATION = 1e3
_ROWS_SAMPLED = 32  # to judge that
# A pickle holds a covariance of up to this size, which is that of 500 features. One that is all NaN
# is held only up to the second size, below which it is not noticed.
_MOST_COVARIANCE_BYTES, _MOST_VOID_BYTES = 8 * 501**2, 2**12


class TrainingSet(NamedTuple):
    """The arguments of ``fit``, after checking."""

    X: Any  # a frame of numbers stays as it came, so that its names reach result_ and warnings
    matrix: Any  # X as an array or a sparse matrix
    y: Any
    weights: Floats | None
    split_params: dict[str, Any]  # the metadata that the splitter asked for

    @property
    def total_weight(self) -> float:
        return float(self.y.shape[0] if self.weights is None else self.weights.sum())


class _Solution(NamedTuple):
    """The fits behind ``coef_`` and ``intercept_``, with copies that show if a user changes those.

    Pickled estimators refer to this class by its name.
    """

    fits: list[Fit]
    owners: Any  # for each target, the index of its fit; None if there is one fit
    coef: Floats
    intercept: Any


class LinearModel(BaseEstimator):  # type: ignore[misc]
    """The base of all estimators. A subclass defines ``_solve``, which calls ``_store_fits``."""

    fit_intercept: bool
    _many_targets = True  # y may have several columns
    _keeps_lone_target = False  # coef_ keeps an axis for a y of shape (n_samples, 1)
    _cancels = False  # X @ coef_ would lose digits on the training rows
    _allows_quick_fit = True  # _solve refuses NaN and infinity before it computes with them

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), optional
            The weight of each row's squared residual.
        """
        return self._fit(X, y, sample_weight, {})

    def _fit(self, X: Any, y: Any, sample_weight: Any, split_params: dict[str, Any]) -> Self:
        """Check the parameters and the data, and fit. ``split_params`` go to a splitter."""
        self._validate_params()
        if sample_weight is None and self._allows_quick_fit and self._try_quick_fit(X, y):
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
        sample = TrainingSet(matrix if columns is None else X, matrix, y, weights, split_params)
        return self._fit_sample(sample, columns)

    def _try_quick_fit(self, X: Any, y: Any) -> bool:
        """Fit clean floats without scikit-learn's checks, and return whether that worked.

        If the fit refuses the data, the estimator is left as it was.
        """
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
            self._fit_sample(TrainingSet(X, matrix, y, None, {}), names)
        except ValueError:
            self.__dict__ = before
            return False
        return True

    def _fit_sample(self, sample: TrainingSet, columns: list[Any] | None) -> Self:
        self._columns = columns  # the labels of a numeric frame, or None
        self._solve(sample)
        self._cancels = prediction_cancels(sample.matrix, sample.y, sample.weights, self.coef_)
        return self

    def _solve(self, sample: TrainingSet) -> None:
        """Fit the checked data, and set the fitted attributes."""
        raise NotImplementedError

    def _options(self, weights: Floats | None) -> dict[str, Any]:
        """Return the keywords of ``fastlinreg.fit`` that mean the same in every estimator."""
        options: dict[str, Any] = {"intercept": self.fit_intercept, "weights": weights}
        if getattr(self, "positive", False):
            options["bounds"] = (0, None)
        if (n_jobs := getattr(self, "n_jobs", None)) is not None and n_jobs >= 0:
            options["threads"] = n_jobs
        return options

    def _store_fits(self, *fits: Fit, owners: Any = None) -> None:
        """Set ``result_``, ``coef_`` and ``intercept_``, in scikit-learn's shapes.

        If the targets were fitted in several calls, ``owners`` gives the index of each target's
        fit.
        """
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
        if not self._cancels and (values := self._try_quick_predict(X)) is not None:
            return values
        check_is_fitted(self, "coef_")
        checked = validate_data(self, X, accept_sparse=_SPARSE_FORMATS, reset=False)
        if not (
            self._cancels
            and np.array_equal(self.coef_, self._solution.coef)
            and np.array_equal(self.intercept_, self._solution.intercept)
        ):
            return checked @ self.coef_.T + self.intercept_
        # Pass a frame on if possible, since converting it would round long integers. Fit pairs
        # columns by name and scikit-learn by position, so that needs the training labels.
        columns, solution = _numeric_columns(X), self._solution
        rows = X if columns is not None and self._columns in (None, columns) else checked
        values = _by_target([one.predict(rows).T for one in solution.fits], solution.owners).T
        return values.reshape(checked.shape[0], *solution.coef.shape[:-1])

    def _try_quick_predict(self, X: Any) -> Any:
        """Predict without scikit-learn's checks, or return None if X might need them."""
        (matrix, names), fitted = _float_matrix(X), vars(self)
        expected = fitted.get("feature_names_in_")
        if "coef_" not in fitted or names != (None if expected is None else expected.tolist()):
            return None
        if matrix is None or matrix.shape[1] != fitted.get("n_features_in_"):
            return None
        with np.errstate(all="ignore"):
            values = matrix @ self.coef_.T + self.intercept_
        # A NaN or infinity in X shows in the result, unless BLAS skipped a coefficient of 0.
        return values if np.isfinite(values if self.coef_.all() else matrix).all() else None

    def __getstate__(self) -> dict[str, Any]:
        """Leave a large covariance out of a pickle, where it would dwarf the coefficients."""
        state: dict[str, Any] = super().__getstate__()
        if "_solution" not in state or not any(map(_has_large_covariance, self._solution.fits)):
            return state
        (whole,) = self._solution.fits  # only a lone fit keeps its covariance unasked
        light = _without_covariance(whole, keep_basis=self._cancels)
        state = state | {"_solution": self._solution._replace(fits=[light])}
        return state | {"result_": light} if state.get("result_") is whole else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = False
        return tags


class CrossValidated(LinearModel):
    """The base of the estimators with ``cv``. It routes metadata to the splitter."""

    cv: Any
    _allows_quick_fit = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty, and fit all the rows with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,), or for RidgeCV also (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), optional
            The weight of each row's squared residual.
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

    def _splits(self, sample: TrainingSet) -> list[tuple[Any, Any]]:
        """Return the (training rows, test rows) of each split."""
        splits = list(check_cv(self.cv).split(sample.X, sample.y, **sample.split_params))
        if not splits:
            raise ValueError("cv gave no splits; if it is a generator, an earlier fit used it up")
        return splits


def _has_large_covariance(result: Fit) -> bool:
    """Whether a fit holds a covariance that is too large to pickle, for what it tells."""
    estimates = result._estimates
    if estimates.root is None:
        return False
    is_void = np.isnan(estimates.stderr).all()  # as under any penalty or constraint
    return estimates.root.nbytes > (_MOST_VOID_BYTES if is_void else _MOST_COVARIANCE_BYTES)


def _without_covariance(result: Fit, *, keep_basis: bool) -> Fit:
    """Return the same fit without its covariance, and if possible without its local basis."""
    estimates = replace(result._estimates, root=None)
    if not (keep_basis or estimates.status.any()):
        estimates = estimates.changed(origin=None, target_origin=None, local=None, null_test=None)
    return Fit(estimates, result._axes, result._spec, result._terms, result._labels)


def _is_float_array(values: Any, ndim: int) -> bool:
    """Whether this is a non-empty float array, which scikit-learn's checks would not convert."""
    is_array = type(values) is np.ndarray and values.ndim == ndim and values.size > 0
    return is_array and values.dtype in (np.float64, np.float32)


def _float_matrix(X: Any) -> tuple[Any, list[str] | None]:
    """Return X as an array, and its column names if it has any.

    Both are None unless X is an array of floats or a small frame of float64.
    """
    if _is_float_array(X, 2):
        return X, None
    names = list(library.labels(X)) if (library := frame_library(X)) else []
    columns = plain_columns(X, names) if library and library.name != "pyarrow" else None
    if columns and all(column.dtype == np.float64 for column in columns):
        return np.array(columns).T, names
    return None, None


def routes_metadata() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def constraints_of(namesake: Any, *except_for: str) -> dict[str, Any]:
    """Return scikit-learn's rules for the parameters, without those that ``fit`` checks here."""
    return {
        name: rule
        for name, rule in namesake._parameter_constraints.items()
        if name not in except_for
    }


def fit_quietly(
    X: Any, y: Any, *, weights: Floats | None, needs_factor: bool = True, **options: Any
) -> Fit:
    """Run ``fastlinreg.fit`` without its warning, and without reading labels for ``cv``.

    A warnings filter would not do, since it affects other threads too.
    """
    spec = read_spec(options)
    rows, labels = read_data(X, y, weights, None, spec, sparse=True)
    layout = RowLayout(rows)
    layout.needs_factor = needs_factor
    return run(spec, layout, labels)


def fit_coefficients(X: Any, y: Any, **options: Any) -> Fit:
    """Run ``fastlinreg.fit``, but let a large sparse X do without the figures of a factor."""
    if not is_sparse(X):
        return fit(X, y, **options)
    result = fit_quietly(X, y, needs_factor=False, **options)
    warn_about(result)
    return result


def prediction_cancels(X: Any, y: Any, weights: Floats | None, coef: Floats) -> bool:
    """Whether ``X @ coef.T + intercept`` would lose digits, judged on a few of the rows.

    That happens on data far from zero, such as timestamps. ``Fit.predict`` is accurate there, but
    is slower.
    """
    rows: Any = slice(None, None, len(y) // _ROWS_SAMPLED or 1)
    if weights is not None:
        used = np.flatnonzero(weights)
        rows = used[:: len(used) // _ROWS_SAMPLED or 1]
    terms = abs((X.tocsr() if is_sparse(X) else X)[rows].astype(float)) @ np.abs(coef).T
    return bool(np.any(terms / _MOST_CANCELLATION > np.ptp(y[rows].astype(float), axis=0)))


def _by_target(parts: list[Any], owners: Any) -> Any:
    """Join the fits' arrays along their first axis, in the order of the targets."""
    if owners is None:
        return parts[0]
    return np.concatenate(parts)[np.argsort(np.argsort(owners, kind="stable"))]


def _numeric_columns(X: Any) -> list[Any] | None:
    """Return the labels of a frame that holds only numbers, and None for anything else."""
    if isinstance(X, np.ndarray) or is_sparse(X):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and all(
        dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean
        for dtype in frame.schema.dtypes()
    ):
        return frame.columns
    return None


def _read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """Check ``sample_weight``, and spread a single number over the rows."""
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
