"""The lasso and constraints in rational arithmetic: the reference for their tests.

A ridge far below any rounding makes the minimum unique: the smallest, where several tie. The
textbook's active-set method finds it, and its optimality conditions are then checked exactly.
Nothing here uses the package.
"""

import math
from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from exact import standardised_error
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr

_FAINT = Fraction(1, 2**200)


def _rational(values):
    return np.vectorize(Fraction, [object])(np.asarray(values).astype(object))


def _root(square):
    return Fraction(math.isqrt(square.numerator * square.denominator << 800), 1 << 400) / (
        square.denominator
    )


def _solve(system):
    """Gauss-Jordan elimination on [A | b]."""
    for k in range(len(system)):
        pivot = next(i for i in range(k, len(system)) if system[i, k])
        system[[k, pivot]] = system[[pivot, k]]
        system[k] /= system[k, k]
        for i in range(len(system)):
            if i != k and system[i, k]:
                system[i] -= system[i, k] * system[k]
    return system[:, -1]


def _minimise(gram, cross, lasso, lower, upper, total, start):
    """Of b'Gb/2 - c'b + sum(lasso * |b|), for a positive definite G."""
    n = len(cross)
    coef = np.array([min(max(b, lo), hi) for b, lo, hi in zip(start, lower, upper, strict=True)])
    for j in range(n if total is not None else 0):
        coef[j] = min(max(coef[j] + total - coef.sum(), lower[j]), upper[j])

    def piece(j, sign):
        if not lasso[j]:
            return lower[j], upper[j], 0
        return (max(lower[j], 0), upper[j], 1) if sign > 0 else (lower[j], min(upper[j], 0), -1)

    pieces = {j: piece(j, coef[j]) for j in range(n)}
    free = {j: own for j, own in pieces.items() if own[0] < coef[j] < own[1]}
    while True:
        index, gradient = list(free), gram @ coef - cross
        rows = [[*gram[j, index], -gradient[j] - free[j][2] * lasso[j]] for j in index]
        if total is not None and index:
            rows = [[*row[:-1], 1, row[-1]] for row in rows] + [[1] * len(index) + [0, 0]]
        step = _solve(_rational(rows))[: len(index)] if index else []
        ends = {j: free[j][d > 0] for j, d in zip(index, step, strict=True)}
        room = [
            ((ends[j] - coef[j]) / d, j)
            for j, d in zip(index, step, strict=True)
            if d and abs(ends[j]) != math.inf
        ]
        length, blocker = min([(Fraction(1), -1), *room])
        coef[index] += length * np.array(step, object)
        if blocker >= 0:
            del free[blocker]
            continue
        # The optimality conditions: no move of one coefficient, or of two under a total, gains.
        gradient = gram @ coef - cross
        up = [(gradient[j] + lasso[j] * (1 if coef[j] >= 0 else -1), j) for j in range(n)]
        down = [(-gradient[j] - lasso[j] * (1 if coef[j] > 0 else -1), j) for j in range(n)]
        up = min([one for one in up if coef[one[1]] < upper[one[1]]], default=(math.inf, 0))
        down = min([one for one in down if coef[one[1]] > lower[one[1]]], default=(math.inf, 0))
        moves = [(up, 1), (down, -1)] if total is not None else [min((up, 1), (down, -1))]
        if math.inf in [move[0][0] for move in moves] or sum(move[0][0] for move in moves) >= 0:
            return coef
        for (_, j), sign in moves:
            free.setdefault(j, piece(j, coef[j] or sign))


@cache
def _remembered(shape, cells, options):
    rows = np.array(cells, object).reshape(shape)
    return Optimum(rows[:, :-2], rows[:, -2], rows[:, -1], **dict(options))


def optimum(X, y, *, weights=None, **options):
    """The exact minimiser. Bounds are numbers, None or tuples. Results are remembered."""
    weights = np.ones(len(y)) if weights is None else np.asarray(weights)
    parts = np.reshape(X, (len(y), -1)), np.asarray(y), weights
    rows = np.column_stack([part[weights != 0].astype(object) for part in parts])
    return _remembered(rows.shape, tuple(rows.flat), tuple(options.items()))


class Optimum:
    """Its attributes are those that ``standardised_error`` reads, and some named as in ``Fit``."""

    def __init__(
        self,
        X,
        y,
        weights,
        *,
        lasso=0,
        ridge=0,
        bounds=(None, None),
        total=None,
        intercept=True,
        scale=None,
        degree=1,
    ):
        X, y, weights = map(_rational, (X, y, weights))
        factors = [
            list(term)
            for power in range(1, degree + 1)
            for term in combinations_with_replacement(range(X.shape[1]), power)
        ]
        X, n = np.column_stack([X[:, term].prod(axis=1) for term in factors]), len(factors)
        weight = weights.sum()
        means, y_mean = weights @ X / weight, weights @ y / weight
        variances = weights @ (X - means) ** 2 / weight
        sizes = {
            None: [1] * n,
            "standard": map(_root, variances),
            "range": X.max(axis=0) - X.min(axis=0),
            "max": np.abs(X).max(axis=0),
        }[scale if lasso or ridge else None]
        units = _rational([size or 1 for size in sizes])
        X, y = X - means * intercept, y - y_mean * intercept
        gram, cross, tss = (X.T * weights) @ X, (X.T * weights) @ y, weights @ y**2
        squares = gram.diagonal().copy()
        lower, upper = (
            [far if one is None else Fraction(one) for one in np.broadcast_to(end, n).tolist()]
            for end, far in zip(np.array([*bounds, 0], object), (-math.inf, math.inf), strict=False)
        )
        faint = _FAINT * min([*(s / u**2 for s, u in zip(squares, units, strict=True) if s), 1])
        gram += np.diag((Fraction(ridge) + faint) * units**2)
        lassos, total = Fraction(lasso) * weight * units, None if total is None else Fraction(total)
        coef = _minimise(gram, cross, lassos, lower, upper, total, [Fraction(0)] * n)

        self.has_intercept, self.means = intercept, means.astype(float)
        self.spreads = np.array([float(_root(s / weight)) or 1e-100 for s in squares])
        self.coef = coef.astype(float)
        self.params = np.array([y_mean - means @ coef] * intercept + list(coef), float)
        self.size = max(*(np.abs(self.coef) * self.spreads), float(_root(tss / weight)))
        self.size = self.size if self.size > 1e-50 else 1.0  # the faint ridge leaves as much
        self.rss, self.tss = float(weights @ (y - X @ coef) ** 2), float(tss)
        self.weight, self.is_constant = float(weight), squares == 0
        # Which coefficients move, when the faint ridge pulls towards far points instead of zero?
        self.aliased = np.zeros(n, bool)
        reach = _rational(np.where(self.is_constant, 1, self.size / self.spreads))
        for sign in (1, -1) if not ridge else ():
            far = coef + sign * reach * _rational(np.cos(np.arange(n) * 2.4 + 1))
            pull = faint * units**2 * far
            other = _minimise(gram, cross + pull, lassos, lower, upper, total, coef)
            self.aliased |= (np.abs(other - coef) > reach / 10**12).astype(bool)
        ends = [[lo, hi, *[0] * bool(lasso)] for lo, hi in zip(lower, upper, strict=True)]
        self.at_rest = np.array([b in own for b, own in zip(coef, ends, strict=True)])
        self.lower, self.upper = np.array([lower, upper], float)
        self.total = total
        self.penalty = lambda coef: np.abs(coef) @ lassos.astype(float)
        involved = self.aliased | (self.aliased.any() and total is not None)
        sizes = (self.spreads / units.astype(float))[involved & ~self.is_constant]
        self.unit_ratio = sizes.max() / sizes.min() if len(sizes) else 1


def assert_optimal(fit, exact):
    """Hold the Fit of one problem to the promise for the lasso and constraints."""
    tied = exact.aliased.any()
    assert fit.status == (flr.Status.RANK_DEFICIENT if tied else flr.Status.OK), fit.status
    assert ((exact.lower <= fit.coef) & (fit.coef <= exact.upper)).all()
    if exact.total is not None:
        assert abs(math.fsum(fit.coef) - exact.total) <= 1e-13 * np.abs(fit.coef).sum()
    assert_allclose(fit.rss, exact.rss, rtol=1e-6, atol=1e-14 * exact.weight * exact.size**2)
    assert np.isnan(fit.stderr).all()
    if exact.unit_ratio > 1e3:  # among such columns, any of the solutions is promised
        assert_allclose(exact.penalty(fit.coef), exact.penalty(exact.coef), rtol=1e-8)
        return
    error = standardised_error(fit.params, exact)
    assert error <= 1e-8, f"{error=:.2g}: {fit.params}, not {exact.params}"
    assert_array_equal(fit.coef[exact.at_rest], exact.coef[exact.at_rest], "at zero or a bound")
    assert_allclose(fit.coef[exact.is_constant], exact.coef[exact.is_constant], 1e-7, 1e-7)
