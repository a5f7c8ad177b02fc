"""The names that came with the caller's frames, and how to encode later frames."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, frozen=True)
class Labels:
    features: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None  # one name for a series, or one for each column
    library: str | None = None  # "pandas", "polars" or "pyarrow"
    index: Any = None  # the pandas index of the rows
    times: str = ""  # with a time unit, a letter for each feature: see ``dates.time_kinds``
    # The modules of these two types import this one.
    formula: Any = None  # a Formula
    absorbed: tuple[Any, ...] = ()  # the Keys that are the levels of each absorbed key

    def without_index(self) -> "Labels":
        """What is worth keeping once the rows are gone."""
        if self.index is None:
            return self
        return Labels(
            self.features, self.targets, self.library, None, self.times, self.formula, self.absorbed
        )


NO_LABELS = Labels()
