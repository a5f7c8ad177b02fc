"""The interface between the shapes in which data come and the solvers.

A *layout* presents the data of a call as a set of regression *problems*: the designs of a stack,
the groups of a table, or the windows of a series. Every problem has the same features and targets.
An *entry* is one target of one problem; entries are numbered with the targets running fastest.

Every layout can reduce an entry's rows to a *summary*: their count, means and centred
cross-products. A ``RowLayout`` can also give the rows themselves, which robust errors need.
"""

import math
from typing import Self, TypeAlias

from .._core.typing import Floats, Ints
from .._spec import Spec
from .summaries import Summaries

Problems: TypeAlias = range | Ints  # the numbers of some problems, ascending
NONE = range(0)  # no problems


class Layout:
    """The base class of all layouts. The problems have the shape ``batch_shape``."""

    name = "stack"  # or "groups" or "rolling": what a Fit's first axes run over
    is_lone = False  # one problem with one target, and all the rows of a dense X
    traits: frozenset[str]  # such as "groups" or "sparse"; a solver must declare that it takes each
    batch_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    n_features: int
    longest: int  # the most rows that a solver would have to hold for one problem

    @property
    def n_problems(self) -> int:
        return math.prod(self.batch_shape)

    @property
    def n_targets(self) -> int:
        return math.prod(self.target_shape)

    @property
    def rows_per_problem(self) -> float:
        """The mean number of rows that ``summarize`` reads for each problem."""
        return 0.0

    @property
    def rounding(self) -> Floats:
        """The relative rounding of each feature, for the rank rule."""
        raise NotImplementedError

    def with_rounding(self, rounding: Floats) -> Self:
        """The same problems, with features that carry this rounding."""
        raise NotImplementedError

    def summarize(self, spec: Spec, entries: slice) -> tuple[slice | Ints, Summaries]:
        """Return the numbers of some entries, and a summary of each.

        A layout may choose which entries a slice stands for. Slices that together cover the range
        of all entries give each entry once.
        """
        raise NotImplementedError

    def log_weights(self, spec: Spec, n_obs: Ints) -> Floats | None:
        """Return each entry's sum of the logarithms of its weights, or None without weights."""
        raise NotImplementedError

    def entries_without_rows(self) -> Ints | None:
        """Return the entries that no solver is given, such as the first of a lagged rolling fit."""
        return None
