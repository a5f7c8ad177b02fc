"""What a fit remembers about the caller's data, apart from the numbers.

``read_data`` returns ``Labels`` beside the numeric ``Data``. Solvers ignore them. A ``Fit`` uses
them to name its parameters, to find the same columns in a later frame, and to return tables in the
caller's own library.
"""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(slots=True, frozen=True)
class Labels:
    """The names and origin of X and y. A field is None or empty where the input had none."""

    features: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None  # one name for a series, or one for each column
    library: str | None = None  # "pandas", "polars" or "pyarrow"
    index: Any = None  # the pandas index of the rows
    times: str = ""  # with a time unit, a letter for each feature: see ``dates.time_kinds``
    # These two are typed as Any, because the modules of their classes import this module.
    formula: Any = None  # the Formula that encodes later frames
    absorbed: tuple[Any, ...] = ()  # for each absorbed key, a Keys that holds its levels
    # With instruments: the labels of the first stage. Its targets are the endogenous features,
    # which come last in ``features``. Its features are the other ones, and then the instruments.
    first_stage: "Labels | None" = None

    @property
    def endogenous(self) -> tuple[str, ...]:
        """The names of the endogenous features."""
        return () if self.first_stage is None else self.first_stage.targets or ()

    @property
    def instruments(self) -> tuple[str, ...]:
        """The names of the excluded instruments."""
        n_exogenous = len(self.features or ()) - len(self.endogenous)
        return () if self.first_stage is None else (self.first_stage.features or ())[n_exogenous:]

    def argument_of(self, column: int) -> str:
        """Return the name of the argument from which a column of the design came."""
        n_features = len(self.features or ())
        if self.first_stage is None or column < n_features - len(self.endogenous):
            return "X"
        return "endogenous" if column < n_features else "instruments"

    def without_index(self) -> "Labels":
        """Return the labels without the index, which is as long as the data and is not kept."""
        return self if self.index is None else replace(self, index=None)


NO_LABELS = Labels()
