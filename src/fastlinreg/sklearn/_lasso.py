"""The lasso and the elastic net, at a given penalty or a chosen one."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from .. import Status, fit
from .._core.checks import is_number
from .._core.penalties import AUTO_STEPS
from .._core.typing import Floats
from ._base import CrossValidated, LinearModel, Sample
from ._net_path import alpha_grids, held_out_errors


class _Net(LinearModel):
    """Subclasses list their parameters, since scikit-learn reads them from the signature."""

    positive: bool
    l1_ratio: Any = 1.0  # that of a lasso

    def _solve_at(self, alpha: float, ratio: float, sample: Sample) -> None:
        alpha, ratio = float(alpha), float(ratio)  # float32 would round the products
        result = fit(
            sample.X,
            sample.y,
            lasso=alpha * ratio,
            ridge=alpha * (1 - ratio) * sample.total_weight,
            **self._options(sample.weights),
        )
        self._keep(result)
        # At the minimiser there is no gap, and nothing bounds that of a fit not verified.
        gaps = np.where(np.ravel(result.status) <= Status.RANK_DEFICIENT, 0.0, np.inf)
        self.dual_gap_ = gaps if len(gaps) > 1 else gaps[0]
        self.n_iter_ = [1] * len(gaps) if len(gaps) > 1 else 1


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Least squares with a penalty on both the coefficients' sizes and their squares.

    It minimises ``RSS / (2 * W) + alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) *
    sum(coef**2) / 2)``, where W is the sum of the weights, or else the number of rows.

    Parameters
    ----------
    alpha : float
    l1_ratio : float
        From 0, a ridge, to 1, a lasso.
    fit_intercept : bool
    positive : bool
        Allow no negative coefficient.
    precompute, max_iter, copy_X, tol, warm_start, random_state, selection
        Without effect: X is never written to, and the solution is exact.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    dual_gap_ : float or ndarray of shape (n_targets,)
        0 where the optimality conditions were verified, and otherwise infinite.
    n_iter_ : int or list of int
        1 for each target, as for any direct solution.
    result_ : Fit
    """

    alpha: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model, as ``LinearRegression.fit`` does. The input is always checked."""
        return super().fit(X, y, sample_weight)

    def _solve(self, sample: Sample) -> None:
        self._solve_at(self.alpha, self.l1_ratio, sample)


class Lasso(ElasticNet, linear_model.Lasso):  # type: ignore[misc]
    """Least squares with the penalty ``alpha * sum(abs(coef))``.

    It is ``ElasticNet`` with ``l1_ratio=1``, and has its other parameters and its attributes.
    """


class _NetCV(CrossValidated, _Net):
    alphas: Any
    eps: float
    _many_targets = False

    def _solve(self, sample: Sample) -> None:
        ratios = _read_candidates(self.l1_ratio, "l1_ratio", most=1)
        given = self.alphas
        if given is None or isinstance(given, str):  # before 1.9, scikit-learn defers to n_alphas
            count = getattr(self, "n_alphas", None)
            given = count if isinstance(count, Integral) else len(AUTO_STEPS)
        if isinstance(given, Integral):
            grids = alpha_grids(
                sample, ratios, int(given), self.eps, self.fit_intercept, self.positive
            )
            alphas = grids if len(ratios) > 1 else grids[0]
        else:
            alphas = np.sort(_read_candidates(given, "alphas"))[::-1].copy()
            grids = np.tile(alphas, (len(ratios), 1))
        errors = held_out_errors(sample, self._splits(sample), ratios, grids, self._options(None))
        # The first of equal errors wins, which is the larger penalty. NaN sorts last.
        best = np.argsort(errors.mean(axis=2), axis=None, kind="stable")[0]
        self.alphas_, self.mse_path_, self.alpha_ = alphas, errors.squeeze(), grids.flat[best]
        ratio = ratios[best // grids.shape[1]]
        if isinstance(self, ElasticNetCV):
            self.l1_ratio_ = ratio
        self._solve_at(self.alpha_, ratio, sample)


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):  # type: ignore[misc]
    """``ElasticNet`` for one target, with the penalty chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list of float
    eps : float
        The least ``alpha`` of a grid, as a share of its largest.
    alphas : int or array-like
        The candidates; or how many, in logarithmic steps down from the least that zeroes every
        coefficient.
    fit_intercept : bool
    cv : int, splitter or iterable, optional
        By default 5 contiguous folds.
    n_jobs : int, optional
        The number of threads. None or a negative number leaves it to fastlinreg.
    positive : bool
        Allow no negative coefficient.
    precompute, max_iter, tol, copy_X, verbose, random_state, selection
        Without effect.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The pair with the least mean of ``mse_path_`` over the splits.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The candidates, from the largest. Each of several ratios has its own grid, unless
        ``alphas`` lists them.
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_splits)
        The held-out mean squared errors. Axes of length 1 are dropped.
    coef_, intercept_, dual_gap_, n_iter_, result_
        Those of ``ElasticNet``, on all the rows.
    """


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """``Lasso`` for one target, with the penalty chosen by cross-validation.

    It is ``ElasticNetCV`` with ``l1_ratio=1``, and has its other parameters and attributes.
    """


def _read_candidates(given: Any, name: str, most: float = np.inf) -> Floats:
    values = np.atleast_1d(np.asarray(given, dtype=object))
    if values.ndim > 1 or not len(values):
        raise ValueError(f"{name} must be a flat list of at least one, got shape {values.shape}")
    for value in values:
        if not is_number(value):
            raise TypeError(f"{name} must hold numbers, got {value!r}")
        if not 0 <= value <= most or value == np.inf:
            span = "finite and not negative" if most == np.inf else f"from 0 to {most}"
            raise ValueError(f"{name} must be {span}, got {value}")
    return values.astype(float)
