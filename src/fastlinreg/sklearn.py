"""Estimators that stand in for those of ``sklearn.linear_model``. They need the extra ``sklearn``.

They accept scikit-learn's parameters. Those that only choose or tune its solvers have no effect.
"""

from typing import Any, Self

import narwhals as nw
import numpy as np

from . import Fit, fit, gradient_descent
from ._core.typing import Floats

try:
    from sklearn import linear_model
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.model_selection import GridSearchCV
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "fastlinreg.sklearn needs scikit-learn 1.7 or later: pip install 'fastlinreg[sklearn]'"
    ) from error

__all__ = ["GradientDescentRegressor", "LinearRegression", "Ridge", "RidgeCV"]

_SPARSE_FORMATS = ["csr", "csc", "coo"]


class _LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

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
        self._solve(X if _is_numeric_frame(X) else checked, y, weights)
        return self

    def _solve(self, X: Any, y: Any, weights: Floats | None) -> None:
        raise NotImplementedError

    def _keep(self, result: Fit) -> None:
        self.result_: Fit | None = result
        self._keep_parameters(result.coef, result.intercept)

    def _keep_parameters(self, coef: Floats, intercept: Any) -> None:
        self.coef_ = coef.copy()
        self.intercept_ = intercept.copy() if self.fit_intercept else 0.0

    def predict(self, X: Any) -> Any:
        """Return ``X @ coef_.T + intercept_``, of shape (n_samples,) or (n_samples, n_targets)."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse=_SPARSE_FORMATS, reset=False)
        return X @ self.coef_.T + self.intercept_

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
    def _solve_at(self, alpha: Any, X: Any, y: Any, weights: Floats | None) -> None:
        """Fit with one penalty, or with one for each target."""
        options: dict[str, Any] = {"intercept": self.fit_intercept, "weights": weights}
        alphas = np.ravel(alpha)
        if len(alphas) != 1 and (len(alphas),) != y.shape[1:]:
            raise ValueError(
                f"alpha must be a number or have one value for each target, got {len(alphas)} "
                f"values for y of shape {y.shape}"
            )
        if len(distinct := np.unique(alphas)) == 1:
            self._keep(fit(X, y, ridge=distinct[0], **options))
            return
        coef, intercept = np.empty((len(alphas), self.n_features_in_)), np.empty(len(alphas))
        for value in distinct:
            result = fit(X, y[:, alphas == value], ridge=value, **options)
            coef[alphas == value], intercept[alphas == value] = result.coef, result.intercept
        self.result_ = None
        self._keep_parameters(coef, intercept)

    def _keep_parameters(self, coef: Floats, intercept: Any) -> None:
        # scikit-learn's ridge models drop the axis of a single target from coef_.
        super()._keep_parameters(coef[0] if coef.shape[:-1] == (1,) else coef, intercept)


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
        self._solve_at(self.alpha, X, y, weights)
        steps = None if self.result_ is None else self.result_.n_iter
        self.n_iter_ = 1 if steps is None else int(np.max(steps))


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
        alphas = np.atleast_1d(self.alphas)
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
        search = GridSearchCV(
            ridge, grid, scoring=self.scoring, cv=self.cv, refit=False, error_score="raise"
        )
        search.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
        self.alpha_, self.best_score_ = float(search.best_params_["alpha"]), search.best_score_

    def _choose_by_each_row(self, X: Any, y: Any, weights: Floats | None) -> None:
        """These options need every row's held-out prediction, which the kernels never store."""
        search = linear_model.RidgeCV(**self.get_params(deep=False)).fit(X, y, weights)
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


def _is_numeric_frame(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return False
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return isinstance(frame, nw.DataFrame) and all(
        dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean
        for dtype in frame.schema.dtypes()
    )
