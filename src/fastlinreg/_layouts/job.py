"""``Job``: a call's data and options, in the form that the lane kernels take.

The kernels work on *units*. A unit is one problem together with a *tile* of its targets, which
share one summary of the design. With one target in each tile, a unit is the same as an *entry*: one
target of one problem. Units are numbered with the tiles running fastest. ``Spans`` lists some
units, with the range of rows that each covers.

A job holds the kernels' checked view of the data (``Rows``) and of the options (``Model``). The
solvers in _solvers/lanes/ pass those, with some spans, to each kernel.

The *lane kernels* (_kernels/lanes/) fit one unit in each lane of a SIMD vector. A *summary* holds
the count, means and centred cross-products of a problem's rows.
"""

import copy
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._core.constraints import constraints_of
from .._core.data import Array, Data, rounding_of
from .._core.grouping import Groups
from .._core.terms import Terms, terms_of
from .._core.typing import AnyArray, Floats, Ints
from .._kernels.model import Model
from .._kernels.rows import Rows
from .._spec import Spec


class Spans(NamedTuple):
    """Some units, each with the range of positions that holds its rows.

    A position is a row's number after sorting by key.
    """

    units: range | Ints
    starts: Ints | None = None  # None: all rows
    stops: Ints | None = None
    nows: Ints | None = None  # the position from which weights decay

    def take(self, index: slice | AnyArray) -> "Spans":
        """The spans at these indexes."""
        taken: range | Ints
        if isinstance(index, slice):
            taken = self.units[index]
        elif isinstance(self.units, range):
            taken = index.astype(np.int64) + self.units.start
        else:
            taken = self.units[index]
        return Spans(taken, *(None if array is None else array[index] for array in self[1:]))


ONLY_UNIT = Spans(range(1))
# The limit on a tile's width follows the number of terms, within this range.
_LEAST_TILE_LIMIT, _MOST_TILE_LIMIT = 4, 32


@lru_cache(maxsize=64)
def _model(
    terms: Terms,
    tile: int,
    intercept: bool,
    rounding: float | tuple[float, ...],
    target_rounding: float,
    *rest: object,
) -> Model:
    """``Model`` behind a cache, which needs hashable arguments."""
    roundings = np.append(np.broadcast_to(rounding, terms.n_features), target_rounding)
    return Model(terms, tile, intercept, roundings, *rest)  # type: ignore[arg-type]


def model_of(
    terms: Terms,
    tile: int,
    rounding: float | Iterable[float],
    target_rounding: float,
    ranges: bool,
    spec: Spec,
) -> Model:
    """Describe a fit to the kernels. Equal models are shared, which saves time in small calls.

    ``rounding`` is that of each feature, or one value for all. With ``ranges``, summaries keep the
    least and greatest value of each term.
    """
    return _model(
        terms,
        tile,
        spec.intercept,
        rounding if isinstance(rounding, float) else tuple(rounding),
        target_rounding,
        ranges,
        spec.scale if ranges or spec.scale == "standard" else None,
        spec.min_rows,
        spec.cov_type,
        spec.halflife,
        constraints_of(spec.bounds, spec.total, terms.count) if spec.is_constrained else None,
    )


def _widest_tile(data: Data, spec: Spec, n_terms: int) -> int:
    """How many targets share a summary. They must have the same rows, weights and penalty."""
    n_targets = data.n_targets
    if (
        n_targets < 2
        or spec.drop
        or spec.has_each
        or (data.weights is not None and data.weights.n_columns > 1)
        or (spec.full_cov and (spec.cov_type != "classical" or spec.halflife))
    ):
        return 1
    # A summary also holds the products of its targets with each other, which are never used. No
    # more targets than terms keeps that waste under half of the work.
    n_tiles = -(-n_targets // max(_LEAST_TILE_LIMIT, min(n_terms, _MOST_TILE_LIMIT)))
    return -(-n_targets // n_tiles)


class Job:
    """The rows and the options of one call, ready for the kernels.

    ``groups`` sorts the rows by key, ``tile`` overrides the number of targets in a unit, and
    ``ranges`` keeps each term's range even if ``spec`` does not need it. Under a half-life, weights
    halve ``decay`` times in each tick of ``clock``.
    """

    __slots__ = ("data", "groups", "model", "n_tiles", "ranges", "rows", "spec", "terms", "tile")

    def __init__(
        self,
        data: Data,
        spec: Spec,
        groups: Groups | None = None,
        tile: int | None = None,
        ranges: bool = False,
        clock: Ints | None = None,
        decay: float = 0.0,
    ) -> None:
        self.data = data
        self.groups = groups
        self.terms = terms_of(data.n_features, spec.degree)
        self.ranges = ranges or spec.needs_ranges
        if groups is None:
            self.rows = Rows(data, spec.drop)
        else:
            self.rows = Rows(
                data, spec.drop, groups.order, clock, decay, groups.periods, groups.n_unsorted
            )
        self._configure(spec, tile)

    def _configure(self, spec: Spec, tile: int | None) -> None:
        """Set everything that depends on the options."""
        data = self.data
        self.spec = spec
        self.tile = self.n_tiles = 1
        if data.target_shape:
            self.tile = tile or _widest_tile(data, spec, self.terms.count)
            self.n_tiles = -(-data.n_targets // self.tile)
        self.model = model_of(
            self.terms, self.tile, self.rounding, data.target_rounding, self.ranges, spec
        )

    @property
    def rounding(self) -> float | Floats:
        """The rounding of each feature; for an array one value, which is quicker to hash."""
        X = self.data.X
        is_uniform = isinstance(X, Array) and not X.has_declared_rounding
        return rounding_of(X.values.dtype) if is_uniform else X.rounding  # type: ignore[union-attr]

    def with_spec(self, spec: Spec, tile: int | None = None) -> "Job":
        """The same rows and terms, solved another way."""
        job = copy.copy(self)
        job._configure(spec, tile)
        return job

    @property
    def n_problems(self) -> int:
        if self.groups is None or self.groups.shared:
            return self.data.n_problems
        return len(self.groups.offsets) - 1

    @property
    def n_units(self) -> int:
        return self.n_problems * self.n_tiles

    @property
    def width(self) -> int:
        """The columns of a summary."""
        return self.terms.count + self.tile

    def spans(self, units: slice | AnyArray = slice(None)) -> Spans:
        """The spans of these units."""
        chosen = range(self.n_units)[units] if isinstance(units, slice) else units.astype(np.int64)
        if self.groups is None:
            return Spans(chosen)
        offsets = self.groups.offsets
        if isinstance(chosen, range) and self.n_tiles == 1 and not self.groups.shared:
            borders = offsets[chosen.start : chosen.stop + 1]
            return Spans(chosen, borders[:-1], borders[1:])
        return Spans(chosen, *self.groups.bounds(unit_numbers(chosen) // self.n_tiles))


def unit_numbers(units: range | Ints) -> Ints:
    """A range or an array of units, as an array."""
    return np.arange(units.start, units.stop, dtype=np.int64) if isinstance(units, range) else units
