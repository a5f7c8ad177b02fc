"""Fitting the targets that share one set of rows, by the solver that suits their shape.

The *design* is the matrix of the terms on those rows. This module measures its columns and the
targets, to find their scales and origins, and gives a status to whatever cannot be fitted. It then
calls one solver:

- ``working_set.py`` for a lasso or constraints;
- ``dual.py`` for fewer rows than terms, and ``compressed.py`` if float64 is not enough there;
- ``tall.py`` otherwise.

Targets are passed in *tiles*, which are sets of columns of y that are solved together. An *entry*
of the estimates is one target of one problem.
"""

from collections.abc import Iterator

import numpy as np

from ... import _parallel
from ..._core.data import Data
from ..._core.rank import has_ill_conditioned_powers
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._data.source.passes import Advance
from ..._data.source.selection import BLOCK, Selection
from ..._estimates import Estimates, NeedsOriginsError
from ..._spec import Spec
from .compressed import Compressed
from .dual import fit_wide
from .equations import Equations
from .probes import WideColumns
from .tall import fit_tall
from .working_set import WorkingSets
from .writer import Writer

# Compressing a wide design pays once its terms outnumber its rows by the rows, or by this many.
_LEAST_EXCESS_TERMS = 500
_MOST_TILE_TARGETS = 512  # enough for their products to run at full speed
# A sample has measured a column well if its scaled squares are within this factor of 1, and if
# centring on the sample's mean has left at least this share of them about the true mean.
_MOST_SQUARES, _LEAST_CENTRED = 1e40, 0.1


class FarPowersError(Exception):
    """The fit needs the raw powers of features far from zero, which only the lanes can handle."""


def fit_targets(
    data: Data,
    spec: Spec,
    rows: Selection,
    targets: AnyArray,
    estimates: Estimates,
    first: int,
    advance: Advance = _parallel.no_progress,
) -> None:
    """Fit these columns of y on these rows. Target j is entry ``first + j`` of the estimates.

    If the entries have penalties of their own, those are in the estimates already. ``advance`` is
    told of the rows that have been read.
    """

    def leave_unsolved(numbers: AnyArray, status: Status) -> None:
        for at in range(spec.n_kept):
            estimates.of_candidate(at, spec).mark_unsolved(first + numbers, status)

    if not len(rows) or not np.isfinite(rows.total_weight):
        return leave_unsolved(targets, Status.NONFINITE if len(rows) else Status.TOO_FEW_ROWS)
    design, tiles = _measure(data, spec, rows, targets)
    finite = np.concatenate([targets[:0], *(tile.numbers for tile in tiles)])
    if len(finite) < len(targets):
        leave_unsolved(np.setdiff1d(targets, finite), Status.NONFINITE)
    if not tiles or len(rows) < spec.min_rows:
        return leave_unsolved(finite, Status.TOO_FEW_ROWS)
    if estimates.local is None and any(columns.is_far for columns in [design.features, *tiles]):
        raise NeedsOriginsError
    writer = Writer(estimates, first, design, data.target_rounding)
    if spec.is_constrained and design.terms.count:
        return WorkingSets(design, spec, len(finite)).fit(tiles, writer)
    if len(rows) < design.terms.count:
        wide = WideColumns(
            design, spec.scale if any(spec.ridges) else None, penalised=all(spec.ridges)
        )
        if fit_wide(wide, tiles, writer, spec):
            return None
        if design.terms.count > len(rows) + min(len(rows), _LEAST_EXCESS_TERMS):
            equations = Equations.of_rows(Compressed(wide), tiles[0], advance)
            return fit_tall(equations, tiles, writer, spec)
    equations = Equations.of_rows(design, tiles[0], advance)
    if design.columns.sampled and not _sample_was_typical(equations):
        design.columns.measure()
        if not design.columns.finite.all():
            return leave_unsolved(finite, Status.NONFINITE)
        equations = Equations.of_rows(design, tiles[0], _parallel.no_progress)
    return fit_tall(equations, tiles, writer, spec)


def largest_lassos(data: Data, spec: Spec, rows: Selection, targets: AnyArray) -> Floats:
    """Return each target's least lasso that zeroes every coefficient, or 0 if it has no fit."""
    largest = np.zeros(len(targets))
    if len(rows) and np.isfinite(rows.total_weight):
        design, tiles = _measure(data, spec, rows, targets)
        for tile in tiles:
            found = WorkingSets(design, spec, 1).largest_lassos(tile)
            largest[targets.searchsorted(tile.numbers)] = found
    return largest


def _measure(
    data: Data, spec: Spec, rows: Selection, targets: AnyArray
) -> tuple[Design, list[Columns]]:
    """Return the measured design, and the tiles of the targets that can be fitted on it.

    Where it can, this measures only a sample of the rows, which spares a pass.
    """
    terms, is_raw = terms_of(data.n_features, spec.degree), any(spec.ridges) or spec.is_constrained
    is_wide, too_few = len(rows) < terms.count, len(rows) < spec.min_rows
    design = Design.of(data.X, rows, terms, spec.intercept, local=not (is_wide or is_raw))
    reads_all = is_wide or too_few or (is_raw and spec.scale) or spec.is_constrained
    design.columns.measure(sample=not reads_all)
    if not design.columns.finite.all():
        return design, []
    features = design.features
    spread = features.spread * features.scale
    if not design.shifted and has_ill_conditioned_powers(features.mean, spread, spec.degree):
        raise FarPowersError
    return design, list(_finite_tiles(data, design, targets))


def _finite_tiles(data: Data, design: Design, targets: AnyArray) -> Iterator[Columns]:
    """Yield the targets whose values are all finite, in measured tiles of a moderate size."""
    size = int(np.clip(8 * BLOCK // (design.width + 1), 1, _MOST_TILE_TARGETS))
    for part in _parallel.slices(len(targets), size):
        tile = Columns(data.y, design.rows, targets[part], centred=bool(design.constant))
        tile.measure()
        if tile.finite.all():
            yield tile
        else:
            yield from _finite_tiles(data, design, tile.numbers[tile.finite])


def _sample_was_typical(equations: Equations) -> bool:
    """Return True if the scales and origins that a sample gave have suited all of the rows."""
    squares, terms = equations.squares, slice(equations.basis.constant, None)
    in_range = (squares > 1 / _MOST_SQUARES) & (squares < _MOST_SQUARES)
    return bool((in_range & (equations.centred_squares > _LEAST_CENTRED * squares))[terms].all())
