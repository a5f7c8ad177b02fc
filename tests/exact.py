"""Least squares in exact arithmetic: the reference for every numerical test.

Each float is an integer times a power of two, so the normal equations can be formed in Python's
integers and solved by Bareiss's fraction-free elimination. Ranks, parameters, sums of squares
and predictions are exact, and rounded once. Square roots and covariances are taken from the
exact factor in 150 decimal digits. Nothing here uses the package.
"""

import copy
import decimal
import hashlib
import math
from fractions import Fraction
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

_DIGITS = decimal.Context(prec=150)
_known = {}


def exact_fit(X, y, *, intercept=True, weights=None, ridge=0, degree=1, scale=None, repeats=1):
    """The exact fit of one problem: X is (m, n) or (m,), and y is (m,).

    Rows of weight 0 are left out; the others must be finite. Each counts ``repeats`` times.
    Results are remembered, so a test that runs on three kernels pays once.
    """
    X, y = _numbers(X), _numbers(y)
    X = X[:, None] if X.ndim == 1 else X
    weights = np.broadcast_to(np.asarray(1 if weights is None else weights, np.float64), y.shape)
    rows = [values[weights != 0] for values in (X, y, weights)]
    options = (intercept, ridge, degree, scale, repeats)
    digest = hashlib.sha256(b"".join(values.tobytes() for values in rows)).digest()
    key = (digest, rows[0].shape, X.dtype, y.dtype, options)
    if key not in _known:
        if not (len(rows[0]) and all(np.isfinite(values).all() for values in rows)):
            raise ValueError("the exact solver needs at least one row, and finite values")
        _known[key] = ExactFit(*rows, *options)
    return _known[key]


def exact_decayed_fit(X, y, weights, decay, **options):
    """The exact fit under a half-life, whose inference is by the formulas of docs/methods.md."""
    fit = copy.copy(exact_fit(X, y, weights=weights * decay, **options))
    fit.decay(_numbers(X).reshape(len(y), -1), weights * decay, decay)
    return fit


def _numbers(values):
    """As float64, except for the integers that it might not hold."""
    values = np.asarray(values)
    return values if values.dtype in (np.int64, np.uint64) else values.astype(np.float64)


def standardised_error(params, exact):
    """The error that the accuracy promise bounds by 1e-10 (1e-8 for singular problems).

    It is the largest error of a coefficient times its column's spread, over the larger of the
    largest such coefficient and the spread of y. Without an intercept, spreads are about zero.
    The intercept is allowed what errors of that size imply at x = 0, and its own rounding.
    """
    params = np.asarray(params, np.float64)
    assert params.shape == exact.params.shape, f"{params.shape} is not {exact.params.shape}"
    if not np.isfinite(params).all():
        return math.inf
    errors = np.abs(params - exact.params)
    worst = np.max(errors[exact.has_intercept :] * exact.spreads, initial=0.0)
    if exact.has_intercept:
        beyond_rounding = max(errors[0] - 4 * np.spacing(abs(exact.params[0])), 0.0)
        worst = max(worst, beyond_rounding / (1 + np.sum(np.abs(exact.means) / exact.spreads)))
    return float(worst / exact.size)


class ExactFit:
    """Attributes are floats, named as in ``Fit``. ``rational`` holds the parameters unrounded.

    A singular problem gets the smallest coefficients, with the intercept left free.
    """

    def __init__(self, X, y, weights, intercept, ridge, degree, scale, repeats):
        self.has_intercept, self.ridge, self.degree = bool(intercept), ridge, degree
        self.n_obs = len(y) * repeats
        # Columns are [1, terms, y]; each stands for its integers times its unit.
        columns, units = _expand(X, degree)
        target, y_unit = _integers(y)
        weights, weight_unit = _integers(weights)
        weight_unit *= repeats
        columns, units = [*columns, target], [*units, y_unit]
        gram = np.empty((len(columns), len(columns)), object)
        for i, column in enumerate(columns):
            weighted = column * weights
            for j in range(i + 1):
                gram[i, j] = gram[j, i] = weighted.dot(columns[j])
        variances = self._describe(gram, units)

        penalties = [Fraction(0)] * len(columns)
        for j in range(1, len(columns) - 1) if ridge else ():
            square = _squared_scale(scale, columns[j], units[j], variances[j])
            penalties[j] = Fraction(ridge) * square / (units[j] ** 2 * weight_unit)
        first = 0 if intercept else 1
        system = (
            _whole(gram + np.diag(penalties))[first:, first:] if ridge else gram[first:, first:]
        )
        self._units = units[first:-1]
        self._weight_unit = weight_unit
        self._factor = _Factor(system)
        # What the system was multiplied by, to be whole.
        self._multiple = Fraction(system[0, 0] or 1) / (gram[first, first] + penalties[first] or 1)

        solution = self._solve(system)
        self.rational = [b * y_unit / unit for b, unit in zip(solution, self._units, strict=True)]
        self.params = np.array([_float(b) for b in self.rational])
        self.coef = self.params[self.has_intercept :]
        self.intercept = self.params[0] if intercept else 0.0
        size = np.max(np.abs(self.coef) * self.spreads, initial=self.y_spread)
        self.size = size or abs(self.intercept) or 1.0  # what errors are relative to
        self.aliased = self._undetermined[self.has_intercept :]
        self.singular = bool(self._factor.free)
        self.rank = min(len(self.params), self.n_obs) if ridge else len(self._factor.pivots)
        self.df_resid = self.n_obs - self.rank
        if ridge:
            self.df_resid = float(self.n_obs - self._hat_trace(penalties[first:-1]))

        # The normal equations turn the quadratic form into one product, less the penalty.
        rss = Fraction(gram[-1, -1])
        for j, b in enumerate(solution, first):
            rss -= b * gram[j, -1] + (penalties[j] * b * b if ridge else 0)
        self.centred = bool(intercept) or _spans_constant(gram)
        tss = gram[-1, -1] - (Fraction(gram[0, -1] ** 2, gram[0, 0]) if self.centred else 0)
        self.r2 = float(1 - rss / tss) if tss else math.nan
        self._rss = rss * y_unit**2 * weight_unit
        self.rss = _float(self._rss)
        self.residual_spread = _root(self._rss / (gram[0, 0] * weight_unit))
        self.sigma = _root(self._rss / Fraction(self.df_resid)) if self.df_resid else math.nan
        self.rss_divisor = self.df_resid
        self.weight_sum = _float(gram[0, 0] * weight_unit)

    def decay(self, X, weights, decay):
        """Redo the inference for rows whose ``weights`` include this decay."""
        columns, _ = _expand(X, self.degree)
        whole, _ = _integers(weights)
        with decimal.localcontext(_DIGITS):
            decay = np.array([decimal.Decimal(share) for share in decay])
            root = self._factor.inverse_root() * _decimal(self._multiple).sqrt()
            scores = root @ np.array(columns[not self.has_intercept :])
            leverages = (scores**2).sum(axis=0) * whole
            self.df_resid = float(decay.sum() ** 2 / (decay**2).sum() - leverages.sum())
            self.df_resid = 0.0 if abs(self.df_resid) < 1e-100 else self.df_resid
            self.df_resid = max(self.df_resid, 0.0) if self.ridge else self.df_resid
            divisor = decay.sum() - decay @ leverages
            self.rss_divisor, self.sigma = float(divisor), math.nan
            self.stderr = np.full(len(self.params), np.nan)
            if self.df_resid <= 0:
                return
            variance = _decimal(self._rss) / divisor
            self.sigma = float(variance.sqrt())
            sandwich = (root.T @ scores) ** 2 @ (whole * decay) / _decimal(self._weight_unit)
            for j in np.flatnonzero(~self._undetermined & (not self.ridge)):
                self.stderr[j] = (variance * sandwich[j]).sqrt() / _decimal(self._units[j])

    def _hat_trace(self, penalties):
        """The number of parameters, less the trace of the inverse times the penalty."""
        with decimal.localcontext(_DIGITS):
            inverse = (self._factor.inverse_root() ** 2).sum(axis=0)
            shrinkage = inverse @ [_decimal(p * self._multiple) for p in penalties]
            return len(inverse) - shrinkage

    def _describe(self, gram, units):
        """Keep the means and spreads that errors are measured in, and return the variances."""
        means = [Fraction(gram[0, j], gram[0, 0]) * unit for j, unit in enumerate(units)]
        squares = [Fraction(gram[j, j], gram[0, 0]) * unit**2 for j, unit in enumerate(units)]
        variances = [square - mean**2 for square, mean in zip(squares, means, strict=True)]
        spreads = [_root(v) for v in (variances if self.has_intercept else squares)]
        self.means = np.array([_float(mean) for mean in means[1:-1]])
        self.spreads = np.array([spread or 1.0 for spread in spreads[1:-1]])
        self.y_spread = spreads[-1]
        return variances

    def _solve(self, system):
        factor, k = self._factor, len(self._units)
        solution = factor.solution()
        self._undetermined = np.zeros(k, bool)
        if not factor.free:
            return solution
        null = np.array([factor.null_vector(column) for column in factor.free], object)
        self._undetermined = (null != 0).any(axis=0)
        # The norm is that of the coefficients in the caller's units.
        start = int(self.has_intercept)
        squares = np.array([unit**2 for unit in self._units[start:]], object)
        # Project off the null space or onto the row space, whichever is cheaper.
        if len(null) ** 2 <= len(factor.pivots):
            weighted = null[:, start:] * _whole(1 / squares)
            along = _solve_definite(weighted @ null[:, start:].T, weighted @ solution[start:])
            return solution - along @ null
        centred = system[0, 0] * system - np.outer(system[0], system[0]) if start else system
        basis = centred[factor.pivots[start:], start:]
        weighted = basis[:, :-1] * _whole(squares)
        solution[start:] = _solve_definite(weighted @ basis[:, :-1].T, basis[:, -1]) @ weighted
        if start:
            solution[0] = Fraction(system[0, -1] - system[0, 1:-1] @ solution[1:], system[0, 0])
        return solution

    @cached_property
    def _root_of_cov(self):
        """Decimals R with cov = R.T @ R; None with a penalty or no residual freedom."""
        if self.ridge or not self.df_resid:
            return None
        with decimal.localcontext(_DIGITS):
            sigma = _decimal(self._rss / self.df_resid / self._weight_unit).sqrt()
            units = np.array([sigma / _decimal(unit) for unit in self._units], object)
            return self._factor.inverse_root() * units

    @cached_property
    def stderr(self):
        """Classical standard errors; NaN for parameters that the data do not determine."""
        stderr = np.full(len(self.params), np.nan)
        if self._root_of_cov is not None:
            with decimal.localcontext(_DIGITS):
                for j in np.flatnonzero(~self._undetermined):
                    stderr[j] = (self._root_of_cov[:, j] ** 2).sum().sqrt()
        return stderr

    @cached_property
    def cov(self):
        cov = np.full((len(self.params),) * 2, np.nan)
        if self._root_of_cov is not None:
            known = ~self._undetermined
            with decimal.localcontext(_DIGITS):
                root = self._root_of_cov[:, known]
                cov[np.ix_(known, known)] = root.T @ root
        return cov

    def predict(self, X):
        """Predictions of the exact parameters for X, (m, n) or (m,), each rounded once."""
        X = _numbers(X)
        columns, units = _expand(X[:, None] if X.ndim == 1 else X, self.degree)
        first = 0 if self.has_intercept else 1
        factors = [b * unit for b, unit in zip(self.rational, units[first:], strict=True)]
        denominator = math.lcm(*(factor.denominator for factor in factors))
        total = np.zeros(len(X), object)
        for factor, column in zip(factors, columns[first:], strict=True):
            total += column * int(factor * denominator)
        return (total / denominator).astype(np.float64)


class _Factor:
    """Bareiss's elimination of a symmetric semidefinite system of integers.

    The last column is the right-hand side. Only the upper triangle is used. A zero pivot means
    a zero row: that column is a combination of earlier ones.
    """

    def __init__(self, system):
        self.size = system.shape[1] - 1
        self.upper = upper = system[: self.size].copy()
        self.pivots, self.free, self.determinant = [], [], 1
        for k in range(self.size):
            pivot = upper[k, k]
            if pivot == 0:
                self.free.append(k)
                continue
            for i in range(k + 1, self.size):
                minors = pivot * upper[i, i:] - upper[k, i] * upper[k, i:]
                upper[i, i:] = minors // self.determinant
            self.pivots.append(k)
            self.determinant = pivot

    def null_vector(self, column):
        """Integers that express a column by the pivots before it; whole by Cramer's rule."""
        vector = np.zeros(self.size + 1, object)
        vector[column] = -self.determinant
        for k in reversed([k for k in self.pivots if k < column]):
            vector[k] = -(self.upper[k, k + 1 :] @ vector[k + 1 :]) // self.upper[k, k]
        return vector[:-1]

    def solution(self):
        """The solution in which free columns get 0."""
        return np.array(
            [Fraction(v, self.determinant) for v in self.null_vector(self.size)], object
        )

    def inverse_root(self):
        """Decimals R such that R.T @ R inverts the pivots' part of the system."""
        root = np.full((self.size, self.size), decimal.Decimal(0), object)
        np.fill_diagonal(root, decimal.Decimal(1))
        previous = 1
        for at, k in enumerate(self.pivots):
            pivot = _decimal(self.upper[k, k])
            for i in self.pivots[at + 1 :]:
                root[i, : k + 1] -= _decimal(self.upper[k, i]) / pivot * root[k, : k + 1]
            root[k] *= (previous / pivot).sqrt()
            previous = pivot
        return root[self.pivots]


def _spans_constant(gram):
    """Whether the terms leave under 1e-11 of a column of ones, which is the first of ``gram``."""
    order = [*range(1, len(gram) - 1), 0]
    system = gram[np.ix_(order, order)]
    left = system[-1, -1] - system[-1, :-1] @ _Factor(system).solution() if order[1:] else 1
    return left * 10**22 <= system[-1, -1]


def _solve_definite(matrix, right):
    denominator = math.lcm(*(value.denominator for value in right))
    return _Factor(np.column_stack([matrix, _whole(right)])).solution() / denominator


def _integers(values):
    """Return Python integers and a power of two whose products are these floats."""
    if values.dtype.kind != "f":
        return values.astype(object), Fraction(1)
    fractions, exponents = np.frexp(values)
    whole = np.ldexp(fractions, 53).astype(np.int64)
    used = whole != 0
    if not used.any():
        return whole.astype(object), Fraction(1)
    zeros = np.where(used, np.frexp(whole & -whole)[1] - 1, 0)
    exponents = exponents - 53 + zeros
    lowest = int(exponents[used].min())
    shifts = np.where(used, exponents - lowest, 0)
    return (whole >> zeros).astype(object) << shifts.astype(object), Fraction(2) ** lowest


def _expand(X, degree):
    """The constant and every product of features, as lists of integer columns and of units."""
    features = [_integers(column) for column in X.T]
    terms = {(): (np.ones(len(X), object), Fraction(1))}
    for power in range(1, degree + 1):
        for term in combinations_with_replacement(range(len(features)), power):
            (earlier, earlier_unit), (last, last_unit) = terms[term[:-1]], features[term[-1]]
            terms[term] = (earlier * last, earlier_unit * last_unit)
    return [column for column, _ in terms.values()], [unit for _, unit in terms.values()]


def _squared_scale(scale, column, unit, variance):
    """The square of the unit in which a term's coefficient is penalised."""
    return {
        None: 1,
        "standard": variance,
        "range": ((column.max() - column.min()) * unit) ** 2,
        "max": (np.abs(column).max() * unit) ** 2,
    }[scale] or 1


def _whole(fractions):
    """Multiply an array of rationals by their common denominator."""
    denominator = math.lcm(*(value.denominator for value in fractions.flat))
    whole = [int(value * denominator) for value in fractions.flat]
    return np.array(whole, object).reshape(fractions.shape)


def _decimal(value):
    return _DIGITS.divide(value.numerator, value.denominator)


def _root(value):
    return float(_DIGITS.sqrt(_decimal(value)))


def _float(value):
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
