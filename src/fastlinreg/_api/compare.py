"""``compare``: the public function that checks its arguments and builds a regression table.

_result/comparison.py lays out the table.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.checks import is_number, quoted, read_count
from .._result.comparison import Comparison
from .._result.fit import Fit

_STARS = (0.1, 0.05, 0.01)
_MAX_DIGITS = 17  # all that a float64 has


def compare(
    fits: Mapping[Any, Fit] | Iterable[Fit],
    *,
    digits: int = 4,
    stars: Sequence[float] | bool = _STARS,
) -> Comparison:
    """Set single fits side by side, with each estimate above its standard error.

    Parameters are matched by name, and a fit that lacks one leaves its cell empty. Below them
    come ``n_obs``, ``r2``, ``adj_r2`` and the kind of errors, and where they apply the clusters,
    lags and penalty.

    Parameters
    ----------
    fits : dict of title to Fit, or list of Fit
        One problem each. Those in a list are titled ``(1)``, ``(2)``, ...
    digits : int
        The significant digits of estimates and errors. Whole numbers under 1e9 keep all theirs.
    stars : sequence of float, or bool
        An estimate gets a star for each of these levels that its ``pvalue`` is under.
        False gives no stars, and True the default.

    Returns
    -------
    Comparison
        It prints as text, and a notebook shows it as HTML. Its ``to_html()`` returns a fragment
        of HTML, and its ``to_latex()`` a ``tabular`` that needs no package. Names and titles are
        escaped in both.

    Raises
    ------
    TypeError
        If ``fits`` is not a dict or list of ``Fit``.
    ValueError
        If there are no fits, or one of them is a batch.

    See Also
    --------
    Fit.summary : One fit, with its tests and intervals.
    Fit.to_frame : The numbers of a batch.

    Notes
    -----
    A parameter that the data do not determine shows as ``aliased``, an undefined figure as
    ``n/a``, and the estimates of a descent that has not converged end in ``?``. If any fit is
    not ``OK``, a last row gives each status. Each absorbed key gets a row, which says "yes" for
    the fits that absorb it or have it as a category of their formula.

    Examples
    --------
    >>> import fastlinreg as flr
    >>> import numpy as np
    >>> X = np.array([[50, 30], [65, 5], [80, 42], [95, 12], [120, 25], [150, 8]])
    >>> y = [136, 181, 187, 232, 281, 344]
    >>> flr.compare([flr.fit(X[:, 0], y), flr.fit(X, y, cov_type="hc1")])
                     (1)          (2)
    ------------------------------------
    intercept      36.15**      53.88***
                  (10.68)      (4.418)
    x0             2.043***     1.973***
                 (0.1076)    (0.03680)
    x1                        -0.5508***
                             (0.09103)
    ------------------------------------
    n_obs              6            6
    r2             0.989        0.999
    adj_r2         0.986        0.998
    errors     classical          HC1
    <BLANKLINE>
    Standard errors in parentheses.
    * p < 0.1, ** p < 0.05, *** p < 0.01
    """
    titles, singles = _read_fits(fits)
    if (digits := read_count(digits, "digits")) > _MAX_DIGITS:
        raise ValueError(f"digits must be at most {_MAX_DIGITS}, got {digits}")
    return Comparison(titles, singles, digits, _read_stars(stars))


def _read_fits(fits: Any) -> tuple[list[str], list[Fit]]:
    """Return the titles and the fits, after checking that each fit is a single problem."""
    if isinstance(fits, Mapping):
        titled = [(str(title), fit) for title, fit in fits.items()]
    elif isinstance(fits, Iterable) and not isinstance(fits, Fit | str | bytes):
        titled = [(f"({at})", fit) for at, fit in enumerate(fits, 1)]
    else:
        raise TypeError(
            "fits must be a dict or list of single fits, as in compare([a, b]), "
            f"got {type(fits).__name__}"
        )
    if not titled:
        raise ValueError("fits must hold at least one Fit, got none")
    for title, fit in titled:
        if not isinstance(fit, Fit):
            raise TypeError(
                f"each of fits must be a Fit, but {quoted(title)} is {type(fit).__name__}"
            )
        if fit.shape:
            raise ValueError(
                f"each of fits must be a single problem, but {quoted(title)} is a batch of shape "
                f"{fit.shape}; pick one by index or with get(key), or use to_frame() for them all"
            )
    return [title for title, _ in titled], [fit for _, fit in titled]


def _read_stars(stars: Any) -> list[float]:
    """Return the significance levels in descending order, so that the first gives one star."""
    if isinstance(stars, bool | np.bool_):
        return list(_STARS) if stars else []
    if not (isinstance(stars, Sequence | np.ndarray) and all(map(is_number, stars))):
        raise TypeError(f"stars must be a list of levels, True or False, got {quoted(stars)}")
    levels = sorted(set(map(float, stars)), reverse=True)
    if len(levels) < len(stars) or not all(0 < level < 1 for level in levels):
        raise ValueError(f"stars must be distinct levels between 0 and 1, got {quoted(stars)}")
    return levels
