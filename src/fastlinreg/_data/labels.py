"""The names that came with the caller's frames."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, frozen=True)
class Labels:
    features: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None  # one name for a series, or one for each column
    library: str | None = None  # "pandas", "polars" or "pyarrow"
    index: Any = None  # the pandas index of the rows

    def without_index(self) -> "Labels":
        """What is worth keeping once the rows are gone."""
        return self if self.index is None else Labels(self.features, self.targets, self.library)


NO_LABELS = Labels()
