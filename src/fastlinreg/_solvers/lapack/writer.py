"""Converting the outcome of a large fit to the caller's units, and deciding where it goes.

The solvers of this package work in *scaled units*, in which every column is divided by a power of
two and lies about an origin near its mean. A vector of parameters has ``width`` *slots*: one for
the constant, if any, and one for each term. An axis of *parts* has length 2 in double-double. A
solver describes a fit in an ``Outcome``, and a ``Writer`` undoes the scaling and stores it in
``Estimates``, which has one *entry* for each problem and target. The *local basis* states the same
fit about a point near the data, so that predictions keep their digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core import rank
from ..._core.status import Status
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._estimates import Estimates
from ..._linalg import add
from ..._spec import Spec
from ..writer import write_results


@dataclass
class Outcome:
    """The fit of t targets on one design, in scaled units."""

    slots: Floats  # (parts, t, width)
    rss: Floats  # (t,)
    tss: Floats  # (t,): about the mean if there is an intercept
    ridge: Floats | float  # in the caller's units
    rank: int
    undetermined: Flags  # (width,): the parameters that the data leave open
    inflation: float  # the sum of the variance inflation factors
    df_resid: Floats | float
    spans_constant: bool  # without an intercept: whether the terms span a constant
    null_test: Floats | None = None  # (2, 1 + terms), as Design.null_test makes it
    predicting: Floats | None = None  # another solution, if ``slots`` would cancel in predictions
    negligible: Flags | None = None  # (t, width): in a perfect fit, 0 but for rounding
    stderr: Floats | None = None  # (t, width)
    root: Floats | None = None  # (t, rank, width): a root of the covariance, in the local basis
    shrink: AnyArray | int = 0  # powers of two by which the slots are too large
    score: Floats | None = None  # (t,): the sum of squared leave-one-out errors
    status: Status | None = None  # with a lasso or a constraint; else the rank tells it
    inflations: Floats | float | None = None  # each feature's variance inflation, without a penalty
    unresolved: Flags | None = None  # (t,): a stored summary cannot give six digits of sigma

    @property
    def resolved_rss(self) -> Floats:
        """RSS for sigma and the standard errors. R-squared needs fewer digits, and uses ``rss``."""
        return self.rss if self.unresolved is None else np.where(self.unresolved, np.nan, self.rss)


@dataclass
class Writer:
    """The destination of one design's outcomes.

    Target j is entry ``first + j`` of the estimates.
    """

    estimates: Estimates
    first: int
    design: Design
    target_rounding: float
    candidate: int = 0  # the place of the penalty on a path

    def raw(self, targets: Columns, slots: Floats, *, constrained: bool = False) -> Floats:
        """Return the caller's parameters (t, width), about zero but still in scaled units.

        A constant column gets exactly 0, unless a constraint may hold it elsewhere.
        """
        design, slots = self.design, slots.copy()
        if design.constant:
            slots[:, :, 0] = add(slots[:, :, 0], targets.origin[None])
        return np.where(design.without_spread & (not constrained), 0.0, design.raw(slots)[0])

    def write_scores(self, targets: Columns, scores: Floats) -> None:
        """Store the targets' sums of squared leave-one-out errors, if the call keeps them."""
        if (norms := self.estimates.loo_norm) is not None:
            exponent = targets.exponent + self.design.rows.exponent
            norms[self.first + targets.numbers] = np.ldexp(np.sqrt(scores), exponent)

    def of_candidate(self, number: int, spec: Spec) -> "Writer":
        """Return the writer of one penalty on a path."""
        return replace(self, estimates=self.estimates.of_candidate(number, spec), candidate=number)

    def write(self, targets: Columns, outcome: Outcome) -> None:
        """Convert an outcome to the caller's units, and store it in the entries of its targets."""
        out, design, rows = self.estimates, self.design, self.design.rows
        entries, constrained = self.first + targets.numbers, outcome.status is not None
        exponent = targets.exponent[:, None] - design.exponent - outcome.shrink
        params = np.ldexp(self.raw(targets, outcome.slots, constrained=constrained), exponent)
        if outcome.negligible is not None:
            # What our own arithmetic leaves of an exact 0 would lie outside its interval.
            params[outcome.negligible & (outcome.rss[:, None] == 0)] = 0
        # Only constraints can make a fit worse than the mean. Otherwise that would be rounding.
        rss = outcome.rss if constrained else np.minimum(outcome.rss, outcome.tss)
        tss = outcome.tss
        if outcome.spans_constant and not design.constant:
            tss = targets.squares(centred=True) * targets.varies

        is_penalised = np.greater(outcome.ridge, 0) & (not constrained)
        deficient = ~is_penalised & (outcome.rank < design.width)
        if constrained:
            deficient = outcome.status == Status.RANK_DEFICIENT
        null_test = outcome.null_test
        if null_test is not None:
            null_test = np.ldexp(null_test, np.insert(-design.columns.exponent, 0, 0))
        write_results(
            out,
            entries,
            sums_of_squares=(rss, tss),
            deficient=deficient,
            params=params,
            stderr=np.nan if outcome.stderr is None else np.ldexp(outcome.stderr, exponent),
            negligible=outcome.negligible,
            resid_norm=np.ldexp(np.sqrt(outcome.resolved_rss), targets.exponent + rows.exponent),
            spans_constant=outcome.spans_constant,
            df_resid=outcome.df_resid,
            inflation=outcome.inflation,
            rank=np.where(is_penalised, min(design.width, len(rows)), outcome.rank),
            status=outcome.status,
            aliased=outcome.undetermined[design.constant :],
            null_test=null_test,
            noise=self._suspects(outcome),
            ridge=None if constrained else outcome.ridge,
        )
        if outcome.score is not None:
            self.write_scores(targets, outcome.score)
        if out.local is not None:
            self._write_local(targets, outcome, exponent)

    def _suspects(self, outcome: Outcome) -> AnyArray | None:
        """Return why each feature might be rounding noise, for ``noise_columns.py`` to test."""
        if self.candidate and outcome.inflations is None:
            return None  # the marks of a path's first candidate serve all
        design, features = self.design, self.design.features
        return rank.suspicion(
            design.rounding,
            features.spread,
            np.ldexp(features.mean, features.exponent),
            inflation=0.0 if outcome.inflations is None else outcome.inflations,
        )

    def _write_local(self, targets: Columns, outcome: Outcome, exponent: AnyArray) -> None:
        """Store the fit about the data's own origin, and the root of its covariance there."""
        out, design, entries = self.estimates, self.design, self.first + targets.numbers
        if not design.constant:  # the local basis has a constant all the same
            exponent = np.column_stack([targets.exponent, exponent])
        slots = outcome.slots if outcome.predicting is None else outcome.predicting
        y_origin = targets.mean if targets.is_far and not design.constant else targets.origin
        write_results(
            out,
            entries,
            origin=np.ldexp(design.local_origin, design.features.exponent),
            target_origin=np.ldexp(y_origin, targets.exponent),
            local=np.ldexp(design.local(slots, y_origin), exponent),
            root=np.nan if outcome.root is None else None,
        )
        if out.root is not None and outcome.root is not None:  # in place, since a root is large
            for entry, root, powers in zip(entries, outcome.root, exponent, strict=True):
                np.ldexp(root, powers.astype(np.int32), out=out.root[entry, : outcome.rank])
                out.root[entry, outcome.rank :] = 0


class RidgeTask(NamedTuple):
    """Tiles of targets that share a ridge, or choose among the same ones, and their writer."""

    ridges: tuple[float, ...]
    tiles: Sequence[Columns]
    writer: Writer


def tasks_of(spec: Spec, tiles: Sequence[Columns], writer: Writer) -> list[RidgeTask]:
    """Return the fits that the options ask for.

    There is one for each ridge of a path, or else one for each ridge in use.
    """
    if spec.path:
        return [
            RidgeTask((r,), tiles, writer.of_candidate(at, spec))
            for at, r in enumerate(spec.ridges)
        ]
    if spec.has_each or spec.folds:
        ridges = np.asarray(writer.estimates.ridge)
        return tasks_by_ridge(
            [ridges[writer.first + tile.numbers] for tile in tiles], tiles, writer
        )
    return [RidgeTask(spec.ridges, tiles, writer)]


def tasks_by_ridge(
    ridges: list[Floats], tiles: Sequence[Columns], writer: Writer
) -> list[RidgeTask]:
    """Group targets by their ridge.

    ``ridges`` has an array for each tile, which holds the ridge of each target.
    """
    shares: dict[float, list[Columns]] = {}
    for tile, own in zip(tiles, ridges, strict=True):
        for ridge in np.unique(own).tolist():
            shares.setdefault(ridge, []).append(tile.take(own == ridge))
    return [RidgeTask((ridge,), own, writer) for ridge, own in shares.items()]
