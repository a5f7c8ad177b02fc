"""Preparing each entry's rows for a descent that reads them in passes.

An entry is one problem with one of its targets. ``entries_of`` finds the rows that count for each
entry, and measures its columns. The resulting ``EntryRows`` has the statistics from which
standardisation.py chooses units, and the ``Columns`` that compute a gradient.
"""

from collections.abc import Iterator

import numpy as np

from ..._core.data import ALL, Data
from ..._core.memory import keep_freed_memory
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._data.source.selection import Selection, usable_rows
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._linalg import FLOAT64
from ..._spec import Spec
from .standardisation import Statistics, clear_noise, rounding_of_terms

# About how many bytes of temporary arrays a step needs, for each row and for each feature.
_STEP_BYTES_PER_ROW, _STEP_BYTES_PER_FEATURE = 48, 200


class EntryRows:
    """One entry's usable rows. Unless ``status`` is OK, only ``n_obs`` is set beside it."""

    columns: Columns  # the terms, centred if there is an intercept
    y: Floats  # the target on these rows, centred likewise
    moments: Statistics
    rounding: Floats  # the relative rounding error of each term, for the rank rule

    def __init__(
        self, data: Data, spec: Spec, rows: Selection, design: Design | None, target: int
    ) -> None:
        self._source, self.n_obs = (data, spec, rows, target), len(rows)
        self.status = Status.NONFINITE if len(rows) else Status.TOO_FEW_ROWS
        if design is None or not design.columns.finite.all():
            return
        self.columns, self.n_features = design.columns, data.n_features
        y = Columns(data.y, rows, np.array([target]), centred=spec.intercept)
        y.measure()
        figures = _statistics(design.columns)
        if not (y.finite.all() and np.isfinite(figures).all()):
            return
        self.status = Status.TOO_FEW_ROWS if len(rows) < spec.min_rows else Status.OK

        origin, local_mean, sd, low, high = figures
        y_origin, y_local_mean, y_sd, _, _ = _statistics(y)
        # Dates and long integers come in two halves. The origin cancels the high half exactly.
        halves = y.values(ALL, FLOAT64)[:, :, 0]
        self.y = (halves[0] - y_origin + halves[1:].sum(axis=0)) - y_local_mean * spec.intercept

        mean, features = origin + local_mean, design.features
        self.rounding = rounding_of_terms(data.X.rounding, design.terms)
        clear_noise(sd, mean, self.rounding, penalised=bool(spec.ridge))
        self.moments = Statistics(
            n_obs=np.array([self.n_obs]),
            weight=np.ldexp([rows.total_weight], 2 * rows.exponent),
            y_mean=y_origin + y_local_mean,
            y_sd=y_sd,
            mean=mean[None],
            sd=sd[None],
            origin=np.append(np.ldexp(features.origin, features.exponent), y_origin)[None],
            local_mean=np.append(mean if design.polynomial else local_mean, y_local_mean)[None],
            low=low[None],
            high=high[None],
            terms_are_local=True,
        )

    def about_the_mean(self) -> "EntryRows":
        """Return the same entry, with polynomial terms in (x - mean) in place of x."""
        data, spec, rows, target = self._source
        return EntryRows(data, spec, rows, _measured_design(data, spec, rows, local=True), target)


def entries_of(
    spec: Spec, layout: RowLayout, problems: Problems
) -> Iterator[tuple[int, EntryRows]]:
    """Yield the number and the rows of each entry. Targets with the same rows share a design."""
    data = layout.data
    keep_freed_memory(
        _STEP_BYTES_PER_ROW * layout.longest + _STEP_BYTES_PER_FEATURE * data.n_features
    )
    for problem, all_rows in layout.selections(spec, problems):
        for rows, targets in usable_rows(data, all_rows, spec.drop):
            design = _measured_design(data, spec, rows, local=False)
            for target in targets.tolist():
                yield problem * data.n_targets + target, EntryRows(data, spec, rows, design, target)


def _measured_design(data: Data, spec: Spec, rows: Selection, *, local: bool) -> Design | None:
    """Return the design on these rows, with its columns measured.

    ``local`` takes polynomial terms in (x - mean). The result is None if there are no rows, or if
    their weights have no finite sum.
    """
    if not len(rows) or not np.isfinite(rows.total_weight):
        return None
    design = Design.of(
        data.X, rows, terms_of(data.n_features, spec.degree), spec.intercept, local=local
    )
    design.columns.measure()
    return design


def _statistics(columns: Columns) -> Floats:
    """Return five figures for each column, in the caller's units.

    They are the origin, the mean less the origin, the standard deviation, the minimum and the
    maximum.
    """
    remainder, squares = columns.centred_moments
    local_mean = (columns.mean - columns.origin) + remainder
    sd = np.sqrt(squares / columns.rows.total_weight) * columns.varies
    return np.ldexp([columns.origin, local_mean, sd, columns.low, columns.high], columns.exponent)
