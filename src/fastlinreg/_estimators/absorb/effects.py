"""The effects of a target: its own, less the features' times their slopes."""

import numpy as np

from ..._core import rank
from ..._core.effects import EffectTable
from ..._core.typing import Floats, Ints
from ..._estimates import Estimates
from .demean import Demeaned
from .panel import Panel


def effects_of(
    demeaned: Demeaned, fitted: Estimates, entries: Ints, n_levels: list[int]
) -> list[EffectTable]:
    """A table for each key. ``fitted`` holds these (problems, targets) entries of the whole fit.

    Its local basis is moved to the columns' origins, about which the effects lie.
    """
    assert fitted.local is not None
    assert fitted.origin is not None
    assert fitted.target_origin is not None
    panel, n, shape = demeaned.panel, demeaned.data.n_features, entries.shape
    fitted.origin[:] = demeaned.origin[:, :n].repeat(shape[1], axis=0)
    fitted.target_origin[:] = demeaned.origin[:, n : demeaned.n].ravel()
    fitted.local[:, 0] = np.where(fitted.n_obs > 0, 0, np.nan)
    slopes = fitted.local[:, 1:].reshape(*shape, n)
    values = demeaned.effects[:, n : demeaned.n] - _combined(demeaned, slopes)
    values[np.isnan(fitted.resid_norm).reshape(shape)[panel.owners]] = np.nan
    _set_references(panel, values)
    drifts, probes = None, _probes(demeaned)
    if fitted.absorbed_test is not None:
        _write_null_tests(demeaned, fitted)
        drifts = _combined(demeaned, fitted.absorbed_test[:, 0, 1:].reshape(*shape, n))
    return [
        EffectTable(
            count,
            (entries[panel.owners[nodes]] * count + panel.levels[nodes, None]).T.ravel(),
            values[nodes].T.ravel(),
            None if probes is None else np.tile(probes[nodes], shape[1]),
            None if drifts is None else drifts[nodes].T.ravel(),
        )
        for nodes, count in zip(panel.nodes, n_levels, strict=True)
    ]


def _combined(demeaned: Demeaned, slopes: Floats) -> Floats:
    """(nodes, targets): the features' effects times (problems, targets, features)."""
    own, owners = demeaned.effects[:, : slopes.shape[2]], demeaned.panel.owners
    if len(slopes) == 1:
        return np.asarray(np.einsum("lj,tj->lt", own, slopes[0]))
    return np.stack(
        [np.einsum("lj,lj->l", own, one.take(owners, axis=0)) for one in slopes.swapaxes(0, 1)], 1
    )


def _set_references(panel: Panel, values: Floats) -> None:
    """In each connected set, make the least level of each later key 0. The first takes the rest."""
    first = panel.nodes[0]
    for nodes, sets in zip(panel.nodes[1:], panel.sets, strict=True):
        least = np.full(panel.n_nodes, panel.n_nodes)
        np.minimum.at(least, sets[nodes], np.arange(nodes.start, nodes.stop))
        values[first] += values[least[sets[first]]]
        values[nodes] -= values[least[sets[nodes]]]


def _probes(demeaned: Demeaned) -> Floats | None:
    panel = demeaned.panel
    if len(panel.nodes) == 1:
        return None
    first = panel.nodes[0]
    if len(panel.nodes) == 2:  # the number of the connected set is exact
        probes = panel.sets[0].astype(np.float64)
        probes[first] *= -1
    else:
        probes = demeaned.effects[:, demeaned.n].copy()
        probes[first] += demeaned.origin[panel.owners[first], demeaned.n]
    return probes


def _write_null_tests(demeaned: Demeaned, fitted: Estimates) -> None:
    """As ``Estimates.null_test``, but by the columns' sizes before the effects were removed."""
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
            demeaned.flat[problem, :n] * per_weight,
            flat,
        )
