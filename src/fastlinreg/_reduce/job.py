"""A call's data and options, in the form that the kernels take."""

import copy
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .. import _parallel
from .._core.data import Array, Data, rounding_of
from .._core.layouts import Groups
from .._core.options import Options
from .._core.terms import Terms, terms_of
from .._core.typing import AnyArray, Ints
from .._kernels.model import Model
from .._kernels.rows import Rows

# Up to the first many terms the lanes suit any shape. Up to the second they beat LAPACK while
# there are problems enough to fill them; then their matrices outgrow the cache.
MAX_LANE_TERMS, MAX_FULL_LANE_TERMS = 64, 256


class Spans(NamedTuple):
    """Units, each with the range of positions that holds its rows."""

    units: range | Ints
    starts: Ints | None = None  # None: all rows
    stops: Ints | None = None
    nows: Ints | None = None  # the position from which weights fade

    def take(self, index: slice | AnyArray) -> "Spans":
        taken: range | Ints
        if isinstance(index, slice):
            taken = self.units[index]
        elif isinstance(self.units, range):
            taken = index.astype(np.int64) + self.units.start
        else:
            taken = self.units[index]
        return Spans(taken, *(None if array is None else array[index] for array in self[1:]))


@lru_cache(maxsize=64)
def _model(
    terms: Terms,
    tile: int,
    intercept: bool,
    rounding: float | tuple[float, ...],
    target_rounding: float,
    *rest: object,
) -> Model:
    roundings = np.append(np.broadcast_to(rounding, terms.n_features), target_rounding)
    return Model(terms, tile, intercept, roundings, *rest)  # type: ignore[arg-type]


def model_of(
    terms: Terms,
    tile: int,
    rounding: float | Iterable[float],
    target_rounding: float,
    ranges: bool,
    options: Options,
) -> Model:
    """The kernels' description of a fit. Equal ones are shared, which small calls notice."""
    return _model(
        terms,
        tile,
        options.intercept,
        rounding if isinstance(rounding, float) else tuple(rounding),
        target_rounding,
        ranges,
        options.scale if ranges or options.scale == "standard" else None,
        options.min_rows,
        options.cov_type,
        options.decays,
    )


def _widest_tile(data: Data, options: Options, n_terms: int) -> int:
    """How many targets share a summary. They must share their rows, weights and penalty."""
    n_targets = data.n_targets
    if (
        n_targets < 2
        or options.drop
        or (data.weights is not None and data.weights.n_columns > 1)
        or (options.full_cov and (options.cov_type != "classical" or options.decays))
    ):
        return 1
    # The targets' products with each other are waste, which this bound keeps under half.
    n_tiles = -(-n_targets // max(4, min(n_terms, 32)))
    return -(-n_targets // n_tiles)


class Job:
    """A *unit* is one problem with ``tile`` of its targets; with one, units are entries."""

    __slots__ = ("data", "groups", "model", "n_tiles", "options", "ranges", "rows", "terms", "tile")

    def __init__(
        self,
        data: Data,
        options: Options,
        groups: Groups | None = None,
        tile: int | None = None,
        ranges: bool = False,
        clock: Ints | None = None,
        decay: float = 0.0,
    ) -> None:
        self.data = data
        self.groups = groups
        self.terms = terms_of(data.n_features, options.degree)
        self.ranges = ranges or (options.scale in ("range", "max") and bool(options.ridge))
        self.rows = Rows(data, options.drop, groups.order if groups else None, clock, decay)
        self._configure(options, tile)

    def _configure(self, options: Options, tile: int | None) -> None:
        data, X = self.data, self.data.X
        self.options = options
        self.tile = self.n_tiles = 1
        if data.target_shape:
            self.tile = tile or _widest_tile(data, options, self.terms.count)
            self.n_tiles = -(-data.n_targets // self.tile)
        rounding = rounding_of(X.values.dtype) if isinstance(X, Array) else X.rounding
        self.model = model_of(
            self.terms, self.tile, rounding, data.target_rounding, self.ranges, options
        )

    def with_options(self, options: Options, tile: int | None = None) -> "Job":
        """The same rows and terms, solved another way."""
        job = copy.copy(self)
        job._configure(options, tile)
        return job

    def counting_targets(self, advance: Callable[[int], object]) -> Callable[[int], object]:
        """Turn a count of units' rows into one of entries' rows, whatever the tile."""
        if advance is _parallel.no_progress or self.tile == 1:
            return advance
        return lambda rows: advance(rows * self.data.n_targets // self.n_tiles)

    @property
    def n_problems(self) -> int:
        return self.data.n_problems if self.groups is None else len(self.groups.offsets) - 1

    @property
    def n_units(self) -> int:
        return self.n_problems * self.n_tiles

    @property
    def width(self) -> int:
        """The columns of a summary."""
        return self.terms.count + self.tile

    def spans(self, units: slice | AnyArray = slice(None)) -> Spans:
        chosen = range(self.n_units)[units] if isinstance(units, slice) else units.astype(np.int64)
        if self.groups is None:
            return Spans(chosen)
        offsets = self.groups.offsets
        if isinstance(chosen, range) and self.n_tiles == 1:
            borders = offsets[chosen.start : chosen.stop + 1]
            return Spans(chosen, borders[:-1], borders[1:])
        problems = unit_numbers(chosen) // self.n_tiles
        return Spans(chosen, offsets[problems], offsets[problems + 1])


def unit_numbers(units: range | Ints) -> Ints:
    return np.arange(units.start, units.stop, dtype=np.int64) if isinstance(units, range) else units
