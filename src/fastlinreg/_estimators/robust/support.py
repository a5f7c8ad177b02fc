"""The options that the robust losses work with, and the reason for each one that they refuse."""

from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Support

# The errors that allow the size of the noise to depend on X. Their bread is X' diag(psi') X.
SANDWICHES = {"hc0", "hc1", "cluster", "hac"}

_PENALTY = "would be weighed against a scale that changes at every step; leave one of them out"
_FEATURES = {
    *("loss", "intercept", "degree", "scale", "missing", "min_rows", "singular"),
    *("cov_type", "dependent rows", "full_cov"),
    *("stack", "targets", "weights for each target", "groups", "windows"),
}
_REASONS = {
    **dict.fromkeys(("ridge", "ridge list", "lasso", "each", "folds", "path"), _PENALTY),
    **dict.fromkeys(
        ("constrained", "constrained path", "bounds", "total"),
        "needs the active-set solver, which minimises only squares; leave one of them out",
    ),
    "absorb": (
        "removes means, which outliers spoil; add each key's indicators to X, for all levels but "
        "one, as C(key) does in a formula"
    ),
    "halflife": "would need a median of residuals that fade with age; use a window instead",
    "sparse": "would be copied into a dense matrix; pass X.toarray()",
}
_NO_LEVERAGE = "needs the leverages of a least-squares fit; use 'hc1'"
_NEGATIVE_BREAD = (
    "would need negative weights, since this loss is not convex; use loss='huber', or "
    "cov_type='classical' or 'ar1'"
)
_SUPPORT = {
    loss: Support(
        f"loss={loss!r}", _FEATURES, {"classical", "ar1", *more}, _REASONS | {"cov_type": reason}
    )
    for loss, more, reason in (
        ("huber", SANDWICHES, _NO_LEVERAGE),
        ("bisquare", set(), _NEGATIVE_BREAD),
    )
}


def check(spec: Spec, layout: RowLayout) -> None:
    """Raise ``ValueError``, with the reason, if the call has an option that its loss lacks."""
    _SUPPORT[spec.loss].check(spec, layout)
    if spec.solver == "descent":
        raise ValueError(
            f"solver='descent' is not for {spec.describe('loss')}: it does not find the rank of "
            "the design; leave solver out"
        )
