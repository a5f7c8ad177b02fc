"""One covariance for all the targets of a design: classical ones differ only by their sigma."""

from dataclasses import replace

import numpy as np

from .._core.data import Array
from .._core.status import Status
from .._estimates import Estimates, SharedCovariance
from .._layouts.rows import RowLayout


def with_one_target(layout: RowLayout) -> RowLayout:
    """The same designs, with a target that none of them fits."""
    data = layout.data
    y = np.broadcast_to(
        np.sin(np.arange(1.0, data.n_rows + 1) ** 2), (*data.batch_shape, data.n_rows)
    )
    return RowLayout(replace(data, y=Array(y, len(data.batch_shape)), target_shape=()))


def share(out: Estimates, designs: Estimates) -> bool:
    """Give the entries the covariances of their designs, unless some target lacks rows."""
    assert designs.root is not None
    assert designs.origin is not None
    assert designs.null_test is not None
    design = np.arange(len(designs.status)).repeat(len(out.status) // len(designs.status))
    if ((out.n_obs != designs.n_obs[design]) & (out.status <= Status.RANK_DEFICIENT)).any():
        return False
    with np.errstate(all="ignore"):
        root = designs.root / designs.sigma_of_classical()[:, None, None]
    out.shared, out.design = SharedCovariance(root, designs.origin, designs.null_test), design
    return True
