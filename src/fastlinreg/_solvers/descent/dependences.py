"""A few dependent columns among many sparse ones, in a fit without a penalty.

Rare words that occur in the same texts are the usual case. The probe of paired.py ends as a random
null vector, which is 0 outside the dependent columns. Those columns alone then go to the direct
solver, with their own part of the fitted values as the target. That small fit applies the rank
rule, and gives the smallest coefficients with the same fitted values.

A *point* is a vector of standardised coefficients (standardisation.py). The *probe* is a second
descent, which runs beside the fit's own from a random start. A *flat* column is one without any
spread.
"""

import numpy as np

from ..._core.data import Array, Data, Sparse
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from ..._estimates import Estimates
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..lapack.problems import fit_rows
from .paired import LEAST_COMPONENT, PairedDescent, UnprovedError

_INVOLVED = LEAST_COMPONENT / 30  # a probe ends with less than this in an independent column
# With more than this fraction of the columns involved, the small fit would save too little.
_MOST_INVOLVED = 0.5
_EXACT = 1e-14  # a pass cannot tell a smaller singular value from 0


class Dependences:
    """The null space that a finished probe has met. Flat columns are not counted.

    The constructor also moves ``point`` to the smallest solution, as ``self.point``.
    """

    def __init__(self, descent: PairedDescent, point: Floats) -> None:
        self.descent, probe = descent, descent.probe
        self.involved = np.flatnonzero(np.abs(probe) > _INVOLVED)
        is_few = 0 < len(self.involved) <= _MOST_INVOLVED * len(probe)
        if not is_few or descent.columns.remainders is not None:
            raise UnprovedError
        # The move to the smallest solution can multiply a standardised error by this ratio.
        units = descent.objective.units.column[0, self.involved]
        self.unit_ratio = float(units.max() / units.min())
        (self.point, rest), small = self.smallest(np.stack([point, probe]))
        self.dimension = small.params.shape[1] - int(small.rank[0])
        self.aliased = self.involved[small.aliased[0]]
        self.null_vector = np.zeros_like(probe)
        self.null_vector[self.aliased] = (probe - rest)[self.aliased]
        # Columns that are dependent only up to their rounding need the rank rule on all columns.
        left = descent.objective.mean_square_along(self.null_vector)
        if not left <= _EXACT**2 * (self.null_vector**2).sum():
            raise UnprovedError
        # The rest differs from the probe by a null vector, so the two have the same component along
        # every other eigenvector.
        descent.rule_out_eigenvalues(float(np.sqrt((rest**2).sum())))

    def smallest(self, points: Floats) -> tuple[Floats, Estimates]:
        """Return the smallest point of equal fit for each of ``points``, and the small fit."""
        objective, columns, involved = self.descent.objective, self.descent.columns, self.involved
        matrix, to_coef = columns.matrix[:, involved], objective.to_coef[involved]
        X = Sparse(matrix).with_rounding(objective.rows.rounding[involved])
        fitted = Array(matrix @ (points[:, involved] * to_coef).T, 0)
        weights = None if columns.rows.weights is None else Array(columns.rows.weights, 0)
        data = Data(X, fitted, weights, (), (len(points),), *matrix.shape)
        spec = Spec(columns.centred, solver="normal", threads=columns.rows.threads, origins=True)
        small = Estimates.allocate(len(points), terms_of(len(involved), 1), spec)
        fit_rows(spec, RowLayout(data), range(1), small)
        if (small.status > Status.RANK_DEFICIENT).any():
            raise UnprovedError
        points = points.copy()
        points[:, involved] = small.params[:, spec.intercept :] / to_coef
        return points, small
