"""The sizes of a wide design's columns, and which of them the data determine.

A wide problem has too many null vectors to list. But take a few random coefficient vectors, the
*probes*, and fit their predictions: a coefficient comes back only if no null vector moves it.
"""

import numpy as np

from ..._core.typing import Flags, Floats
from ..._data.source.design import Design, Units
from .dependence import hides_intercept

N_PROBES = 4
_RETURNED = 1e-7  # in standardised units, where a probe's entries are near 1


def random_probes(n_terms: int) -> Floats:
    return np.random.default_rng(0).uniform(-2, 2, (N_PROBES, n_terms))


def returned_within(rounding: Floats) -> float:
    """How near to a probe's entry its fit must come. Rounded input blurs the null space."""
    return float(np.clip(100 * rounding.max(), _RETURNED, 1e-2))


class WideColumns:
    """Figures for each term of a fully measured design."""

    def __init__(self, design: Design, scale: str | None, penalised: bool) -> None:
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
        self.probes = random_probes(columns.count) / np.where(self.spread, self.spread, np.inf)

    def missed(self, fitted: Floats) -> Floats:
        """What the smallest fits (probes, width) of the probes lack of them: null vectors."""
        missed = fitted.copy()
        missed[:, self.design.constant :] -= self.probes
        return missed

    def null_test(self, fitted: Floats) -> Floats:
        # A probe that came back whole misses only by rounding error, which is no null vector.
        missed = self.missed(fitted)
        distance = np.abs(missed[:, self.design.constant :]) * self.spread
        missed[distance.max(axis=1) <= returned_within(self.design.rounding)] = 0
        return self.design.null_test(missed, self.spread**2, self.noise, self.spread == 0)


def left_open(wide: WideColumns, fitted: Floats) -> Flags:
    """The undetermined slots, given the smallest fits (probes, width) of the probes."""
    design = wide.design
    within = returned_within(design.rounding)
    missed = wide.missed(fitted)
    size = np.abs(missed[:, design.constant :]).max(axis=0) * wide.spread
    undetermined = design.per_slot((size > within) | (wide.spread == 0))
    if design.constant:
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
