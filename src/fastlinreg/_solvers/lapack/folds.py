"""Cross-validation of the penalties of one large problem.

The lanes summarise each fold once, and merge those summaries into training sets. A large problem
cannot hold so many Gram matrices. So here each fold is left out in turn, the whole *path* of
candidate penalties is fitted on the other rows, and its predictions are scored on the rows left
out. Each target is then fitted on all rows with its best penalty, or with all of them if the caller
asked for the path.

An array of ``penalties`` has the shape (2, candidates, targets), with the ridges before the lassos.
An *entry* of the estimates is one target of one problem.
"""

from dataclasses import replace

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Data, Operand, Pick, Sparse, remainder_in
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import AnyArray, Floats, Ints, RowIndex
from ..._data.source.selection import BLOCK, Selection, view
from ..._estimates import Estimates
from ..._layouts.folds import fold_starts
from ..._spec import Spec
from ..penalty import mean_of_folds, scale_auto_steps, write_penalties
from .one_design import fit_targets, largest_lassos

_MOST_COEFFICIENTS = 2**22  # the most that are held at once, over all targets and penalties


def fit_with_folds(
    data: Data,
    spec: Spec,
    rows: Selection,
    codes: RowIndex | None,
    targets: AnyArray,
    out: Estimates,
    first: int,
) -> None:
    """Find the candidate penalties, judge them if there are folds, and then call ``fit_targets``.

    ``codes`` holds the caller's fold for each row of the data. Without it, folds are contiguous.
    """
    penalties, errors = spec.penalties(first + targets), None
    if spec.lasso == "auto":
        scale_auto_steps(penalties, largest_lassos(data, spec, rows, targets))
    if spec.folds:
        errors = np.full(penalties.shape[1:], np.nan)
        if (labels := _fold_labels(spec, rows, codes)) is not None:
            step = max(_MOST_COEFFICIENTS // (len(errors) * (out.params.shape[1] + 8)), 1)
            for own in np.split(
                np.arange(len(targets)), np.flatnonzero(np.diff(targets // step)) + 1
            ):
                errors[:, own] = _cross_validate(
                    data, spec, rows, labels, targets[own], penalties[:, :, own]
                )
        elif not spec.path:
            return out.mark_unsolved(first + targets, Status.TOO_FEW_ROWS)
    write_penalties(spec, out, first + targets, penalties, errors)
    return fit_targets(data, spec, rows, targets, out, first)


def _fold_labels(spec: Spec, rows: Selection, codes: RowIndex | None) -> Ints | None:
    """Return the fold of each selected row, or None if there are too few rows or folds."""
    if len(rows) < spec.min_rows:
        return None
    if codes is not None:
        labels = codes[rows.pick(ALL)].astype(np.int64)
        return labels if np.ptp(labels) else None
    assert isinstance(spec.folds, int)
    sizes = np.diff(fold_starts(np.array([len(rows)]), spec.folds)[0])
    return np.repeat(np.arange(spec.folds), sizes) if sizes.all() else None


def _cross_validate(
    data: Data, spec: Spec, rows: Selection, labels: Ints, targets: AnyArray, penalties: Floats
) -> Floats:
    """Return the root of the folds' mean squared error, as (candidates, targets)."""
    spec = replace(spec, path=True, cv=False, min_rows=1, origins=True, full_cov=False)
    places = targets - targets[0]
    terms = terms_of(data.n_features, spec.degree)
    path = Estimates.allocate(spec.n_kept * (places[-1] + 1), terms, spec)
    write_penalties(spec, path, places, penalties, None)
    entries = np.arange(len(path.status)).reshape(spec.n_kept, -1)[:, places]
    roots = []
    for label in np.unique(labels):
        fit_targets(data, spec, rows.take(labels != label), targets, path, -targets[0])
        roots.append(
            _held_out_error(data, spec, rows.take(labels == label), targets, path, entries)
        )
    return mean_of_folds(np.stack(roots, axis=-1), np.ones(len(roots), np.bool_))


def _held_out_error(
    data: Data, spec: Spec, rows: Selection, targets: AnyArray, path: Estimates, entries: Ints
) -> Floats:
    """Return the root of the weighted mean squared error on these rows, as (candidates, targets).

    ``entries`` has that shape too, and locates each fit in ``path``. Predictions are made about the
    fits' origin, where they do not cancel.
    """
    assert path.local is not None
    assert path.origin is not None
    assert path.target_origin is not None
    terms, local = terms_of(data.n_features, spec.degree), path.local[entries.ravel()]
    origin = np.fmax.reduce(path.origin[entries.ravel()])  # the same in all that have a fit
    norm = np.zeros(entries.shape)
    for part in _parallel.slices(len(rows), max(4 * BLOCK // (len(local) + terms.count), 64)):
        if isinstance(data.X, Sparse) and spec.degree == 1:
            fitted = data.X.matrix[rows.pick(part)] @ local[:, 1:].T - local[:, 1:] @ origin
        else:
            fitted = terms.expand(_less_origin(data.X, rows, part, ALL, origin)) @ local[:, 1:].T
        errors = _less_origin(data.y, rows, part, targets, path.target_origin[entries[0]])[:, None]
        errors = errors - (fitted + local[:, 0]).reshape(-1, *entries.shape)
        errors *= rows.roots(part, 1)[0, :, None, None]
        largest = np.abs(errors).max(axis=0) + np.spacing(0.0)
        norm = np.hypot(norm, largest * np.linalg.norm(errors / largest, axis=0))
    return np.asarray(norm / np.sqrt(rows.total_weight))


def _less_origin(
    operand: Operand, rows: Selection, part: slice, columns: Pick, origin: Floats
) -> Floats:
    """Return a block of values less their origin, keeping the last bits of long integers."""
    block, problem = view(operand, rows, part, columns), slice(rows.problem, rows.problem + 1)
    low = remainder_in(operand, block, problem, rows.pick(part), columns)
    return block - origin if low is None else block - origin + low[0]
