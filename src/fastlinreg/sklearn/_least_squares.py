"""Least squares, solved directly or by descent."""

from typing import Any, ClassVar

import numpy as np
from sklearn import linear_model
from sklearn.base import MultiOutputMixin, RegressorMixin

from .. import fit, gradient_descent
from ._base import LinearModel, Sample


class LinearRegression(LinearModel, linear_model.LinearRegression):  # type: ignore[misc]
    """Ordinary least squares.

    Parameters
    ----------
    fit_intercept : bool
    n_jobs : int, optional
        The number of threads. None or a negative number leaves it to fastlinreg.
    copy_X, tol
        Without effect: X is never written to, and the solution is direct.
    positive : bool
        Allow no negative coefficient.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
        The rank of X, centred if there is an intercept. Absent if ``positive``.
    result_ : Fit
        The whole result, with standard errors unless ``positive``.
    """

    _keeps_lone_target = True

    def _solve(self, sample: Sample) -> None:
        result = fit(sample.X, sample.y, **self._options(sample.weights))
        self._keep(result)
        if self.positive:  # scikit-learn gives none either
            self.__dict__.pop("rank_", None)
        else:
            self.rank_ = int(np.max(result.rank)) - int(self.fit_intercept)


class GradientDescentRegressor(MultiOutputMixin, RegressorMixin, LinearModel):  # type: ignore[misc]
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

    _parameter_constraints: ClassVar[dict[str, Any]] = {}  # gradient_descent checks them
    _keeps_lone_target = True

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

    def _solve(self, sample: Sample) -> None:
        for name in ("learning_rate", "alpha"):
            if np.ndim(getattr(self, name)):
                raise ValueError(f"{name} must be a single value; use GridSearchCV to try several")
        result = gradient_descent(
            sample.X,
            sample.y,
            learning_rate=self.learning_rate,
            ridge=self.alpha,
            scale=self.scale,
            max_iter=self.max_iter,
            tol=self.tol,
            method=self.method,
            **self._options(sample.weights),
        )
        self._keep(result)
        self.n_iter_ = int(np.max(result.n_iter))
