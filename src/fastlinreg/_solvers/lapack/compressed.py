"""The double-double solver for a wide problem, which restates it in few columns.

``dual.py`` solves most problems that have fewer rows (m) than terms (n). This module takes those
for which float64 is not enough. Rotating columns among themselves changes neither the fit nor the
norm of the coefficients. So the n columns Z can give way to the at most m columns F, where F F' = Z
Z' is Cholesky's factorisation with pivots. ``tall.py`` solves the problem in F, and its solution is
*lifted* back to the columns of Z.

Z Z' would lose small columns beside large ones. So the columns are sorted into *bands* of similar
size, and each band is compressed by itself. A *slot* is the parameter of one column, or of the
constant. Arrays have a leading axis of *parts*, which holds the two halves of a double-double.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Pick
from ..._core.memory import require_memory
from ..._core.typing import AnyArray, Floats
from ..._data.source.design import Design, Units
from ..._linalg import (
    DOUBLE_DOUBLE,
    Matrix,
    add,
    add_outer,
    densified,
    multiply,
    scale_columns,
    transposed,
)
from .dependence import DependentColumns
from .equations import FLOOR
from .factors import eliminate
from .probes import WideColumns

_BAND = 10  # the powers of two that a band spans; its products then lose at most 20 of 106 bits
_NOISE_PROBES = 12  # random vectors, which estimate a sum of squares to within about a half
_BLOCK_ROWS = 256


@dataclass
class _Band:
    """Terms of similar size, and the rotation that compresses them."""

    terms: AnyArray
    factors: Floats  # that bring the terms to one unit
    exponent: int  # of that unit
    slots: slice = field(init=False)  # in the compressed basis
    root: Floats | None = None  # (2, slots, rows): the rotation is root @ Z. None: no rotation


class Compressed:
    """A ``Basis`` that consists of the constant and each band's compressed columns.

    The protocol ``Basis``, in ``_data/source/design.py``, describes the methods that solvers call.
    """

    sparse = False

    def __init__(self, wide: WideColumns) -> None:
        self.wide, self.design = wide, wide.design
        self.rows, self.constant = wide.design.rows, wide.design.constant
        self.design.columns.move_origin_to_a_row()
        self.bands = list(_bands(wide))
        m, most = len(self.rows), sum(min(len(b.terms), len(self.rows)) for b in self.bands)
        require_memory(112 * max(m, most) ** 2, f"a direct fit of {m:,} rows")
        blocks, noises = (
            [self.rows.roots(ALL, DOUBLE_DOUBLE)[:, :, None][:, :, : self.constant]],
            [],
        )
        self.width = self.constant
        for band in self.bands:
            block, noise = self._compress(band)
            band.slots = slice(self.width, self.width + len(noise))
            self.width += len(noise)
            blocks.append(block)
            noises.append(noise)
        self._matrix = np.concatenate(blocks, axis=2)
        self._noise = np.concatenate([np.zeros(self.constant), *noises])

    def _blocks(self, band: _Band, some: AnyArray | None = None) -> Iterator[tuple[Pick, Matrix]]:
        """Yield blocks of the band's columns in its unit, each with their places in the band.

        ``some`` picks places; the default is all.
        """
        columns, places = self.design.columns, np.arange(len(band.terms)) if some is None else some
        for part in _parallel.slices(len(places), columns.width()):
            block = columns.block(ALL, DOUBLE_DOUBLE, band.terms[places[part]])
            yield places[part], scale_columns(block, band.factors[places[part]])

    def _compress(self, band: _Band) -> tuple[Floats, Floats]:
        """Return the band's compressed columns, and the rounding noise that each one inherits."""
        m, threads = len(self.rows), self.rows.threads
        noise = self.wide.noise[band.terms] * band.factors**2
        if len(band.terms) <= m:
            return np.concatenate([densified(b) for _, b in self._blocks(band)], axis=2), noise
        outer, lower = np.zeros((DOUBLE_DOUBLE, m, m)), np.zeros((DOUBLE_DOUBLE, m, m))
        # Random rounding errors, to see how much of the noise each new column inherits.
        errors, rng = np.zeros((DOUBLE_DOUBLE, m, _NOISE_PROBES)), np.random.default_rng(0)
        for places, block in self._blocks(band):
            add_outer(block, outer, threads)
            probes = rng.standard_normal((1, block.shape[-1], _NOISE_PROBES))
            errors = multiply(block, probes * np.sqrt(noise[places, None]), threads, errors)
        _, live, _ = eliminate(outer, FLOOR * outer[0].diagonal(), np.zeros(m), m, threads, lower)
        band.root = np.compress(live, outer, axis=1)
        inherited = np.square(multiply(band.root, errors, threads)[0]).mean(axis=1)
        return lower[:, :, : live.sum()], inherited

    def height(self, beside: int) -> int:
        return _BLOCK_ROWS

    def block(self, part: slice, parts: int) -> Matrix:
        return self._matrix[:parts, part]

    def noise(self, sums: Floats, squares: Floats) -> Floats:
        return self._noise

    def units(self, scale: str | None) -> Units:
        mantissa, exponent = np.zeros(self.width), np.zeros(self.width, np.int64)
        for band in self.bands:
            mantissa[band.slots], exponent[band.slots] = 1.0, band.exponent
        return Units(mantissa, exponent)

    def lift(self, slots: Floats, terms: AnyArray | None = None) -> Floats:
        """Convert solutions in this basis to the slots of the constant and of these ``terms``."""
        terms = np.arange(self.design.terms.count) if terms is None else terms
        out = np.zeros((DOUBLE_DOUBLE, slots.shape[1], self.constant + len(terms)))
        out[: len(slots), :, : self.constant] = slots[:, :, : self.constant]
        for band in self.bands:
            own = slots[:, :, band.slots]
            if band.root is not None:
                own = multiply(own, band.root, self.rows.threads)
            for places, block in self._blocks(band, np.flatnonzero(np.isin(band.terms, terms))):
                found = own[:, :, places] if band.root is None else (
                    multiply(own, block, self.rows.threads)
                )  # fmt: skip
                at = self.constant + np.searchsorted(terms, band.terms[places])
                out[: len(found), :, at] = scale_columns(found, band.factors[places])
        return out

    def lift_exponents(self, exponents: AnyArray) -> AnyArray:
        """Spread powers of two, which are equal within each band, over the slots of the design."""
        out = np.zeros(self.design.width, np.int64)
        for band in self.bands:
            out[self.constant + band.terms] = exponents[band.slots].max(initial=0)
        return out

    def raw(self, slots: Floats, wanted: Pick = ALL) -> Floats:
        """Return the ``wanted`` parameters in the caller's basis.

        Only the terms that those parameters need are lifted.
        """
        design: Design = self.design
        needed = np.zeros(design.width, np.bool_)
        needed[wanted] = True
        asked = needed.copy()
        if self.constant and needed[0]:
            needed[1:] |= design.columns.origin != 0
        needed[: self.constant] = True
        terms = np.flatnonzero(needed[self.constant :])
        return design.at_zero(self.lift(slots, terms), terms)[:, :, asked[needed]]

    def fit_probes(self, dependence: DependentColumns) -> Floats:
        """Return the smallest fits of the probes' own predictions (see ``probes.py``)."""
        probes, threads = self.wide.probes, self.rows.threads
        slots = np.zeros((DOUBLE_DOUBLE, len(probes), self.width))
        for band in self.bands:
            own = probes[None, :, band.terms] / band.factors
            if band.root is not None:
                fitted = np.zeros((DOUBLE_DOUBLE, len(self.rows), len(probes)))
                for places, block in self._blocks(band):
                    fitted = multiply(block, transposed(own[:, :, places]), threads, fitted)
                own = transposed(multiply(band.root, fitted, threads))
            slots[: len(own), :, band.slots] = own
        factor = dependence.factor
        if len(factor.nulls):
            moved = multiply(slots[:, :, factor.null_slots], factor.nulls[None], threads)
            slots = add(slots, -moved)
        return np.asarray(self.lift(dependence.smallest(slots))[0])


def _bands(wide: WideColumns) -> Iterator[_Band]:
    """Group the columns that vary by their size, in the units of the coefficients' norm."""
    mantissa, exponent = wide.units
    terms = np.flatnonzero(wide.spread)
    size = np.frexp(wide.spread[terms] / mantissa[terms])[1] - exponent[terms]
    largest = size.max(initial=-(2**30))
    levels = (largest - size) // _BAND
    for level in np.unique(levels):
        own, unit = terms[levels == level], int(level * _BAND - largest)
        yield _Band(own, np.ldexp(1 / mantissa[own], unit - exponent[own]), unit)
