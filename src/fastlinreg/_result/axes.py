"""What the axes of a ``Fit`` run over."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .._data.keys.keys import Keys
    from .._data.keys.timeline import Timeline


class ProblemAxes(NamedTuple):
    """The entries of a fit run in C order over (*candidates, *batch, *targets)."""

    candidates: tuple[int, ...]  # one axis, for a list of learning rates or a path of penalties
    batch: tuple[int, ...]
    targets: tuple[int, ...]
    layout: str = "stack"  # what ``batch`` runs over: problems, "groups", or rows if "rolling"
    keys: "Keys | None" = None  # of the groups
    index: Any = None  # the pandas index of a rolling fit's rows
    timeline: "Timeline | None" = None  # of a rolling fit with groups or times

    @property
    def shape(self) -> tuple[int, ...]:
        return self.candidates + self.batch + self.targets
