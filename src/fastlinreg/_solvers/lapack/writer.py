"""From scaled slots to the entries of ``Estimates``, in the caller's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core.status import Status
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._estimates import Estimates
from ..._linalg import add
from ..._spec import Spec


@dataclass
class Outcome:
    """The fit of some targets of one design, in scaled units."""

    slots: Floats  # (parts, t, width)
    rss: Floats
    tss: Floats
    ridge: Floats | float
    rank: int
    undetermined: Flags  # (width,)
    inflation: float
    df_resid: Floats | float
    spans_constant: bool
    null_test: Floats | None = None  # (2, 1 + terms), as Design.null_test makes it
    predicting: Floats | None = None  # slots to predict with, if those would cancel
    negligible: Flags | None = None  # (t, width)
    stderr: Floats | None = None  # (t, width)
    root: Floats | None = None  # (t, rank, width), in the local basis
    shrink: AnyArray | int = 0  # powers of two by which the slots are too large
    score: Floats | None = None  # (t,): the sum of squared leave-one-out errors
    status: Status | None = None  # with a lasso or a constraint; else the rank tells it


@dataclass
class Writer:
    """Writes the outcomes of one design. Target j is entry ``first + j``."""

    estimates: Estimates
    first: int
    design: Design
    target_rounding: float

    def raw(self, targets: Columns, slots: Floats, constrained: bool = False) -> Floats:
        """The caller's parameters (t, width), still scaled."""
        design, slots = self.design, slots.copy()
        if design.constant:
            slots[:, :, 0] = add(slots[:, :, 0], targets.origin[None])
        return np.where(design.without_spread & (not constrained), 0.0, design.raw(slots)[0])

    def write_scores(self, targets: Columns, scores: Floats) -> None:
        if (norms := self.estimates.loo_norm) is not None:
            exponent = targets.exponent + self.design.rows.exponent
            norms[self.first + targets.numbers] = np.ldexp(np.sqrt(scores), exponent)

    def of_candidate(self, number: int, spec: Spec) -> "Writer":
        return replace(self, estimates=self.estimates.of_candidate(number, spec))

    def write(self, targets: Columns, outcome: Outcome) -> None:
        out, design, rows = self.estimates, self.design, self.design.rows
        entries = self.first + targets.numbers
        y_exponent = targets.exponent
        exponent = y_exponent[:, None] - design.exponent - outcome.shrink
        constrained = outcome.status is not None
        out.params[entries] = np.ldexp(self.raw(targets, outcome.slots, constrained), exponent)
        if out.negligible is not None and outcome.negligible is not None:
            out.negligible[entries] = outcome.negligible
            # What is left of an exact 0 by our own arithmetic would lie outside its interval.
            is_zero = outcome.negligible & (outcome.rss[:, None] == 0)
            out.params[entries] = np.where(is_zero, 0.0, out.params[entries])
        out.stderr[entries] = (
            np.nan if outcome.stderr is None else np.ldexp(outcome.stderr, exponent)
        )
        rss, tss = outcome.rss, outcome.tss
        out.resid_norm[entries] = np.ldexp(np.sqrt(rss), y_exponent + rows.exponent)
        rss = rss if constrained else np.minimum(rss, tss)
        if out.spans_constant is not None:
            out.spans_constant[entries] = outcome.spans_constant
            if outcome.spans_constant:
                tss = targets.squares(centred=True) * targets.varies
        out.unexplained[entries] = np.where(tss > 0, rss / tss, np.nan)
        if out.df_resid is not None:
            out.df_resid[entries] = np.broadcast_to(outcome.df_resid, targets.count)
        out.inflation[entries] = outcome.inflation

        ridge = np.broadcast_to(outcome.ridge, targets.count)
        deficient = (ridge == 0) & (outcome.rank < design.width)
        out.rank[entries] = np.where(ridge == 0, outcome.rank, min(design.width, len(rows)))
        out.status[entries] = np.where(deficient, Status.RANK_DEFICIENT, Status.OK)
        if outcome.status is not None:
            out.rank[entries], out.status[entries] = outcome.rank, outcome.status
            deficient[:] = outcome.status == Status.RANK_DEFICIENT
        out.aliased[entries] = np.outer(deficient, outcome.undetermined[design.constant :])
        if isinstance(out.ridge, np.ndarray) and not constrained:
            out.ridge[entries] = ridge
        if outcome.score is not None:
            self.write_scores(targets, outcome.score)

        if not design.constant:  # the local basis has one all the same
            exponent = np.column_stack([y_exponent, exponent])
        if out.origin is not None and out.local is not None and out.target_origin is not None:
            slots = outcome.slots if outcome.predicting is None else outcome.predicting
            moved = not design.constant and targets.is_far
            y_origin = targets.mean if moved else targets.origin
            local = design.local(slots, y_origin)
            out.origin[entries] = np.ldexp(design.local_origin, design.features.exponent)
            out.target_origin[entries] = np.ldexp(y_origin, y_exponent)
            out.local[entries] = np.ldexp(local, exponent)
        if out.null_test is not None and outcome.null_test is not None:
            test = np.ldexp(outcome.null_test, np.insert(-design.columns.exponent, 0, 0))
            out.null_test[entries] = deficient[:, None, None] * test
        if out.root is None:
            return
        if outcome.root is None:
            out.root[entries] = np.nan
            return
        for entry, root, powers in zip(entries, outcome.root, exponent, strict=True):
            np.ldexp(root, powers.astype(np.int32), out=out.root[entry, : outcome.rank])
            out.root[entry, outcome.rank :] = 0


class Task(NamedTuple):
    """Targets that share a ridge, or choose among the same ones, and where their fits go."""

    ridges: tuple[float, ...]
    tiles: Sequence[Columns]
    writer: Writer


def tasks_of(spec: Spec, tiles: Sequence[Columns], writer: Writer) -> list[Task]:
    if spec.path:
        return [
            Task((r,), tiles, writer.of_candidate(at, spec)) for at, r in enumerate(spec.ridges)
        ]
    if spec.has_each or spec.folds:
        ridges = np.asarray(writer.estimates.ridge)
        return tasks_by_ridge(
            [ridges[writer.first + tile.numbers] for tile in tiles], tiles, writer
        )
    return [Task(spec.ridges, tiles, writer)]


def tasks_by_ridge(ridges: list[Floats], tiles: Sequence[Columns], writer: Writer) -> list[Task]:
    """Given each tile's targets' own ridges."""
    shares: dict[float, list[Columns]] = {}
    for tile, own in zip(tiles, ridges, strict=True):
        for ridge in np.unique(own).tolist():
            shares.setdefault(ridge, []).append(tile.take(own == ridge))
    return [Task((ridge,), own, writer) for ridge, own in shares.items()]
