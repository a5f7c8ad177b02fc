"""The rank rule: how much of a column could be rounding error. docs/accuracy.md has the reasons.

``rounding`` is the machine epsilon of each column's type, and 0 for integers, which are exact.
A *share* is one of a column's *uncentred* sum of squares.
"""

from typing import NamedTuple

import numpy as np

from .data import EPS
from .typing import Flags, Floats

# Among the caller's own columns, centred and scaled, a condition number past this is a dependence.
MAX_CONDITION = 1e11
DEPENDENT_SHARE = MAX_CONDITION**-2  # the same limit, as a share of a centred sum of squares
# A column whose mean is this many times its spread loses digits in intercept + X @ coef.
FAR_FROM_ZERO = 1e6
# A row is determined within this many times its noise, which is at least this share of a variance.
NULL_MARGIN, NULL_FLOOR = 10.0, 1e-16
_POWERS_CONDITION = 1e6
_ROUNDINGS = 4  # that a stored value may have been through
_COMPUTED = 1e-13  # of a computed float64 column, such as the steps of a grid
_TRACE = 2.0**-70  # what double-double arithmetic leaves in a constant


def has_ill_conditioned_powers(mean: Floats, spread: Floats, degree: int) -> bool:
    """Whether features lie so far from zero that float64 could not predict from raw powers."""
    limit = _POWERS_CONDITION ** (1 / degree)
    return degree > 1 and bool(((spread > 0) & (np.abs(mean) > limit * spread)).any())


def noise_share(rounding: Floats) -> Floats:
    """What a column may add to a combination that is null but for rounding."""
    return (_ROUNDINGS * rounding) ** 2


def noise_share_in_polynomial(rounding: Floats) -> Floats:
    """The same for the features of a polynomial.

    The powers of a lone feature are independent if it has enough distinct values, however coarse
    its type: float32 timestamps keep their curve.
    """
    return noise_share(rounding if len(rounding) > 1 else np.minimum(rounding, EPS))


class Allowance(NamedTuple):
    """Sums of squares that rounding could explain, with one figure for each column.

    ``allowance_of`` in _kernels/lanes/rank.pxi is the same rule for the kernels.
    """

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
    """The test of ``Allowance.alone``, on standard deviations whose squares might overflow."""
    return spread <= np.sqrt(constant_share(rounding, penalised)) * np.abs(mean)


def spans_constant(missed: float, noise: float, parts: float) -> bool:
    """Whether terms that leave this share of a column of ones span it (find_constant in solve.pxi).

    ``noise`` is what their rounding explains, and ``parts`` the sum of the variances that cancel.
    """
    return bool(missed <= min(noise, 1e-8) + 1e-12 * min(parts, 1) + DEPENDENT_SHARE)


def null_test(nulls: Floats, variance: Floats, noise: Floats, flat: Flags | None = None) -> Floats:
    """A generic combination of null vectors, above how far a determined row may be from it.

    The data determine the prediction for a row only if it is orthogonal to every null vector, and
    one generic combination tells that. ``nulls`` is (any, 1 + terms), with a constant first.
    ``variance`` and ``noise`` are each term's, for each unit of weight. The terms marked ``flat``
    are null vectors by themselves, and need not be listed.
    """
    errors = noise + NULL_FLOOR * variance
    alone = np.zeros(len(errors), np.bool_) if flat is None else flat
    generic = 1 + 0.5 * np.sin(np.arange(1.0, len(nulls) + len(errors) + 1) ** 2)
    mix = generic[: len(nulls)] / np.sqrt(nulls[:, 1:] ** 2 @ errors + 1e-200) @ nulls
    mix[1:] += alone * generic[len(nulls) :] / np.sqrt(errors + 1e-200)
    reach = np.append(1.0, np.where((noise < variance) & ~alone, variance, np.inf) ** -0.5)
    return np.stack([mix, NULL_MARGIN * np.sqrt(len(nulls) + alone.sum()) * reach])


def is_undetermined(terms: Floats, tests: Floats, constant: Floats | float = 1.0) -> Flags:
    """For local terms (..., terms) and their null tests (..., 2, 1 + terms), which broadcast."""
    mix, reach = tests[..., 0, :], tests[..., 1, :]
    product = constant * mix[..., 0] + np.einsum("...j,...j->...", terms, mix[..., 1:])
    allowed = (constant * reach[..., 0]) ** 2 + np.square(terms * reach[..., 1:]).sum(axis=-1)
    undetermined: Flags = np.abs(product) > np.sqrt(allowed)
    return undetermined


def scale_of(scale: str | None, sd: Floats, low: Floats, high: Floats) -> Floats:
    """The unit that ``scale=`` gives each column; 0 where it keeps the caller's.

    ``sd`` is 0 for a constant.
    """
    if scale == "max":
        return np.maximum(-low, high)
    return np.where(sd > 0, high - low, 0.0) if scale == "range" else sd * (scale == "standard")


def constant_share(rounding: Floats, penalised: bool = False) -> Floats:
    """The centred sum of squares up to which a column counts as constant.

    A penalised problem has one answer whatever the type, so there this only keeps ``scale`` from
    blowing up the last bits of a constant.
    """
    share: Floats = np.where(rounding >= EPS, _COMPUTED, _TRACE) ** 2
    return share if penalised else np.maximum(share, noise_share(rounding))
