"""The first stage: the regression of D on [X Z], and the Wald F of the instruments in it.

The package's docstring defines the symbols. The fit has an *entry* for each problem and column of
D, with the columns running fastest.

An instrument is *redundant* in a problem if it adds no rank to X and the instruments before it.
The smallest solution of such a problem shares one effect among the dependent columns, so a test of
the instruments would count part of the effect of X. The problem is therefore fitted again with its
redundant instruments set to 0. That second fit gives the F statistic and the fitted values.
"""

from typing import NamedTuple

import numpy as np

from ..._core.data import EPS, Operand
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Flags, Floats
from ..._cov.contrasts import ContrastCovariance
from ..._data.columns import join_columns, pick_columns
from ..._estimates import Estimates
from ..._spec import Spec
from .problems import Linear, Problems

# A slope with a smaller |t| is 0 but for rounding, as where an instrument is exactly uncorrelated
# with D. The second stage would scale that rounding up, and take it for variation.
_LEAST_REAL_T = 1e-9


class FirstStage(NamedTuple):
    """The outcome of the first stage."""

    estimates: Estimates  # of the caller's own columns, with ``excluded_f``
    design: Operand  # [X Z], with zeros for the redundant instruments
    functions: list[Linear]  # of that design: one for each column of D, which gives D^
    n_useful: AnyArray  # each problem's number of instruments that are not redundant


def fit_first_stage(problems: Problems) -> FirstStage:
    """Regress D on [X Z] in every problem, with the call's own covariance."""
    count, n_instruments = problems.D.n_columns, problems.Z.n_columns
    full_cov = problems.spec.full_cov or n_instruments > 1 or problems.count == 1

    def fit(design: Operand) -> Estimates:
        fitted = problems.solve(design, problems.first.y, errors=True, full_cov=full_cov)
        return fitted.unshared(terms_of(design.n_columns, 1))

    design, is_useful = problems.first.X, np.ones((problems.count, n_instruments), np.bool_)
    estimates = reduced = fit(design)
    if estimates.aliased[:, -n_instruments:].any():
        is_useful = _adds_rank(problems, estimates)
        Z = problems.as_operand(problems.Z.read() * problems.for_rows(is_useful))
        design = join_columns([problems.X, Z.with_rounding(np.maximum(problems.Z.rounding, EPS))])
        reduced = fit(design)
    estimates.excluded_f = wald_f(problems.spec, reduced, is_useful.repeat(count, axis=0))

    whole, slopes = Linear.of(reduced), slice(int(problems.spec.intercept), None)
    local = whole.local.copy()
    local[:, 1:][np.abs(local[:, 1:]) < _LEAST_REAL_T * reduced.stderr[:, slopes]] = 0
    functions = [
        Linear(*(np.ascontiguousarray(array[at::count]) for array in (local, *whole[1:])))
        for at in range(count)
    ]
    return FirstStage(estimates, design, functions, is_useful.sum(axis=1))


def _adds_rank(problems: Problems, whole: Estimates) -> Flags:
    """Flag the (problems, instruments) that are not redundant, by bisection on the ranks."""
    first, n_exogenous, n_instruments = problems.first, problems.X.n_columns, problems.Z.n_columns
    adds = np.ones((problems.count, n_instruments), np.bool_)
    is_singular = problems.largest(whole.status == Status.RANK_DEFICIENT)

    def rank_with(n_leading: int) -> AnyArray:
        """Return each problem's rank with only so many of the instruments."""
        design = pick_columns(first.X, range(n_exogenous + n_leading))
        return problems.largest(problems.solve(design, first.y).rank)

    def search(start: int, stop: int, before: AnyArray, after: AnyArray) -> None:
        """Settle the instruments from ``start`` to ``stop``, given the ranks at both ends."""
        gains = (after - before)[is_singular]
        if np.isin(gains, [0, stop - start]).all() or stop - start == 1:
            adds[is_singular, start:stop] = gains[:, None] > 0
            return
        middle = (start + stop) // 2
        between = rank_with(middle)
        search(start, middle, before, between)
        search(middle, stop, between, after)

    search(0, n_instruments, rank_with(0), problems.largest(whole.rank))
    return adds


def wald_f(spec: Spec, fitted: Estimates, is_tested: Flags) -> Floats:
    """Return each entry's F for the hypothesis that the flagged instruments have slopes of 0.

    F is 0 if nothing is tested, infinite for a perfect fit, and NaN unless the covariance of those
    slopes is positive definite.
    """
    last, n_tested = slice(-is_tested.shape[1], None), is_tested.sum(axis=1)
    local = Linear.of(fitted).local
    if is_tested.shape[1] == 1:  # a batch then keeps no covariance matrix
        fvalue = np.square(local[:, -1] / fitted.stderr[:, -1])
    else:
        assert fitted.root is not None
        contrasts = np.eye(local.shape[1])[last] * is_tested[..., None]
        covariance = ContrastCovariance.of(spec, fitted, fitted.root, contrasts)
        fvalue = covariance.wald(local[:, last] * is_tested, n_tested)
    if fitted.n_clusters is not None:  # the scores of G clusters sum to 0, and so span G - 1 axes
        fvalue[n_tested >= fitted.n_clusters] = np.nan
    return np.where(n_tested, fvalue, 0)
