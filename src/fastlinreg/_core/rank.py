"""The rank rule: how much of a column could be rounding error.

docs/methods.md states the rule in words. Every Python solver applies it through this module,
and the kernels apply it through _kernels/lanes/rank.pxi, which reads its constants from here.

The rule has two parts.

1. A combination of columns is null if no more is left of it than the columns' *allowances* add up
   to. This part looks at X alone (``allowance``).
2. A column or a combination within a far more generous limit is *suspect* (``suspicion``).
   _solvers/noise_columns.py drops a suspect unless y shows an effect of it.

``rounding`` is always the machine epsilon of each column's type, or 0 for integers, which are
exact. A *share* is a fraction of a sum of squares, and so the square of a relative error. A
column's *spread* is its standard deviation, and its *size* is its root mean square. The *terms* are
the columns of the design other than the constant (see terms.py).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .data import EPS
from .typing import AnyArray, Flags, Floats

# Among the caller's own columns, centred and scaled, a condition number past this is a dependence.
# Standardising hides the rounding of a column, so the stored values alone cannot set the limit.
MAX_CONDITION = 1e11
DEPENDENT_SHARE = MAX_CONDITION**-2
# A column whose mean is this many times its spread loses digits in intercept + X @ coef.
FAR_FROM_ZERO = 1e6
# A new row is determined if it breaks a dependence by under NULL_MARGIN times the noise of the
# columns. That noise is taken to be at least NULL_FLOOR of each column's variance.
NULL_MARGIN, NULL_FLOOR = 10.0, 1e-16
# Columns span the constant if they miss a column of ones by no more than their rounding explains.
# The first share caps that allowance. The second allows for variances that cancel in the sum.
SPAN_CAP, SPAN_CANCELLATION = 1e-8, 1e-12

_ROUNDINGS = 4  # how often a stored value may have been rounded
_COMPUTED = 1e-13  # the relative error of a computed float64 column, such as the steps of a grid
_TRACE = 2.0**-70  # the relative spread that double-double arithmetic leaves in a constant
_LEAST_NOISE = 1e-200  # keeps the noise of an exact null vector above 0
_POWERS_CONDITION = 1e6  # raw powers with a larger condition number cancel in predictions

_EPS32 = float(np.finfo(np.float32).eps)
# Standardised float32 temperatures keep the error of their raw values, up to 150 roundings.
_GENEROUS_ROUNDINGS = 256
# Principal components are seldom of size 1, so a limit in the caller's units is this much wider.
_SIZE_OF_COMPONENTS = 3
# A feature is *faint* if its spread is under this limit, both in itself and beside the largest
# feature. The first condition protects an ordinary feature beside nanosecond timestamps. The limit
# must cover sin(2 * pi * k * t) for a year t, which is off by 1e-11.
_FAINT = 1e-10
# Rounding a large feature leaves larger noise. So a spread of up to LARGEST_NOISE is faint too, if
# it lies between these multiples of the largest feature.
LARGEST_NOISE, NOISE_OF_LARGEST = 1e-7, (EPS / 20, 50 * EPS)
# Even a product of three rounding errors is larger than this, so such a feature has tiny units.
SMALLEST_NOISE = 1e-50
# A faint column counts as a constant if its spread is under this fraction of its size. Any other
# faint column counts as all zeros.
NEAR_CONSTANT = 1e-4
# Every column of a dependence adds rounding to it. The limit of suspicion allows for this many.
_COLUMNS_IN_A_DEPENDENCE = 64


class Allowance(NamedTuple):
    """Sums of squares that rounding could explain, with one figure for each column."""

    alone: Floats  # a column with no more centred squares than this is a constant
    combined: Floats  # what the column may leave in a combination of columns that is null
    stored: Floats  # the part of ``combined`` that comes from the rounding of the stored values


def allowance(
    rounding: Floats, centred: Floats, uncentred: Floats, *, in_polynomial: bool = False
) -> Allowance:
    """Apply the rank rule to columns with these centred and uncentred sums of squares."""
    hidden = centred * DEPENDENT_SHARE
    alone = np.maximum(constant_share(rounding) * uncentred, hidden)
    share = noise_share_in_polynomial(rounding) if in_polynomial else noise_share(rounding)
    stored = np.where(centred <= alone, alone, share * uncentred)
    return Allowance(alone, np.maximum(stored, hidden), stored)


def is_constant(spread: Floats, mean: Floats, rounding: Floats, *, penalised: bool) -> Flags:
    """Whether each column is a constant by ``Allowance.alone``.

    This takes standard deviations, because their squares might overflow.
    """
    return spread <= np.sqrt(constant_share(rounding, penalised)) * np.hypot(mean, spread)


def noise_share(rounding: Floats) -> Floats:
    """The share of a column's uncentred squares that the rounding of its values could explain."""
    return (_ROUNDINGS * rounding) ** 2


def noise_share_in_polynomial(rounding: Floats) -> Floats:
    """``noise_share`` for the features of a polynomial.

    The powers of a lone feature are independent if the feature has enough distinct values, however
    coarse its type. So float32 timestamps keep their curve.
    """
    return noise_share(rounding if len(rounding) > 1 else np.minimum(rounding, EPS))


def constant_share(rounding: Floats, penalised: bool = False) -> Floats:
    """The share of a column's uncentred squares up to which its centred squares count as none.

    A penalised problem has one answer whatever the type of a column. There the rule only keeps
    ``scale`` from blowing up the last bits of a constant, or a column that was found to be noise.
    """
    share: Floats = np.where(rounding >= EPS, _COMPUTED, _TRACE) ** 2
    if penalised:
        rounding = np.where(_marks_noise(rounding), rounding, 0.0)
    return np.maximum(share, noise_share(rounding))


class Suspicion(IntEnum):
    """Why a feature might be rounding noise. ``Estimates.noise`` holds these codes."""

    NONE = 0
    NEAR_ZERO = 1  # its values are faint: tiny, both in themselves and beside the other features
    NEAR_CONSTANT = 2  # its deviations from its mean are faint
    NEAR_DEPENDENT = 3  # its type is narrow, and the other features explain nearly all of it


# A faint column is dropped by giving it one of these coarse values of ``rounding``. Under the first
# the rank rule takes the column for all zeros, and under the second for a constant.
_ROUNDING_OF_NOISE = np.array([2, 2 * NEAR_CONSTANT]) / _ROUNDINGS


def _marks_noise(rounding: Floats) -> Flags:
    return np.asarray((rounding == _ROUNDING_OF_NOISE[0]) | (rounding == _ROUNDING_OF_NOISE[1]))


class SuspectLimits(NamedTuple):
    """The limits within which each feature is suspect. A limit of 0 exempts the feature."""

    beside_largest: Floats  # of its standard deviation, over the size of the largest feature
    spread: Floats  # of its standard deviation itself
    tolerance: Floats  # of the reciprocal of its variance inflation factor


def suspect_limits(rounding: Floats) -> SuspectLimits:
    """Return the limits for each feature. Integers and dates are exact, and so never suspect."""
    is_float = (rounding >= EPS) & ~_marks_noise(rounding)
    generous = _GENEROUS_ROUNDINGS * np.minimum(rounding, _EPS32) * is_float
    # In float64, MAX_CONDITION is more generous already. The powers of a lone feature are exempt.
    can_hide_dependence = (generous * MAX_CONDITION > 1) & (len(rounding) > 1)
    return SuspectLimits(
        np.maximum(generous, _FAINT) * is_float,
        np.maximum(_SIZE_OF_COMPONENTS * generous, _FAINT),
        _COLUMNS_IN_A_DEPENDENCE * generous**2 * can_hide_dependence,
    )


def suspicion(
    rounding: Floats, spread: Floats, mean: Floats, *, inflation: Floats | float
) -> AnyArray:
    """The ``Suspicion`` of each feature, from arrays of shape (..., features).

    ``spread`` and ``mean`` are in the caller's units. ``inflation`` holds the variance inflation
    factors of an unpenalised fit, or is 0. A constant is not suspect, since the first part of the
    rule has dealt with it.
    """
    limits, size = suspect_limits(rounding), np.hypot(mean, spread)
    varies = ~is_constant(spread, mean, rounding, penalised=False)
    largest = size.max(axis=-1, keepdims=True, initial=0)
    least, most = np.multiply.outer(NOISE_OF_LARGEST, largest)
    is_faint = (spread < limits.spread) | (least < spread) & (spread < most.clip(max=LARGEST_NOISE))
    is_faint &= varies & (spread > SMALLEST_NOISE) & (spread < limits.beside_largest * largest)
    kind = np.where(spread < NEAR_CONSTANT * size, Suspicion.NEAR_CONSTANT, Suspicion.NEAR_ZERO)
    otherwise = np.where(inflation * limits.tolerance > 1, Suspicion.NEAR_DEPENDENT, 0)
    return np.where(is_faint, kind, otherwise).astype(np.int8)


def rounding_without(suspects: AnyArray, rounding: Floats) -> Floats:
    """A coarser rounding for each suspect feature, under which every solver drops the noise."""
    generous = np.minimum(rounding, _EPS32) * _GENEROUS_ROUNDINGS / _ROUNDINGS
    return np.choose(suspects, [rounding, *_ROUNDING_OF_NOISE, np.maximum(rounding, generous)])


def has_ill_conditioned_powers(mean: Floats, spread: Floats, degree: int) -> bool:
    """Whether features lie so far from zero that float64 could not predict from raw powers."""
    limit = _POWERS_CONDITION ** (1 / degree)
    return degree > 1 and bool(((spread > 0) & (np.abs(mean) > limit * spread)).any())


def spans_constant(missed: float, noise: float, parts: float) -> bool:
    """Whether the terms span the constant, as ``find_constant`` in the kernels decides it.

    The arguments are shares of the squares of a column of ones. ``missed`` is what a regression on
    the terms leaves of that column. ``noise`` is what the terms' rounding explains, and ``parts``
    is the sum of the variances that cancel.
    """
    allowed = min(noise, SPAN_CAP) + SPAN_CANCELLATION * min(parts, 1) + DEPENDENT_SHARE
    return bool(missed <= allowed)


def null_test(nulls: Floats, variance: Floats, noise: Floats, flat: Flags | None = None) -> Floats:
    """Return two vectors (2, 1 + terms) by which ``is_undetermined`` tests the prediction at a row.

    The data determine a prediction only if the row is orthogonal to every null vector. One
    combination of the null vectors tells that, if its factors follow no pattern. The first result
    is such a combination, with each null vector divided by its own noise. The second gives the
    tolerance for each unit of each term.

    ``nulls`` has shape (any, 1 + terms), with the constant first. ``variance`` and ``noise`` are
    each term's, for each unit of weight. The terms marked ``flat`` are null vectors by themselves,
    and need not be listed.
    """
    errors = noise + NULL_FLOOR * variance
    alone = np.zeros(len(errors), np.bool_) if flat is None else flat
    generic = 1 + 0.5 * np.sin(np.arange(1.0, len(nulls) + len(errors) + 1) ** 2)
    mix = generic[: len(nulls)] / np.sqrt(nulls[:, 1:] ** 2 @ errors + _LEAST_NOISE) @ nulls
    mix[1:] += alone * generic[len(nulls) :] / np.sqrt(errors + _LEAST_NOISE)
    tolerance = np.append(1.0, np.where((noise < variance) & ~alone, variance, np.inf) ** -0.5)
    return np.stack([mix, NULL_MARGIN * np.sqrt(len(nulls) + alone.sum()) * tolerance])


def is_undetermined(terms: Floats, tests: Floats, constant: Floats | float = 1.0) -> Flags:
    """Whether the data leave the prediction at each row open.

    ``terms`` (..., terms) holds the rows in the local basis, which is centred on a point near the
    data. It broadcasts against ``tests`` (..., 2, 1 + terms) from ``null_test``.
    """
    mix, tolerance = tests[..., 0, :], tests[..., 1, :]
    product = constant * mix[..., 0] + np.einsum("...j,...j->...", terms, mix[..., 1:])
    allowed = (constant * tolerance[..., 0]) ** 2 + np.square(terms * tolerance[..., 1:]).sum(
        axis=-1
    )
    undetermined: Flags = np.abs(product) > np.sqrt(allowed)
    return undetermined


def scale_of(scale: str | None, sd: Floats, low: Floats, high: Floats) -> Floats:
    """The unit that ``scale=`` gives each column; 0 where it keeps the caller's.

    ``sd`` is 0 for a constant.
    """
    if scale == "max":
        return np.maximum(-low, high)
    return np.where(sd > 0, high - low, 0.0) if scale == "range" else sd * (scale == "standard")
