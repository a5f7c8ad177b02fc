"""Ridge regression, at a given penalty or a chosen one."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV

from .. import Fit, each, fit
from .._data.arrays import is_sparse
from .._parallel import slices
from .._result.warning import warn_about
from ._base import CrossValidated, LinearModel, Sample, constraints_of, fit_quietly, routes_metadata

_SOLVERS = {"normal": "cholesky", "descent": "sparse_cg"}  # scikit-learn's names for ours
_MAX_DIRECT = 10_000  # with more rows and more features than this, fit descends
_PATH_VALUES = 2**24  # the most coefficients that a path holds for a block of targets


class _Ridges(LinearModel):
    def _solve_at(self, alpha: Any, sample: Sample) -> list[Fit]:
        """Fit with one penalty, or with one for each target."""
        X, y, options = sample.X, sample.y, self._options(sample.weights)
        alphas, owners = np.ravel(alpha), None
        if len(alphas) != 1 and (len(alphas),) != y.shape[1:]:
            raise ValueError(
                f"alpha must be a number or have one value for each target, got {len(alphas)} "
                f"values for y of shape {y.shape}"
            )
        if (alphas[1:] == alphas[0]).all():
            fits = [fit(X, y, ridge=alphas[0], **options)]
        elif min(sample.matrix.shape) <= _MAX_DIRECT:
            fits = [fit(X, y, ridge=each(alphas), **options)]
        else:  # a descent takes one penalty
            distinct, owners = np.unique(alphas, return_inverse=True)
            fits = [fit(X, y[:, alphas == value], ridge=value, **options) for value in distinct]
        self._keep(*fits, owners=owners)
        return fits


class Ridge(_Ridges, linear_model.Ridge):  # type: ignore[misc]
    """Least squares with the penalty ``alpha * ||coef||**2``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,)
    fit_intercept : bool
    copy_X, max_iter, tol, solver, random_state
        Without effect.
    positive : bool
        Allow no negative coefficient.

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

    def _solve(self, sample: Sample) -> None:
        fits = self._solve_at(self.alpha, sample)
        self.n_iter_ = max(1 if one.n_iter is None else int(np.max(one.n_iter)) for one in fits)
        self.solver_ = _SOLVERS[fits[0].solver]


class RidgeCV(CrossValidated, _Ridges, linear_model.RidgeCV):  # type: ignore[misc]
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
    result_ : Fit
    """

    _parameter_constraints = constraints_of(linear_model.RidgeCV, "alphas")

    def _solve(self, sample: Sample) -> None:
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

    def _leave_one_out(self, sample: Sample, y: Any, path: bool) -> tuple[Fit, Any]:
        """The fit, and minus its error in a mean that counts the rows of weight 0 too."""
        alphas = list(dict.fromkeys(np.ravel(self.alphas)))  # scikit-learn lets them repeat
        result = fit_quietly(sample.X, y, ridge=alphas, path=path, **self._options(sample.weights))
        return result, -result.cv_error * result.n_obs / len(y)

    def _solve_by_leave_one_out(self, sample: Sample) -> None:
        y = sample.y
        result, score = self._leave_one_out(sample, y, path=False)
        if np.any(result.status):  # a choice at the edge of the list is no cause to warn
            warn_about(result)
        self._keep(result)
        self.alpha_ = result.ridge.item() if y.size == len(y) else result.ridge.copy()
        self.best_score_ = score if self.alpha_per_target else score.item()

    def _choose_for_all_targets(self, sample: Sample) -> None:
        count, total = sample.y.shape[1], 0
        step = _PATH_VALUES // (np.size(self.alphas) * sample.matrix.shape[1] + 1) or 1
        for block in slices(count, step):
            path, scores = self._leave_one_out(sample, sample.y[:, block], path=True)
            total += scores.sum(axis=1)
        means = np.divide(total, count)
        best = np.argsort(-means, kind="stable")[0]  # NaN sorts last
        self.alpha_, self.best_score_ = path.ridge[best, 0].item(), means[best]

    def _choose_by_folds(self, sample: Sample) -> None:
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

    def _choose_by_each_row(self, sample: Sample) -> None:
        """These options need every row's held-out prediction, which the kernels never store."""
        X = sample.X
        # Its default squares a wide X, which loses the other columns beside one of timestamps.
        params = self.get_params(deep=False) | {"gcv_mode": None if is_sparse(X) else "svd"}
        _refuse_unlike_scales(X, np.min(self.alphas))
        search = linear_model.RidgeCV(**params).fit(X, sample.y, sample.weights)
        self.alpha_, self.best_score_ = search.alpha_, search.best_score_
        if self.store_cv_results:
            self.cv_results_ = search.cv_results_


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
