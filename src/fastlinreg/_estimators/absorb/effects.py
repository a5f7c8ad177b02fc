"""The fixed effects of a finished fit, as the tables that ``Fit`` keeps.

Demeaning found the effects of every column by itself. Least squares is linear, so the effects of
the model are those of the target, less those of the features times their slopes. Arrays here have
a row for each *node*, which is one level of one key in one problem (see panel.py). An *entry* is
one target of one problem. _core/effects.py defines the cells, probes and drifts of a table.
"""

import numpy as np

from ..._core import rank
from ..._core.data import about
from ..._core.effects import EffectTable
from ..._core.terms import terms_of
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates
from ..._kernels.levels import back_substitute
from ..residuals import residuals
from .demean import Demeaned
from .panel import Panel

_Figures = dict[str, Floats]  # the arrays of an ``EffectTable`` by name, as (cells, targets)


def effects_of(
    demeaned: Demeaned, fitted: Estimates, entries: Ints, n_levels: list[int]
) -> list[EffectTable]:
    """Return a table of effects for each key, for the problems of one batch.

    ``fitted`` holds views of the batch's estimates, and ``entries`` (problems, targets) their
    numbers in the whole fit. The effects are measured from the origins of the columns, so the local
    basis of ``fitted`` is moved to those origins.
    """
    assert fitted.local is not None
    assert fitted.origin is not None
    assert fitted.target_origin is not None
    panel, n, shape = demeaned.panel, demeaned.data.n_features, entries.shape
    fitted.origin[:] = demeaned.origin[:, :n].repeat(shape[1], axis=0)
    fitted.target_origin[:] = demeaned.origin[:, n : demeaned.n_columns].ravel()
    fitted.local[:, 0] = np.where(fitted.n_obs > 0, 0, np.nan)
    slopes = fitted.local[:, 1:].reshape(*shape, n)
    values = demeaned.effects[:, n : demeaned.n_columns] - _combined(demeaned, slopes)
    _set_references(panel, values)
    # Fills come last, since a huge reference level would take the digits of all the others.
    values -= _of_fills(demeaned, slopes)
    for column in demeaned.fill_effects.keys() - range(n):
        values[:, column - n] += demeaned.fill_effects[column]
    figures = {"values": values}
    if (probes := _probes(demeaned)) is not None:
        figures["probes"] = probes[:, None].repeat(shape[1], axis=1)
    if fitted.absorbed_test is not None:
        _write_null_tests(demeaned, fitted)
        mix = fitted.absorbed_test[:, 0, 1:].reshape(*shape, n)
        figures["drifts"] = _combined(demeaned, mix) + _of_fills(demeaned, mix)
    cells = panel.cells
    by_key = [{name: own[nodes] for name, own in figures.items()} for nodes in panel.nodes]
    if panel.singletons:
        by_key = _with_singletons(demeaned, fitted, by_key, n_levels[0])
        cells = panel.singletons.cells
    tables, is_solved = [], ~np.isnan(fitted.resid_norm).reshape(shape)
    for own, found, count in zip(cells, by_key, n_levels, strict=True):
        owners, levels = np.divmod(own, count)
        is_known = is_solved[owners] & np.isfinite(found["values"])
        found["values"] = np.where(is_known, found["values"], np.nan)
        flat = {name: one.T.ravel() for name, one in found.items()}
        numbers = entries[owners] * count + levels[:, None]
        tables.append(EffectTable(count, numbers.T.ravel(), **flat))
    return tables


def _with_singletons(
    demeaned: Demeaned, fitted: Estimates, by_key: list[_Figures], n_levels: int
) -> list[_Figures]:
    """Extend each key's figures to the levels that only dropped rows have.

    A fit with a column for every level would pass through each singleton. So the level in which a
    row was alone takes whatever makes that row's residual 0. If a row was alone in several levels,
    the others get an effect of 0 and a random probe, since the data determine only their sum.
    ``n_levels`` is that of the first key.
    """
    data, singletons, n_targets = demeaned.data, demeaned.panel.singletons, len(demeaned.targets)
    assert singletons is not None
    owners = singletons.cells[0][singletons.codes[0]] // n_levels
    entries = owners[:, None] * n_targets + np.arange(n_targets)
    terms, rows = terms_of(data.n_features, 1), singletons.rows
    totals = {
        "values": residuals(fitted, terms, data, rows, entries, demeaned.targets),
        "probes": np.zeros(entries.shape),
    }
    if fitted.absorbed_test is not None:
        x = about(demeaned.origin[owners, : data.n_features], data.X, rows)[0]
        totals["drifts"] = np.einsum("rj,rtj->rt", x, fitted.absorbed_test[entries, 0, 1:])
    starts = np.cumsum([0, *map(len, singletons.cells)])
    extended: list[_Figures] = [{} for _ in by_key]
    for name in by_key[0]:
        table = np.zeros((starts[-1], totals[name].shape[1]))
        if name == "probes":
            np.random.default_rng(1).standard_normal(out=table)
        for key, part in enumerate(np.split(table, starts[1:-1])):
            part[singletons.cells[key].searchsorted(demeaned.panel.cells[key])] = by_key[key][name]
            extended[key][name] = part
        total = np.ascontiguousarray(totals[name])
        back_substitute(singletons.codes, singletons.pivots, total, table)
    return extended


def _of_fills(demeaned: Demeaned, weights: Floats) -> Floats | float:
    """As ``_combined``, for the effects that stand for fill values."""
    return sum(
        effects[:, None] * weights[demeaned.panel.owners, :, column]
        for column, effects in demeaned.fill_effects.items()
        if column < weights.shape[2]
    )


def _combined(demeaned: Demeaned, slopes: Floats) -> Floats:
    """Return (nodes, targets): the features' effects times ``slopes``.

    ``slopes`` has the shape (problems, targets, features).
    """
    own, owners = demeaned.effects[:, : slopes.shape[2]], demeaned.panel.owners
    if len(slopes) == 1:
        return np.asarray(np.einsum("lj,tj->lt", own, slopes[0]))
    return np.stack(
        [np.einsum("lj,lj->l", own, one.take(owners, axis=0)) for one in slopes.swapaxes(0, 1)], 1
    )


def _set_references(panel: Panel, values: Floats) -> None:
    """Make the least level of each later key 0 in each connected set, in place.

    The first key takes up the difference, so that the sum at every row stays as it was.
    """
    first = panel.nodes[0]
    for nodes, sets in zip(panel.nodes[1:], panel.sets, strict=True):
        least = np.full(panel.n_nodes, panel.n_nodes)
        np.minimum.at(least, sets[nodes], np.arange(nodes.start, nodes.stop))
        values[first] += values[least[sets[first]]]
        values[nodes] -= values[least[sets[nodes]]]


def _probes(demeaned: Demeaned) -> Floats | None:
    """Return a generic null vector of the indicators, or None for one key, which has none."""
    panel = demeaned.panel
    if len(panel.nodes) == 1:
        return None
    first = panel.nodes[0]
    if len(panel.nodes) == 2:  # each connected set gets +c on one key and -c on the other
        probes = panel.sets[0].astype(np.float64)
        probes[first] *= -1
    else:
        probes = demeaned.effects[:, demeaned.n_columns].copy()
        probes[first] += demeaned.origin[panel.owners[first], demeaned.n_columns]
    return probes


def _write_null_tests(demeaned: Demeaned, fitted: Estimates) -> None:
    """Fill ``absorbed_test``, which tells the rows whose predictions the data determine.

    It is the test of ``rank.null_test``, with the tolerances of the columns before demeaning.
    """
    assert fitted.null_test is not None
    assert fitted.absorbed_test is not None
    n, n_targets = demeaned.data.n_features, len(demeaned.targets)
    for entry in np.flatnonzero(fitted.aliased.any(axis=1)).tolist():
        problem = entry // n_targets
        per_weight = demeaned.unit[problem, :n] ** -2 / demeaned.total_weight[problem]
        flat = demeaned.explained[problem, :n]
        mix = np.append(0, fitted.null_test[entry, 0, 1:] * ~flat)
        fitted.absorbed_test[entry] = rank.null_test(
            mix[None][: int(mix.any())],
            demeaned.centred[problem, :n] * per_weight,
            demeaned.constant_limit[problem, :n] * per_weight,
            flat,
        )
