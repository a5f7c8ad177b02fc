"""Estimates of work, by which the router decides which route is the quickest for a problem.

Each public function takes the options of a call (``spec``) and its data (``layout``). It returns
the problems that one route of ``routes.py`` should take, or tells whether that route should take
all of them. A wrong estimate costs time, and never accuracy.

The *lanes* are the compiled kernels that solve one problem in each lane of a SIMD vector. They have
almost no cost for each problem, but they slow down once their matrices outgrow the cache. The
*LAPACK route* runs at full speed at any size, but spends most of a millisecond in Python for each
problem.

Below, a problem has m rows and n *terms*, which are its features or their powers. Work is counted
in units in which a float64 Gram matrix costs m * n**2; a core does about 1e11 of them in a second.
No estimate depends on the number of threads, because the route decides the last bits of a result.
"""

import numpy as np

from .._core.terms import count_terms
from .._core.typing import Floats, Ints
from .._layouts.job import unit_numbers
from .._layouts.layout import NONE, Layout, Problems
from .._layouts.rows import RowLayout
from .._layouts.tasks import MAX_LANES
from .._layouts.totals import PieceLayout
from .._spec import Spec
from .lanes import targets, wide

# Up to this many terms, the arithmetic of a solve takes less time than the LAPACK route's Python.
FEW_TERMS = 64
# Beyond this many terms, one matrix for each lane no longer fits in the second-level cache.
MAX_LANE_TERMS = 256
# The most terms that the lanes take under bounds alone, and with fewer rows than terms.
_MOST_BOUNDED, _MOST_WIDE_BOUNDED = 128, 96

# The work of the LAPACK route: its Python for each problem, and each pass over one value of X.
LAPACK_OVERHEAD, _PASS_WORK = 7e7, 20
# The lanes form a Gram matrix more slowly than the matrix kernel, which has larger tiles.
_LANE_GRAM_FACTOR = 1.25
# One elimination in the lanes costs this times n**3, whether one lane is in use or all are.
_LANE_SOLVE_FACTOR = 30
# Double-double takes about this many times the arithmetic of float64.
_DOUBLE_DOUBLE_FACTOR = 10
# Preparing one design for many targets costs as much as the lanes take to read this many values.
_DESIGN_SETUP = 8e5
# The number of float64 values that the second-level cache holds beside other data.
_CACHED_VALUES = 2**19
# Summing rows by key, without a sort, pays from this many rows in each group and in all.
_LEAST_ROWS_PER_KEY, _LEAST_UNSORTED_ROWS = 64, _CACHED_VALUES // 8

# A descent summarises this many more terms in the time of one more pass over the rows.
_TERMS_PER_PASS = 16


def n_terms(spec: Spec, layout: Layout) -> int:
    return count_terms(layout.n_features, spec.degree)


def lapack_arithmetic(rows: Ints | int, n: int, passes: int = 1) -> Floats:
    """Return the work of the LAPACK route for problems of so many rows, without its overhead.

    The route forms and factors the Gram matrix of the shorter side of X.
    """
    short, long = np.minimum(rows, float(n)), np.maximum(rows, float(n))
    return np.asarray(short * (long * (short + passes * _PASS_WORK) + 2 * short**2))


def for_lanes(spec: Spec, layout: RowLayout, problems: Problems) -> Problems:
    """Return the problems that the lanes solve sooner than the LAPACK route."""
    n = n_terms(spec, layout)
    if "windows" in layout.traits or (n <= FEW_TERMS and not spec.leaves_one_out):
        return problems
    if n > MAX_LANE_TERMS:
        return NONE
    job, rows = layout.job(spec), layout.lengths(spec, problems)
    if spec.is_constrained:
        # The lanes hold all terms, where a working set holds only those in use. So the lanes need
        # enough fits to fill them, or a tall problem, most of whose terms will be in use.
        is_tall = (rows >= 2 * n) & (n <= MAX_LANE_TERMS // 2)
        is_quicker = is_tall | (len(rows) * layout.n_targets >= MAX_LANES)
        if not (spec.lasso or any(spec.ridges) or spec.total is not None):
            # Under bounds alone, the lanes free most terms at once. If those are nearly
            # dependent, as in a wide problem or a dictionary, fixing them again is very slow.
            is_quicker &= np.where(rows < n, _MOST_WIDE_BOUNDED, _MOST_BOUNDED) >= n
        return unit_numbers(problems)[is_quicker]

    # Targets with different rows are separate problems to both routes. Otherwise LAPACK factors
    # once for all targets and ridges, while the lanes start again for each tile and each ridge.
    are_apart = targets.differ_in_rows(job)
    repeats = spec.n_candidates * (1 if are_apart else job.n_tiles)
    n_fits = len(rows) * (layout.n_targets if are_apart else 1)
    solve_work = _LANE_SOLVE_FACTOR * n**3 / min(max(n_fits, 1), MAX_LANES)
    lane_work = repeats * (_LANE_GRAM_FACTOR * rows * (n + 4.0) ** 2 + solve_work)
    needs_double_double = (spec.degree > 1) | ((rows < n) & (not spec.ridge))
    # Without an intercept, columns away from zero are nearly dependent. LAPACK refines their
    # solution, while a lone problem in the lanes would start again in double-double.
    needs_double_double |= not spec.intercept and n_fits < MAX_LANES
    lane_work[needs_double_double & (n > FEW_TERMS)] *= _DOUBLE_DOUBLE_FACTOR

    # The lanes fuse the work of these options into their own pass.
    takes_second_pass = spec.cov_type != "classical" or not spec.intercept or spec.leaves_one_out
    overhead = LAPACK_OVERHEAD * (4 if spec.leaves_one_out else 1)  # a list takes four stages
    lapack_work = overhead + lapack_arithmetic(rows, n, passes=1 + takes_second_pass)
    # For wide problems of many terms the LAPACK route copes with more extreme units, so it keeps
    # them unless they are so many that its overhead adds up to tens of milliseconds.
    is_eligible = (rows >= n) | (n <= FEW_TERMS or n_fits >= 4 * MAX_LANES)
    return unit_numbers(problems)[is_eligible & (lane_work <= lapack_work)]


def for_wide_lanes(spec: Spec, layout: RowLayout, problems: Problems) -> Problems:
    """Return the problems that the lanes solve soonest on the side of their rows."""
    n = layout.n_features
    # A ridge keeps the usual solver in float64, so the rows' side must then be much the shorter.
    most_rows = min(n // 2 if spec.ridge else n - 1, wide.MAX_ROWS)
    if n > wide.MAX_TERMS or (layout.groups is None and layout.longest > most_rows):
        return NONE
    rows = layout.lengths(spec, problems)
    is_quicker = rows <= most_rows
    if n > MAX_LANE_TERMS:
        lanes_in_use = np.clip(is_quicker.sum(), 1, MAX_LANES)
        lane_work = _LANE_SOLVE_FACTOR * rows * (rows + _PASS_WORK) * n / lanes_in_use
        is_quicker &= lane_work <= LAPACK_OVERHEAD + lapack_arithmetic(rows, n, passes=4)
    return problems if is_quicker.all() else unit_numbers(problems)[is_quicker]


def summaries_fill_the_lanes(spec: Spec, layout: PieceLayout) -> bool:
    """Return True if the lanes solve stored summaries sooner than the LAPACK route.

    The lanes solve eight summaries in the time of one, so they keep their lead for longer if there
    are many. Only the lanes can give stored summaries a lasso, constraints or several penalties.
    """
    lanes_in_use = min(max(len(layout.summaries), 1), MAX_LANES)
    only_lanes_can = spec.is_constrained or spec.has_each or spec.path
    return only_lanes_can or n_terms(spec, layout) <= FEW_TERMS * lanes_in_use


def targets_repay_setup(spec: Spec, layout: RowLayout) -> bool:
    """Return True if each design has enough targets to repay the work of preparing it."""
    m, n, count = layout.data.n_rows, n_terms(spec, layout), layout.n_targets
    for_each_term = 0 if spec.is_constrained else 1 if targets.may_use_float64(spec) else 2
    if count < max(2 * MAX_LANES, for_each_term * n):
        return False
    # Designs are prepared one at a time, whereas the general route would give each a lane. With
    # missing values, that route would summarise the design again for each target.
    setup = _DESIGN_SETUP * min(layout.n_problems, MAX_LANES)
    if count * m * (n + 1) < (1 if spec.drop and layout.n_problems == 1 else setup):
        return False
    if n <= FEW_TERMS:
        return True
    # With more terms, only a projection on one basis is quicker than the other routes.
    only_projects = not (spec.is_constrained or spec.full_cov or m < n)
    return only_projects and n <= MAX_LANE_TERMS and not targets.has_gaps(layout.job(spec), 0)


def sums_beat_sorting(spec: Spec, layout: RowLayout) -> bool:
    """Return True if the sums of all groups fit in the cache, and their rows are many more."""
    count, width = layout.n_problems, layout.n_features + layout.n_targets
    n_sums = count * (width + 2) * (width + 3) // 2
    least_rows = max(_LEAST_ROWS_PER_KEY * count, _LEAST_UNSORTED_ROWS)
    return n_sums <= _CACHED_VALUES and layout.data.n_rows >= least_rows


def passes_are_cheaper(spec: Spec, layout: Layout, passes: int) -> bool:
    """Return True if so many passes over the rows cost less than a summary and steps on it."""
    most_terms = min(layout.longest - 1, _TERMS_PER_PASS * passes, 2 * MAX_LANE_TERMS)
    return "sparse" in layout.traits or n_terms(spec, layout) > max(most_terms, MAX_LANE_TERMS)


def steps_suit_summaries(spec: Spec, layout: Layout) -> bool:
    """Return True if ``gradient_descent`` should take its steps on summaries of the rows."""
    assert spec.steps is not None
    return not passes_are_cheaper(spec, layout, spec.steps.max_iter * spec.steps.n_rates)


def descent_suits_summaries(spec: Spec, layout: Layout) -> bool:
    """Return True if a fit by descent should run on summaries.

    A lone problem always descends on its rows, so that it holds no matrix.
    """
    if "pieces" in layout.traits:
        return True
    return layout.n_problems > 1 and not passes_are_cheaper(spec, layout, layout.longest)
