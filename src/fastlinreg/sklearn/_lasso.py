"""The estimators for the lasso and the elastic net, at a given penalty or a chosen one.

scikit-learn's ``alpha`` and ``l1_ratio`` become ``lasso = alpha * l1_ratio`` and ``ridge = alpha *
(1 - l1_ratio) * W``, where W is the total weight of the rows. The solution is exact, so the
parameters of coordinate descent have no effect. ``_net_path.py`` computes the candidates and their
errors in cross-validation.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from .. import Status, fit
from .._core.checks import is_number, quoted
from .._core.penalties import AUTO_STEPS
from .._core.typing import Floats
from ._base import CrossValidated, LinearModel, TrainingSet
from ._net_path import alpha_grids, held_out_errors


class _Net(LinearModel):
    """The final fit, which all four estimators share."""

    positive: bool
    l1_ratio: Any = 1.0  # for LassoCV, which has no such parameter

    def _solve_at(self, alpha: float, ratio: float, sample: TrainingSet) -> None:
        """Fit with this ``alpha`` and ``l1_ratio``, and set the fitted attributes."""
        alpha, ratio = float(alpha), float(ratio)  # float32 would round the products
        result = fit(
            sample.X,
            sample.y,
            lasso=alpha * ratio,
            ridge=alpha * (1 - ratio) * sample.total_weight,
            **self._options(sample.weights),
        )
        self._store_fits(result)
        # The duality gap is 0 at a verified minimiser, and unknown otherwise.
        gaps = np.where(np.ravel(result.status) <= Status.RANK_DEFICIENT, 0.0, np.inf)
        self.dual_gap_ = gaps if len(gaps) > 1 else gaps[0]
        self.n_iter_ = [1] * len(gaps) if len(gaps) > 1 else 1


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Least squares with a penalty on both the coefficients' sizes and their squares.

    It minimises ``RSS / (2 * W) + alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) *
    sum(coef**2) / 2)``, where W is the sum of the weights, or else the number of rows.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    l1_ratio : float, default=0.5
        From 0, a ridge, to 1, a lasso.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    precompute : bool or array-like, default=False
        Has no effect.
    copy_X : bool, default=True
        Has no effect, since X is never written to.
    max_iter : int, default=1000
        Has no effect.
    tol : float, default=0.0001
        Has no effect.
    warm_start : bool, default=False
        Has no effect.
    positive : bool, default=False
        Allow no negative coefficient.
    random_state : int or RandomState, optional
        Has no effect.
    selection : str, default="cyclic"
        Has no effect.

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

    def _solve(self, sample: TrainingSet) -> None:
        self._solve_at(self.alpha, self.l1_ratio, sample)


class Lasso(ElasticNet, linear_model.Lasso):  # type: ignore[misc]
    """Least squares with the penalty ``alpha * sum(abs(coef))``.

    It is ``ElasticNet`` with ``l1_ratio=1``, and has the same attributes.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    precompute : bool or array-like, default=False
        Has no effect.
    copy_X : bool, default=True
        Has no effect, since X is never written to.
    max_iter : int, default=1000
        Has no effect.
    tol : float, default=0.0001
        Has no effect.
    warm_start : bool, default=False
        Has no effect.
    positive : bool, default=False
        Allow no negative coefficient.
    random_state : int or RandomState, optional
        Has no effect.
    selection : str, default="cyclic"
        Has no effect.
    """


class _NetCV(CrossValidated, _Net):
    """The choice of a penalty, which ``ElasticNetCV`` and ``LassoCV`` share."""

    alphas: Any
    eps: float
    _many_targets = False

    def _solve(self, sample: TrainingSet) -> None:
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
    l1_ratio : float or list of float, default=0.5
        The lasso's part of the penalty, or candidates for it.
    eps : float, default=0.001
        The least ``alpha`` of a grid, as a fraction of its largest.
    alphas : int or array-like, default=100
        The candidates, or their number. A number gives logarithmic steps down from the least
        penalty that zeroes every coefficient.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    precompute : str, bool or array-like, default="auto"
        Has no effect.
    max_iter : int, default=1000
        Has no effect.
    tol : float, default=0.0001
        Has no effect.
    cv : int, splitter or iterable, optional
        By default 5 contiguous folds.
    copy_X : bool, default=True
        Has no effect, since X is never written to.
    verbose : bool or int, default=0
        Has no effect.
    n_jobs : int, optional
        The number of threads. None or a negative number leaves it to fastlinreg.
    positive : bool, default=False
        Allow no negative coefficient.
    random_state : int or RandomState, optional
        Has no effect.
    selection : str, default="cyclic"
        Has no effect.

    Attributes
    ----------
    alpha_ : float
        The candidate with the least mean of ``mse_path_`` over the splits.
    l1_ratio_ : float
        The ratio that goes with it.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The candidates, from the largest. Each of several ratios has its own grid, unless
        ``alphas`` lists them.
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_splits)
        The held-out mean squared errors. Axes of length 1 are dropped.
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    dual_gap_ : float
        As for ``ElasticNet``.
    n_iter_ : int
        Always 1.
    result_ : Fit
        The fit of all the rows with the chosen penalty.
    """


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """``Lasso`` for one target, with the penalty chosen by cross-validation.

    It is ``ElasticNetCV`` with ``l1_ratio=1``, and has the same attributes but ``l1_ratio_``.

    Parameters
    ----------
    eps : float, default=0.001
        The least ``alpha`` of a grid, as a fraction of its largest.
    alphas : int or array-like, default=100
        The candidates, or their number. A number gives logarithmic steps down from the least
        penalty that zeroes every coefficient.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    precompute : str, bool or array-like, default="auto"
        Has no effect.
    max_iter : int, default=1000
        Has no effect.
    tol : float, default=0.0001
        Has no effect.
    cv : int, splitter or iterable, optional
        By default 5 contiguous folds.
    copy_X : bool, default=True
        Has no effect, since X is never written to.
    verbose : bool or int, default=False
        Has no effect.
    n_jobs : int, optional
        The number of threads. None or a negative number leaves it to fastlinreg.
    positive : bool, default=False
        Allow no negative coefficient.
    random_state : int or RandomState, optional
        Has no effect.
    selection : str, default="cyclic"
        Has no effect.
    """


def _read_candidates(given: Any, name: str, most: float = np.inf) -> Floats:
    """Check a number or a flat list of numbers from 0 to ``most``, and return it as an array."""
    values = np.atleast_1d(np.asarray(given, dtype=object))
    if values.ndim > 1 or not len(values):
        raise ValueError(f"{name} must be a flat list of at least one, got shape {values.shape}")
    for value in values:
        if not is_number(value):
            raise TypeError(f"{name} must hold numbers, got {quoted(value)}")
        if not 0 <= value <= most or value == np.inf:
            span = "finite and not negative" if most == np.inf else f"from 0 to {most}"
            raise ValueError(f"{name} must be {span}, got {value}")
    return values.astype(float)
