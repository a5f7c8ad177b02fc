"""Preconditioned conjugate gradients for S x = g, where S is the system of schur.py.

The method (Hestenes and Stiefel, 1952, "Methods of conjugate gradients for solving linear systems")
minimises x'S x / 2 - g'x. Here x holds the effects of the keys that are not eliminated. All
problems and columns step together: vectors are tables (nodes, columns), with a row for each level
of each problem, and scalars are tables (problems, columns).

The *error* of a column is r'P r, for the residual r = g - S x and the preconditioner P. It
estimates the sum of squares that the demeaned column has still to lose. S is singular, because a
constant can move from one key to another, so the iteration must guard against rounding that lies
along null vectors.
"""

from collections.abc import Callable

import numpy as np

from ... import _parallel
from ..._core.memory import zeros_on_lines
from ..._core.typing import Flags, Floats
from ..._kernels import build_of
from .schur import Schur

MAX_STEPS = 20_000
# A squared error that has fallen by this factor is rounding, which no further step can remove.
_MAX_REDUCTION = 1e-26
# If rounding sets in sooner, the steps diverge along null vectors. So a column stops, at its best
# point, when its error has grown by _MAX_GROWTH after coming within _NEAR_FLOOR of its goal.
# Further from the goal, such growth is normal on an ill-conditioned system.
_MAX_GROWTH, _NEAR_FLOOR = 1e8, 1e9
# The system's *patience* is the number of further steps that cost less than strengthening it. The
# pace is judged only after patience / _TRIAL_DIVISOR steps.
_TRIAL_DIVISOR = 7


def dots(system: Schur, a: Floats, b: Floats) -> Floats:
    """Return the inner products of two tables, for each problem and column."""
    out = np.zeros((system.panel.n_problems, a.shape[1]))
    build_of("absorb").add_dots(a, b, None, system.owners, out)
    return out


def solve(
    system: Schur, gradient: Floats, goal: Floats, report: Callable[[float], None]
) -> tuple[Floats, Flags]:
    """Step towards S x = gradient, until each error meets its goal or has fallen far.

    Returns x, and flags for the (problems, columns) that ran out of steps. ``report`` is called at
    each step with the largest ratio of an error to its goal. If the steps are slow, the system is
    given a stronger form or preconditioner, and the iteration starts again.
    """
    while (found := _attempt(system, gradient.copy(), goal, report)) is None:
        system.strengthen()
    return found


def _attempt(
    system: Schur, residual: Floats, goal: Floats, report: Callable[[float], None]
) -> tuple[Floats, Flags] | None:
    """Iterate from x = 0, overwriting ``residual``. Return None if the steps are too slow."""
    add_scaled, owners = build_of("absorb").add_scaled, system.owners
    solution, direction = zeros_on_lines(residual.shape), system.precondition(residual)
    error = dots(system, residual, direction)
    enough = np.maximum(goal, _MAX_REDUCTION * error)
    active, least, near_floor = error > enough, error, _NEAR_FLOOR * enough
    # The steps since a column's least error. They join the solution only when it improves on that.
    pending = None
    log_ratios: list[float] = []
    while active.any() and len(log_ratios) < MAX_STEPS:
        _parallel.poll()
        report(ratio := float((error / goal)[active].max()))
        log_ratios.append(np.log(ratio))
        if system.patience and _is_slow(log_ratios, system.patience):
            return None
        product = system.product(direction)
        curvature = dots(system, direction, product)
        active &= curvature > 0
        length = np.where(active, error / curvature, 0)
        add_scaled(residual, -length, product, owners, residual)
        preconditioned = system.precondition(residual)
        before, error = error, dots(system, residual, preconditioned)
        is_least = (error < least) | ~active
        if pending is None and is_least.all():
            add_scaled(solution, length, direction, owners, solution)
        else:
            pending = np.zeros_like(solution) if pending is None else pending
            add_scaled(pending, length, direction, owners, pending)
            add_scaled(solution, np.where(is_least & active, 1.0, 0), pending, owners, solution)
            add_scaled(pending, np.where(is_least, -1.0, 0), pending, owners, pending)
            pending = None if is_least.all() else pending
        least = np.minimum(least, error)
        active &= (error > enough) & ((error < _MAX_GROWTH * least) | (least > near_floor))
        add_scaled(
            preconditioned, np.where(active, error / before, 0), direction, owners, direction
        )
    return solution, active


def _is_slow(log_ratios: list[float], patience: int) -> bool:
    """Tell whether, at its recent pace, the iteration needs over ``patience`` more steps.

    ``log_ratios`` holds the logarithm of the worst error over its goal, at each step so far.
    """
    steps = len(log_ratios) - 1
    if steps < patience // _TRIAL_DIVISOR:
        return False
    recent = (steps + 1) // 2
    pace = (log_ratios[-1 - recent] - log_ratios[-1]) / recent
    return steps > 2 * patience or log_ratios[-1] > patience * pace
