"""The route for any layout's rows: each problem on the side that is shorter."""

from collections.abc import Iterator

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Data
from ..._core.rank import has_ill_conditioned_powers
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import AnyArray
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._data.source.passes import Advance
from ..._data.source.selection import BLOCK, Selection, usable_rows
from ..._estimates import Estimates, NeedsOriginsError
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .compressed import Compressed
from .dual import fit_wide
from .equations import Equations
from .probes import WideColumns
from .tall import fit_tall
from .writer import Writer


class _FarPowersError(Exception):
    """The problem is about raw powers of features far from zero: see change_basis.pxi."""


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Returns the problems that need a change of basis, which only the lanes have."""
    data, left = layout.data, []
    total = int(layout.lengths(spec, problems).sum())
    # Overflow and NaN are what the guards look for, and end as a status or a higher precision.
    with _parallel.progress_bar(spec.progress, total, " rows") as bar, np.errstate(all="ignore"):
        for problem, rows in layout.selections(spec, problems):
            first, share = problem * data.n_targets, _Share(bar, len(rows))
            try:
                for usable, targets in usable_rows(data, rows, spec.drop):
                    out.n_obs[first + targets] = len(usable)
                    if out.n_clusters is not None and len(usable):
                        changes = np.count_nonzero(np.diff(usable.periods_of(ALL)))
                        out.n_clusters[first + targets] = 1 + changes
                    _fit_targets(data, spec, usable, targets, out, first, share.advance)
            except _FarPowersError:
                left.append(problem)
            share.advance(len(rows))
    return np.array(sorted(left), np.int64)


class _Share:
    """One problem's stretch of the progress bar, which repeated passes cannot overrun."""

    def __init__(self, bar: Advance, n_rows: int) -> None:
        self.bar, self.left = bar, n_rows

    def advance(self, done: int) -> None:
        done = min(done, self.left)
        self.left -= done
        self.bar(done)


def _fit_targets(
    data: Data,
    spec: Spec,
    rows: Selection,
    targets: AnyArray,
    estimates: Estimates,
    first: int,
    advance: Advance,
) -> None:
    if not len(rows) or not np.isfinite(rows.total_weight):
        status = Status.NONFINITE if len(rows) else Status.TOO_FEW_ROWS
        estimates.mark_unsolved(first + targets, status)
        return
    terms, ridges = terms_of(data.n_features, spec.degree), spec.ridges
    is_wide, too_few = len(rows) < terms.count, len(rows) < spec.min_rows
    design = Design.of(data.X, rows, terms, spec.intercept, local=not (is_wide or any(ridges)))
    scale = spec.scale if any(ridges) else None
    design.columns.measure(sample=not (is_wide or too_few or scale))
    estimates.mark_unsolved(first + targets, Status.NONFINITE)  # until shown otherwise
    tiles = list(_finite_tiles(data, design, targets))
    if not tiles or not design.columns.finite.all():
        return
    if too_few:
        for tile in tiles:
            estimates.status[first + tile.numbers] = Status.TOO_FEW_ROWS
        return

    features = design.features
    spread = features.spread * features.scale
    if not design.shifted and has_ill_conditioned_powers(features.mean, spread, spec.degree):
        raise _FarPowersError
    if estimates.local is None and any(columns.is_far for columns in [features, *tiles]):
        raise NeedsOriginsError
    writer = Writer(estimates, first, design, data.target_rounding)
    if is_wide:
        wide = WideColumns(design, scale, all(ridges))
        if fit_wide(wide, tiles, writer, spec):
            return
        if terms.count > len(rows) + min(len(rows), 500):
            fit_tall(Equations.of_rows(Compressed(wide), tiles[0], advance), tiles, writer, spec)
            return
    equations = Equations.of_rows(design, tiles[0], advance)
    if design.columns.sampled and not _sample_was_typical(equations):
        design.columns.measure()
        if not design.columns.finite.all():
            return
        equations = Equations.of_rows(design, tiles[0], _parallel.no_progress)
    fit_tall(equations, tiles, writer, spec)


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
