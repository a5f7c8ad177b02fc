"""The single ``FitWarning`` of a call.

Each public function ends with ``warn_about``. However many problems the call had, it issues at most
one warning, with a line for each kind of trouble. diagnosis.py and lost_errors.py word the lines
that ``Fit.summary`` repeats. This module chooses the *entries* to warn of, each of which is one
target of one problem, and adds the advice that depends on the options of the call.
"""

import math
import sys
import warnings
from decimal import ROUND_DOWN, Context
from types import FrameType
from typing import Any

import numpy as np

from .._core import empty_series
from .._core.data import Data
from .._core.descent import Steps
from .._core.status import FitWarning, Status
from .._core.terms import count_terms
from .._core.typing import Flags
from .._spec import Spec
from .diagnosis import diagnose, edge_choices, unresolved_residuals
from .figures import Figures
from .first_stage import first_stage_notes
from .lost_errors import explain_lost_errors
from .naming import counted

# A batch is large if it has this many fits, or this many numbers in their designs.
_LARGE_BATCH, _LARGE_DATA = 1000, 100_000
# A large rolling fit is searched for unresolved residuals at every so many entries. The number is
# a prime, so that the search meets every target.
_WINDOW_STRIDE, _MANY_WINDOWS = 61, 100_000


def warn_about(fit: Figures, **details: Any) -> None:
    """Issue the fit's warning, if it needs one. The keywords are those of ``warning_of``."""
    if text := warning_of(fit, **details):
        warn(text)


def warn(text: str) -> None:
    """Issue a ``FitWarning`` that points at the caller's line."""
    warnings.warn(text, FitWarning, stacklevel=_levels_to_caller())


def warning_of(
    fit: Figures, *, exempt: Flags | None = None, advice: str = "", steps: Steps | None = None
) -> str:
    """Return the text of the fit's warning, which is empty if there is nothing to say.

    ``exempt`` flags the entries whose status is expected and needs no warning, such as the first
    windows of a rolling fit. ``advice`` follows the diagnosis, if there is one. ``steps`` holds
    the options of ``gradient_descent``, which the fit does not keep.
    """
    status = fit._estimates.status
    lines = edge_choices(fit) if fit._spec.has_candidates else []
    lines += explain_lost_errors(fit, exempt) if fit._spec.has_dependent_rows else []
    lines += [] if fit._estimates.first_stage is None else first_stage_notes(fit)
    if _may_lack_residuals(fit):
        lines += unresolved_residuals(fit)
    # Compare counts first. Fresh arrays of flags would cost a rolling beta a tenth of its time.
    n_exempt = 0 if exempt is None else np.count_nonzero(status[exempt.ravel()])
    if np.count_nonzero(status) > n_exempt:
        troubled = status != Status.OK.value
        if exempt is not None:
            troubled &= ~exempt.ravel()
        if empty_series.ARE_EXPECTED.get():
            troubled &= fit._estimates.n_obs > 0
        if count := int(np.count_nonzero(troubled)):
            total = counted(len(status), "fit")
            heading = [f"{count:,} of {total} did not end OK; see Fit.status."] * bool(fit.shape)
            remedies = [advice, _advice_to_converge(fit, troubled, steps), _advice_on_rate(fit)]
            lines = [*heading, *diagnose(fit, troubled), *filter(None, remedies), *lines]
    return "\n".join(lines)


def _may_lack_residuals(fit: Figures) -> bool:
    """Test quickly whether ``unresolved_residuals`` may have anything to report."""
    norms = fit._estimates.resid_norm
    if len(norms) == 1:
        return math.isnan(norms[0])
    # A full pass would be a notable part of a rolling fit's time. Only very long windows lose
    # their residuals, and then so do their neighbours, which have nearly the same rows.
    is_sampled = fit._axes.layout == "rolling" and len(norms) > _MANY_WINDOWS and not fit._spec.path
    some = slice(None, None, _WINDOW_STRIDE if is_sampled else 1)
    lacking = np.isnan(norms[some])
    status = fit._estimates.status[some][lacking]
    return bool((status <= Status.RANK_DEFICIENT.value).any())


def _advice_to_converge(fit: Figures, troubled: Flags, steps: Steps | None) -> str:
    """Advise a descent that stopped short. Only options that are not yet in use are named."""
    estimates, spec = fit._estimates, fit._spec
    if estimates.n_iter is None or spec.loss != "squared":
        return ""
    n_steps = estimates.n_iter[troubled & (estimates.status == Status.NOT_CONVERGED)]
    if not len(n_steps):
        return ""
    if steps is None or n_steps.max() < steps.max_iter:
        return "The columns are too nearly dependent for a descent; use fit with solver='normal'."
    remedies = [f"Raise max_iter above {steps.max_iter:,}"]
    if spec.scale != "standard" and not spec.ridge:  # other units would change the penalty
        remedies.append("use scale='standard'")
    if steps.rates:
        remedies.append("use learning_rate='auto'")
    if not steps.conjugate:
        remedies.append("use method='conjugate'" + (" without a rate" if steps.rates else ""))
    return ", or ".join(remedies) + "."


def _advice_on_rate(fit: Figures) -> str:
    """Name a learning rate at which no run that diverged would."""
    safe_rate = fit._estimates.safe_rate
    if safe_rate == math.inf:
        return ""
    if not safe_rate > 0:
        return "The columns are too large for any rate: use scale='standard'."
    rate = float(Context(prec=2, rounding=ROUND_DOWN).create_decimal_from_float(safe_rate))
    advice = f"learning_rate={rate:g} would not diverge, nor would learning_rate='auto'."
    is_unscaled = fit._spec.scale is None and not fit._spec.ridge
    return advice + (" With scale='standard', far fewer steps may do." if is_unscaled else "")


def warn_of_few_rows(spec: Spec, data: Data) -> bool:
    """Warn before the work if the shapes alone make every fit of a large batch singular.

    The likely cause is axes in the wrong order, and the caller may want to interrupt a long call.
    Return whether a warning was issued.
    """
    n_params = count_terms(data.n_features, spec.degree) + spec.intercept
    count = data.n_problems * data.n_targets
    is_large = count >= _LARGE_BATCH or (
        count > 1 and count * data.n_rows * n_params >= _LARGE_DATA
    )
    if not (is_large and spec.min_rows <= data.n_rows < n_params):
        return False
    if spec.ridge or spec.is_constrained:
        return False
    warn(
        f"All {count:,} fits will be RANK_DEFICIENT: each has {counted(data.n_rows, 'row')}, so "
        f"there are fewer rows than the {n_params:,} parameters. X is read as (..., rows, "
        "features) and y as (..., rows, *targets); if that is not their order, move the axes or "
        "use fastlinreg.xarray. Otherwise add rows or drop columns."
    )
    return True


def _levels_to_caller() -> int:
    """Return the ``stacklevel`` at which ``warn`` finds the first frame outside this package."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fastlinreg":
        frame, level = frame.f_back, level + 1
    return level
