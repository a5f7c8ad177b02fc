"""Fits made of some entries of another. They hold copies, so the whole can be freed."""

import dataclasses
import operator
from typing import TypeVar

import numpy as np

from .._core.status import Status
from .._core.typing import AnyArray, Ints
from .axes import ProblemAxes
from .figures import Figures
from .naming import target_names

AnyFit = TypeVar("AnyFit", bound=Figures)

# Converged runs whose r2 differ by less than this have reached the same cost.
_SAME_COST = 1e-7


def select(fit: AnyFit, index: object) -> AnyFit:
    """Index the problem axes, with integers, slices, an ellipsis and at most one array."""
    axes, names = fit._axes, target_names(fit)
    roles = ["rate"] * len(axes.rates) + ["batch"] * len(axes.batch)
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
        if role == "rate":
            taken = taken._replace(rates=positions.shape)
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


def _parts(index: object, ndim: int) -> list[tuple[slice | AnyArray, int]]:
    """Spell an index out over all axes, as (part, the number of axes that it spans)."""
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
    if isinstance(part, slice):
        return part, 1
    array = np.asarray(part)
    if array.dtype == np.bool_ and array.ndim:
        return array, array.ndim
    if array.ndim <= 1 and (array.dtype.kind in "iu" or array.size == 0):
        return array, 1
    got = repr(part) if array.ndim == 0 else f"an array of {array.dtype} with shape {array.shape}"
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


def best_rates(fit: AnyFit) -> AnyFit:
    """Drop the axis of rates, keeping each problem's best."""
    estimates = fit._estimates
    if not fit._axes.rates or estimates.n_iter is None or estimates.learning_rate is None:
        return fit
    if not fit.shape[0]:
        raise ValueError("best() needs at least one learning rate, but this slice has none")
    by_rate = (fit.shape[0], len(estimates.status) // fit.shape[0])
    converged = np.isin(estimates.status, [Status.OK, Status.RANK_DEFICIENT]).reshape(by_rate)
    unexplained = estimates.unexplained.reshape(by_rate)
    # With cost_tol, a tiny rate "converges" in few steps at a high cost.
    least = np.where(converged, unexplained, np.inf).min(axis=0)
    arrived = converged & ~(unexplained > least + _SAME_COST)
    steps = np.where(arrived, estimates.n_iter.reshape(by_rate), np.inf)
    cost = estimates.resid_norm.reshape(by_rate)  # NaN, which sorts last, where diverged
    choice = np.lexsort((estimates.learning_rate.reshape(by_rate), cost, steps), axis=0)[0]
    best = estimates.take(choice * by_rate[1] + np.arange(by_rate[1]))
    return type(fit)(best, fit._axes._replace(rates=()), fit._spec, fit._terms, fit._labels)
