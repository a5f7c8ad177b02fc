"""Joining the fits of the blocks of a stack into one ``Fit``.

Dask may cut a stack along its axes of problems and of targets, and fit each block apart. Every
array of the blocks' ``Estimates`` is then copied to its place in an array for the whole stack.
"""

import dataclasses
import math
from itertools import product
from typing import Any

import numpy as np

from .._core.memory import require_memory
from .._estimates import DECLARATIONS
from .fit import Fit


def join_blocks(fits: list[Fit], grid: tuple[int, ...]) -> Fit:
    """Return the fit of a whole stack from those of its blocks.

    ``grid`` is the number of blocks along each axis of problems and targets, and ``fits`` lists the
    blocks in C order. An axis of candidates is never cut.
    """
    first = fits[0]
    n_candidate_axes = len(first._axes.candidates)
    grid = (1,) * n_candidate_axes + grid
    if len(fits) == 1:
        return first
    # For each axis, the positions in the whole at which the blocks start and end.
    borders = []
    for axis, count in enumerate(grid):
        fits_along_axis = fits[:: math.prod(grid[axis + 1 :])][:count]
        borders.append(np.cumsum([0, *(fit.shape[axis] for fit in fits_along_axis)]).tolist())
    shape = tuple(ends[-1] for ends in borders)
    places = list(product(*([*map(slice, ends, ends[1:])] for ends in borders)))

    # Give all blocks the same arrays. A shared covariance is kept only if one was asked for.
    estimates = [
        fit._estimates.unshared(fit._terms)
        if fit._spec.full_cov
        else dataclasses.replace(fit._estimates, shared=None, design=None)
        for fit in fits
    ]
    if any(part.local is not None for part in estimates):  # some blocks lie far from zero
        estimates = [part.with_origins(first._terms.n_features) for part in estimates]
    joined: dict[str, Any] = {}
    for name in DECLARATIONS:
        parts = [getattr(part, name) for part in estimates]
        if arrays := [part for part in parts if isinstance(part, np.ndarray)]:
            require_memory(2 * sum(array.nbytes for array in arrays), "the result")
            trailing = arrays[0].shape[1:]
            whole = np.empty((*shape, *trailing), arrays[0].dtype)
            for place, fit, part in zip(places, fits, parts, strict=True):
                if math.prod(fit.shape):
                    whole[place] = part.reshape(*fit.shape, *trailing)
            joined[name] = whole.reshape(math.prod(shape), *trailing)
    first_target_axis = n_candidate_axes + len(first._axes.batch)
    axes = first._axes._replace(
        batch=shape[n_candidate_axes:first_target_axis], targets=shape[first_target_axis:]
    )
    whole_fit = dataclasses.replace(estimates[0], **joined)
    return Fit(whole_fit, axes, first._spec, first._terms, first._labels)
