"""One entry's rows for a descent: their moments, and the centred pass over them."""

from collections.abc import Iterator

import numpy as np

from ..._core.data import ALL, Data, Sparse
from ..._core.memory import keep_freed_memory
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._data.source.selection import Selection, usable_rows
from ..._data.source.sparse import SparseColumns
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._linalg import FLOAT64
from ..._spec import Spec
from .products import DenseRows, SparseRows
from .standardisation import Statistics, clear_noise, rounding_of_terms

_NEAR = 8  # spreads between 0 and a column's mean


def samples(spec: Spec, layout: RowLayout, problems: Problems) -> Iterator[tuple[int, "Sample"]]:
    """Each entry of these problems. Targets with the same rows share their columns' statistics."""
    data = layout.data
    keep_freed_memory(48 * layout.longest + 200 * data.n_features)
    for problem, rows in layout.selections(spec, problems):
        for usable, targets in usable_rows(data, rows, spec.drop):
            design = _measured(data, spec, usable, local=False)
            for target in targets.tolist():
                yield (
                    problem * data.n_targets + target,
                    Sample(data, spec, rows, usable, design, target),
                )


def _measured(data: Data, spec: Spec, usable: Selection, local: bool) -> Design | None:
    if not len(usable) or not np.isfinite(usable.total_weight):
        return None
    design = Design.of(data.X, usable, terms_of(data.n_features, spec.degree), True, local)
    design.columns.measure()
    return design


def _figures(columns: Columns) -> Floats:
    """Each column's rough mean, what that lacks, and its deviation, least and greatest value."""
    missed, squares = columns.centred_moments
    sd = np.sqrt(squares / columns.rows.total_weight) * columns.varies
    return np.ldexp([columns.mean, missed, sd, columns.low, columns.high], columns.exponent)


class Sample:
    """Passes read all of the problem's rows, and give the unusable ones a weight of 0.

    Only ``Status.OK`` comes with moments.
    """

    def __init__(
        self,
        data: Data,
        spec: Spec,
        rows: Selection,
        usable: Selection,
        design: Design | None,
        target: int,
    ) -> None:
        self._source, self.n_obs = (data, spec, rows, usable, target), len(usable)
        self.status = Status.NONFINITE if len(usable) else Status.TOO_FEW_ROWS
        if design is None or not design.columns.finite.all():
            return
        self.columns = design.columns
        y = Columns(data.y, usable, np.array([target]), centred=True)
        y.measure()
        figures = _figures(design.columns)
        if not (y.finite.all() and np.isfinite(figures).all()):
            return
        self.status = Status.TOO_FEW_ROWS if len(usable) < spec.min_rows else Status.OK
        rough, missed, sd, low, high = figures
        y_rough, y_missed, y_sd, _, _ = _figures(y)
        present = ALL if usable.within is None else usable.within
        self.weights, self.y, self.y_centred = np.zeros((3, len(rows)))
        self.weights[present] = usable.weights_of(ALL) / usable.total_weight
        values = y.values(ALL, FLOAT64)[:, :, 0]
        self.y[present] = values[0]
        self.y_centred[present] = (values[0] - y_rough + values[1:].sum(axis=0)) - y_missed

        # Columns are centred in two parts: exactly as they are read, and by a correction. The
        # first slows a pass by a fifth, and is left out where it would save only a few bits.
        exactly = np.abs(rough) > _NEAR * sd
        if isinstance(design.columns, SparseColumns):
            exactly &= design.columns.full
        centre = np.where(exactly, rough, 0.0)
        self.centre = centre if exactly.any() else None
        self.correction = (rough - centre) + missed
        origin, local_mean, before_rounding = centre, self.correction, None
        if spec.degree > 1:
            origin = np.ldexp(design.features.origin, design.features.exponent)
            local_mean, before_rounding = rough + missed, origin if design.shifted else None
        elif spec.intercept and data.X.has_long_integers and any(abs(centre) >= data.X.exact_below):
            self.centre, before_rounding = None, centre
        self.rows: DenseRows | SparseRows
        if isinstance(data.X, Sparse) and spec.degree == 1:
            self.rows = SparseRows(data.X, rows, before_rounding)
        else:
            self.rows = DenseRows(data, spec, rows, before_rounding)

        self.rounding = rounding_of_terms(data.X.rounding, len(sd))
        clear_noise(sd, rough, self.rounding, bool(spec.ridge))
        self.moments = Statistics(
            np.array([self.n_obs]),
            np.ldexp([usable.total_weight], 2 * usable.exponent),
            y_rough + y_missed,
            y_sd,
            (rough + missed)[None],
            sd[None],
            np.append(origin, y_rough)[None] * spec.intercept,
            np.append(local_mean, y_missed)[None],
            low[None],
            high[None],
        )

    def about_the_mean(self) -> "Sample":
        """The same entry, with its polynomial terms taken about the features' means."""
        data, spec, rows, usable, target = self._source
        return Sample(data, spec, rows, usable, _measured(data, spec, usable, local=True), target)

    def gradient_pass(self, targets: Floats, coef: Floats, centred: bool) -> tuple[Floats, float]:
        """X'Wr and r'Wr, for r = X coef - targets and weights that sum to 1."""
        if not centred:
            grad, _, square = self.rows.gradient_pass(self.weights, targets, None, coef)
            return grad, square
        level = float(np.einsum("j,j", self.correction, coef))
        grad, mean, square = self.rows.gradient_pass(
            self.weights, targets, self.centre, coef, level
        )
        grad -= self.correction * mean
        return grad, square
