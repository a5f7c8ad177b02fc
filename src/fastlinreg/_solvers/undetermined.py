"""What the data of a singular problem do not determine."""

import numpy as np

from .._core.rank import is_undetermined
from .._core.terms import Terms
from .._estimates import Estimates
from .._spec import Spec


def mark_undetermined(spec: Spec, out: Estimates, terms: Terms) -> None:
    """With ``singular="nan"``, blank such parameters. The local basis stays, to predict with."""
    assert out.origin is not None
    assert out.null_test is not None
    entries = np.flatnonzero(out.aliased.any(axis=1))
    blank = out.aliased[entries]
    if spec.intercept and terms.degree == 1:  # other columns have no say, however far from zero
        out.null_test[entries, :, 1:] *= blank[:, None]
    if spec.singular != "nan":
        return
    if spec.intercept:  # it is the prediction at zero
        with np.errstate(all="ignore"):
            at_zero = is_undetermined(terms.expand(-out.origin[entries]), out.null_test[entries])
        blank = np.column_stack([at_zero, blank])
    for values in (out.params, out.stderr):
        values[entries] = np.where(blank, np.nan, values[entries])
