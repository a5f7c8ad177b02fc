"""The fit of the targets that share some rows, by the solver that suits their shape."""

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


class FarPowersError(Exception):
    """The problem is about raw powers of features far from zero: see change_basis.pxi."""


def fit_targets(
    data: Data,
    spec: Spec,
    rows: Selection,
    targets: AnyArray,
    estimates: Estimates,
    first: int,
    advance: Advance = _parallel.no_progress,
) -> None:
    """Target j is entry ``first + j``. Penalties that differ between entries are there already."""

    def leave(numbers: AnyArray, status: Status) -> None:
        for at in range(spec.n_kept):
            estimates.of_candidate(at, spec).mark_unsolved(first + numbers, status)

    if not len(rows) or not np.isfinite(rows.total_weight):
        return leave(targets, Status.NONFINITE if len(rows) else Status.TOO_FEW_ROWS)
    design, tiles = _measured(data, spec, rows, targets)
    finite = np.concatenate([targets[:0], *(tile.numbers for tile in tiles)])
    if len(finite) < len(targets):
        leave(np.setdiff1d(targets, finite), Status.NONFINITE)
    if not tiles or len(rows) < spec.min_rows:
        return leave(finite, Status.TOO_FEW_ROWS)
    if estimates.local is None and any(columns.is_far for columns in [design.features, *tiles]):
        raise NeedsOriginsError
    writer = Writer(estimates, first, design, data.target_rounding)
    if spec.is_constrained and design.terms.count:
        return WorkingSets(design, spec, len(finite)).fit(tiles, writer)
    if len(rows) < design.terms.count:
        wide = WideColumns(design, spec.scale if any(spec.ridges) else None, all(spec.ridges))
        if fit_wide(wide, tiles, writer, spec):
            return None
        if design.terms.count > len(rows) + min(len(rows), 500):
            equations = Equations.of_rows(Compressed(wide), tiles[0], advance)
            return fit_tall(equations, tiles, writer, spec)
    equations = Equations.of_rows(design, tiles[0], advance)
    if design.columns.sampled and not _sample_was_typical(equations):
        design.columns.measure()
        if not design.columns.finite.all():
            return leave(finite, Status.NONFINITE)
        equations = Equations.of_rows(design, tiles[0], _parallel.no_progress)
    return fit_tall(equations, tiles, writer, spec)


def largest_lassos(data: Data, spec: Spec, rows: Selection, targets: AnyArray) -> Floats:
    """For each target, the least lasso that zeroes every coefficient; 0 if it has no fit."""
    largest = np.zeros(len(targets))
    if len(rows) and np.isfinite(rows.total_weight):
        design, tiles = _measured(data, spec, rows, targets)
        for tile in tiles:
            found = WorkingSets(design, spec, 1).largest_lassos(tile)
            largest[targets.searchsorted(tile.numbers)] = found
    return largest


def _measured(
    data: Data, spec: Spec, rows: Selection, targets: AnyArray
) -> tuple[Design, list[Columns]]:
    """The design, and the targets that have no bad value in it or in themselves."""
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
    """The targets without a bad value, in sets whose slots take a few blocks."""
    size = int(np.clip(8 * BLOCK // (design.width + 1), 1, 512))
    for part in _parallel.slices(len(targets), size):
        tile = Columns(data.y, design.rows, targets[part], bool(design.constant))
        tile.measure()
        if tile.finite.all():
            yield tile
        else:
            yield from _finite_tiles(data, design, tile.numbers[tile.finite])


def _sample_was_typical(equations: Equations) -> bool:
    """Whether every column came out finite, in range and nearly centred."""
    squares, terms = equations.squares, slice(equations.basis.constant, None)
    in_range = (squares > 1e-40) & (squares < 1e40)
    return bool((in_range & (equations.centred_squares > 0.1 * squares))[terms].all())
