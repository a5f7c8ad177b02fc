"""What a result remembers of the caller's frames: names, never values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .timeline import Timeline


@dataclass(slots=True, frozen=True)
class Labels:
    features: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None  # one name for a series, or one for each column
    library: str | None = None  # "pandas", "polars" or "pyarrow"
    index: Any = None  # the pandas index of the rows; only a rolling fit keeps it
    timeline: "Timeline | None" = None  # of a rolling fit with groups or times


NO_LABELS = Labels()
