"""The candidates of an elastic net, and each one's error in each split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import Fit, Status
from .._core.penalties import Paired
from .._core.typing import Floats, Ints
from .._data.arrays import is_sparse
from .._parallel import slices
from .._result.warning import warn_about
from ._base import Sample, cancels, fit_quietly

# So many splits fill the lanes. With more features than those take, they would only cost memory.
_SPLITS_AT_ONCE, _MOST_FEATURES = 8, 256
_BLOCK_VALUES = 2**17  # held-out predictions at a time, which then stay in the cache
_NO_SIGNAL = 1e-15  # the penalty where every one gives zeros, as in scikit-learn


def alpha_grids(
    sample: Sample, ratios: Floats, count: int, eps: float, intercept: bool, positive: bool
) -> Floats:
    """(ratios, count): from the least penalty that zeroes every coefficient, to eps of it."""
    if not ratios.all():
        raise ValueError(
            "with l1_ratio=0 no penalty zeroes every coefficient, so there is none to start a "
            "grid from; pass the candidates as alphas"
        )
    X, y = sample.matrix, sample.y.astype(float)
    shares = np.ones(len(y)) if sample.weights is None else sample.weights
    shares = shares / shares.sum()
    if intercept:
        y -= y[shares.argmax()]  # which leaves exact zeros of a constant y
        y -= shares @ y
    pull = shares * y
    slopes = pull @ X - intercept * pull.sum() * (shares @ X)
    largest = np.max(slopes if positive else np.abs(slopes))
    if largest <= 0:
        return np.full((len(ratios), count), _NO_SIGNAL)
    return np.outer(largest / ratios, np.sort(np.geomspace(1, eps, count))[::-1])


def held_out_errors(
    sample: Sample,
    splits: Sequence[tuple[Any, Any]],
    ratios: Floats,
    grids: Floats,
    options: dict[str, Any],
) -> Floats:
    """(ratios, alphas, splits): the weighted mean squared error of the rows held out.

    Splits may overlap, skip rows or repeat them. So each is a target of one design, with weights
    that count its training rows, and those rows are never copied.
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
            # Candidates may repeat, and neighbours may round to one lasso.
            _, first, places = np.unique(
                grid * (ratio or 1), return_index=True, return_inverse=True
            )
            path = _fit_path(X, targets, grid[first], ratio, options | {"weights": training})
            is_far = cancels(by_row, y, sample.weights, np.abs(path.coef).max(axis=(0, 1)))
            for at, rows in enumerate(tests):
                found = _errors(path, at, by_row[rows], y[rows], weights[rows], is_far)
                out[:, block.start + at] = found[places]
    return errors


def _read_splits(splits: Sequence[tuple[Any, Any]], weights: Floats) -> tuple[Floats, list[Ints]]:
    """The splits' training weights (rows, splits), and their test rows of some weight."""
    numbers, is_used = np.arange(len(weights)), weights > 0

    def used(rows: Any) -> Ints:
        found: Ints = numbers[rows]  # masks and slices are splits too
        if not len(found := found[is_used[found]]):
            raise ValueError("cv has a split whose training or test rows have no weight")
        return found

    training = weights * [np.bincount(used(train), minlength=len(weights)) for train, _ in splits]
    # With a total of 1, the same ridge is the same share of the penalty in every split.
    training /= training.sum(axis=1, keepdims=True)
    return training.T, [used(test) for _, test in splits]


def _fit_path(X: Any, y: Any, alphas: Floats, ratio: float, options: dict[str, Any]) -> Fit:
    lassos, ridges = (alphas * ratio).tolist(), (alphas * (1 - ratio)).tolist()
    penalties = {"lasso": lassos, "ridge": Paired(ridges) if ratio < 1 else 0.0}
    if not any(lassos):
        penalties = {"ridge": ridges}
    path = fit_quietly(X, y, path=True, cv=False, **penalties, **options)
    # Solutions tie wherever a split lacks a rare level. The final fit tells if all the data do.
    ties = path.status == Status.RANK_DEFICIENT
    warn_about(path, exempt=ties, advice="These are the fits of cv, by penalty and split.")
    return path


def _errors(path: Fit, split: int, X: Any, y: Any, weights: Floats, is_far: bool) -> Floats:
    """Each candidate's weighted mean squared error on these rows."""
    coef, intercept = path.coef[:, split], path.intercept[:, split]
    careful = path[:, split] if is_far else None
    total = np.zeros(len(coef))
    for rows in slices(len(y), max(_BLOCK_VALUES // len(coef), 1)):
        if careful is None:
            misses = X[rows] @ coef.T
            misses += intercept
            misses -= y[rows, None]
        else:
            misses = careful.residuals(X[rows], y[rows]).T
        total += weights[rows] @ np.square(misses, out=misses)
    return total / float(weights.sum())
