"""What the data of a singular problem do not determine."""

import numpy as np

from .._core.terms import Terms
from .._estimates import Estimates
from .._spec import Spec


def mark_undetermined(spec: Spec, out: Estimates, terms: Terms) -> None:
    """With ``singular="nan"``, blank such parameters. The local basis stays, to predict with."""
    assert out.null_test is not None
    entries = np.flatnonzero(out.aliased.any(axis=1))
    blank = out.aliased[entries]
    if spec.intercept and terms.degree == 1:  # other columns have no say, however far from zero
        out.null_test[entries, :, 1:] *= blank[:, None]
    if spec.singular != "nan":
        return
    if spec.intercept:
        blank = np.column_stack([out.is_intercept_undetermined(entries, terms), blank])
    for values in (out.params, out.stderr):
        values[entries] = np.where(blank, np.nan, values[entries])
