"""Cross-validation for ``LassoCV`` and ``ElasticNetCV``: the candidates, and their held-out errors.

A *ratio* is an ``l1_ratio``, and each ratio has a *grid* of values of ``alpha``. A *split* is a
pair of training rows and test rows, from any scikit-learn splitter. Splits need not be disjoint
folds, so ``fastlinreg.fit(cv=...)`` cannot express them. Instead, each split becomes one target of
a single design, with weights that count its training rows. One call then fits a whole grid to
several splits, and no training rows are copied.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import Fit, Status
from .._core.penalties import Paired
from .._core.typing import Floats, Ints
from .._data.arrays import is_sparse
from .._parallel import slices
from .._result.warning import warn_about
from ._base import TrainingSet, fit_quietly, prediction_cancels

# The kernels fit 8 problems at once in SIMD lanes, up to 256 features. Beyond that width,
# several splits at once would only cost memory.
_SPLITS_AT_ONCE, _MOST_FEATURES = 8, 256
_BLOCK_VALUES = 2**17  # held-out predictions at a time, which then stay in the cache
_NO_SIGNAL = 1e-15  # scikit-learn's alpha where every penalty gives coefficients of zero


def alpha_grids(
    sample: TrainingSet, ratios: Floats, count: int, eps: float, intercept: bool, positive: bool
) -> Floats:
    """Return ``count`` alphas for each ratio, in descending logarithmic steps.

    A grid runs from the least alpha that zeroes every coefficient down to ``eps`` times that.
    """
    if not ratios.all():
        raise ValueError(
            "with l1_ratio=0 no penalty zeroes every coefficient, so there is none to start a "
            "grid from; pass the candidates as alphas"
        )
    X, y = sample.matrix, sample.y.astype(float)
    weights = np.ones(len(y)) if sample.weights is None else sample.weights
    weights = weights / weights.sum()
    if intercept:
        y -= y[weights.argmax()]  # a constant y becomes exactly zero
        y -= weights @ y
    weighted_y = weights * y
    # The gradient at zero. The second term centres X without copying it.
    slopes = weighted_y @ X - intercept * weighted_y.sum() * (weights @ X)
    largest = np.max(slopes if positive else np.abs(slopes))
    if largest <= 0:
        return np.full((len(ratios), count), _NO_SIGNAL)
    return np.outer(largest / ratios, np.sort(np.geomspace(1, eps, count))[::-1])


def held_out_errors(
    sample: TrainingSet,
    splits: Sequence[tuple[Any, Any]],
    ratios: Floats,
    grids: Floats,
    options: dict[str, Any],
) -> Floats:
    """Return the weighted mean squared errors of the test rows, as (ratios, alphas, splits).

    ``options`` are further keywords of ``fastlinreg.fit``.
    """
    X, y = sample.matrix, sample.y
    by_row = X.tocsr() if is_sparse(X) else X
    weights = np.ones(len(y)) if sample.weights is None else sample.weights
    errors = np.empty((*grids.shape, len(splits)))
    step = _SPLITS_AT_ONCE if X.shape[1] <= _MOST_FEATURES else 1
    for block in slices(len(splits), step):
        training, tests = _read_splits(splits[block], weights)
        targets = np.broadcast_to(y[:, None], training.shape)
        for out, ratio, grid in zip(errors, ratios, grids, strict=True):
            # A path needs distinct penalties, but alphas may repeat or round to the same lasso.
            _, first, places = np.unique(
                grid * (ratio or 1), return_index=True, return_inverse=True
            )
            path = _fit_path(X, targets, grid[first], ratio, options | {"weights": training})
            cancels = prediction_cancels(
                by_row, y, sample.weights, np.abs(path.coef).max(axis=(0, 1))
            )
            for at, rows in enumerate(tests):
                found = _errors(path, at, by_row[rows], y[rows], weights[rows], cancels)
                out[:, block.start + at] = found[places]
    return errors


def _read_splits(splits: Sequence[tuple[Any, Any]], weights: Floats) -> tuple[Floats, list[Ints]]:
    """Return the training weights, as (rows, splits), and the test rows that have weight."""
    numbers, is_used = np.arange(len(weights)), weights > 0

    def used(rows: Any) -> Ints:
        found: Ints = numbers[rows]  # masks and slices are splits too
        if not len(found := found[is_used[found]]):
            raise ValueError("cv has a split whose training or test rows have no weight")
        return found

    training = weights * [np.bincount(used(train), minlength=len(weights)) for train, _ in splits]
    # With a total of 1, the ridge of an alpha is the same number in every split.
    training /= training.sum(axis=1, keepdims=True)
    return training.T, [used(test) for _, test in splits]


def _fit_path(X: Any, y: Any, alphas: Floats, ratio: float, options: dict[str, Any]) -> Fit:
    """Fit every alpha to every split. The result has shape (alphas, splits)."""
    lassos, ridges = (alphas * ratio).tolist(), (alphas * (1 - ratio)).tolist()
    penalties = {"lasso": lassos, "ridge": Paired(ridges) if ratio < 1 else 0.0}
    if not any(lassos):
        penalties = {"ridge": ridges}
    path = fit_quietly(X, y, path=True, cv=False, **penalties, **options)
    # Solutions tie wherever a split lacks a rare level. Only a tie in the final fit is reported.
    ties = path.status == Status.RANK_DEFICIENT
    warn_about(path, exempt=ties, advice="These are the fits of cv, by penalty and split.")
    return path


def _errors(path: Fit, split: int, X: Any, y: Any, weights: Floats, cancels: bool) -> Floats:
    """Return each candidate's weighted mean squared error on the test rows of one split.

    If the plain product X @ coef ``cancels``, the residuals come from the ``Fit`` instead.
    """
    coef, intercept = path.coef[:, split], path.intercept[:, split]
    accurate_fit = path[:, split] if cancels else None
    total = np.zeros(len(coef))
    for rows in slices(len(y), max(_BLOCK_VALUES // len(coef), 1)):
        if accurate_fit is None:
            residuals = X[rows] @ coef.T
            residuals += intercept
            residuals -= y[rows, None]
        else:
            residuals = accurate_fit.residuals(X[rows], y[rows]).T
        total += weights[rows] @ np.square(residuals, out=residuals)
    return total / float(weights.sum())
