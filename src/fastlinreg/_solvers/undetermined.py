"""The parameters that the data of a singular problem do not determine.

A singular problem has many solutions, and every solver returns the smallest. The solver also marks
the terms that take part in a dependence (``aliased``), and stores a *null test*, by which
``rank.is_undetermined`` tells whether all solutions agree on the prediction at a row. This module
runs after any solver, and applies the option ``singular="nan"``.
"""

import numpy as np

from .._core.terms import Terms
from .._estimates import Estimates
from .._spec import Spec


def mark_undetermined(spec: Spec, out: Estimates, terms: Terms) -> None:
    """Narrow the null tests to the aliased terms.

    With ``singular="nan"``, also blank the parameters of those terms.

    The local basis keeps the smallest solution, from which determined rows are still predicted.
    """
    assert out.null_test is not None
    entries = np.flatnonzero(out.aliased.any(axis=1))
    blank = out.aliased[entries]
    if spec.intercept and terms.degree == 1:  # the other columns may then take any value
        out.null_test[entries, :, 1:] *= blank[:, None]
    if spec.singular != "nan":
        return
    if spec.intercept:
        blank = np.column_stack([out.is_intercept_undetermined(entries, terms), blank])
    for values in (out.params, out.stderr):
        values[entries] = np.where(blank, np.nan, values[entries])
