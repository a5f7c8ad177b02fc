"""Residuals of solved entries, for estimators that need them before any ``Fit`` exists.

An *entry* is one target of one problem. The caller says which entry applies to each row, so the
same function serves a single fit, groups and the rows of windows.
"""

import numpy as np

from .._core.data import ALL, Data, Pick, about
from .._core.terms import Terms
from .._core.typing import Floats, Ints, RowIndex
from .._estimates import Estimates


def residuals(
    fitted: Estimates, terms: Terms, data: Data, rows: RowIndex, entries: Ints, targets: Pick = ALL
) -> Floats:
    """Return y - intercept - X @ coef as (rows, targets), without weights or absorbed effects.

    ``entries`` (rows, targets) tells which entry of ``fitted`` applies to each value. The fit must
    have been made with ``Spec.origins``: both X and y are taken about the origins of its local
    basis, so that data far from zero lose no digits.
    """
    assert fitted.local is not None
    assert fitted.origin is not None
    assert fitted.target_origin is not None
    x = about(fitted.origin[entries].swapaxes(0, 1), data.X, rows)
    y = about(fitted.target_origin[entries], data.y, rows, targets)[0]
    local = fitted.local[entries]
    return np.asarray(y - local[..., 0] - np.einsum("trj,rtj->rt", terms.expand(x), local[..., 1:]))
