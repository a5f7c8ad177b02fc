"""The fit of demeaned rows, and what the absorbed levels change in it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.data import ALL, Data
from ..._core.effects import EffectTable, KeyCodes
from ..._core.grouping import Dependence, Groups
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats, Ints, RowIndex
from ..._cov.factors import add_to_rank
from ..._data.source.selection import Reader, Selection, TargetFamily, target_families
from ..._estimates import Estimates
from ..._kernels.rows import Rows
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Solve
from .batches import Batches
from .effects import effects_of
from .support import SUPPORT

_PROMISE = 1e-8  # for the slopes
_MOST_COLUMN_ERROR = 1e-7  # which robust standard errors would share
_MOST_REFITS = 64
_MIN_T_IN_ROUNDING = 6  # which noise reaches once in 500 million fits


def fit_absorbed(
    spec: Spec,
    layout: RowLayout,
    dependence: Dependence | None,
    *,
    keys: tuple[KeyCodes, ...],
    solve: Solve,
) -> tuple[Spec, Estimates]:
    """Fit the layout with an effect for each level of the keys. ``solve`` fits demeaned rows."""
    SUPPORT.check(spec, layout)
    plain = spec.changed(absorb=False, missing="raise", origins=True, progress=False)
    data = layout.data
    numbers = np.arange(layout.n_problems * layout.n_targets).reshape(-1, max(layout.n_targets, 1))
    parts, tables = [], [[_empty_table(spec, keys, key)] for key in keys]
    total = int(layout.lengths(spec, range(layout.n_problems)).sum()) * layout.n_targets
    with _parallel.progress_bar(spec.progress, total, " rows") as advance:
        for family in _families(spec, data, keys, dependence) if layout.n_targets else ():
            batches = Batches(spec, layout, keys, dependence, family, advance)
            inner = plain.changed(missing="drop") if batches.has_gaps else plain
            ran, out = _fit(inner, batches, solve)
            _complete(spec, out, batches, layout, family)
            entries, count = numbers[:, family.targets], len(family.targets)
            for batch in batches.batches:
                own = out.take(slice(batch.problems.start * count, batch.problems.stop * count))
                with np.errstate(all="ignore"):
                    found = effects_of(
                        batch.demeaned, own, entries[batch.problems], [key.n_levels for key in keys]
                    )
                for table, part in zip(tables, found, strict=True):
                    table.append(part)
            parts.append((entries.ravel(), out))
            del batches  # before the next family's copy of the columns is made
    if not parts:
        ran, out = solve(plain, layout, dependence)
        out.unexplained_within = out.unexplained
        out.absorbed_rank = out.n_singletons = out.n_obs
    elif len(parts) > 1:
        out = _joined(spec, parts, data.n_features)
    out.effects = tuple(map(EffectTable.joined, tables))
    return spec.changed(solver=ran.solver), out


def _families(
    spec: Spec, data: Data, keys: tuple[KeyCodes, ...], dependence: Dependence | None
) -> Iterator[TargetFamily]:
    """Sort the targets by the rows that they use. A row that lacks any key is dropped."""
    needed = [key.codes for key in keys]
    if dependence:
        needed += [one[0] for one in (*dependence.clusters, dependence.time) if one is not None]
    rows = Selection(0, range(data.n_rows), spec.threads, Reader(data.X, Rows(data, False)))
    has_keys = np.all([codes >= 0 for codes in needed], axis=0) if spec.drop else True
    return target_families(data, rows, drop=spec.drop, eligible=has_keys)


def _empty_table(spec: Spec, keys: tuple[KeyCodes, ...], key: KeyCodes) -> EffectTable:
    none = np.empty(0)
    probes, drifts = (none if kept else None for kept in (len(keys) > 1, spec.tests_predictions))
    return EffectTable(key.n_levels, np.empty(0, np.int64), none, probes, drifts)


def _joined(spec: Spec, parts: list[tuple[Ints, Estimates]], n_features: int) -> Estimates:
    whole = None
    for entries, part in parts:
        part = part.unshared(terms_of(n_features, 1)) if spec.full_cov else part
        part = replace(part, shared=None, design=None)
        if whole is None:
            whole = part.take(np.zeros(sum(len(own) for own, _ in parts), np.int64))
        whole.put(entries, part)
    assert whole is not None
    return whole


def _fit(spec: Spec, batches: Batches, solve: Solve) -> tuple[Spec, Estimates]:
    """Problems near the rank rule are fitted again, with the rounding that their columns carry."""
    data, groups, n = batches.data, batches.groups, batches.data.n_features
    ran, out = solve(spec, RowLayout(data, groups), batches.dependence)
    if spec.ridge or n < 2:
        return ran, out
    shares = batches.gathered(
        lambda batch: np.where(
            batch.demeaned.explained, 0, batch.demeaned.noise / batch.demeaned.squares
        )[:, :n],
        (n,),
    )
    most, inflation = shares.max(axis=1), out.inflation.reshape(-1, data.n_targets).max(axis=1)
    with np.errstate(invalid="ignore"):
        # A singular problem has met the rule already, unless its columns shrank a good deal.
        is_near = np.where(
            inflation < np.inf, inflation * most > 0.01, most > 100 * rank.MAX_CONDITION**-2
        )
    for problems in _alike(np.flatnonzero(is_near), shares):
        rounding = np.sqrt(shares[problems].max(axis=0) / rank.noise_share(np.ones(1)))
        X = data.X.with_rounding(np.maximum(rounding, data.X.rounding))
        found_noise = out.noise is not None and out.noise.reshape(len(shares), -1)[problems].any()
        noisy = replace(data, X=X, may_hold_noise=bool(found_noise))
        if groups is None or groups.shared:
            return solve(spec, RowLayout(noisy, groups), batches.dependence)
        _, again = solve(spec, RowLayout(noisy, _some(groups, problems)), batches.dependence)
        out.put((problems[:, None] * data.n_targets + np.arange(data.n_targets)).ravel(), again)
    return ran, out


def _alike(problems: Ints, shares: Floats) -> Iterator[Ints]:
    """A few sets of these problems, in each of which the shares are of like size."""
    if not len(problems):
        return
    sizes = np.log2(np.maximum(shares[problems], rank.MAX_CONDITION**-2)) // 2
    sizes -= sizes.min(axis=0)
    while (kinds := np.unique(sizes, axis=0, return_inverse=True)[1].ravel()).max() >= _MOST_REFITS:
        sizes //= 2
    for kind in range(kinds.max() + 1):
        yield problems[kinds == kind]


def _some(groups: Groups, problems: Ints) -> Groups:
    starts, stops = groups.bounds(problems)
    offsets = np.append(0, (stops - starts).cumsum())
    positions = np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])
    return Groups(
        offsets, positions.astype(np.int32) if groups.order is None else groups.order[positions]
    )


def _complete(
    spec: Spec, out: Estimates, batches: Batches, layout: RowLayout, family: TargetFamily
) -> None:
    """Make a fit of the demeaned rows that of the model with the effects."""
    n, count = layout.n_features, len(family.targets)
    targets = slice(n, n + count)

    def of_targets(name: str) -> Floats:
        return batches.gathered(lambda b: getattr(b.demeaned, name)[:, targets], (count,)).ravel()

    def worst(name: str) -> Floats:
        features = batches.gathered(lambda b: getattr(b.demeaned, name)[:, :n].max(1, initial=0))
        return np.maximum(features.repeat(count), of_targets(name))

    failed = batches.gathered(lambda batch: ~batch.demeaned.finite[:, targets], (count,)) > 0
    if not spec.drop:  # a missing value is an error, though its row would not count
        failed |= any(_has_nonfinite(layout.data, rows) for rows in batches.singletons)
    out.mark_unsolved(failed.ravel(), Status.NONFINITE)
    solved = ~np.isnan(out.resid_norm)
    ranks = batches.gathered(lambda batch: np.c_[batch.rank, batch.rank_in_errors], (2,))
    levels = np.minimum(ranks.astype(np.int64).repeat(count, axis=0).T, out.n_obs - out.rank)
    out.absorbed_rank, in_errors = np.ascontiguousarray(levels * solved)
    add_to_rank(spec, out, out.absorbed_rank, in_errors)
    out.n_singletons = batches.n_singletons.repeat(count)

    with np.errstate(all="ignore"):
        weight_unit = batches.gathered(lambda batch: batch.demeaned.weight_unit).repeat(count)
        share = (out.resid_norm / of_targets("spread") * np.sqrt(weight_unit)) ** 2
        out.unexplained_within, out.unexplained = out.unexplained, np.minimum(share, 1)
        # If the levels leave only the rounding of y, a slope needs clear evidence to be real.
        assert out.negligible is not None
        is_rounding = solved & (of_targets("squares") <= of_targets("stored_noise"))
        is_unclear = ~(np.abs(out.params) > _MIN_T_IN_ROUNDING * out.stderr)
        out.negligible |= is_rounding[:, None] & is_unclear
        inflation = np.where(np.isfinite(out.inflation), np.maximum(out.inflation, 1), 1)
        error = worst("iteration_error")
        bound = np.sqrt(inflation) * worst("rounding_error") + inflation * error**2
    doubtful = solved & ~((bound <= _PROMISE) & (error <= _MOST_COLUMN_ERROR))
    out.status[doubtful], out.stderr[doubtful] = Status.NOT_CONVERGED, np.nan
    out.spans_constant = np.ones(len(solved), np.bool_)
    if spec.tests_predictions:
        out.absorbed_test = np.zeros((len(solved), 2, n + 1))


def _has_nonfinite(data: Data, rows: RowIndex) -> bool:
    operands = [one for one in (data.X, data.y, data.weights) if one is not None]
    parts = _parallel.slices(len(rows), 2**16 // (data.n_features + data.n_targets) + 1)
    return not all(np.isfinite(one.read(ALL, rows[p])).all() for p in parts for one in operands)
