"""The route for many targets on one design, which does the design's share of the work once.

What remains for each target is its product with a *table* of columns that are made from the design.
That is one matrix product over all targets, which the kernels of ``_kernels/lanes/targets.pxi`` do
in *panels* of targets. There are two methods:

- If all targets have the same rows, the table is an orthonormal basis of the design. A target's
  products z with the basis give its parameters by one small linear map.
- If targets have *gaps* (missing values, or weights of their own), a lasso or constraints, the
  table holds the terms and their products. Each target then gets its own *summary* of means and
  cross-products, which is solved in a SIMD lane.

Both methods work in float64. A target whose error they cannot bound is fitted again by the general
route (``spans.py``). A ``Job`` holds the call's data and options in the kernels' form, and its
*tile* is the number of targets that the general route solves together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ... import _parallel
from ..._core.data import Operand
from ..._core.memory import zeros_on_lines
from ..._core.status import Status
from ..._core.typing import Flags, Floats, Ints
from ..._cov import shared
from ..._data.usable import rows_that_count
from ..._estimates import Estimates, NeedsOriginsError
from ..._kernels import build_of
from ..._kernels.model import Output
from ..._layouts import tasks
from ..._layouts.job import Job, Spans
from ..._layouts.layout import NONE, Problems
from ..._layouts.precision import MORE_PRECISION, needing
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from .spans import fit_spans

MAX_TABLE = 2**20  # the most numbers in a table; the general route takes longer designs
SAFE_AMPLIFICATION = 1e4  # rounding that grows by no more than this leaves ten digits
FEW_GAPS = 0.2  # below this share, it is quicker to sum over the gaps than over the rows
PANEL = 256  # the number of targets that the kernels multiply with a table at one time
MAX_SMALL = 8  # the most parameters for which the kernels have Newey-West errors
_SAMPLED_TARGETS, _SAMPLED_ROWS = 16, 1024  # enough to tell how common missing values are
_SHORT_SUM = 500  # beyond this many rows, the squared error of a sum grows with its length
# If a design amplifies rounding, z's weakest part must hold this share of a target's squares.
_LEAST_WEAK_SHARE = 1e-9
# A basis in double-double takes a good part of a call that has many terms, and few targets for each
# term. Such a call tries a basis in float64 first.
_LEAST_TERMS_FOR_FLOAT64, _MOST_TARGETS_PER_TERM = 8, 100
# If that basis fails more targets than this, a better basis is quicker than the general route.
_MOST_FAILED_TARGETS = 4

# A kernel fits a range of targets, and returns a byte for each that is 0 if its fit stands.
Kernel = Callable[[range], bytearray]


@dataclass(slots=True)
class Projection:
    """A design's orthonormal basis, as the kernel ``project_targets`` reads it.

    Let z be the products of a target with the basis. Then ``maps @ z`` holds, in this order, the
    parameters, the parameters about ``origin``, the roots of the penalties, and the *weakest part*
    of z, which is the one whose rounding disturbs a coefficient most.
    """

    table: Floats  # the basis
    roots: Floats  # of the rows' weights
    maps: Floats
    unit_errors: Floats  # the standard errors for a residual norm of 1
    origin: Floats
    # These are the same for every target, and mean what they do in ``Estimates``.
    aliased: Flags
    n_obs: int
    weight: float
    rank: int
    df_resid: float
    spans_constant: bool
    inflation: float
    status: int
    least_weak_share: float  # of a target's squares, that the weakest part must hold
    rounding_growth: float  # the basis is orthonormal to about so many roundings of float64


def fit_targets(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> Problems:
    """Fit all targets of these problems, or hand all on if neither method can take the call."""
    job = layout.job(spec)
    fits_in_table = job.terms.count and 0 < job.data.n_rows * (job.terms.count + 1) <= MAX_TABLE
    if not (fits_in_table and _has_kernel_for(job, out)):
        return problems
    total = len(problems) * job.data.n_rows * job.data.n_targets
    with _parallel.progress_bar(spec.progress, total, " rows") as advance:
        _fit_targets(job, problems, out, advance)
    return NONE


def _has_kernel_for(job: Job, out: Estimates) -> bool:
    """Return True if one of the two methods handles this combination of options."""
    spec = job.spec
    if spec.is_constrained:
        return spec.degree == 1 and spec.cov_type == "classical"
    if spec.tests_predictions or spec.has_each:
        return False
    if out.lags is not None:  # Newey-West errors, for a few terms and one number of lags
        return job.terms.count < MAX_SMALL and not (np.ptp(out.lags) or spec.full_cov)
    return spec.cov_type == "classical"


def _fit_targets(
    job: Job, problems: Problems, estimates: Estimates, advance: tasks.Advance
) -> None:
    """Fit the designs one after another. The threads share the targets of each."""
    single = job.with_spec(job.spec, tile=1)
    output = Output(estimates, single.model, estimates.ridge)
    n_targets = job.data.n_targets
    for problem in map(int, problems):
        entries = slice(problem * n_targets, (problem + 1) * n_targets)
        basis = None
        if has_gaps(job, problem) or job.spec.is_constrained:
            kernel = None if job.spec.has_dependent_rows else _summarized(single, output, problem)
            left = _fit_panels(single, kernel, advance)
        elif not job.spec.full_cov and (
            found := _project(single, output, problem, estimates, advance)
        ):
            basis, left = found
            if basis.status == Status.RANK_DEFICIENT:
                estimates.aliased[entries] = basis.aliased
                estimates.aliased[entries][left] = False
        else:
            left = np.arange(n_targets)
        if len(left):
            _fit_left_over(job, problem, left, estimates, advance)
        if basis and not job.data.batch_shape:
            _keep_covariance(job.spec, basis, estimates)


def _keep_covariance(spec: Spec, basis: Projection, estimates: Estimates) -> None:
    """Share the covariance of a regular design among its targets, which spares another fit.

    The products z have the covariance sigma**2 I, so their map to the parameters is a root.
    """
    if basis.status or not spec.intercept or spec.ridge or spec.cov_type != "classical":
        return
    if (
        spec.drop
        and (estimates.n_obs[estimates.status <= Status.RANK_DEFICIENT] != basis.n_obs).any()
    ):
        return
    slots = basis.maps.shape[1]
    shared.keep(estimates, basis.maps[slots : 2 * slots].T, basis.origin)


def _fit_left_over(
    job: Job, problem: int, targets: Ints, estimates: Estimates, advance: tasks.Advance
) -> None:
    """Fit these targets by the general route: singly if they are few, and else in whole tiles."""
    if len(targets) < job.data.n_targets // 4:
        job = job.with_spec(job.spec, tile=1)
    tiles = np.flatnonzero(np.bincount(targets // job.tile))
    output = Output(estimates, job.model, estimates.ridge)
    share = len(targets) / len(tiles)
    counted = advance if advance is _parallel.no_progress else lambda n: advance(int(n * share))
    fit_spans(job, job.spans(problem * job.n_tiles + tiles), output, counted)


def _fit_panels(job: Job, kernel: Kernel | None, advance: tasks.Advance) -> Ints:
    """Run all targets through a kernel, if there is one, and return those that it left."""
    n_targets, n_rows = job.data.n_targets, job.data.n_rows
    if kernel is None:
        return np.arange(n_targets)

    def fit_some(task: slice) -> bytearray:
        needs = kernel(range(n_targets)[task])
        advance(n_rows * needs.count(0))
        return needs

    work = n_rows * tasks.row_work(job.width) / 8
    n_tasks = max(round(n_targets * work / tasks.task_work(n_targets * work)), 1)
    unit = PANEL if n_targets >= 8 * PANEL else 16
    cut = _parallel.slices(n_targets, unit * -(-n_targets // (n_tasks * unit)))
    needs = bytearray().join(_parallel.run(fit_some, cut, job.spec.threads))
    return needing(needs, MORE_PRECISION)


def _sample(job: Job, operand: Operand, problem: int) -> Floats:
    """Return an even sample of y or of the weights, as (rows, targets)."""
    n_targets = job.data.n_targets
    targets = np.linspace(0, n_targets - 1, min(n_targets, _SAMPLED_TARGETS)).astype(np.int64)
    rows = slice(None, None, 1 + job.data.n_rows // _SAMPLED_ROWS)
    return np.asarray(operand.read(slice(problem, problem + 1), rows, targets)[0])


def has_gaps(job: Job, problem: int) -> bool:
    """Return True if targets have weights of their own, or if a sample shows missing values."""
    data = job.data
    if data.weights is not None and data.weights.n_columns > 1:
        return True
    return job.spec.drop and bool(np.isnan(_sample(job, data.y, problem)).any(axis=0).sum() > 1)


def differ_in_rows(job: Job) -> bool:
    """Return True if, going by a sample, few targets share their rows and weights with another."""
    data = job.data
    if data.n_targets < 2 or not has_gaps(job, 0):
        return False
    own = data.weights is not None and data.weights.n_columns > 1
    weights = _sample(job, data.weights, 0) if own and data.weights else 1.0
    weights = np.where(np.isnan(_sample(job, data.y, 0)), 0.0, weights)
    return len({target.tobytes() for target in weights.T}) > max(weights.shape[1] // 4, 1)


def _as_table(columns: Floats) -> Floats:
    """Lay out padded (columns, rows) as the kernels read them: [step of rows][column][row]."""
    step = build_of("float64").table_step
    return np.ascontiguousarray(columns.reshape(len(columns), -1, step).transpose(1, 0, 2))


def _padded(n_columns: int, n_rows: int) -> Floats:
    """Return zeros (columns, rows), with the rows padded to whole steps of a table."""
    return np.zeros((n_columns, n_rows + -n_rows % build_of("float64").table_step))


def _summarized(job: Job, output: Output, problem: int) -> Kernel | None:
    """Return a kernel that gives each target its own summary; None if the design does not allow it.

    The table holds the constant and the centred terms. With gaps it also holds their products, from
    which each target sums its own Gram matrix. If gaps are few, the kernel instead subtracts a
    target's missing rows from the Gram matrix of all rows.
    """
    data, n, one = job.data, job.terms.count, slice(problem, problem + 1)
    complete = not has_gaps(job, problem)
    n_columns = n + 1 if complete else (n + 1) * (n + 2) // 2
    if job.spec.degree > 1 or job.ranges or data.n_rows * n_columns > MAX_TABLE:
        return None
    X = data.X.read(one)[0]
    weights = _padded(1, data.n_rows)[0]
    is_common = data.weights is not None and data.weights.n_columns == 1
    weights[: len(X)] = data.weights.read(one)[0, :, 0] if is_common and data.weights else 1
    counts = rows_that_count(drop=job.spec.drop, weights=weights[: len(X), None], X=X)
    weights[np.flatnonzero(~counts)] = 0
    present = np.flatnonzero(weights)
    columns = _padded(n_columns, len(X))
    with np.errstate(all="ignore"):
        origin = np.einsum("i,ij", weights[present], X[present]) / weights.sum()
        columns[0] = 1
        columns[1 : n + 1, present] = (X[present] - origin).T
        for i in range(0 if complete else n):
            start = n + 1 + i * (i + 1) // 2
            np.multiply(columns[1 : i + 2], columns[i + 1], out=columns[start : start + i + 1])
    if not (np.isfinite(columns).all() and np.isfinite(origin).all()):
        return None
    products = design = None
    own_weights = data.weights is not None and not is_common
    if complete:
        with np.errstate(all="ignore"):
            weights = np.sqrt(weights)
            columns *= weights
            sums = np.einsum("im,jm->ij", columns, columns)  # BLAS's threads would spin on
        design = len(present), np.append(sums[0], sums[1:, 1:][np.tril_indices(n)])
    elif not own_weights and np.isnan(_sample(job, data.y, problem)).mean() < FEW_GAPS:
        products, columns = _by_rows(columns[:, : len(X)], weights[: len(X)]), columns[: n + 1]
    table, kernel = _as_table(columns), build_of("float64").fit_target_summaries
    return lambda targets: kernel(
        job.rows, job.model, output, problem, targets, table, weights, origin, products, design
    )


def _by_rows(columns: Floats, weights: Floats) -> Floats:
    """Return the weighted columns as rows of whole vectors, above one row of their sums."""
    count = len(columns)
    rows = zeros_on_lines((len(weights) + 1, count + -count % build_of("float64").n_lanes))
    with np.errstate(all="ignore"):
        np.multiply(columns.T, weights[:, None], out=rows[:-1, :count])
        rows[-1, :count] = [(column * weights).sum() for column in columns]  # sums in pairs
    return rows


def may_use_float64(spec: Spec) -> bool:
    """Return True if a well-conditioned design's basis does not need double-double."""
    return spec.intercept and spec.degree == 1 and not spec.ridge


def _project(
    job: Job, output: Output, problem: int, estimates: Estimates, advance: tasks.Advance
) -> tuple[Projection, Ints] | None:
    """Project the targets on a basis of their design. Return the basis, and the targets left over.

    A basis in float64 is several times as quick, but cannot resolve the residuals of close fits.
    """
    spec, n_targets = job.spec, job.data.n_targets
    has_many_terms = job.terms.count >= _LEAST_TERMS_FOR_FLOAT64
    has_few_targets = n_targets < _MOST_TARGETS_PER_TERM * job.terms.count
    project = partial(build_of("float64").project_targets, job.rows, job.model, output, problem)
    tries_float64 = has_many_terms and has_few_targets and may_use_float64(spec)
    if tries_float64 and (basis := _orthonormalise(job, problem, estimates, "float64")):
        left = _fit_panels(job, lambda some: project(some, basis), _parallel.no_progress)
        if len(left) <= _MOST_FAILED_TARGETS:
            advance(job.data.n_rows * (n_targets - len(left)))
            return basis, left
    if exact := _orthonormalise(job, problem, estimates, "double_double"):
        return exact, _fit_panels(job, lambda some: project(some, exact), advance)
    return None


def _orthonormalise(
    job: Job, problem: int, estimates: Estimates, precision: Literal["float64", "double_double"]
) -> Projection | None:
    """Return the orthonormal basis of one design, or None if this precision cannot give it."""
    data, spec, slots = job.data, job.spec, job.terms.count + 1
    design = Job(shared.with_one_target(data), spec)
    columns, maps = _padded(slots + 1, data.n_rows), np.empty((3, slots, slots))
    origin, aliased = np.empty(data.n_features), np.empty(slots, np.bool_)
    span = Spans(range(problem, problem + 1))
    found = build_of(precision).orthonormalise(
        design.rows,
        design.model,
        span,
        spec.largest_ridge,
        columns,
        maps,
        origin,
        aliased.view("u1"),
    )
    if found is None or not np.isfinite(maps).all():
        return None
    n_obs, rank, hat_trace, inflation, singular, is_far, spans_constant = found
    if is_far and estimates.local is None:
        raise NeedsOriginsError
    with np.errstate(over="ignore"):
        weight = float(np.square(columns[-1]).sum())
    if spans_constant:  # the constant's free column then finds each target's mean
        columns[0] = columns[-1] / np.sqrt(weight)
    first = 1 - spec.intercept
    has_errors = n_obs > rank and not spec.ridge
    lengths = np.hypot.reduce(maps[0], axis=1)
    errors = lengths / np.sqrt(n_obs - rank) if has_errors else np.full(slots, np.nan)
    errors[aliased] = np.nan
    growth = max(n_obs / _SHORT_SUM, 1)  # of the squared error of a long sum
    weakest, share = np.zeros(slots), 0.0
    if spec.degree > 1 or singular or inflation * growth > SAFE_AMPLIFICATION**2:
        weakest, amplification = _weakest(job, problem, columns[-1], maps[0, 1:], lengths[1:])
        # A coefficient that could lose ten digits of y's spread must keep ten of its own.
        share = (
            _LEAST_WEAK_SHARE * growth
            if amplification > SAFE_AMPLIFICATION / np.sqrt(growth)
            else 0.0
        )
    return Projection(
        _as_table(columns[:-1]),
        columns[-1],
        np.vstack([maps[0, first:], maps[1], maps[2, 1:], weakest]),
        errors[first:],
        origin,
        aliased[1:],
        n_obs,
        weight,
        rank,
        max(n_obs - hat_trace, 0),
        spans_constant,
        np.inf if singular else inflation,
        Status.RANK_DEFICIENT if singular else Status.OK,
        share,
        1 + inflation if precision == "float64" else 1,
    )


def _weakest(
    job: Job, problem: int, roots: Floats, maps: Floats, lengths: Floats
) -> tuple[Floats, float]:
    """Find the standardised coefficient that errors in z disturb most.

    The result is its direction in z, and the factor by which it amplifies those errors.
    """
    present = np.flatnonzero(roots)
    with np.errstate(all="ignore"):
        terms = job.terms.expand(job.data.X.read(slice(problem, problem + 1), present)[0])
        if job.spec.intercept:
            terms -= np.average(terms, axis=0, weights=(roots[present] / roots.max()) ** 2)
        gains = np.nan_to_num(lengths * np.hypot.reduce(terms * roots[present, None], axis=0))
    worst = gains.argmax()
    return maps[worst] / (lengths[worst] or 1), gains[worst]
