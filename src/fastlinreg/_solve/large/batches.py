"""Many problems of moderate size at once, on the fast rung and with the common options.

One problem alone costs about a millisecond of Python. Here NumPy does that work for a whole
batch. Each function returns the problems that it solved; the rest are solved one by one.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from ..._core.data import ALL, EPS, Data
from ..._core.estimates import Estimates
from ..._core.options import Options
from ..._core.status import Status
from ..._core.typing import AnyArray, Flags, Floats
from ..._reduce.dense import Rows, view
from ..._reduce.matrix import kernels
from .equations import RSS_SHARE, TOLERANCE
from .probes import N_PROBES, random_probes, returned_within
from .tall import candidates
from .wide import DualSystems

MAX_VALUES = 2**19  # in a problem, and in a batch of wide ones
MAX_TARGETS = 32


def suits_batches(data: Data, options: Options, estimates: Estimates) -> bool:
    return (
        len(estimates.status) > data.n_targets
        and data.n_targets <= MAX_TARGETS
        and data.n_features > 0
        and options.degree == 1
        and estimates.local is None
        and (data.weights is None or data.weights.n_columns == 1)
        and not (options.scale and any(candidates(options)))
    )


def _noise(data: Data, uncentred: Floats) -> Floats:
    return 16 * data.n_features * data.X.rounding**2 * uncentred


def _in_range(squares: Floats) -> Flags:
    return np.asarray(((squares > 1e-60) & (squares < 1e60)).all(axis=1))


def _store(estimates: Estimates, problems: AnyArray, solved: Flags, **fields: AnyArray) -> None:
    """Each field is (problems, targets or 1, ...)."""
    n_targets = fields["params"].shape[1]
    entries = problems[solved, None] * n_targets + np.arange(n_targets)
    for name, values in fields.items():
        getattr(estimates, name)[entries] = values[solved]


def fit_tall_batch(
    data: Data, options: Options, batch: Sequence[Rows], first: int, estimates: Estimates
) -> Flags:
    """Problems numbered from ``first``, with one ridge and classical errors."""
    n, t, c, (ridge,) = data.n_features, data.n_targets, int(options.intercept), candidates(options)
    solved = np.array([n + c < len(rows) <= MAX_VALUES // n for rows in batch])
    lanes = kernels().n_lanes
    start = -(-n // lanes) * lanes  # where the kernel puts the constant, and then the targets
    side = start + -(-(1 + t) // lanes) * lanes
    sums, origin = np.zeros((len(batch), side, side)), np.zeros((len(batch), n + t))
    n_obs, ones = np.zeros(len(batch), np.int64), np.ones(n)
    for b in np.flatnonzero(solved).tolist():
        problem, pick = batch[b].problem, batch[b].pick(ALL)
        x, y = view(data.X, problem, pick, ALL), view(data.y, problem, pick, ALL)
        extra = np.ones((len(x), 1 + t))
        if c:
            sample = slice(0, None, len(x) // 16 + 1)
            origin[b, :n], origin[b, n:] = x[sample].sum(axis=0), y[sample].sum(axis=0)
            origin[b] /= len(x[sample])
        extra[:, 1:] = y - origin[b, n:]
        if data.weights is not None:
            extra *= np.sqrt(view(data.weights, problem, pick, ALL))
        roots = extra[:, 0].copy()
        n_obs[b] = np.count_nonzero(roots)
        kernels().add_gram(x, ones, origin[b, :n], roots, extra, sums[b], 0, 1)

    of_y = slice(start + 1, start + 1 + t)
    weight, diagonal = sums[:, start, start, None], sums.diagonal(axis1=1, axis2=2)
    x_sums, y_sums = c * sums[:, start, :n], c * sums[:, of_y, start]
    x_mean, y_mean = x_sums / weight, y_sums / weight
    squares, y_squares = diagonal[:, :n] + ridge, diagonal[:, of_y]
    scale = squares**-0.5
    root = sums[:, :n, :n] - x_sums[:, :, None] * x_mean[:, None]
    np.einsum("bii->bi", root)[...] += ridge
    centred = root.diagonal(axis1=1, axis2=2).copy()
    solved &= _in_range(squares) & _in_range(y_squares) & _in_range(weight)
    for b in np.flatnonzero(solved).tolist():
        upper, failed = lapack.dpotrf(root[b].T, overwrite_a=True)
        root[b] = lapack.dtrtri(upper, overwrite_c=True)[0].T if not failed else np.nan

    variances = np.einsum("bij,bij->bj", root, root)
    cross = sums[:, of_y, :n] - y_sums[:, :, None] * x_mean[:, None]
    explained = cross @ root.swapaxes(1, 2)
    coef = explained @ root
    tss = y_squares - y_sums * y_mean
    rss = tss - np.square(explained).sum(axis=2) - ridge * np.square(coef).sum(axis=2)
    x_mean, y_mean = x_mean + origin[:, :n], y_mean + origin[:, n:]
    noise = _noise(data, centred + weight * x_mean**2)
    solved &= (variances * squares).sum(axis=1) * EPS <= TOLERANCE
    solved &= (variances * noise).sum(axis=1) < 0.25
    solved &= (rss > RSS_SHARE * (y_squares + np.square(coef / scale[:, None]).sum(axis=2))).all(1)
    solved &= (tss > 0.1 * y_squares).all(axis=1) & (n_obs > n + c) & (n_obs >= options.min_rows)

    inflation = (variances * centred).sum(axis=1, keepdims=True)
    if c:
        coef = np.concatenate([y_mean[:, :, None] - coef @ x_mean[:, :, None], coef], axis=2)
        at_zero = 1 / weight + np.square(root @ x_mean[:, :, None]).sum(axis=1)
        variances = np.hstack([at_zero, variances])
    sigma = np.sqrt(rss / (n_obs[:, None] - n - c)) * (np.nan if ridge else 1)
    _store(
        estimates,
        first + np.arange(len(batch)),
        solved,
        params=coef,
        stderr=sigma[:, :, None] * np.sqrt(variances)[:, None],
        resid_norm=np.sqrt(rss),
        unexplained=np.minimum(rss / tss, 1),
        inflation=inflation,
        n_obs=n_obs[:, None],
        rank=np.full((len(batch), 1), n + c),
    )
    return solved


def fit_wide_batch(data: Data, options: Options, problems: slice, estimates: Estimates) -> Flags:
    """Problems of a stack with fewer rows than features."""
    m, t, c, ridges = data.n_rows, data.n_targets, int(options.intercept), candidates(options)
    x, y = data.X.read(problems), data.y.read(problems)
    weights = np.ones((len(x), m, 1)) if data.weights is None else data.weights.read(problems)
    weight, roots = weights.sum(axis=1, keepdims=True), np.sqrt(weights)
    shares = c * (weights / weight).swapaxes(1, 2)
    x_origin, y_origin = shares @ x, shares @ y
    x -= x_origin
    y = (y - y_origin) * roots
    if data.weights is not None:
        x *= roots
    squares = np.einsum("bij,bij->bj", x, x)
    noise = _noise(data, squares + (weight * x_origin**2)[:, 0])
    spread = np.sqrt(squares)
    n_probes = N_PROBES * (0 in ridges)
    probes = random_probes(data.n_features)[:n_probes] / spread[:, None]
    solved: Flags = (
        _in_range(squares) & (squares > 4 * noise).all(axis=1) & (weights > 0).all(axis=(1, 2))
    )

    outer = x @ x.swapaxes(1, 2)
    outer[~solved] = np.eye(m)
    systems = DualSystems(
        outer,
        np.where(solved[:, None, None], c * roots / np.sqrt(weight), 0),
        np.tile(np.array(ridges, np.float64), (len(x), 1)),
        spread.max(axis=1),
        noise.max(axis=1),
    )
    dual = systems.solve(np.concatenate([y, x @ probes.swapaxes(1, 2)], axis=2), n_probes)
    found = dual.weights.swapaxes(1, 2) @ x
    coef, rss, tss = found[:, :t], dual.rss[:, :t], dual.tss[:, :t]
    # A constant target has no spread, but its computed mean may leave it some.
    solved &= dual.safe & _in_range(tss) & (tss > 1e-20 * (weight * y_origin**2)[:, 0]).all(axis=1)
    solved &= m >= options.min_rows

    if c:
        offsets = shares / roots.swapaxes(1, 2)  # what the origins' rounding left of the means
        intercept = y_origin + offsets @ y - (x_origin + offsets @ x) @ coef.swapaxes(1, 2)
        coef = np.concatenate([intercept.swapaxes(1, 2), coef], axis=2)
    ridge = np.array(ridges)[dual.choice[:, :t]]
    choice = {"ridge": ridge, "loo_norm": np.sqrt(dual.score[:, :t])}
    missed = np.abs(found[:, t:] - probes).max(axis=1, initial=0) * spread
    left_open = missed > returned_within(data.X.rounding)
    _store(
        estimates,
        np.arange(problems.start, problems.stop),
        solved,
        params=coef,
        stderr=np.full((len(x), 1, 1), np.nan),
        resid_norm=np.sqrt(rss),
        unexplained=np.minimum(rss / tss, 1),
        inflation=np.full_like(rss, np.inf),
        n_obs=np.full(rss.shape, m),
        rank=np.full(rss.shape, m),
        status=np.where(ridge == 0, Status.RANK_DEFICIENT, Status.OK),
        aliased=left_open[:, None] & (ridge == 0)[:, :, None],
        **(choice if isinstance(options.ridge, tuple) else {}),
    )
    return solved
