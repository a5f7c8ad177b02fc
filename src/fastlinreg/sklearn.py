"""Estimators that stand in for those of ``sklearn.linear_model``. They need the extra ``sklearn``.

They accept scikit-learn's parameters. Those that only choose or tune its solvers have no effect.
"""

from copy import copy
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from . import Fit, fit, gradient_descent
from ._core.typing import Floats
from ._data.arrays import is_sparse

try:
    from sklearn import get_config, linear_model
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.model_selection import GridSearchCV
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "fastlinreg.sklearn needs scikit-learn 1.7 or later: pip install -U scikit-learn"
    ) from error

__all__ = ["GradientDescentRegressor", "LinearRegression", "Ridge", "RidgeCV"]

_SPARSE_FORMATS = ["csr", "csc", "coo"]
_SOLVERS = {"normal": "cholesky", "descent": "sparse_cg"}  # scikit-learn's names for ours
# Up to this many times y's spread, the terms of X @ coef_ leave their sum about 12 digits.
_HARMLESS_TERMS = 1e3
_ROWS_SAMPLED = 32


class _Solution(NamedTuple):
    """The fits behind ``coef_`` and ``intercept_``, and those two as they were fitted."""

    fits: list[Fit]
    owners: Any  # which fit each target is in, if there are several
    coef: Floats
    intercept: Any


class _LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    _cancels = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : float or array-like of shape (n_samples,), optional
        """
        if getattr(self, "positive", False):
            raise ValueError("positive=True has no counterpart here; use scikit-learn's estimator")
        checked, y = validate_data(
            self, X, y, accept_sparse=_SPARSE_FORMATS, multi_output=True, y_numeric=True
        )
        weights = _read_weights(sample_weight, len(y))
        # A frame of numbers goes on as it came, so that its names reach result_ and warnings.
        self._columns = _numeric_columns(X)
        self._solve(checked if self._columns is None else X, y, weights)
        self._cancels = _cancels(checked, y, weights, self.coef_)
        return self

    def _solve(self, X: Any, y: Any, weights: Floats | None) -> None:
        raise NotImplementedError

    def _keep(self, *fits: Fit, owners: Any = None) -> None:
        self.result_ = fits[0] if owners is None else None
        coef = self._shape_coef(_by_target([one.coef for one in fits], owners))
        intercept = _by_target([one.intercept for one in fits], owners)
        self.coef_ = coef.copy()
        self.intercept_ = intercept.copy() if self.fit_intercept else 0.0
        self._solution = _Solution(list(fits), owners, coef, copy(self.intercept_))

    def _shape_coef(self, coef: Floats) -> Floats:
        return coef

    def predict(self, X: Any) -> Any:
        """Return ``X @ coef_.T + intercept_``, of shape (n_samples,) or (n_samples, n_targets).

        Where that sum would cancel, as on timestamps, ``result_`` predicts instead,
        unless ``coef_`` or ``intercept_`` has been changed since.
        """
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegression(_LinearModel):
    """Ordinary least squares.

    Parameters
    ----------
    fit_intercept : bool
    n_jobs : int, optional
        The number of threads. None or a negative number leaves it to fastlinreg.
    copy_X, tol
        Without effect: X is never written to, and the solution is direct.
    positive : bool
        Only False.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
        The rank of X, centred if there is an intercept.
    result_ : Fit
        The whole result, with standard errors.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _solve(self, X: Any, y: Any, weights: Floats | None) -> None:
        threads = None if self.n_jobs is None or self.n_jobs < 0 else self.n_jobs
        result = fit(X, y, intercept=self.fit_intercept, weights=weights, threads=threads)
        self._keep(result)
        self.rank_ = int(np.max(result.rank)) - int(self.fit_intercept)


class _Penalised(_LinearModel):
    def _solve_at(self, alpha: Any, X: Any, y: Any, weights: Floats | None) -> list[Fit]:
        """Fit with one penalty, or with one for each target."""
        options: dict[str, Any] = {"intercept": self.fit_intercept, "weights": weights}
        alphas = np.ravel(alpha)
        if len(alphas) != 1 and (len(alphas),) != y.shape[1:]:
            raise ValueError(
                f"alpha must be a number or have one value for each target, got {len(alphas)} "
                f"values for y of shape {y.shape}"
            )
        distinct, owners = np.unique(alphas, return_inverse=True)
        if len(distinct) == 1:
            fits = [fit(X, y, ridge=distinct[0], **options)]
            self._keep(*fits)
        else:
            fits = [fit(X, y[:, alphas == value], ridge=value, **options) for value in distinct]
            self._keep(*fits, owners=owners)
        return fits

    def _shape_coef(self, coef: Floats) -> Floats:
        # scikit-learn's ridge models drop the axis of a single target from coef_.
        return coef[0] if coef.shape[:-1] == (1,) else coef


class Ridge(_Penalised):
    """Least squares with the penalty ``alpha * ||coef||**2``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,)
    fit_intercept : bool
    copy_X, max_iter, tol, solver, random_state
        Without effect.
    positive : bool
        Only False.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : int
        1 for a direct solution, else the steps of the descent.
    solver_ : {"cholesky", "sparse_cg"}
        Which ran: the normal equation, or conjugate descent.
    result_ : Fit or None
        None if the targets have different penalties.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _solve(self, X: Any, y: Any, weights: Floats | None) -> None:
        fits = self._solve_at(self.alpha, X, y, weights)
        self.n_iter_ = max(1 if one.n_iter is None else int(np.max(one.n_iter)) for one in fits)
        self.solver_ = _SOLVERS[fits[0].solver]


class RidgeCV(_Penalised):
    """Ridge regression with the penalty chosen by cross-validation.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,)
    fit_intercept : bool
    scoring : str or callable, optional
        By default the squared error for leave-one-out, and r2 with ``cv``.
    cv : int, splitter or iterable, optional
        None is exact leave-one-out. Anything else is a grid search over ``Ridge``.
    gcv_mode
        Without effect.
    store_cv_results : bool
        Keep each row's leave-one-out result as ``cv_results_``.
    alpha_per_target : bool
        Choose a penalty for each target, rather than one for all.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
    best_score_ : float or ndarray of shape (n_targets,)
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    result_ : Fit or None
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def _solve(self, X: Any, y: Any, weights: Floats | None) -> None:
        if self.cv is not None:
            self._choose_by_folds(X, y, weights)
        elif self.scoring is not None or self.store_cv_results:
            self._choose_by_each_row(X, y, weights)
        elif y.size > len(y) and not self.alpha_per_target:
            self._choose_for_all_targets(X, y, weights)
        else:
            self._solve_by_leave_one_out(X, y, weights)
            return
        self._solve_at(self.alpha_, X, y, weights)

    def _solve_by_leave_one_out(self, X: Any, y: Any, weights: Floats | None) -> None:
        alphas = list(dict.fromkeys(np.ravel(self.alphas)))  # scikit-learn lets them repeat
        result = fit(X, y, intercept=self.fit_intercept, weights=weights, ridge=alphas)
        self._keep(result)
        score = _score(result, len(y))
        self.alpha_ = result.ridge.item() if y.size == len(y) else result.ridge.copy()
        self.best_score_ = score if self.alpha_per_target else score.item()

    def _choose_for_all_targets(self, X: Any, y: Any, weights: Floats | None) -> None:
        alphas = np.atleast_1d(self.alphas)
        fits = (fit(X, y, intercept=self.fit_intercept, weights=weights, ridge=[a]) for a in alphas)
        scores = [_score(result, len(y)).mean() for result in fits]
        best = np.argsort(np.negative(scores), kind="stable")[0]  # NaN sorts last
        self.alpha_, self.best_score_ = alphas[best].item(), scores[best]

    def _choose_by_folds(self, X: Any, y: Any, weights: Floats | None) -> None:
        if self.store_cv_results or self.alpha_per_target:
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        ridge, grid = Ridge(fit_intercept=self.fit_intercept), {"alpha": np.ravel(self.alphas)}
        if get_config()["enable_metadata_routing"]:
            ridge.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(
            ridge, grid, scoring=self.scoring, cv=self.cv, refit=False, error_score="raise"
        )
        search.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
        self.alpha_, self.best_score_ = float(search.best_params_["alpha"]), search.best_score_

    def _choose_by_each_row(self, X: Any, y: Any, weights: Floats | None) -> None:
        """These options need every row's held-out prediction, which the kernels never store."""
        # Its default squares a wide X, which loses the other columns beside one of timestamps.
        params = self.get_params(deep=False) | {"gcv_mode": None if is_sparse(X) else "svd"}
        _refuse_unlike_scales(X, np.min(self.alphas))
        search = linear_model.RidgeCV(**params).fit(X, y, weights)
        self.alpha_, self.best_score_ = search.alpha_, search.best_score_
        if self.store_cv_results:
            self.cv_results_ = search.cv_results_


class GradientDescentRegressor(_LinearModel):
    """Least squares by batch gradient descent.

    Parameters
    ----------
    learning_rate : float or "auto"
    alpha : float
        The ridge penalty, in the units that ``scale`` sets.
    fit_intercept : bool
    scale, max_iter, tol, method
        As for ``fastlinreg.gradient_descent``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : int
        The steps that the slowest target took.
    result_ : Fit
        The whole result, with ``cost_history`` and ``plot_cost``.
    """

    def __init__(
        self,
        learning_rate: float | str = "auto",
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        scale: str | None = "standard",
        max_iter: int = 10_000,
        tol: float = 1e-10,
        method: str = "plain",
    ) -> None:
        self.learning_rate = learning_rate
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.method = method

    def _solve(self, X: Any, y: Any, weights: Floats | None) -> None:
        for name in ("learning_rate", "alpha"):
            if np.ndim(getattr(self, name)):
                raise ValueError(f"{name} must be a single value; use GridSearchCV to try several")
        result = gradient_descent(
            X,
            y,
            learning_rate=self.learning_rate,
            ridge=self.alpha,
            intercept=self.fit_intercept,
            weights=weights,
            scale=self.scale,
            max_iter=self.max_iter,
            tol=self.tol,
            method=self.method,
        )
        self._keep(result)
        self.n_iter_ = int(np.max(result.n_iter))


def _score(result: Fit, n_rows: int) -> Any:
    """Minus the leave-one-out error, in a mean that counts the rows of weight 0 too."""
    return -result.loo_error * result.n_obs / n_rows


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
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero")
    return weights


def _refuse_unlike_scales(X: Any, least_alpha: float) -> None:
    """scikit-learn's leave-one-out does not scale columns, so a large one rounds the rest away."""
    if is_sparse(X):
        X = X.astype(float)
        spreads = (X.max(axis=0) - X.min(axis=0)).toarray()
        most = 1e7 if X.shape[0] <= X.shape[1] else 1e13  # it squares a wide sparse X
    else:
        spreads, most = np.ptp(np.asarray(X, float), axis=0), 1e13
    # A column that even the least penalty silences has nothing to lose.
    least = max(spreads.min(where=spreads > 0, initial=np.inf), abs(least_alpha) ** 0.5)
    if spreads.max() / most > least:
        raise ValueError(
            f"the columns of X differ in spread by more than {most:g}, too much for scoring= or "
            "store_cv_results= with cv=None; rescale the largest, or leave those options out"
        )


def _cancels(X: Any, y: Any, weights: Floats | None, coef: Floats) -> bool:
    """Whether ``X @ coef.T`` loses digits near these rows. If not, it is the faster way."""
    used = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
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
