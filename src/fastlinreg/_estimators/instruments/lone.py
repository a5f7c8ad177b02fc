"""Both stages of a single, well-conditioned problem, in two passes over its rows.

The package's docstring defines the symbols. stages.py reads the rows seven times, because it builds
the columns D^ and y - V b. Here neither column is built:

1. One classical fit regresses D and y on [X Z]. That is the *reduced form*.
2. D^ and the fitted values of y both lie in the span of [X Z], so an orthonormal basis of that span
   gives each of them a few coordinates. The second stage is least squares on those coordinates.
3. One pass sums the scores of V and of e, for the errors of both stages (_cov/scores.py).

All of this is in float64. Any problem that is singular, nearly perfect or ill conditioned is left
to stages.py, which has the rules for such cases.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..._core import rank
from ..._core.data import EPS
from ..._core.status import Status
from ..._core.terms import terms_of
from ..._core.typing import Floats
from ..._cov.dependent import join_ways
from ..._cov.score_pass import numbered_keys
from ..._cov.scores import Scores, about_one_origin, bread_of, can_score, residuals_of
from ..._data.columns import as_targets, join_columns
from ..._estimates import Estimates
from ..._layouts.periods import keyed_rows
from ..._layouts.rows import RowLayout
from ..._linalg.blas_threads import one_blas_thread
from ..._solvers.writer import write_results
from .first_stage import wald_f
from .problems import Problems
from .refinement import is_hard

_MOST_COLUMNS = 128  # with more, the solvers multiply the scores sooner than the pass does
# The stages' variance inflation factors, multiplied together, bound how much the coefficients
# magnify a rounding error. Under this limit they keep ten digits.
_MAX_INFLATION = 1e6
_LEAST_UNEXPLAINED = 1e-6  # RSS / TSS; with more, the residuals lose under three digits
# The rounding of [X D^] must stay under this share of what would make the rank rule drop a column.
_RANK_MARGIN = 1e-2


class _SecondStage(NamedTuple):
    """The regression of y on [X D^], in the local basis of the reduced form."""

    origin: Floats  # of [X D]
    local: Floats  # (slots,)
    unit_root: Floats  # (parameters, slots): the root of the covariance, for a sigma of 1
    basis: Floats  # orthonormal columns that span [X D^], in the coordinates of [X Z]
    squares: Floats  # of each column of [X D^], about its mean if there is an intercept

    @property
    def unit_variances(self) -> Floats:
        """The variance of each slope, for a sigma of 1."""
        return np.asarray(np.square(self.unit_root[:, 1:]).sum(axis=0))


def solve_lone(problems: Problems) -> Estimates | None:
    """Return the estimates, or None if the call has several problems or needs more care."""
    spec, data = problems.spec, problems.data
    is_lone = problems.groups is None and not data.batch_shape and spec.cov_type != "hac"
    if not (is_lone and data.n_features <= _MOST_COLUMNS and data.X.exact_below):
        return None
    order, clusters = None, []
    if problems.dependence:
        ((_, rows),) = keyed_rows(RowLayout(data), problems.dependence, spec.threads, scatter=False)
        order, clusters = rows.rows, rows.clusters
    targets = as_targets(join_columns([problems.D, data.y]))
    regression = problems.regression(problems.first.X, targets)
    if (keys := numbered_keys(clusters, regression, spec.threads)) is None:
        return None
    reduced = about_one_origin(problems.solve(regression.X, regression.y, full_cov=True))
    # Without an intercept, R squared depends on whether the columns span the constant.
    spans_constant = reduced.spans_constant is not None and reduced.spans_constant.any()
    if spans_constant or (reduced.status != Status.OK).any() or not can_score(reduced):
        return None

    with one_blas_thread(), suppress(np.linalg.LinAlgError):
        second = _second_stage(problems, reduced)
        if not _is_well_conditioned(problems, reduced, second):
            return None
        residuals = residuals_of(reduced)
        # With a for the coefficients of [1 X], the structural residual is e = y - [1 X] a - D b.
        # The pass is given e in place of the reduced form's residual of y.
        n_slots = problems.X.n_columns + 1  # of the constant and X
        local = residuals.local.copy()
        local[-1, :n_slots], local[-1, n_slots:] = second.local[:n_slots], 0
        residuals.mix[-1, :-1] = -second.local[n_slots:]
        scores = Scores(spec, regression, order, keys, reduced, residuals._replace(local=local))
        first = reduced.take(slice(problems.D.n_columns))
        out = _classical_estimates(problems, reduced, second, scores.rss[-1])
        has_residuals = scores.is_accurate() and out.unexplained[0] > _LEAST_UNEXPLAINED
        if has_residuals and not is_hard(problems, first, out).any():
            return _with_errors(problems, scores, first, out, second.basis)
    return None


def _second_stage(problems: Problems, reduced: Estimates) -> _SecondStage:
    """Regress y on [X D^] by a QR decomposition of their coordinates."""
    origin, target_origin, local, _ = residuals_of(reduced)
    intercept, n_exogenous = int(problems.spec.intercept), problems.X.n_columns
    parameters = slice(1 - intercept, None)  # among the slots
    coordinates = np.linalg.inv(bread_of(reduced)[:, parameters]).T  # of each slot
    fitted = coordinates @ local[:, parameters].T  # D^, and then the fitted values of y
    design = np.column_stack([coordinates[:, : intercept + n_exogenous], fitted[:, :-1]])
    basis, triangle = np.linalg.qr(design)
    unit_root = np.linalg.inv(triangle).T
    local = fitted[:, -1] @ basis @ unit_root
    origin = np.append(origin[:n_exogenous], target_origin[:-1])
    if not intercept:  # the local basis has a constant all the same
        local = np.append(local @ origin - target_origin[-1], local)
        unit_root = np.column_stack([unit_root @ origin, unit_root])
    squares = np.square(triangle[intercept:, intercept:]).sum(axis=0)
    return _SecondStage(origin, local, unit_root, basis, squares)


def _is_well_conditioned(problems: Problems, reduced: Estimates, second: _SecondStage) -> bool:
    """Tell whether float64 is enough, and the rank rule would keep every column of [X D^]."""
    n_exogenous, variances = problems.X.n_columns, second.unit_variances
    # D^ carries the rounding of all of D, so a weak first stage counts as inflation.
    full_squares = second.squares.copy()  # of [X D]
    full_squares[n_exogenous:] += reduced.resid_norm[:-1] ** 2
    if not full_squares @ variances * max(reduced.inflation[0], 1) < _MAX_INFLATION:
        return False
    weight = problems.total_weights(reduced.n_obs[:1])[0]
    rounding = np.append(problems.X.rounding, problems.D.rounding.clip(EPS))
    allowed = rank.allowance(rounding, second.squares, full_squares + weight * second.origin**2)
    centred = second.squares
    if not problems.spec.intercept:
        centred = centred - weight * second.origin**2
    suspects = rank.suspicion(
        rounding,
        np.sqrt(centred.clip(0) / weight),
        second.origin,
        inflation=full_squares * variances,
    )
    return bool(allowed.combined @ variances < _RANK_MARGIN and not suspects.any())


def _classical_estimates(
    problems: Problems, reduced: Estimates, second: _SecondStage, rss: float
) -> Estimates:
    """Return the estimates of y on [X D], with classical errors."""
    spec, terms = problems.ran.changed(full_cov=True), terms_of(len(second.origin), 1)
    n_params, n_obs = len(second.unit_root), reduced.n_obs[-1]
    level = residuals_of(reduced).target_origin[-1]
    root = second.unit_root * np.sqrt(rss / (n_obs - n_params))
    params = terms.shift(second.local, second.origin)
    params[0] += level
    out = Estimates.allocate(1, terms, spec)
    write_results(
        out,
        0,
        sums_of_squares=(rss, reduced.resid_norm[-1] ** 2 / reduced.unexplained[-1]),
        params=params[-n_params:],
        stderr=np.hypot.reduce(terms.shift(root, second.origin))[-n_params:],
        resid_norm=np.sqrt(rss),
        inflation=second.squares @ second.unit_variances,
        n_obs=n_obs,
        rank=n_params,
        origin=second.origin,
        target_origin=level,
        local=second.local,
        root=root,
    )
    out.log_weights = None if reduced.log_weights is None else reduced.log_weights[-1:]
    return out


def _with_errors(
    problems: Problems, scores: Scores, first: Estimates, out: Estimates, basis: Floats
) -> Estimates | None:
    """Give both stages the call's kind of errors, and put the first stage inside the second."""
    spec = problems.spec
    if spec.cov_type != "classical":
        of_first = scores.sandwiches(first)
        of_second = scores.sandwiches(out, len(first.status), basis)
        if of_first is None or of_second is None:
            return None
        first, out = (
            join_ways(spec, ways) if spec.cov_type == "cluster" else ways[0]
            for ways in (of_first, of_second)
        )
    first.excluded_f = wald_f(spec, first, np.ones((len(first.status), problems.Z.n_columns), bool))
    out.first_stage = first
    return out
