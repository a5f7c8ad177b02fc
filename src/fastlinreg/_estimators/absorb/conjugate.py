"""Preconditioned conjugate gradients on a Schur complement, for all problems and columns."""

from collections.abc import Callable

import numpy as np

from ... import _parallel
from ..._core.memory import zeros_on_lines
from ..._core.typing import Flags, Floats
from ..._kernels import build_of
from .schur import Schur

MOST_STEPS = 20_000
# S is singular, so a residual that has fallen much further is rounding which no step can remove.
_MOST_REDUCTION = 1e-16
# Where that floor comes sooner, the steps diverge along null vectors, and are taken back.
# Further from it, growth is the way of conjugate gradients on an ill-conditioned system.
_MOST_GROWTH, _NEAR_FLOOR = 1e8, 1e9


def dots(system: Schur, a: Floats, b: Floats) -> Floats:
    out = np.zeros((system.panel.n_problems, a.shape[1]))
    build_of("absorb").add_dots(a, b, None, system.owners, out)
    return out


def solve(
    system: Schur, gradient: Floats, goal: Floats, report: Callable[[float], None]
) -> tuple[Floats, Flags]:
    """Step towards S x = gradient, until the squared error is about the goal or has fallen far.

    Return x, and the (problems, columns) that ran out of steps. ``report`` hears the greatest
    ratio of a squared error to its goal.
    """
    while (found := _attempt(system, gradient.copy(), goal, report)) is None:
        system.strengthen()
    return found


def _attempt(
    system: Schur, residual: Floats, goal: Floats, report: Callable[[float], None]
) -> tuple[Floats, Flags] | None:
    """None if the steps are too slow for the system's patience."""
    add_scaled, owners = build_of("absorb").add_scaled, system.owners
    solution, direction = zeros_on_lines(residual.shape), system.precondition(residual)
    error = dots(system, residual, direction)
    enough = np.maximum(goal, _MOST_REDUCTION * error)
    going, least, near_floor = error > enough, error, _NEAR_FLOOR * enough
    ahead = None  # the steps since the least error, while some column is above that
    distances: list[float] = []
    while going.any() and len(distances) < MOST_STEPS:
        _parallel.poll()
        report(ratio := float((error / goal)[going].max()))
        distances.append(np.log(ratio))
        if system.patience and _is_slow(distances, system.patience):
            return None
        product = system.product(direction)
        curvature = dots(system, direction, product)
        going &= curvature > 0
        length = np.where(going, error / curvature, 0)
        add_scaled(residual, -length, product, owners, residual)
        steepest = system.precondition(residual)
        before, error = error, dots(system, residual, steepest)
        is_least = (error < least) | ~going
        if ahead is None and is_least.all():
            add_scaled(solution, length, direction, owners, solution)
        else:
            ahead = np.zeros_like(solution) if ahead is None else ahead
            add_scaled(ahead, length, direction, owners, ahead)
            add_scaled(solution, np.where(is_least & going, 1.0, 0), ahead, owners, solution)
            add_scaled(ahead, np.where(is_least, -1.0, 0), ahead, owners, ahead)
            ahead = None if is_least.all() else ahead
        least = np.minimum(least, error)
        going &= (error > enough) & ((error < _MOST_GROWTH * least) | (least > near_floor))
        add_scaled(steepest, np.where(going, error / before, 0), direction, owners, direction)
    return solution, going


def _is_slow(distances: list[float], patience: int) -> bool:
    """Whether the pace of the later half of the steps would need over so many more."""
    steps = len(distances) - 1
    if steps < patience // 7:
        return False
    recent = (steps + 1) // 2
    pace = (distances[-1 - recent] - distances[-1]) / recent
    return steps > 2 * patience or distances[-1] > patience * pace
