"""``singular="nan"``: NaN in place of the parameters that the data do not determine."""

import numpy as np

from .._core.rank import is_undetermined
from .._core.terms import Terms
from .._estimates import Estimates


def blank_undetermined(out: Estimates, terms: Terms) -> None:
    """Predictions come from the local basis, which stays whole."""
    assert out.origin is not None
    assert out.null_test is not None
    entries = np.flatnonzero(out.aliased.any(axis=1))
    blank = out.aliased[entries]
    if out.params.shape[1] > terms.count:  # the intercept is the prediction at zero
        if terms.degree == 1:  # other columns have no say, however far from zero they lie
            out.null_test[entries, :, 1:] *= blank[:, None]
        with np.errstate(all="ignore"):
            at_zero = is_undetermined(terms.expand(-out.origin[entries]), out.null_test[entries])
        blank = np.column_stack([at_zero, blank])
    for values in (out.params, out.stderr):
        values[entries] = np.where(blank, np.nan, values[entries])
