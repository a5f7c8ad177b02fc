"""What every layout offers to the solvers."""

import math
from typing import Self, TypeAlias

from .._core.typing import Floats, Ints
from .._spec import Spec
from .summaries import Summaries

Problems: TypeAlias = range | Ints  # the numbers of some problems, ascending
NONE = range(0)


class Layout:
    """Problems, each with the same targets. An *entry* is one target of one problem.

    Every layout can summarise its entries. A ``RowLayout`` can also give their rows.
    """

    name = "stack"  # or "groups" or "rolling": what a Fit's first axes run over
    is_lone = False  # one problem with one target, and all the rows of a dense X
    traits: frozenset[str]  # what a route must support, as it must the features of a Spec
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
        """How many rows ``summarize`` reads for each, on average."""
        return 0.0

    @property
    def rounding(self) -> Floats:
        """The relative rounding of each feature, for the rank rule."""
        raise NotImplementedError

    def with_rounding(self, rounding: Floats) -> Self:
        """The same problems, with features that carry this rounding."""
        raise NotImplementedError

    def summarize(self, spec: Spec, entries: slice) -> tuple[slice | Ints, Summaries]:
        """One summary for each of some entries, and which those are.

        Slices that cover all numbers up to the count of entries give each entry once.
        """
        raise NotImplementedError

    def log_weights(self, spec: Spec, n_obs: Ints) -> Floats | None:
        """Each entry's sum of the logarithms of its weights; None without weights."""
        raise NotImplementedError

    def entries_without_rows(self) -> Ints | None:
        """Those that no solver is given, such as the first rows of a lagged rolling fit."""
        return None
