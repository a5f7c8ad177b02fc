"""The LAPACK route for stored summaries of many terms, such as those of an ``Accumulator``.

A *summary* holds the count, the means and the centred cross-products of a problem's terms and
targets, in double-double (``_layouts/summaries.py``). Its rows are gone. This module presents a
summary to ``tall.py`` as a design and its normal equations, and computes from the cross-products
whatever that solver would measure on the rows.

A *unit* is one summary: a problem with a *tile* of its targets. An *entry* is one target of one
problem, and a *slot* is the parameter of the constant or of one term.
"""

import numpy as np

from ..._core.data import Table
from ..._core.rank import FAR_FROM_ZERO
from ..._core.status import Status
from ..._core.typing import AnyArray, Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._data.source.passes import Moments
from ..._data.source.selection import Selection
from ..._estimates import Estimates, NeedsOriginsError
from ..._layouts.layout import NONE, Problems
from ..._layouts.summaries import Summaries
from ..._layouts.totals import PieceLayout
from ..._linalg import DOUBLE_DOUBLE, add, as_double_double, multiply, multiply_add, transposed
from ..._spec import Spec
from ..lanes import stored as in_lanes
from .equations import Equations
from .tall import fit_tall
from .writer import Writer

_TRACE = 2.0**-70  # the relative spread that double-double arithmetic leaves in a constant column
_USUAL_DEPTH = 256  # a chain of this many merges doubles the rounding of a summary


def fit_summaries(spec: Spec, layout: PieceLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit all problems of the layout, and leave none to later routes.

    Only the lanes can change the basis of a polynomial, so such summaries go to them.
    """
    summaries = layout.summaries
    if summaries.needs_change_of_basis(spec):
        return in_lanes.fit_summaries(spec, layout, problems, out)
    if out.local is None:
        raise NeedsOriginsError
    if spec.ridge or not summaries.intercept:
        summaries = summaries.in_raw_basis()
    tile = summaries.tile
    n_targets = summaries.n_targets if tile > 1 else 1
    n_tiles = -(-n_targets // tile)
    with np.errstate(all="ignore"):
        for unit in range(len(summaries)):
            problem, before = unit // n_tiles, unit % n_tiles * tile
            first, count = problem * n_targets + before, min(tile, n_targets - before)
            _solve_unit(summaries.take(slice(unit, unit + 1)), spec, out, first, count)
    return NONE


def _solve_unit(
    summary: Summaries, spec: Spec, estimates: Estimates, first: int, n_targets: int
) -> None:
    """Fit one summary, whose targets are the ``n_targets`` entries from ``first`` on."""
    n, n_rows = summary.terms.count, int(summary.count[0])
    estimates.n_obs[first : first + n_targets] = n_rows
    estimates.mark_unsolved(slice(first, first + n_targets), Status.NONFINITE)
    packed = np.tril_indices(summary.width)
    centred = np.zeros((DOUBLE_DOUBLE, summary.width, summary.width))
    centred[:, packed[0], packed[1]] = centred[:, packed[1], packed[0]] = summary.gram[0]
    finite = np.isfinite(centred[0].diagonal() + summary.mean[0, 0] + summary.weight[0, 0])
    numbers = np.flatnonzero(finite[n : n + n_targets] & finite[:n].all())
    if n_rows < max(spec.min_rows, 1):
        estimates.status[first + numbers] = Status.TOO_FEW_ROWS
    elif len(numbers):
        stored = _StoredEquations(summary, centred, numbers, spec.threads)
        writer = Writer(estimates, first, stored.design, summary.target_rounding)
        fit_tall(stored, [stored.targets], writer, spec)


class _StoredColumns(Columns):
    """Columns whose statistics come from a summary. They have no values to read."""

    def __init__(
        self, rows: Selection, numbers: AnyArray, exponent: AnyArray, origin: Floats
    ) -> None:
        super().__init__(Table([], 0), rows, numbers, centred=True)
        self.exponent, self.origin = exponent, origin

    def describe(self, mean: Floats, centred_squares: Floats) -> None:
        """Set the statistics that ``Columns.measure`` would have found on the rows."""
        self.mean, self.centred_squares, self.varies = mean, centred_squares, centred_squares > 0
        self.spread = np.ldexp(np.sqrt(centred_squares / self.rows.total_weight), self.exponent)
        offsets = self.rows.total_weight * mean**2
        self.is_far = bool((self.varies & (offsets > FAR_FROM_ZERO**2 * centred_squares)).any())

    def squares(self, centred: bool) -> Floats:
        return np.asarray(
            self.centred_squares + (not centred) * self.rows.total_weight * self.mean**2
        )


class _StoredEquations(Equations):
    """The Gram matrix of [constant, terms, targets], about origins that float64 can hold.

    ``centred`` is the summary's whole matrix of centred products, and ``numbers`` lists the targets
    to fit.
    """

    has_rows = False

    def __init__(
        self, summary: Summaries, centred: Floats, numbers: AnyArray, threads: int | None
    ) -> None:
        terms, constant = summary.terms, int(summary.intercept)
        n, f, polynomial = terms.count, terms.n_features, terms.degree > 1
        # The weights' scale must be a power of four.
        half, odd = divmod(1 - int(np.frexp(summary.weight_scale[0])[1]), 2)
        centred, weight = centred * 2.0**odd, summary.weight[0] * 2.0**odd
        rows = Selection(0, range(int(summary.count[0])), threads, exponent=half)
        rows.total_weight = weight[0]

        exponent = 1 - np.frexp(summary.scale[0])[1]
        own = summary.origin[0].copy()
        features = _StoredColumns(rows, np.arange(f), exponent[:f], own[:f].copy())
        if polynomial:
            exponent[:n] = np.append(features.exponent, np.int64(0))[terms.table].sum(axis=1)
            own[:n] = 0  # the features' origins are inside the terms
        mean = add(summary.mean[0], own[None])
        origin = mean[0] * constant
        varies = centred[0].diagonal() > weight[0] * (_TRACE * mean[0]) ** 2
        centred *= np.outer(varies, varies)
        mean[1] *= varies
        columns = _StoredColumns(rows, np.arange(n), exponent[:n], origin[:n])
        columns.describe(mean[0, :n], centred[0].diagonal()[:n])
        columns.low, columns.high = np.ldexp(
            [summary.low[0, :n], summary.high[0, :n]], -exponent[:n]
        )
        features.describe(mean[0, :f] + polynomial * features.origin, centred[0].diagonal()[:f])
        self.targets = _StoredColumns(rows, numbers, exponent[n + numbers], origin[n + numbers])
        self.targets.describe(mean[0, n + numbers], centred[0].diagonal()[n + numbers])
        shifted = polynomial and bool(features.origin.any())
        self.design = Design(terms, summary.rounding, constant, columns, features, shifted)

        # Products about the origins are the centred ones, plus weight * offset * offset.
        used = np.r_[:n, n + numbers]
        offset = add(mean, -origin[None])[:, used]
        offset = np.concatenate([as_double_double(np.ones((1, 1))), offset], axis=1)
        whole = np.zeros((DOUBLE_DOUBLE, 1 + len(used), 1 + len(used)))
        whole[:, 1:, 1:] = centred[:, used[:, None], used]
        weighted = multiply_add(offset, weight[:, None])
        self._whole = multiply(weighted[:, :, None], offset[:, None], threads, whole)
        self._slots = slice(1 - constant, 1 + n)
        super().__init__(self.design, self._whole[:, self._slots, self._slots])
        self.ones = _StoredColumns(rows, np.arange(1), np.zeros(1, np.int64), np.zeros(1))
        self.floor *= 1 + summary.depth[0] / _USUAL_DEPTH

    def moments(self, targets: Columns | None, slots: Floats | None, parts: int) -> Moments:
        """Return the products of the targets with the design and with themselves.

        Given parameters b in ``slots``, the residuals take the targets' place. The products are
        then Z'y - Z'Z b and y'y - b'(2 Z'y - Z'Z b), in double-double.
        """
        own = slice(1) if targets is self.ones else slice(self._slots.stop, None)
        of_targets = self._whole[:, own, self._slots]
        target_squares = self._whole[:, own, own].diagonal(axis1=1, axis2=2)
        if slots is None:
            return Moments(of_targets, target_squares[0])
        start = np.zeros(slots.shape) if targets is None else of_targets
        cross = multiply(-slots, self._gram, self.threads, start)
        products = multiply_add(-slots, add(start, cross))
        total = None if targets is None else target_squares[:, None]
        squares = multiply(
            np.ones((1, 1, slots.shape[2])), transposed(products), self.threads, total
        )
        return Moments(cross, squares[0, 0])
