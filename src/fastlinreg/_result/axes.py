"""What the axes of a ``Fit`` run over: candidates, problems and targets, with their labels.

A fit stores each figure as a flat array with one *entry* for each fitted model. ``ProblemAxes``
gives those arrays their shape, and holds the keys, index and times that label the problems.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .._data.keys.keys import Keys
    from .._data.keys.timeline import Timeline


class ProblemAxes(NamedTuple):
    """The shape of a fit. Its entries run in C order over (*candidates, *batch, *targets)."""

    candidates: tuple[int, ...]  # one axis, for a list of learning rates or a path of penalties
    batch: tuple[int, ...]  # the problems, which each have a design of their own
    targets: tuple[int, ...]  # the columns of y that share a design
    layout: str = "stack"  # or "groups", or "rolling", whose batch has a window for each row
    keys: "Keys | None" = None  # of the groups
    index: Any = None  # the pandas index of a rolling fit's rows
    timeline: "Timeline | None" = None  # of a rolling fit with groups or times

    @property
    def shape(self) -> tuple[int, ...]:
        return self.candidates + self.batch + self.targets
