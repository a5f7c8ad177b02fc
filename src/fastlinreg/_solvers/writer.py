"""The one place where solvers written in Python store their results in ``Estimates``.

``Estimates`` holds flat arrays with one *entry* for each problem and target. Many of its arrays are
optional, and exist only if the call needs them. A solver converts its figures to the caller's
units and passes them all to ``write_results``, which applies the rules that every solver shares.
The compiled solvers do the same in ``_kernels/lanes/answer.pxi``.
"""

import numpy as np
from numpy.typing import ArrayLike

from .._core.status import Status
from .._core.typing import AnyArray
from .._estimates import Estimates


def write_results(
    out: Estimates,
    entries: AnyArray | slice | int,
    *,
    sums_of_squares: tuple[ArrayLike, ArrayLike] | None = None,
    deficient: ArrayLike | None = None,
    **figures: ArrayLike | None,
) -> None:
    """Store figures for some entries, and leave the other fields as they are.

    ``figures`` are named after the fields of ``Estimates``, and broadcast over the entries. A
    figure is skipped if it is None, or if ``out`` has no array for it.

    ``sums_of_squares`` holds the residual and the total sum of squares, in any common unit. Their
    ratio is stored as ``unexplained``, which is NaN for a target that does not vary.

    ``deficient`` tells which entries have more than one solution. It sets the status, unless
    ``figures`` has one. The other entries get no aliased terms and a null test of zeros.
    """
    if sums_of_squares is not None:
        rss, tss = sums_of_squares
        figures["unexplained"] = np.divide(rss, np.where(np.greater(tss, 0), tss, np.nan))
    if deficient is not None:
        deficient = np.asarray(deficient)
        if figures.get("status") is None:
            figures["status"] = np.where(deficient, Status.RANK_DEFICIENT, Status.OK)
        if (aliased := figures.get("aliased")) is not None:
            figures["aliased"] = deficient[..., None] & np.asarray(aliased)
        if (null_test := figures.get("null_test")) is not None:
            figures["null_test"] = deficient[..., None, None] * np.asarray(null_test)
    for name, values in figures.items():
        if values is not None and isinstance(array := getattr(out, name), np.ndarray):
            array[entries] = values
