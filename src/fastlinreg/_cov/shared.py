"""One classical covariance for all the targets of a design.

The classical covariance is sigma**2 (X'WX)^-1, and only sigma depends on the target. So the plan
fits many targets without a covariance, and fits each design once more with a made-up target. That
second fit gives (X'WX)^-1, which all the targets of the design then share.
"""

from dataclasses import replace

import numpy as np

from .._core.data import Array, Data
from .._core.status import Status
from .._core.typing import Floats
from .._estimates import Estimates, SharedCovariance

_CYCLE = 4099  # rows after which the made-up target repeats; a prime, so that no season shares it


def with_one_target(data: Data) -> Data:
    """Return the same designs with one irregular target, so that no fit has a sigma of 0."""
    cycle = np.sin(np.arange(1.0, min(data.n_rows, _CYCLE) + 1) ** 2)
    y = np.broadcast_to(np.resize(cycle, data.n_rows), (*data.batch_shape, data.n_rows))
    return replace(data, y=Array(y, len(data.batch_shape)), target_shape=())


def keep(estimates: Estimates, root: Floats, origin: Floats) -> None:
    """Give all entries the covariance of their one regular design, which a solver has at hand.

    That spares the second fit. ``root`` is for a sigma of 1, in the local basis about ``origin``.
    """
    if not np.any(estimates.noise):  # else some targets may be fitted again without a feature
        null_test = np.zeros((1, 2, root.shape[1]))
        estimates.shared = SharedCovariance(
            np.ascontiguousarray(root[None]), origin[None], null_test
        )
        estimates.design = np.zeros(len(estimates.status), np.int64)


def of_designs(designs: Estimates) -> SharedCovariance:
    """Return the covariances for a sigma of 1, from a fit of ``with_one_target``."""
    assert designs.root is not None
    assert designs.origin is not None
    assert designs.null_test is not None
    with np.errstate(all="ignore"):
        root = designs.root / designs.sigma_of_classical()[:, None, None]
    return SharedCovariance(root, designs.origin, designs.null_test)


def share(out: Estimates, designs: Estimates) -> bool:
    """Give each entry of ``out`` the covariance of its design, from the fit ``designs``.

    Returns False, and changes nothing, if some target used other rows or columns than its design
    did. The columns differ where only some targets show an effect of a faint feature.
    """
    design = np.arange(len(designs.status)).repeat(len(out.status) // len(designs.status))
    differs = (out.n_obs != designs.n_obs[design]) | (out.rank != designs.rank[design])
    if (differs & (out.status <= Status.RANK_DEFICIENT)).any():
        return False
    out.shared, out.design = of_designs(designs), design
    return True
