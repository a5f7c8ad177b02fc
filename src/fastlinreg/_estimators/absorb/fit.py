"""The entry point of ``absorb``: demean the rows, fit them, and account for the effects.

The package's docstring gives the model. A *problem* is one group, or the whole data without groups,
and has effects of its own. An *entry* is one target of one problem. Targets that use the same rows
and weights form a *family*, which is demeaned and fitted together; most calls have one family.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Data
from ..._core.effects import EffectTable, KeyCodes
from ..._core.grouping import Dependence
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
from .batches import DemeanedRows
from .effects import effects_of
from .indicators import fit_with_indicators, suits_indicators
from .refits import solve_demeaned
from .stacked import repays_stacking, stacked_targets
from .support import SUPPORT

_MAX_SLOPE_ERROR = 1e-8  # the promise of docs/panels.md, relative to standardised slopes
# Robust errors take a demeaned column's error as it is, and must keep six digits.
_MAX_COLUMN_ERROR = 1e-7
# Where y is explained but for its rounding, a slope is real only with a larger |t|. Noise reaches
# this once in 500 million fits.
_MIN_T_IN_ROUNDING = 6
_BLOCK_VALUES = 2**16  # read at a time, so that a block stays in the cache


def fit_absorbed(
    spec: Spec,
    layout: RowLayout,
    dependence: Dependence | None,
    *,
    keys: tuple[KeyCodes, ...],
    solve: Solve,
) -> tuple[Spec, Estimates]:
    """Fit the layout with an effect for each level of each key.

    ``solve`` fits the demeaned rows. The spec comes back with the solver that ran.
    """
    parts: list[tuple[Ints, Estimates]] = []
    tables: list[Sequence[EffectTable]] = []
    SUPPORT.check(spec, layout)
    if repays_stacking(spec, layout.data):
        left = np.arange(layout.n_targets)
        if suits_indicators(spec, layout, keys):
            plain = _without_absorb(spec).changed(missing=spec.missing)
            ran, out, targets = fit_with_indicators(plain, layout.data, keys[0], solve)
            tables.append(out.effects)
            parts.append((targets, out.changed(effects=())))
            left = np.delete(left, targets)
        for own in stacked_targets(layout, dependence, keys, left):
            ran, out = fit_absorbed(spec, own.layout, own.dependence, keys=own.keys, solve=solve)
            tables.append([own.renumbered(table) for table in out.effects])
            parts.append((own.entries, out.changed(effects=())))
    else:
        for ran, out, rows in demeaned_fits(spec, layout, dependence, keys, solve):  # noqa: B007
            tables.append(account_for_effects(spec, out, rows, keys))
            parts.append((_entries_of(rows).ravel(), out))
            del rows  # before the next family's copy of the columns is made
    if not parts:  # without targets there are no entries, and only empty arrays are needed
        ran, out = solve(_without_absorb(spec), layout, dependence)
        out.unexplained_within = out.unexplained
        out.absorbed_rank = out.n_singletons = out.n_obs
    elif len(parts) > 1:
        out = _joined(spec, parts, layout.n_features)
    out.effects = _joined_tables(spec, keys, tables)
    return spec.changed(solver=ran.solver), out


def demeaned_fits(
    spec: Spec,
    layout: RowLayout,
    dependence: Dependence | None,
    keys: tuple[KeyCodes, ...],
    solve: Solve,
) -> Iterator[tuple[Spec, Estimates, DemeanedRows]]:
    """For each family, yield what ``solve`` makes of its demeaned rows, and those rows.

    The estimates know nothing of the effects until they have been through ``account_for_effects``.
    """
    SUPPORT.check(spec, layout)
    plain = _without_absorb(spec)
    total = int(layout.lengths(spec, range(layout.n_problems)).sum()) * layout.n_targets
    with _parallel.progress_bar(spec.progress, total, " rows") as advance:
        for family in _families(spec, layout.data, keys, dependence) if layout.n_targets else ():
            rows = DemeanedRows(spec, layout, keys, dependence, family, advance)
            inner = plain.changed(missing="drop") if rows.has_gaps else plain
            yield *solve_demeaned(inner, rows, solve), rows
            del rows


def account_for_effects(
    spec: Spec, out: Estimates, rows: DemeanedRows, keys: tuple[KeyCodes, ...]
) -> tuple[EffectTable, ...]:
    """Turn a fit of demeaned rows into one with effects, in place. Return a table for each key."""
    _correct_figures(spec, out, rows)
    entries, count, tables = _entries_of(rows), len(rows.targets), []
    for batch in rows.batches:
        own = out.take(slice(batch.problems.start * count, batch.problems.stop * count))
        with np.errstate(all="ignore"):
            tables.append(
                effects_of(
                    batch.demeaned, own, entries[batch.problems], [key.n_levels for key in keys]
                )
            )
    return _joined_tables(spec, keys, tables)


def _without_absorb(spec: Spec) -> Spec:
    """Return the spec for the demeaned rows."""
    return spec.changed(absorb=False, missing="raise", origins=True, progress=False)


def _entries_of(rows: DemeanedRows) -> Ints:
    """Return the numbers of a family's entries in the whole fit, as (problems, targets)."""
    return np.arange(rows.n_problems)[:, None] * rows.given.n_targets + rows.targets


def _joined_tables(
    spec: Spec, keys: tuple[KeyCodes, ...], parts: Sequence[Sequence[EffectTable]]
) -> tuple[EffectTable, ...]:
    """Join parts that each have a table for every key, for different entries."""
    return tuple(
        EffectTable.joined([_empty_table(spec, keys, key), *(part[at] for part in parts)])
        for at, key in enumerate(keys)
    )


def _families(
    spec: Spec, data: Data, keys: tuple[KeyCodes, ...], dependence: Dependence | None
) -> Iterator[TargetFamily]:
    """Sort the targets by the rows that they use. A row that lacks any key is dropped."""
    needed = [key.codes for key in keys]
    if dependence:
        needed += [one[0] for one in (*dependence.clusters, dependence.time) if one is not None]
    rows = Selection(0, range(data.n_rows), spec.threads, Reader(data.X, Rows(data, drop=False)))
    has_keys = np.all([codes >= 0 for codes in needed], axis=0) if spec.drop else True
    return target_families(data, rows, drop=spec.drop, eligible=has_keys)


def _empty_table(spec: Spec, keys: tuple[KeyCodes, ...], key: KeyCodes) -> EffectTable:
    """Return a table without cells, which has the same arrays as the tables of this fit."""
    none = np.empty(0)
    probes, drifts = (none if kept else None for kept in (len(keys) > 1, spec.tests_predictions))
    return EffectTable(key.n_levels, np.empty(0, np.int64), none, probes, drifts)


def _joined(spec: Spec, parts: list[tuple[Ints, Estimates]], n_features: int) -> Estimates:
    """Join the families' estimates. Each part comes with its entries in the whole fit."""
    whole = None
    for entries, part in parts:
        if not len(entries):
            continue
        part = part.unshared(terms_of(n_features, 1)) if spec.full_cov else part
        part = part.changed(shared=None, design=None)
        if whole is None:
            whole = part.take(np.zeros(sum(len(own) for own, _ in parts), np.int64))
        whole.put(entries, part)
    assert whole is not None
    return whole


def _correct_figures(spec: Spec, out: Estimates, rows: DemeanedRows) -> None:
    """Give a fit of the demeaned rows the figures of the model with effects, in place.

    The levels are added to the rank, R squared is measured against the original y, and an entry
    whose demeaning was not accurate enough becomes ``NOT_CONVERGED``.
    """
    n, count = rows.given.n_features, len(rows.targets)
    targets = slice(n, n + count)

    def of_targets(name: str) -> Floats:
        """Return a figure of ``Demeaned`` for each entry's target."""
        return rows.gathered(lambda b: getattr(b.demeaned, name)[:, targets], (count,)).ravel()

    def worst(name: str) -> Floats:
        """Return the largest of a figure over each entry's features and target."""
        features = rows.gathered(lambda b: getattr(b.demeaned, name)[:, :n].max(1, initial=0))
        return np.maximum(features.repeat(count), of_targets(name))

    failed = rows.gathered(lambda batch: ~batch.demeaned.finite[:, targets], (count,)) > 0
    if not spec.drop:  # a missing value is an error, though its row would not count
        failed |= any(_has_nonfinite(rows.given, dropped) for dropped in rows.singletons)
    if failed.any():
        out.mark_unsolved(failed.ravel(), Status.NONFINITE)
    solved = ~np.isnan(out.resid_norm)
    ranks = rows.gathered(lambda batch: np.transpose(batch.ranks), (2,)).astype(np.int64)
    levels = np.minimum(ranks.repeat(count, axis=0).T, out.n_obs - out.rank)
    out.absorbed_rank, in_factor = np.ascontiguousarray(levels * solved)
    add_to_rank(spec, out, out.absorbed_rank, in_factor)
    out.n_singletons = rows.n_singletons.repeat(count)

    with np.errstate(all="ignore"):
        weight_unit = rows.gathered(lambda batch: batch.demeaned.weight_unit).repeat(count)
        share = (out.resid_norm / of_targets("spread") * np.sqrt(weight_unit)) ** 2
        most = np.fmax(out.unexplained, 1)  # only instruments can make R squared negative
        out.unexplained_within, out.unexplained = out.unexplained, np.minimum(share, most)
        # If the levels leave only the rounding of y, a slope needs clear evidence to be real.
        assert out.negligible is not None
        is_rounding = solved & (of_targets("squares") <= of_targets("stored_noise"))
        if is_rounding.any():
            is_unclear = ~(np.abs(out.params) > _MIN_T_IN_ROUNDING * out.stderr)
            out.negligible |= is_rounding[:, None] & is_unclear
        # The iteration's error lies in the span of the indicators, to which the exact demeaned
        # columns are orthogonal. So it moves the slopes only by its square.
        inflation = np.where(np.isfinite(out.inflation), np.maximum(out.inflation, 1), 1)
        error = worst("iteration_error")
        bound = np.sqrt(inflation) * worst("rounding_error") + inflation * error**2
    doubtful = solved & ~((bound <= _MAX_SLOPE_ERROR) & (error <= _MAX_COLUMN_ERROR))
    out.status[doubtful], out.stderr[doubtful] = Status.NOT_CONVERGED, np.nan
    out.spans_constant = np.ones(len(solved), np.bool_)  # the effects contain an intercept
    if spec.tests_predictions:  # effects.py fills it
        out.absorbed_test = np.zeros((len(solved), 2, n + 1))


def _has_nonfinite(data: Data, rows: RowIndex) -> bool:
    """Tell whether these rows hold a NaN or an infinity, in X, y or the weights."""
    operands = [one for one in (data.X, data.y, data.weights) if one is not None]
    parts = _parallel.slices(len(rows), _BLOCK_VALUES // (data.n_features + data.n_targets) + 1)
    return not all(np.isfinite(one.read(ALL, rows[p])).all() for p in parts for one in operands)
