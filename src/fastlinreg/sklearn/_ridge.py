"""``Ridge`` and ``RidgeCV``. Both minimise RSS + alpha * sum(coef**2), which is ``ridge=alpha``.

``RidgeCV`` chooses alpha in one of four ways, depending on its parameters, which ``_solve`` lists.
The final fit is always fastlinreg's.
"""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV

from .. import Fit, each, fit
from .._data.arrays import is_sparse
from .._parallel import slices
from .._result.warning import warn_about
from ._base import (
    CrossValidated,
    LinearModel,
    TrainingSet,
    constraints_of,
    fit_coefficients,
    fit_quietly,
    routes_metadata,
)

_SOLVERS = {"normal": "cholesky", "descent": "sparse_cg"}  # scikit-learn's names for ours
_MAX_DIRECT = 10_000  # with more rows and more features than this, fit uses a descent
_PATH_VALUES = 2**24  # the most coefficients that a path holds for a block of targets
# The ratio of columns' spreads that scikit-learn's leave-one-out can resolve. It squares a wide
# sparse X, which halves the digits.
_MOST_SPREAD_RATIO, _MOST_SQUARED_SPREAD_RATIO = 1e13, 1e7


class _Ridges(LinearModel):
    """The final fit, which both estimators share."""

    def _solve_at(self, alpha: Any, sample: TrainingSet) -> list[Fit]:
        """Fit with one penalty, or with one for each target. Store the fits, and return them."""
        X, y, options = sample.X, sample.y, self._options(sample.weights)
        alphas, owners = np.ravel(alpha), None
        if len(alphas) != 1 and (len(alphas),) != y.shape[1:]:
            raise ValueError(
                f"alpha must be a number or have one value for each target, got {len(alphas)} "
                f"values for y of shape {y.shape}"
            )
        if (alphas[1:] == alphas[0]).all():
            fits = [fit_coefficients(X, y, ridge=alphas[0], **options)]
        elif min(sample.matrix.shape) <= _MAX_DIRECT:
            fits = [fit(X, y, ridge=each(alphas), **options)]
        else:  # a descent takes one penalty, so fit the targets of each penalty together
            distinct, owners = np.unique(alphas, return_inverse=True)
            fits = [fit(X, y[:, alphas == value], ridge=value, **options) for value in distinct]
        self._store_fits(*fits, owners=owners)
        return fits


class Ridge(_Ridges, linear_model.Ridge):  # type: ignore[misc]
    """Least squares with the penalty ``alpha * ||coef||**2``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The penalty, or one for each target.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    copy_X : bool, default=True
        Has no effect, since X is never written to.
    max_iter : int, optional
        Has no effect.
    tol : float, default=0.0001
        Has no effect.
    solver : str, default="auto"
        Has no effect.
    positive : bool, default=False
        Allow no negative coefficient.
    random_state : int or RandomState, optional
        Has no effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : int
        1 for a direct solution, else the steps of the descent.
    solver_ : {"cholesky", "sparse_cg"}
        Which ran: the normal equation, or conjugate descent.
    result_ : Fit or None
        None if the targets have different penalties and the fit is by descent.
    """

    _parameter_constraints = constraints_of(linear_model.Ridge, "alpha")

    def _solve(self, sample: TrainingSet) -> None:
        fits = self._solve_at(self.alpha, sample)
        self.n_iter_ = max(1 if one.n_iter is None else int(np.max(one.n_iter)) for one in fits)
        self.solver_ = _SOLVERS[fits[0].solver]


class RidgeCV(CrossValidated, _Ridges, linear_model.RidgeCV):  # type: ignore[misc]
    """Ridge regression with the penalty chosen by cross-validation.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The candidates.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    scoring : str or callable, optional
        By default the squared error for leave-one-out, and r2 with ``cv``.
    cv : int, splitter or iterable, optional
        None is exact leave-one-out. Anything else is a grid search over ``Ridge``.
    gcv_mode : str, optional
        Has no effect.
    store_cv_results : bool, default=False
        Keep each row's leave-one-out result as ``cv_results_``.
    alpha_per_target : bool, default=False
        Choose a penalty for each target, rather than one for all.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
    best_score_ : float or ndarray of shape (n_targets,)
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    result_ : Fit
    """

    _parameter_constraints = constraints_of(linear_model.RidgeCV, "alphas")

    def _solve(self, sample: TrainingSet) -> None:
        if self.cv is not None:
            self._choose_by_folds(sample)
        elif self.scoring is not None or self.store_cv_results:
            self._choose_by_each_row(sample)
        elif sample.y.size > len(sample.y) and not self.alpha_per_target:
            self._choose_for_all_targets(sample)
        else:
            self._solve_by_leave_one_out(sample)
            return
        self._solve_at(self.alpha_, sample)

    def _leave_one_out(self, sample: TrainingSet, y: Any, *, path: bool) -> tuple[Fit, Any]:
        """Fit the candidates, and return the fit with its score, or the path with all scores.

        The score is scikit-learn's: minus the mean squared error, where rows of weight 0 count too.
        """
        alphas = list(dict.fromkeys(np.ravel(self.alphas)))  # scikit-learn lets them repeat
        result = fit_quietly(sample.X, y, ridge=alphas, path=path, **self._options(sample.weights))
        return result, -result.cv_error * result.n_obs / len(y)

    def _solve_by_leave_one_out(self, sample: TrainingSet) -> None:
        """Let each target choose its own penalty. One call both chooses and fits."""
        y = sample.y
        result, score = self._leave_one_out(sample, y, path=False)
        if np.any(result.status):  # a choice at the edge of the list is no cause to warn
            warn_about(result)
        self._store_fits(result)
        self.alpha_ = result.ridge.item() if y.size == len(y) else result.ridge.copy()
        self.best_score_ = score if self.alpha_per_target else score.item()

    def _choose_for_all_targets(self, sample: TrainingSet) -> None:
        """Choose the one penalty with the best leave-one-out score, averaged over the targets."""
        count, total = sample.y.shape[1], 0
        step = _PATH_VALUES // (np.size(self.alphas) * sample.matrix.shape[1] + 1) or 1
        for block in slices(count, step):
            path, scores = self._leave_one_out(sample, sample.y[:, block], path=True)
            total += scores.sum(axis=1)
        means = np.divide(total, count)
        best = np.argsort(-means, kind="stable")[0]  # NaN sorts last
        self.alpha_, self.best_score_ = path.ridge[best, 0].item(), means[best]

    def _choose_by_folds(self, sample: TrainingSet) -> None:
        """Choose by a grid search over the splits of ``cv``."""
        if self.store_cv_results or self.alpha_per_target:
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        ridge, grid = Ridge(fit_intercept=self.fit_intercept), {"alpha": np.ravel(self.alphas)}
        if routes_metadata():
            ridge.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        splits, weights = self._splits(sample), sample.weights
        search = GridSearchCV(
            ridge, grid, scoring=self.scoring, cv=splits, refit=False, error_score="raise"
        )
        search.fit(sample.X, sample.y, **({} if weights is None else {"sample_weight": weights}))
        self.alpha_, self.best_score_ = float(search.best_params_["alpha"]), search.best_score_

    def _choose_by_each_row(self, sample: TrainingSet) -> None:
        """Let scikit-learn's own ``RidgeCV`` choose, for ``scoring`` or ``store_cv_results``.

        Those options need every row's held-out prediction, which the kernels never store.
        """
        X = sample.X
        # The default gcv_mode squares a wide X, which loses the other columns beside timestamps.
        params = self.get_params(deep=False) | {"gcv_mode": None if is_sparse(X) else "svd"}
        _refuse_unlike_scales(X, np.min(self.alphas))
        search = linear_model.RidgeCV(**params).fit(X, sample.y, sample.weights)
        self.alpha_, self.best_score_ = search.alpha_, search.best_score_
        if self.store_cv_results:
            self.cv_results_ = search.cv_results_


def _refuse_unlike_scales(X: Any, least_alpha: float) -> None:
    """Refuse columns whose spreads differ too much for scikit-learn's leave-one-out.

    That code does not scale the columns, so a very large one would round the others away.
    """
    if is_sparse(X):
        X = X.astype(float)
        spreads = (X.max(axis=0) - X.min(axis=0)).toarray()
        most = _MOST_SQUARED_SPREAD_RATIO if X.shape[0] <= X.shape[1] else _MOST_SPREAD_RATIO
    else:
        spreads, most = np.ptp(np.asarray(X, float), axis=0), _MOST_SPREAD_RATIO
    # A column that even the least penalty silences has nothing to lose.
    least = max(spreads.min(where=spreads > 0, initial=np.inf), abs(least_alpha) ** 0.5)
    if spreads.max() / most > least:
        raise ValueError(
            f"the columns of X differ in spread by more than {most:g}, too much for scoring= or "
            "store_cv_results= with cv=None; rescale the largest, or leave those options out"
        )
