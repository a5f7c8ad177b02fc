"""Conjugate descent on sparse rows, with a bound on its own error.

At a point with gradient g, the error is H^-1 g for the Hessian H. So a lower bound on H's
eigenvalues turns the gradient into a bound on the error. A ridge gives such a bound, but a faint
ridge gives a poor one, and least squares gives none.

A second descent, the *probe*, finds a better bound. It minimises z'Hz from a start of independent
normal numbers, and shares each pass with the main descent (_kernels/descent/paired.pxi). Its steps
multiply the start's component along an eigenvector by q(eigenvalue), where q is a polynomial that
the lengths of the steps determine. The polynomial falls from q(0) = 1 to its first root. So an
eigenvalue under some t before that root would leave the probe at least q(t) times as long as that
component. A probe that has become much shorter than q(t) therefore rules such eigenvalues out.
Kuczynski and Wozniakowski (1992), "Estimating the largest eigenvalue by the power and Lanczos
algorithms with a random start", argue in the same way at the other end of the spectrum.

Arguments and results are in the units of standardisation.py, in which H has a diagonal of ones.
The descents themselves run on H scaled by a diagonal preconditioner M, and "eigenvalue" refers to
that scaled matrix.
"""

import math

import numpy as np

from ..._core.typing import Floats
from ..._data.source.sparse import SparseColumns
from ..._kernels import build_of
from .krylov import dot
from .on_rows import RowObjective

# The start's component along a given eigenvector is smaller than this once in a million starts.
LEAST_COMPONENT = 1e-6
# The points t at which the polynomial q is followed. A descent gives up on an eigenvalue below all.
_TRIAL_EIGENVALUES = np.geomspace(1e-7, 2, 128)
_PROBE_ERROR = LEAST_COMPONENT / 100  # nearer its limit than this, a probe has little more to tell
_FINEST_REDUCTION = 1e-14  # of the gradient in one descent. The rest would be rounding.
_SAMPLED_COLUMNS, _PRECONDITIONER_ROUNDS = 500, 12


class UnprovedError(Exception):
    """A descent cannot reach or prove the accuracy of a direct fit in the time that it has."""


class PairedDescent:
    """Solves H step = -gradient for one objective, and learns H's least eigenvalue on the way."""

    def __init__(self, objective: RowObjective) -> None:
        assert isinstance(objective.rows.columns, SparseColumns)
        self.objective, self.columns, units = objective, objective.rows.columns, objective.units
        penalty = np.zeros(objective.n_terms) if units.penalty is None else units.penalty[0]
        precond = _preconditioner(penalty, objective.rows.n_obs) if objective.is_wide else 1.0
        self._roots, self._penalty = np.sqrt(precond), penalty / precond
        self._least_root = float(np.min(self._roots))
        self.least_eigenvalue = float(self._penalty.min())  # a lower bound, which the probe raises
        self._polynomial = np.ones_like(_TRIAL_EIGENVALUES)  # q, and 0 from its first root on

        self._points, self._gradients = np.zeros((2, objective.n_terms, 2))  # the probe's are last
        start = np.random.default_rng(0).standard_normal(objective.n_terms) * ~units.flat[0]
        self._points[:, 1] = start
        self._gradients[:, 1] = objective.hessian_times(start / self._roots)[0] / self._roots

    @property
    def probe(self) -> Floats:
        """The probe's point. In a singular problem it ends as a random null vector."""
        return np.asarray(self._points[:, 1] / self._roots)

    @property
    def least_curvature(self) -> float:
        """A lower bound on the eigenvalues of H itself."""
        return self.least_eigenvalue * self._least_root**2

    def error(self, gradient: Floats) -> float:
        """Bound the error of every coordinate of a point that has this gradient."""
        scaled = gradient / self._roots
        return float(np.sqrt(dot(scaled, scaled)) / (self.least_eigenvalue * self._least_root))

    def rule_out_eigenvalues(self, probe_length: float) -> None:
        """Raise ``least_eigenvalue`` as far as a probe of this length allows."""
        if count := np.count_nonzero(self._polynomial > probe_length / LEAST_COMPONENT):
            self.least_eigenvalue = max(self.least_eigenvalue, _TRIAL_EIGENVALUES[count - 1])

    def solve(self, gradient: Floats, allowed: float) -> Floats:
        """Descend until the step's error is within ``allowed``, or no further step would help.

        The probe moves only in the first call. The gradient is updated and never computed afresh,
        so the caller must check the result.
        """
        columns, points, gradients = self.columns, self._points, self._gradients
        points[:, 0], gradients[:, 0] = 0, gradient / self._roots
        centre, remainders = columns.centring if columns.centred else (None, 0 * gradient)
        scales, n_tasks = self.objective.to_coef / self._roots, len(columns.tasks)
        steps = build_of("descent").PairedSteps(
            scales, remainders, self._penalty, points, gradients, n_tasks
        )
        add_rows = columns.pass_for(steps, centre)

        # These are squared norms of the gradients. A descent that has ended has a norm of 0.
        main, probe = np.einsum("ij,ij->j", gradients, gradients).tolist()
        finest, last_main, last_probe = _FINEST_REDUCTION**2 * main, math.inf, math.inf
        direction = np.zeros_like(self._polynomial)  # the polynomial of the probe's direction
        while main > (allowed * self.least_eigenvalue * self._least_root) ** 2:
            is_moving = main > finest and (probe > 0 or self.least_eigenvalue > 0)
            if not (is_moving or probe):
                break
            steps.turn(is_moving * main / last_main, probe / last_probe)
            add_rows()
            last_main = main
            main, new_probe, length, size = steps.move(is_moving * main, probe)
            self.objective.steps += 1
            self.objective.report(1)
            if not math.isfinite(main + new_probe):
                raise UnprovedError
            if probe:
                direction = self._polynomial + probe / last_probe * direction
                first_root = self._advance_polynomial(length * direction)
                self.rule_out_eigenvalues(math.sqrt(size))
                last_probe, probe = (
                    probe,
                    new_probe * (new_probe > (_PROBE_ERROR * first_root) ** 2),
                )
        gradients[:, 1] = 0
        return np.asarray(points[:, 0] / self._roots)

    def _advance_polynomial(self, step: Floats) -> float:
        """Apply a step of the probe to q, and return about its first root.

        That root is a Ritz value, so the least eigenvalue is no larger.
        """
        self._polynomial = np.maximum(self._polynomial - _TRIAL_EIGENVALUES * step, 0)
        if not (count := np.count_nonzero(self._polynomial)):
            raise UnprovedError
        return float(_TRIAL_EIGENVALUES[count - 1])


def _preconditioner(penalty: Floats, n_rows: int) -> Floats:
    """Return M for a ridge with more columns than rows.

    The other columns explain most of each column there, so H's own diagonal overstates the
    curvature. M is the penalty plus a share of the rest of that diagonal. The share is the part of
    the rows that the fit's degrees of freedom leave over, as if the columns were independent. Any
    share gives the same answer, so a rough one serves.
    """
    sample = penalty[:: len(penalty) // _SAMPLED_COLUMNS + 1]
    share = 1.0
    for _ in range(_PRECONDITIONER_ROUNDS):
        leverage = (1 - sample) / (sample + share * (1 - sample))
        share = 1 / (1 + leverage.mean() * len(penalty) / n_rows)
    return np.asarray(penalty + share * (1 - penalty))
