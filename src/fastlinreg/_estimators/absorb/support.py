"""The options that work with ``absorb``, and the reason for each one that does not.

An option works if it means the same for the demeaned rows as it would in a fit with a column for
every level.
"""

from ..seam import Support

_NEEDS_REFITS = "would need the effects estimated again without the rows that it leaves out"

SUPPORT = Support(
    "absorb",
    features={
        *("absorb", "intercept", "missing", "min_rows", "origins", "singular"),
        *("cov_type", "dependent rows", "full_cov"),
        *("ridge", "constrained", "lasso", "bounds", "total"),
        *("stack", "targets", "weights for each target", "groups"),
    },
    cov_types={"classical", "hc0", "hc1", "cluster", "hac"},
    reasons={
        "degree": "would raise the demeaned columns to powers; write the powers in a formula",
        "scale": "would measure the demeaned columns; scale the features first",
        "ridge list": f"{_NEEDS_REFITS}; pass one value",
        "folds": f"{_NEEDS_REFITS}; pass one penalty",
        "path": "would keep the effects of every candidate; fit each penalty by itself",
        "each": "cannot follow the problems through the demeaning; pass one penalty",
        "cov_type": "needs each row's leverage among the effects; use 'hc1' or 'cluster'",
        "sparse": "would be dense once demeaned; pass X.toarray()",
    },
)
