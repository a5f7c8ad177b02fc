"""Making a fit from part of another: indexing, ``get``, ``last`` and ``best``.

A fit stores its figures as flat arrays with one *entry* for each candidate, problem and target (see
``axes.py``). Each function here works out which entries are wanted and what the new axes are, and
copies those entries. The new fit holds no view, so the old one can be freed.
"""

import dataclasses
import operator
from typing import Any, TypeVar

import numpy as np

from .._core.checks import quoted
from .._core.status import Status
from .._core.typing import AnyArray, Ints
from .._data.names import find_names, name_of
from .._estimates import Estimates
from .._solvers.penalty import choose
from .axes import ProblemAxes
from .figures import Figures
from .naming import candidate_noun, target_names

AnyFit = TypeVar("AnyFit", bound=Figures)

# Converged runs whose r2 differ by less than this have reached the same cost.
_SAME_COST = 1e-7


def select(fit: AnyFit, index: object) -> AnyFit:
    """Index a fit as NumPy would, with integers, slices, an ellipsis and at most one array.

    Each axis keeps its *role*, as candidates, batch or targets, and the labels that go with it.
    """
    axes, names = fit._axes, target_names(fit)
    roles = ["candidate"] * len(axes.candidates) + ["batch"] * len(axes.batch)
    roles += ["target"] * len(axes.targets)
    taken = ProblemAxes((), (), ())
    targets = None if axes.targets else fit._labels.targets
    entries: Ints = np.zeros((), np.int64)
    axis = 0
    for part, n_axes in _parts(index, len(fit.shape)):
        lengths = fit.shape[axis : axis + n_axes]
        positions = _positions(part, lengths, axis)
        entries = np.add.outer(entries * int(np.prod(lengths)), positions)
        # A mask across axes of different roles leaves a plain stack of problems.
        role = roles[axis] if roles[axis] == roles[axis + n_axes - 1] else "mixed"
        if role == "target" and names:
            targets = tuple(names[i] for i in positions.flat)
        if role == "candidate":
            taken = taken._replace(candidates=positions.shape)
        elif role == "target":
            taken = taken._replace(targets=taken.targets + positions.shape)
        else:
            taken = taken._replace(batch=taken.batch + positions.shape)
        if positions.ndim and role == "batch":
            taken = taken._replace(
                layout=axes.layout,
                keys=None if axes.keys is None else axes.keys.take(positions),
                index=None if axes.index is None else axes.index.take(positions),
                timeline=axes.timeline and axes.timeline.take(positions),
            )
        axis += n_axes
    labels = dataclasses.replace(fit._labels, targets=targets)
    return type(fit)(fit._estimates.take(entries.reshape(-1)), taken, fit._spec, fit._terms, labels)


def select_problems(fit: AnyFit, index: object) -> AnyFit:
    """Index the first axis of problems, which follows the axis of candidates if there is one."""
    return select(fit, (*[slice(None)] * len(fit._axes.candidates), index))


def by_key(fit: AnyFit, key: Any) -> AnyFit:
    """The fit of the group with this key, or else of the target with this name."""
    axes, names = fit._axes, target_names(fit)
    keys = axes.timeline.keys if axes.timeline else axes.keys
    if keys is None and not names:
        raise TypeError(
            "get(key) is for fits by group and named targets; index this one by position: fit[i]"
        )
    target_places = find_names(names, [name_of(key)])[0] if names else []
    if keys is not None:
        try:
            found: Any = keys.find(key)
            if axes.timeline and not len(found := axes.timeline.rows_of(found)):
                raise KeyError(f"no group has the key {quoted(key)}")
            return select_problems(fit, found)
        except KeyError:
            if not target_places:
                raise
    if not target_places:
        raise KeyError(
            f"no target has the name {quoted(key)}; they are {quoted(list(names or ()))}"
        )
    return select(fit, (..., target_places[0]))


def last(fit: AnyFit) -> AnyFit:
    """The last window of a rolling fit: a fit by group if it has groups, else a single one."""
    axes, timeline = fit._axes, fit._axes.timeline
    if axes.layout != "rolling":
        raise ValueError("last() is for the windows of fit_rolling, and this fit has none")
    rows = np.arange(axes.batch[0])[-1:] if timeline is None else timeline.last_rows()
    if timeline is None or timeline.keys is None:
        if not len(rows):
            raise ValueError("last() needs at least one window, but this fit has none")
        return select_problems(fit, rows[0])
    windows = select_problems(fit, rows)
    keys = timeline.keys.take(timeline.owners[rows])
    by_group = ProblemAxes(axes.candidates, rows.shape, axes.targets, "groups", keys)
    return type(fit)(windows._estimates, by_group, fit._spec, fit._terms, fit._labels)


def _parts(index: object, ndim: int) -> list[tuple[slice | AnyArray, int]]:
    """Expand an index to all axes, as pairs of a part and the number of axes that it covers."""
    given = index if isinstance(index, tuple) else (index,)
    parts = [_read_part(part) for part in given if part is not Ellipsis]
    if len(given) - len(parts) > 1:
        raise IndexError("an index can have only one ellipsis")
    if sum(isinstance(part, np.ndarray) and part.ndim > 0 for part, _ in parts) > 1:
        raise IndexError("a Fit takes one array in an index; use a mask, or index in two steps")
    spanned = sum(n_axes for _, n_axes in parts)
    if spanned > ndim:
        raise IndexError(f"too many indices: got {spanned} for a Fit with {ndim} axes of problems")
    gap = next((at for at, part in enumerate(given) if part is Ellipsis), len(parts))
    return [*parts[:gap], *[(slice(None), 1)] * (ndim - spanned), *parts[gap:]]


def _read_part(part: object) -> tuple[slice | AnyArray, int]:
    """Check one part of an index. Return it, and its number of axes: several for some masks."""
    if isinstance(part, slice):
        return part, 1
    array = np.asarray(part)
    if array.dtype == np.bool_ and array.ndim:
        return array, array.ndim
    if array.ndim <= 1 and (array.dtype.kind in "iu" or array.size == 0):
        return array, 1
    got = f"an array of {array.dtype} with shape {array.shape}" if array.ndim else quoted(part)
    raise TypeError(
        f"a Fit is indexed by integers, slices, a 1-D integer array or a mask, got {got}; "
        "use get(key) for a group's key"
    )


def _positions(part: slice | AnyArray, lengths: tuple[int, ...], axis: int) -> Ints:
    """The positions that a part picks, in C order over the axes that it spans."""
    if isinstance(part, slice):
        return np.arange(*part.indices(lengths[0]), dtype=np.int64)
    if part.dtype == np.bool_:
        if part.shape != lengths:
            raise IndexError(f"a mask of shape {part.shape} does not match axes of {lengths}")
        return np.flatnonzero(part)
    (length,) = lengths
    for end in (part.min(), part.max()) if part.size else ():
        if not -length <= operator.index(end) < length:
            raise IndexError(f"index {end} is out of range for axis {axis} of length {length}")
    positions = part.astype(np.int64)
    return np.where(positions < 0, positions + length, positions)


def best(fit: AnyFit) -> AnyFit:
    """Drop the axis of candidates, keeping each problem's best penalty or learning rate."""
    if not fit._axes.candidates:
        return fit
    if not fit.shape[0]:
        raise ValueError(
            f"best() needs at least one {candidate_noun(fit)}, but this slice has none"
        )
    shape = (fit.shape[0], len(fit._estimates.status) // fit.shape[0])
    choice = (best_penalties if fit._spec.path else _best_rates)(fit._estimates, shape)
    chosen = fit._estimates.take(choice * shape[1] + np.arange(shape[1]))
    return type(fit)(chosen, fit._axes._replace(candidates=()), fit._spec, fit._terms, fit._labels)


def best_penalties(estimates: Estimates, shape: tuple[int, int]) -> Ints:
    """The number of each problem's best penalty. ``shape`` is (candidates, other entries)."""
    errors = estimates.loo_norm if estimates.cv_root is None else estimates.cv_root
    if errors is None:
        raise ValueError(
            "best() chooses by cross-validation, which this path did not have; "
            "choose by another figure, as in path[path.bic.argmin()]"
        )
    ridges, lassos = (np.broadcast_to(p, len(errors)) for p in (estimates.ridge, estimates.lasso))
    return choose(*(values.reshape(shape) for values in (errors, ridges, lassos)))


def _best_rates(estimates: Estimates, by_rate: tuple[int, int]) -> Ints:
    """The number of each problem's best learning rate. ``by_rate`` is (rates, other entries).

    The best rate reached the least cost in the fewest steps. If no rate converged, it is the one
    that ended at the lowest cost. Remaining ties go to the smaller rate.
    """
    assert estimates.n_iter is not None
    assert estimates.learning_rate is not None
    converged = np.isin(estimates.status, [Status.OK, Status.RANK_DEFICIENT]).reshape(by_rate)
    unexplained = estimates.unexplained.reshape(by_rate)
    # With cost_tol, a tiny rate "converges" in few steps at a high cost.
    least = np.where(converged, unexplained, np.inf).min(axis=0)
    arrived = converged & ~(unexplained > least + _SAME_COST)
    steps = np.where(arrived, estimates.n_iter.reshape(by_rate), np.inf)
    cost = estimates.resid_norm.reshape(by_rate)  # NaN, which sorts last, where diverged
    choice: Ints = np.lexsort((estimates.learning_rate.reshape(by_rate), cost, steps), axis=0)[0]
    return choice
