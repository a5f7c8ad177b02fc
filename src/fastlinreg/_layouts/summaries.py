"""Summaries outside the kernels: one flat record of float64 for each unit.

A *summary* holds all that least squares needs to know of a set of rows: their number, means and
centred cross-products (_kernels/lanes/summary.pxi). A *unit* is one problem with a *tile* of its
targets (job.py). Records let Python keep, merge, save and send summaries between kernel calls.

With p columns (the terms, then the targets), a record holds, in this order:

=============  ===========  ==================================================================
count          1            rows
depth          1            the longest chain of merges behind it, which bounds its rounding
weight_scale   1            a power of two that multiplies every weight
scale          p            a power of two that multiplies each feature and target
origin         p            subtracted from each scaled feature and target; 0 for products
low, high      p each       each term's least and greatest value, unscaled; only with ranges
weight         1            the sum of the scaled weights
mean           p            of the columns so scaled and shifted
gram           p(p + 1)/2   their weighted, centred cross-products: the lower triangle, by rows
=============  ===========  ==================================================================

The last three then come again, as the low halves of double-double numbers. A product of
features is formed after the scale and the origin, so its own scale is the product of theirs.
With a half-life, the first target's ``low`` holds the sum of the rows' decay.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._core.data import EPS
from .._core.rank import has_ill_conditioned_powers
from .._core.terms import Terms, terms_of
from .._core.typing import AnyArray, Floats
from .._kernels import build_of
from .._kernels.model import Model
from .._spec import Spec
from .job import Job, model_of

_DEFAULT = Spec()


def _place_of_weight(width: int) -> int:
    """The index in a record at which the double-double fields begin."""
    return 3 + 4 * width


def record_size(width: int) -> int:
    """The number of floats in the record of a summary with ``width`` columns."""
    return _place_of_weight(width) + 2 * (1 + width + width * (width + 1) // 2)


def weight_and_mean(records: Floats, width: int) -> Floats:
    """The high halves of each record's weight and means."""
    return records[:, _place_of_weight(width) :][:, : 1 + width]


@dataclass(slots=True)
class Summaries:
    """The records of some units, with what is needed to solve them.

    The properties view their fields.
    """

    records: Floats  # (units, record_size), C-contiguous
    terms: Terms
    tile: int  # targets in each unit
    n_targets: int  # of each problem, whose units are consecutive
    intercept: bool
    rounding: Floats  # of each feature, for the rank rule
    target_rounding: float
    ranges: bool = False

    @classmethod
    def of(cls, job: Job, records: Floats) -> "Summaries":
        """Wrap records that were made for this job."""
        data = job.data
        return cls(
            records,
            job.terms,
            job.tile,
            data.n_targets,
            job.spec.intercept,
            data.X.rounding,
            data.target_rounding,
            job.ranges,
        )

    def __len__(self) -> int:
        return len(self.records)

    @property
    def width(self) -> int:
        return self.terms.count + self.tile

    def _columns(self, field: int) -> Floats:
        """One of the four fields that have a value for each column, by its order in the record."""
        return self.records[:, 3 + field * self.width : 3 + (field + 1) * self.width]

    def _double_double(self, start: int, stop: int | None) -> Floats:
        """Part of the double-double fields, as (units, high or low half, length)."""
        halves = self.records[:, _place_of_weight(self.width) :]
        return halves.reshape(len(self), 2, halves.shape[1] // 2)[:, :, start:stop]

    @property
    def count(self) -> Floats:
        return self.records[:, 0]

    @property
    def depth(self) -> Floats:
        return self.records[:, 1]

    @property
    def weight_scale(self) -> Floats:
        return self.records[:, 2]

    @property
    def scale(self) -> Floats:
        """(units, width), with the products' own scales worked out."""
        scale, n = self._columns(0), self.terms.n_features
        with np.errstate(over="ignore"):
            return np.hstack([self.terms.expand(scale[:, :n]), scale[:, self.terms.count :]])

    @property
    def origin(self) -> Floats:
        return self._columns(1)

    @property
    def low(self) -> Floats:
        return self._columns(2)

    @property
    def high(self) -> Floats:
        return self._columns(3)

    @property
    def weight(self) -> Floats:
        """(units, 2): the high and the low half, as for ``mean`` and ``gram``."""
        return self._double_double(0, 1)[:, :, 0]

    @property
    def mean(self) -> Floats:
        return self._double_double(1, 1 + self.width)

    @property
    def gram(self) -> Floats:
        return self._double_double(1 + self.width, None)

    def model(self, spec: Spec | None = None) -> Model:
        """The kernels' description of a fit of these summaries under ``spec``."""
        spec = (spec or _DEFAULT).changed(intercept=self.intercept)
        return model_of(
            self.terms, self.tile, self.rounding, self.target_rounding, self.ranges, spec
        )

    def take(self, units: slice | AnyArray) -> "Summaries":
        return replace(self, records=np.ascontiguousarray(self.records[units]))

    def needs_change_of_basis(self, spec: Spec) -> bool:
        """Whether a ridge or a missing intercept refers to raw powers that are ill conditioned.

        Only the lanes can solve such problems (change_basis.pxi).
        """
        if self.terms.degree == 1 or (spec.intercept and not spec.ridge):
            return False
        features = np.arange(self.terms.n_features)
        squares = self.gram[:, 0, features * (features + 3) // 2]
        with np.errstate(all="ignore"):
            spread = np.sqrt(squares / self.weight[:, :1])
        mean = self.origin[:, features] + self.mean[:, 0, features]
        return has_ill_conditioned_powers(mean, spread, self.terms.degree)

    def as_linear(self) -> "Summaries":
        """Return the same summaries, with every term taken as a feature of its own.

        The terms are products of x - origin.
        """
        n, records = self.terms.count, self.records.copy()
        rounding = np.append(self.rounding, np.full(n - len(self.rounding), EPS))
        linear = replace(self, records=records, terms=terms_of(n, 1), rounding=rounding)
        linear._columns(0)[:], linear.origin[:, :n] = self.scale, 0
        return linear

    def in_raw_basis(self) -> "Summaries":
        """The same with products of the features themselves, rather than of x - origin."""
        if self.terms.degree == 1:
            return self
        records = self.records.copy()
        build_of("double_double").move_to_zero(self.model(), records)
        return replace(self, records=records)
