"""What a solver hands to ``Fit``: the least from which the rest can be derived."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .memory import empty_on_huge_pages, require_memory
from .terms import Terms
from .typing import AnyArray, Flags, Floats, Ints

_LEAST_HUGE = 2**19  # items of 8 bytes, from which NumPy asks Linux for huge pages


@dataclass(slots=True)
class Estimates:
    """Flat arrays with one *entry* for each problem and target, targets running fastest.

    Below, k is the number of parameters: the terms, after the intercept if one is fitted.
    Entries without a solution hold NaN in every float array, and rank 0.
    """

    params: Floats  # (entries, k)
    stderr: Floats  # (entries, k); NaN where undefined
    resid_norm: Floats  # sqrt(RSS), which stays in range where RSS would not
    unexplained: Floats  # RSS / TSS; NaN where y has no spread
    inflation: Floats  # the sum of the terms' variance inflation factors; inf if singular
    n_obs: Ints
    rank: AnyArray  # int32
    status: AnyArray  # int8
    aliased: Flags  # (entries, terms)
    ridge: Floats | float = 0.0  # an array where it was chosen for each entry

    # The fit in the local basis (see terms.py). Kept for polynomials and with the covariance.
    origin: Floats | None = None  # (entries, features); zero without an intercept
    local: Floats | None = None  # (entries, k)
    # (entries, k, k). The covariance of ``local`` is root.T @ root; a root keeps twice the
    # digits. In a singular problem it is the covariance of the smallest solution, right for
    # whatever the data determine. NaN with a penalty or without residual degrees of freedom.
    root: Floats | None = None

    # Gradient descent only.
    n_iter: Ints | None = None
    learning_rate: Floats | None = None
    cost_history: Floats | None = None  # (entries, steps + 1)

    # Where ridge was chosen: its weighted norm of leave-one-out errors; not finite if undefined.
    loo_norm: Floats | None = None

    @classmethod
    def allocate(cls, entries: int, terms: Terms, intercept: bool, full_cov: bool) -> "Estimates":
        """Make room that a solver must fill. ``status`` and ``aliased`` start as zeros."""
        k = terms.count + intercept
        keep_local = full_cov or terms.degree > 1
        floats = 2 * k + 5 + keep_local * (terms.n_features + k) + full_cov * k * k
        require_memory(8 * entries * floats, "the result")
        empty: Any = np.empty if entries < _LEAST_HUGE else empty_on_huge_pages
        made = cls(
            empty((entries, k)),
            empty((entries, k)),
            empty((entries,)),
            empty((entries,)),
            empty((entries,)),
            empty((entries,), np.int64),
            empty((entries,), np.int32),
            np.zeros(entries, np.int8),
            np.zeros((entries, terms.count), np.bool_),
        )
        if keep_local:
            made.origin = empty((entries, terms.n_features))
            made.local = empty((entries, k))
        if full_cov:
            made.root = empty((entries, k, k))
        return made

    def mark_unsolved(self, entries: AnyArray | slice | int, status: int) -> None:
        """Leave these entries without a solution. Their ``n_obs`` is left to the caller."""
        always = (self.params, self.stderr, self.resid_norm, self.unexplained, self.inflation)
        for values in (*always, self.origin, self.local, self.root, self.loo_norm):
            if values is not None:
                values[entries] = np.nan
        self.rank[entries] = 0
        self.aliased[entries] = False
        self.status[entries] = status
