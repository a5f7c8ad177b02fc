"""The sizes of a wide design's columns, and which coefficients its data determine.

A wide problem has fewer rows than terms, and too many null vectors to list. Instead, take a few
fixed random vectors of coefficients, the *probes*, and find the smallest fit to each probe's own
predictions. That fit is the probe less its projection on the null space. So a coefficient comes
back unchanged only if no null vector moves it, and what the fit lacks of the probe is a generic
null vector.

``dual.py`` and ``compressed.py`` do the fitting. Their results have ``width`` *slots*: one for the
constant, if any, and one for each term.
"""

import numpy as np

from ..._core.typing import Flags, Floats
from ..._data.source.design import Design, Units
from .dependence import hides_intercept

N_PROBES = 4
# A probe's entry, which is near 1 in standardised units, has come back if its fit is this close.
# Rounded input blurs the null space, so the distance grows with the rounding, between these limits.
_LEAST_MISS, _MOST_MISS, _MISS_PER_ROUNDING = 1e-7, 1e-2, 100


class WideColumns:
    """The spread, noise, unit and probes of each term of a design that has been measured in full.

    A term's ``noise`` is the sum of squares that the rank rule puts down to rounding.
    """

    def __init__(self, design: Design, scale: str | None, *, penalised: bool) -> None:
        self.design, columns, terms = design, design.columns, slice(design.constant, None)
        centre = columns.mean * design.constant
        squares = design.centred_squares if design.constant else columns.squares(centred=False)
        offset = centre - columns.origin
        sums = offset * design.rows.total_weight
        about_origin = design.per_slot(squares + sums * offset)
        self.noise = design.noise(design.per_slot(sums), about_origin)[terms]
        if penalised:  # the answer is unique, whatever the rounding of the input
            self.noise = np.where(design.constant_slots(scale)[terms], squares, 0.0)
        # The root of the sum of squares, or 0 where rounding could explain it.
        self.spread = np.sqrt(squares) * (squares > self.noise)
        self.units = Units(*(values[terms] for values in design.units(scale)))
        self.probes = np.random.default_rng(0).uniform(-2, 2, (N_PROBES, columns.count))
        self.probes /= np.where(self.spread, self.spread, np.inf)
        blur = _MISS_PER_ROUNDING * design.rounding.max()
        self.returned_within = float(np.clip(blur, _LEAST_MISS, _MOST_MISS))

    def missed(self, fitted: Floats) -> Floats:
        """Return generic null vectors (probes, width): each probe's smallest fit less itself."""
        missed = fitted.copy()
        missed[:, self.design.constant :] -= self.probes
        return missed

    def null_test(self, fitted: Floats) -> Floats:
        """Return the test of whether a new row's prediction is determined (``rank.null_test``)."""
        # A probe that came back whole misses only by rounding error, which is no null vector.
        missed = self.missed(fitted)
        distance = np.abs(missed[:, self.design.constant :]) * self.spread
        missed[distance.max(axis=1) <= self.returned_within] = 0
        return self.design.null_test(missed, self.spread**2, self.noise, self.spread == 0)


def left_open(wide: WideColumns, fitted: Floats) -> Flags:
    """Return the slots that the data do not determine, given the probes' smallest fits."""
    design, within = wide.design, wide.returned_within
    missed = wide.missed(fitted)
    size = np.abs(missed[:, design.constant :]).max(axis=0) * wide.spread
    undetermined = design.per_slot((size > within) | (wide.spread == 0))
    if design.constant:  # the intercept is the constant at x = 0, which the means move
        reach = np.linalg.norm(wide.probes * design.columns.mean, axis=1)
        reach += design.rows.total_weight**-0.5
        undetermined[0] = (
            np.abs(design.constant_at_zero(missed[None])[0, :, 0]) > within * reach
        ).any()
        flat = np.flatnonzero(wide.spread == 0)
        undetermined[0] |= hides_intercept(
            design, flat, design.columns.mean[flat], wide.noise[flat]
        )
    return undetermined
