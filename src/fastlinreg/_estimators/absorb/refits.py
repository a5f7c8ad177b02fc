"""The least-squares fit of the demeaned rows, under the rank rule of the original columns.

The rank rule (_core/rank.py) calls columns dependent if a combination of them is no larger than
their rounding. A demeaned column still carries the rounding of the original column, which may have
been far larger. So a problem whose demeaned columns are nearly dependent is fitted a second time,
with that coarser rounding declared. A *problem* is one group, or the whole data without groups.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._core import rank
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates
from ..._layouts.periods import groups_of_ranges
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Solve
from .batches import DemeanedRows

# The second fit is made if the rounding is within this factor of changing the rule's verdict.
_MARGIN = 100
_MAX_REFITS = 64  # calls of the solver, each of which declares one rounding for its problems


def solve_demeaned(spec: Spec, rows: DemeanedRows, solve: Solve) -> tuple[Spec, Estimates]:
    """Fit the demeaned rows. The spec comes back with the solver that ran."""
    data, groups, n = rows.data, rows.groups, rows.data.n_features
    ran, out = solve(spec, RowLayout(data, groups), rows.dependence)
    if spec.ridge or n < 2:
        return ran, out
    # (problems, features): the share of each demeaned column's squares that may be rounding.
    with np.errstate(all="ignore"):
        shares = rows.gathered(lambda batch: batch.demeaned.noise_share[:, :n], (n,))
    largest, inflation = shares.max(axis=1), out.inflation.reshape(-1, data.n_targets).max(axis=1)
    if (first := out.first_stage) is not None and len(inflation):  # it has the instruments
        inflation = np.maximum(inflation, first.inflation.reshape(len(inflation), -1).max(axis=1))
    with np.errstate(invalid="ignore"):
        # A singular problem has met the rule already, unless its columns shrank a good deal.
        is_near = np.where(
            inflation < np.inf,
            _MARGIN * inflation * largest > 1,
            largest > _MARGIN * rank.DEPENDENT_SHARE,
        )
    for problems in _with_like_shares(np.flatnonzero(is_near), shares):
        rounding = np.sqrt(shares[problems].max(axis=0) / rank.noise_share(np.ones(1)))
        X = data.X.with_rounding(np.maximum(rounding, data.X.rounding))
        found_noise = out.noise is not None and out.noise.reshape(len(shares), -1)[problems].any()
        coarser = replace(data, X=X, may_hold_noise=bool(found_noise))
        if groups is None or groups.shared:
            return solve(spec, RowLayout(coarser, groups), rows.dependence)
        some = groups_of_ranges(groups, *groups.bounds(problems))
        _, again = solve(spec, RowLayout(coarser, some), rows.dependence)
        out.put((problems[:, None] * data.n_targets + np.arange(data.n_targets)).ravel(), again)
    return ran, out


def _with_like_shares(problems: Ints, shares: Floats) -> Iterator[Ints]:
    """Split problems into a few sets, within each of which the shares are of like size."""
    if not len(problems):
        return
    bins = np.log2(np.maximum(shares[problems], rank.DEPENDENT_SHARE)) // 2
    bins -= bins.min(axis=0)
    while (sets := np.unique(bins, axis=0, return_inverse=True)[1].ravel()).max() >= _MAX_REFITS:
        bins //= 2
    for number in range(sets.max() + 1):
        yield problems[sets == number]
