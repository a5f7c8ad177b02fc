"""Finding the coefficients of a formula's ``i(t, ...)`` by their levels, for ``plot_coef("t")``.

A *block* is the set of columns that one term of the formula makes (see _data/formula/encoding.py).
A block of ``i()`` has a column for every level of t except the *references*, whose effect is 0 by
definition.
"""

from typing import NamedTuple

import numpy as np

from .._core.typing import AnyArray, Ints
from .figures import Figures

_REACH = 2  # a reference is a period within this many times the range of the estimated levels


class EventStudy(NamedTuple):
    """One term of ``i()``."""

    label: str  # the other factors of the term, such as "treated"
    levels: AnyArray
    columns: Ints  # each level's position in ``Fit.params``, or -1 for a reference

    def without_markers(self) -> "EventStudy":
        """Leave out the references that lie far from all other levels, which must be numbers.

        Such a reference is no period. It marks some rows, as -1000 often marks the untreated.
        """
        places = self.levels.astype(np.float64)
        if len(places) < 2 or not len(estimated := places[self.columns >= 0]):
            return self
        reach = _REACH * max(np.ptp(estimated), np.diff(np.sort(places)).min())
        is_near = (places >= estimated.min() - reach) & (places <= estimated.max() + reach)
        return self._replace(levels=self.levels[is_near], columns=self.columns[is_near])


def event_studies(fit: Figures, name: str) -> list[EventStudy]:
    """Return the terms of ``i(name, ...)`` that have one column for each level."""
    if (formula := fit._labels.formula) is None:
        return []
    from .._data.formula.indicators import indicated_name

    found, start = [], int(fit._spec.intercept)
    for block in formula.features:
        for at, coding in zip(block.factors, block.codings, strict=True):
            factor = formula.factors[at]
            is_indicator = factor.levels is not None and not (factor.is_column or factor.replaced)
            if (
                is_indicator
                and len(coding) == len(block.names)
                and indicated_name(factor.text) == name
            ):
                columns = np.full(factor.n_coded, -1)
                columns[coding] = start + np.arange(len(coding))
                others = [formula.factors[other].text for other in block.factors if other != at]
                levels = factor.levels.values[: factor.n_coded]
                found.append(EventStudy(":".join(others) or name, levels, columns))
        start += len(block.names)
    return found
