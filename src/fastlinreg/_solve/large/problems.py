"""One large problem: its usable rows, and the side on which it is solved."""

import hashlib
from collections.abc import Iterator

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Data, Operand, Sparse
from ..._core.estimates import Estimates, FarFromZeroError
from ..._core.options import Options
from ..._core.rank import has_ill_conditioned_powers
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Flags, Floats
from ..._reduce.dense import BLOCK, Columns, Rows, view
from ..._reduce.design import Design
from ..._reduce.passes import Advance
from .compressed import Compressed
from .equations import Equations
from .probes import WideColumns
from .report import Report
from .tall import candidates, fit_tall
from .wide import fit_wide


class FarPowersError(Exception):
    """The problem is about plain powers of features far from zero: see change_basis.pxi."""


def fit_problem(
    data: Data, options: Options, rows: Rows, estimates: Estimates, first: int, advance: Advance
) -> None:
    """Fit all targets of these rows, into the entries from ``first`` on."""
    for usable, targets in _shared_rows(data, options, rows):
        estimates.n_obs[first + targets] = len(usable)
        _fit_targets(data, options, usable, targets, estimates, first, advance)


def _shared_rows(data: Data, options: Options, rows: Rows) -> Iterator[tuple[Rows, AnyArray]]:
    """The usable rows and their weights, with the targets that have the same."""
    targets, pick = np.arange(data.n_targets), rows.pick(ALL)
    if data.weights is None and not options.drop:
        yield rows, targets
        return
    complete = _complete_rows(data.X, rows) if options.drop else np.ones(len(rows), np.bool_)
    own_weights = data.weights is not None and data.weights.n_columns > 1

    def weights_for(target: int) -> Floats:
        """With 0 for the rows that the target does not use."""
        weights = complete.astype(np.float64)
        if data.weights is not None:
            column = slice(target, target + 1) if own_weights else ALL
            weights = np.where(complete, view(data.weights, rows.problem, pick, column)[:, 0], 0.0)
        if options.drop:
            y = view(data.y, rows.problem, pick, slice(target, target + 1))[:, 0]
            weights[np.isnan(y) | np.isnan(weights)] = 0
        return weights

    families = [targets]
    if len(targets) > 1 and (options.drop or own_weights):
        by_weights: dict[bytes, list[int]] = {}
        for target in range(len(targets)):
            by_weights.setdefault(hashlib.sha256(weights_for(target).data).digest(), []).append(
                target
            )
        families = [np.array(family) for family in by_weights.values()]
    for family in families:
        weights, index = weights_for(int(family[0])), rows.index
        if not weights.all():
            kept = np.flatnonzero(weights)
            index = kept + index.start if isinstance(index, range) else index[kept]
            weights = weights[kept]
        if (weights == 1).all():
            yield Rows(rows.problem, index, rows.threads), family
        else:
            exponent = int(np.frexp(weights.max())[1]) // 2
            np.ldexp(weights, -2 * exponent, out=weights)
            yield Rows(rows.problem, index, rows.threads, weights, exponent), family


def _complete_rows(X: Operand, rows: Rows) -> Flags:
    if isinstance(X, Sparse):
        complete = np.ones(X.matrix.shape[0], np.bool_)
        missing = np.flatnonzero(np.isnan(X.matrix.data))
        complete[np.searchsorted(X.matrix.indptr, missing, side="right") - 1] = False
        return complete[rows.pick(ALL)]
    complete = np.empty(len(rows), np.bool_)
    for part in _parallel.slices(len(rows), BLOCK // (X.n_columns + 1) + 1):
        complete[part] = ~np.isnan(view(X, rows.problem, rows.pick(part), ALL)).any(axis=1)
    return complete


def _fit_targets(
    data: Data,
    options: Options,
    rows: Rows,
    targets: AnyArray,
    estimates: Estimates,
    first: int,
    advance: Advance,
) -> None:
    if not len(rows) or not np.isfinite(rows.total_weight):
        status = Status.NONFINITE if len(rows) else Status.TOO_FEW_ROWS
        estimates.mark_unsolved(first + targets, status)
        return
    terms, ridges = terms_of(data.n_features, options.degree), candidates(options)
    is_wide, too_few = len(rows) < terms.count, len(rows) < options.min_rows
    design = Design.of(data.X, rows, terms, options.intercept, local=not (is_wide or any(ridges)))
    scale = options.scale if any(ridges) else None
    design.columns.survey(sample=not (is_wide or too_few or scale))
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
    if not design.shifted and has_ill_conditioned_powers(features.mean, spread, options.degree):
        raise FarPowersError
    if estimates.local is None and any(columns.is_far for columns in [features, *tiles]):
        raise FarFromZeroError
    report = Report(estimates, first, design, data.target_rounding)
    if is_wide:
        wide = WideColumns(design, scale, all(ridges))
        if fit_wide(wide, tiles, report, options):
            return
        if terms.count > len(rows) + min(len(rows), 500):
            fit_tall(Equations(Compressed(wide), tiles[0], advance), tiles, report, options)
            return
    equations = Equations(design, tiles[0], advance)
    if design.columns.sampled and not _sample_was_typical(equations):
        design.columns.survey()
        if not design.columns.finite.all():
            return
        equations = Equations(design, tiles[0], _parallel.no_progress)
    fit_tall(equations, tiles, report, options)


def _finite_tiles(data: Data, design: Design, targets: AnyArray) -> Iterator[Columns]:
    """The targets without a bad value, in sets whose slots take a few blocks."""
    size = int(np.clip(8 * BLOCK // (design.width + 1), 1, 512))
    for part in _parallel.slices(len(targets), size):
        tile = Columns(data.y, design.rows, targets[part], bool(design.constant))
        tile.survey()
        if tile.finite.all():
            yield tile
        else:
            yield from _finite_tiles(data, design, tile.numbers[tile.finite])


def _sample_was_typical(equations: Equations) -> bool:
    """Whether every column came out finite, in range and nearly centred."""
    squares, terms = equations.squares, slice(equations.basis.constant, None)
    in_range = (squares > 1e-40) & (squares < 1e40)
    return bool((in_range & (equations.centred_squares > 0.1 * squares))[terms].all())
