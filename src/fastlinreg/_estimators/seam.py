"""What an estimator that wraps least squares is given, and what it must declare.

The estimators are absorbed effects, instrumental variables and robust losses. Each is given a
``Solve``, and has the signature of a ``Solve`` itself, so estimators can wrap each other. The
innermost is ``_plan.solve``, which chooses the algorithm and the precision.

A ``Solve`` takes the call's options (``Spec``), a *layout*, which holds the data and says which
rows form each problem, and the keys of clusters or time (``Dependence``). It returns estimates for
each *entry*, which is one target of one problem.

Standard errors need no code in an estimator. ``solve`` computes every kind of covariance as a
sandwich of two parts of the rows that it is given:

- the *bread* (X'WX)^-1, from the design X and the weights W;
- the *scores* w_i x_i e_i, from the least-squares residuals e.

So an estimator supplies its bread through the design that it passes, and its scores through the
target. It then corrects the small-sample factor with ``_cov.factors.scale_covariance``.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .._core.grouping import Dependence
from .._estimates import Estimates
from .._layouts.rows import RowLayout
from .._spec import Spec

# Fits every entry of a layout. The spec comes back with the solver that ran.
Solve = Callable[[Spec, RowLayout, Dependence | None], tuple[Spec, Estimates]]


class Support(NamedTuple):
    """The options and layouts that an estimator accepts, and why it refuses the others.

    A *feature* here is no column, but an option or a kind of data that a call uses, named as in
    ``Spec.features`` and ``Layout.traits``. A feature that is not listed in ``features`` is
    refused, so an estimator never ignores an option that was added after it.
    """

    name: str  # the estimator, as the caller asks for it
    features: set[str]
    cov_types: set[str]
    reasons: Mapping[str, str]  # for a refused feature: the rest of a sentence that begins "it"

    def check(self, spec: Spec, layout: RowLayout) -> None:
        """Raise ``ValueError`` if the call uses a feature that the estimator lacks."""
        lacking = (spec.features | layout.traits) - self.features
        if spec.cov_type not in self.cov_types:
            lacking |= {"cov_type"}
        if lacking:
            feature = min(lacking)
            reason = self.reasons.get(feature, "is not supported")
            raise ValueError(f"{spec.describe(feature)} is not for {self.name}: it {reason}")
