"""Small wide problems, alone or in a stack, in float64 and with the common options.

Each would cost ``wide`` a millisecond of Python. Here NumPy does less, for a batch at once.
"""

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.data import EXACT_INTEGERS, Data
from ..._core.status import Status
from ..._core.typing import Flags, Floats, Ints
from ..._estimates import Estimates
from ..._layouts.job import unit_numbers
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .dual import DualSystems
from .probes import N_PROBES, random_probes, returned_within

_BATCH_VALUES = 2**17
_SERIAL_PRODUCT = 2**17  # BLAS starts no threads for so few multiplications, so ours may


def fit_rows(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """The route for a stack with fewer rows than features. Returns what float64 cannot solve."""
    data, m, n = layout.data, layout.data.n_rows, layout.data.n_features
    if not 0 < m < n:
        return problems
    numbers = unit_numbers(problems)

    def fit(part: slice) -> Flags:
        with np.errstate(all="ignore"):  # the guards look for overflow and NaN
            solved = _fit_batch(data, spec, numbers[part], out)
        advance(m * int(solved.sum()))
        return solved

    batches = _parallel.slices(len(numbers), max(_BATCH_VALUES // ((m + 8) * n), 1))
    small = m * n * max(m, data.n_targets + N_PROBES) <= _SERIAL_PRODUCT
    with _parallel.progress_bar(spec.progress, m * len(numbers), " rows") as advance:
        solved = _parallel.run(fit, batches, spec.threads if small else 1)
    return numbers[~np.concatenate(solved)]


def _in_range(squares: Floats) -> Flags:
    return np.asarray(((squares > 1e-60) & (squares < 1e60)).all(axis=1))


def _fit_batch(data: Data, spec: Spec, problems: Ints, estimates: Estimates) -> Flags:
    m, t, c, ridges = data.n_rows, data.n_targets, int(spec.intercept), spec.ridges
    x, y = data.X.read(problems), data.y.read(problems)
    weights = np.ones((len(x), m, 1)) if data.weights is None else data.weights.read(problems)
    weight, roots = weights.sum(axis=1, keepdims=True), np.sqrt(weights)
    shares = (weights / weight).swapaxes(1, 2)
    x_mean, y_mean = shares @ x, shares @ y
    centred_tss = (weights * (y - y_mean) ** 2).sum(axis=1)
    x_origin, y_origin = c * x_mean, c * y_mean
    if c:
        x -= x_origin
    y = (y - y_origin) * roots
    if data.weights is not None:
        x *= roots
    squares = np.einsum("bij,bij->bj", x, x)
    uncentred = squares + (weight * x_origin**2)[:, 0]
    noise = rank.constant_share(data.X.rounding) * uncentred + squares / rank.MAX_CONDITION**2
    spread = np.sqrt(squares)
    n_probes = N_PROBES * (0 in ridges)
    probes = random_probes(data.n_features)[:n_probes] / spread[:, None]
    solved: Flags = (
        _in_range(squares) & (squares > 4 * noise).all(axis=1) & (weights > 0).all(axis=(1, 2))
    )

    # Data far from zero need the local basis, and large integers their last bits.
    solved &= (uncentred < rank.FAR_FROM_ZERO**2 * squares).all(axis=1)
    solved &= ((weight * y_mean**2)[:, 0] < rank.FAR_FROM_ZERO**2 * centred_tss).all(axis=1)
    if data.X.has_long_integers or data.y.has_long_integers:
        solved &= (np.abs(np.dstack([x_mean, y_mean])) < EXACT_INTEGERS / 16).all(axis=(1, 2))
    if not data.X.exact_below:  # counts of time are rounded at any size
        solved &= (uncentred < 1e6 * squares).all(axis=1)

    outer = x @ x.swapaxes(1, 2)
    outer[~solved] = np.eye(m)
    systems = DualSystems(
        outer,
        np.where(solved[:, None, None], c * roots / np.sqrt(weight), 0),
        spread.max(axis=1),
        noise.max(axis=1),
        len(ridges),
    )
    scored = spec.leaves_one_out
    candidates = np.tile(np.array(ridges, np.float64), (len(x), 1))
    sides = np.concatenate([y, x @ probes.swapaxes(1, 2)], axis=2)
    dual = systems.solve(sides, candidates, n_probes, scored)
    found = dual.weights.swapaxes(1, 2) @ x
    coef, rss, tss = found[:, :t], dual.rss[:, :t], dual.tss[:, :t]
    solved &= dual.safe & _in_range(tss) & (m >= spec.min_rows)

    if c:
        offsets = shares / roots.swapaxes(1, 2)  # what the origins' rounding left of the means
        intercept = y_origin + offsets @ y - (x_origin + offsets @ x) @ coef.swapaxes(1, 2)
        coef = np.concatenate([intercept.swapaxes(1, 2), coef], axis=2)
    ridge = np.array(ridges)[dual.choice[:, :t]]
    missed = np.abs(found[:, t:] - probes).max(axis=1, initial=0) * spread
    left_open = missed > returned_within(data.X.rounding)
    fields = {  # each is (problems, targets or 1, ...)
        "params": coef,
        "stderr": np.full((len(x), 1, 1), np.nan),
        "resid_norm": np.sqrt(rss),
        "unexplained": np.minimum(rss / tss, 1),
        "inflation": np.full_like(rss, np.inf),
        "n_obs": np.full(rss.shape, m),
        "rank": np.full(rss.shape, m),
        "status": np.where(ridge == 0, Status.RANK_DEFICIENT, Status.OK),
        "aliased": left_open[:, None] & (ridge == 0)[:, :, None],
    }
    if not c:
        spans = systems.spans_constant(np.where(solved[:, None, None], roots, 1), 0 in ridges)[
            :, None
        ]
        fields["spans_constant"] = spans
        fields["unexplained"] = np.where(spans, rss / centred_tss, fields["unexplained"])
    if spec.ridge:
        fields["df_resid"] = dual.df_resid[:, :t]
    if scored:
        fields |= {"ridge": ridge, "loo_norm": np.sqrt(dual.score[:, :t])}
    entries = problems[solved, None] * t + np.arange(t)
    for name, values in fields.items():
        getattr(estimates, name)[entries] = values[solved]
    return solved
