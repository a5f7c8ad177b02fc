"""From scaled slots to the entries of ``Estimates``, in the caller's units."""

from dataclasses import dataclass, field

import numpy as np

from ..._core.status import Status
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.dense import Columns
from ..._data.source.design import Design
from ..._estimates import Estimates
from ..._linalg import add
from ..penalty import Choice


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


@dataclass
class Writer:
    """Writes the outcomes of one design. Target j is entry ``first + j``."""

    estimates: Estimates
    first: int
    design: Design
    target_rounding: float
    choices: dict[int, Choice] = field(default_factory=dict)

    def choice_for(self, targets: Columns) -> Choice:
        return self.choices.setdefault(int(targets.numbers[0]), Choice(targets.count))

    def raw(self, targets: Columns, slots: Floats) -> Floats:
        """The caller's parameters (t, width), still scaled."""
        design, slots = self.design, slots.copy()
        if design.constant:
            slots[:, :, 0] = add(slots[:, :, 0], targets.origin[None])
        return np.where(design.without_spread, 0.0, design.raw(slots)[0])

    def write(self, targets: Columns, outcome: Outcome, which: Flags | slice = slice(None)) -> None:
        out, design, rows = self.estimates, self.design, self.design.rows
        entries = self.first + targets.numbers[which]
        y_exponent = targets.exponent[which]
        exponent = y_exponent[:, None] - design.exponent - outcome.shrink
        out.params[entries] = np.ldexp(self.raw(targets, outcome.slots)[which], exponent)
        if out.negligible is not None and outcome.negligible is not None:
            out.negligible[entries] = outcome.negligible[which]
            # What is left of an exact 0 by our own arithmetic would lie outside its interval.
            is_zero = outcome.negligible[which] & (outcome.rss[which, None] == 0)
            out.params[entries] = np.where(is_zero, 0.0, out.params[entries])
        out.stderr[entries] = (
            np.nan if outcome.stderr is None else np.ldexp(outcome.stderr[which], exponent)
        )
        rss, tss = outcome.rss[which], outcome.tss[which]
        out.resid_norm[entries] = np.ldexp(np.sqrt(rss), y_exponent + rows.exponent)
        rss = np.minimum(rss, tss)
        if out.spans_constant is not None:
            out.spans_constant[entries] = outcome.spans_constant
            if outcome.spans_constant:
                tss = (targets.squares(centred=True) * targets.varies)[which]
        out.unexplained[entries] = np.where(tss > 0, rss / tss, np.nan)
        if out.df_resid is not None:
            out.df_resid[entries] = np.broadcast_to(outcome.df_resid, targets.count)[which]
        out.inflation[entries] = outcome.inflation

        ridge = np.broadcast_to(outcome.ridge, targets.count)[which]
        deficient = (ridge == 0) & (outcome.rank < design.width)
        out.rank[entries] = np.where(ridge == 0, outcome.rank, min(design.width, len(rows)))
        out.status[entries] = np.where(deficient, Status.RANK_DEFICIENT, Status.OK)
        out.aliased[entries] = np.outer(deficient, outcome.undetermined[design.constant :])
        if isinstance(out.ridge, np.ndarray):
            out.ridge[entries] = ridge
        if out.loo_norm is not None and outcome.score is not None:
            norm = np.sqrt(outcome.score[which])
            out.loo_norm[entries] = np.ldexp(norm, y_exponent + rows.exponent)

        if not design.constant:  # the local basis has one all the same
            exponent = np.column_stack([y_exponent, exponent])
        if out.origin is not None and out.local is not None and out.target_origin is not None:
            slots = outcome.slots if outcome.predicting is None else outcome.predicting
            moved = not design.constant and targets.is_far
            y_origin = (targets.mean if moved else targets.origin)[which]
            local = design.local(slots[:, which], y_origin)
            out.origin[entries] = np.ldexp(design.local_origin, design.features.exponent)
            out.target_origin[entries] = np.ldexp(y_origin, y_exponent)
            out.local[entries] = np.ldexp(local, exponent)
        if out.null_test is not None and outcome.null_test is not None:
            test = np.ldexp(outcome.null_test, np.append(0, -design.columns.exponent))
            out.null_test[entries] = deficient[:, None, None] * test
        if out.root is None:
            return
        if outcome.root is None:
            out.root[entries] = np.nan
            return
        for entry, root, powers in zip(entries, outcome.root[which], exponent, strict=True):
            np.ldexp(root, powers.astype(np.int32), out=out.root[entry, : outcome.rank])
            out.root[entry, outcome.rank :] = 0
