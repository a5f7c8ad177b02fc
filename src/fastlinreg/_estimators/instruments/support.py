"""The options that work with instruments, and the reason for each one that does not."""

from ..._layouts.rows import RowLayout
from ..._spec import Spec
from ..seam import Support

_BIASED = "would bias the estimates that the instruments are there to correct; leave it out"

_SUPPORT = Support(
    "instruments",
    features={
        *("absorb", "intercept", "missing", "min_rows", "origins", "singular"),
        *("cov_type", "dependent rows", "full_cov"),
        *("stack", "targets", "groups"),
    },
    cov_types={"classical", "hc0", "hc1", "cluster", "hac"},
    reasons={
        **dict.fromkeys(["ridge", "ridge list", "lasso", "constrained", "bounds"], _BIASED),
        **dict.fromkeys(["total", "constrained path", "folds", "path", "each"], _BIASED),
        "degree": (
            "would make powers of the endogenous columns, which need instruments of their own; "
            "write the powers of both in a formula"
        ),
        "scale": "sets the units of a penalty, which instruments do not take; leave it out",
        "loss": "would weigh the rows by their residuals, which two stages do not allow for",
        "cov_type": "holds only for ordinary least squares; use 'hc1', 'cluster' or 'hac'",
    },
)


def check_support(spec: Spec, layout: RowLayout) -> None:
    """Raise ``ValueError`` if the call asks for something that instruments cannot have."""
    if layout.n_targets != 1:
        raise ValueError(
            f"instruments take one target, but y has {layout.n_targets:,}: targets may differ in "
            "their rows, and so in their first stage; fit each target by itself"
        )
    if spec.solver == "descent":
        raise ValueError(
            "solver='descent' is not for instruments: it gives no standard errors, without which "
            "the first stage cannot be judged; leave it out"
        )
    _SUPPORT.check(spec, layout)
