"""What a kernel fits (`Model`), on which rows (`read_spans`), and into which arrays (`Output`).

Kernels run without the GIL and without bounds checks. So these classes check the size of every
array once, keep the array alive, and store its address in a plain C struct. model.pxd defines the
structs and their words. `Model` also carries the constants of the rank rule from Python to the
kernels, so that both languages use the same values.

A *summary* holds the count, means and centred cross-products of some rows. An *entry* is one target
of one problem. A *unit* is a problem with some of its targets, and a *span* is a unit with its
range of rows.
"""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer

import numpy as np

from fastlinreg._core import perfect_fits, rank

SCALES = {None: UNSCALED, "standard": SCALE_STANDARD, "range": SCALE_RANGE, "max": SCALE_MAX}
ERRORS = {
    "classical": CLASSICAL, "hc0": HC0, "hc1": HC1, "hc2": HC2, "hc3": HC3,
    "cluster": HAC, "hac": HAC, "leave-one-out": LEAVE_ONE_OUT,
}


cdef void* contents(array, Py_ssize_t count, Py_ssize_t item_size, list held) except? NULL:
    """Return the address of a contiguous array of exactly this size, or NULL for None.

    The array is appended to `held`, which keeps it alive. A typed memoryview would check the same,
    but a dozen of those take longer than a small fit.
    """
    cdef Py_buffer buffer
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    cdef void* address = buffer.buf
    cdef bint fits = buffer.itemsize == item_size and buffer.len == count * item_size
    PyBuffer_Release(&buffer)
    if not fits:
        raise ValueError(f"expected {count} items of {item_size} bytes, got shape {array.shape}")
    if held is not None:
        held.append(array)
    return address


@cython.final
cdef class Model:
    """The terms of a fit, and the options that summaries and their solver need.

    `tile` is the number of targets in a summary. `rounding` holds the rounding of each feature, and
    then that of the targets. `constraints` is (lower bounds, upper bounds, total) for a lasso or a
    constrained fit. With `ranges`, summaries keep each term's least and greatest value. `decays`
    means that a half-life is in use. `scale` and `errors` are keys of SCALES and ERRORS.
    """

    def __cinit__(
        self, terms, Py_ssize_t tile, bint intercept, rounding, bint ranges=False, scale=None,
        double min_rows=1, errors="classical", bint decays=False, constraints=None,
    ):
        cdef ModelView* view = &self.view
        self.held = held = []
        view.n_features = terms.n_features
        view.n_terms = terms.count
        view.tile = tile
        view.width = view.n_terms + tile
        view.intercept = intercept
        view.polynomial = view.n_terms > view.n_features
        view.ranges = ranges
        view.scale = SCALES[scale]
        view.min_rows = max(min_rows, 1)
        view.errors = ERRORS[errors]
        if tile < 1 or (view.scale in (SCALE_RANGE, SCALE_MAX) and not ranges):
            raise ValueError("a model needs a target, and ranges to scale by them")
        view.decays = decays
        view.constrained = constraints is not None
        if view.constrained:
            lower, upper, total = constraints
            view.lower = <double*>contents(np.array(lower, float), view.n_terms, 8, held)
            view.upper = <double*>contents(np.array(upper, float), view.n_terms, 8, held)
            view.has_total, view.total = total is not None, total or 0
        cdef Py_ssize_t n = view.n_features
        view.rounding = <double*>contents(rounding, n + 1, 8, held)
        view.noise_share = <double*>contents(rank.noise_share(rounding), n + 1, 8, held)
        view.noise_share_in_polynomial = <double*>contents(
            rank.noise_share_in_polynomial(rounding[:n]), n, 8, held
        )
        view.constant_share = <double*>contents(rank.constant_share(rounding), n + 1, 8, held)
        view.penalised_constant_share = <double*>contents(
            rank.constant_share(rounding, True), n + 1, 8, held
        )
        view.null_floor, view.null_margin = rank.NULL_FLOOR, rank.NULL_MARGIN
        view.span_cap, view.span_cancellation = rank.SPAN_CAP, rank.SPAN_CANCELLATION
        view.dependent_share = rank.DEPENDENT_SHARE
        view.near_constant_share = rank.NEAR_CONSTANT ** 2
        view.smallest_noise_variance = rank.SMALLEST_NOISE ** 2
        view.largest_noise_variance = rank.LARGEST_NOISE ** 2
        view.least_noise_share, view.most_noise_share = np.square(rank.NOISE_OF_LARGEST)
        limits = rank.suspect_limits(rounding[:n])
        view.faint_share = <double*>contents(limits.beside_largest ** 2, n, 8, held)
        view.faint_variance = <double*>contents(limits.spread ** 2, n, 8, held)
        view.suspect_tolerance = <double*>contents(limits.tolerance, n, 8, held)
        view.rss_error, view.resolved_share = perfect_fits.RSS_ERROR, perfect_fits.RESOLVED_SHARE
        view.perfect_share = perfect_fits.PERFECT_SHARE
        view.perfect_integer_variance = perfect_fits.PERFECT_INTEGER_VARIANCE
        view.far_share = rank.FAR_FROM_ZERO ** -2
        view.products = <Product*>contents(
            terms.products, 2 * (view.n_terms - view.n_features), 4, held
        )
        view.n_shifts = len(terms.shifts)
        view.shifts = <Shift*>contents(terms.shifts, 3 * view.n_shifts, 4, held)


@cython.final
cdef class Output:
    """The arrays of an `Estimates`, and the ridge of each entry.

    `score` receives leave-one-out errors.
    """

    def __cinit__(self, estimates, Model model not None, ridge, score=None):
        cdef OutputView* view = &self.view
        cdef Py_ssize_t entries = len(estimates.status)
        cdef Py_ssize_t k = model.view.n_terms + model.view.intercept
        cdef Py_ssize_t slots = model.view.n_terms + 1
        self.held = held = []
        view.n_entries = entries
        view.n_params = k
        view.n_terms = model.view.n_terms
        view.n_features = model.view.n_features
        view.params = <double*>contents(estimates.params, entries * k, 8, held)
        view.errors = <double*>contents(estimates.stderr, entries * k, 8, held)
        view.resid_norm = <double*>contents(estimates.resid_norm, entries, 8, held)
        view.unexplained = <double*>contents(estimates.unexplained, entries, 8, held)
        view.inflation = <double*>contents(estimates.inflation, entries, 8, held)
        view.n_obs = <int64_t*>contents(estimates.n_obs, entries, 8, held)
        view.rank = <int32_t*>contents(estimates.rank, entries, 4, held)
        view.status = <int8_t*>contents(estimates.status, entries, 1, held)
        view.aliased = <uint8_t*>contents(estimates.aliased, entries * view.n_terms, 1, held)
        view.origin = <double*>contents(estimates.origin, entries * view.n_features, 8, held)
        view.target_origin = <double*>contents(estimates.target_origin, entries, 8, held)
        view.local = <double*>contents(estimates.local, entries * slots, 8, held)
        view.root = <double*>contents(estimates.root, entries * k * slots, 8, held)
        view.null_test = <double*>contents(estimates.null_test, entries * 2 * slots, 8, held)
        view.negligible = <uint8_t*>contents(estimates.negligible, entries * k, 1, held)
        view.noise = <int8_t*>contents(estimates.noise, entries * view.n_features, 1, held)
        view.spans_constant = <uint8_t*>contents(estimates.spans_constant, entries, 1, held)
        view.df_resid = <double*>contents(estimates.df_resid, entries, 8, held)
        view.effective_rows = <double*>contents(estimates.effective_rows, entries, 8, held)
        view.rss_divisor = <double*>contents(estimates.rss_divisor, entries, 8, held)
        view.score = <double*>contents(score, entries, 8, held)
        view.n_cells = <int64_t*>contents(estimates.n_clusters, entries, 8, held)
        view.lags = <int64_t*>contents(estimates.lags, entries, 8, held)
        if view.lags and entries:
            view.most_lags = estimates.lags.max()
            if estimates.lags.min() < 0 or view.most_lags >= 2**31:
                raise ValueError("the lags are out of range")
        if isinstance(ridge, (float, int)):
            view.ridge = ridge
        elif model.view.tile == 1:
            view.ridges = <double*>contents(ridge, entries, 8, held)
        else:
            raise ValueError("targets that share a summary must share their penalty")
        if model.view.constrained and isinstance(estimates.lasso, float):
            view.lasso = estimates.lasso
        elif model.view.constrained:
            view.lassos = <double*>contents(estimates.lasso, entries, 8, held)

    def lags_of(self, Py_ssize_t entry):
        if not (self.view.lags and 0 <= entry < self.view.n_entries):
            raise ValueError("this entry has no lags")
        return self.view.lags[entry]


cdef int read_spans(SpansView* view, spans, Py_ssize_t n_units, Py_ssize_t n_positions) except -1:
    """Check that the spans stay within these units and positions. The caller keeps them alive."""
    cdef Py_ssize_t i
    cdef bint inside = True
    units, starts, stops, nows = spans
    view.count = len(units)
    view.first_unit = 0
    view.units = NULL
    if isinstance(units, range):
        view.first_unit = units.start
        inside = units.step == 1 and 0 <= view.first_unit <= n_units - view.count
    else:
        view.units = <int64_t*>contents(units, view.count, 8, None)
        for i in range(view.count):
            inside &= 0 <= view.units[i] < n_units
    view.starts = <int64_t*>contents(starts, view.count, 8, None)
    view.stops = <int64_t*>contents(stops, view.count, 8, None)
    view.nows = <int64_t*>contents(nows, view.count, 8, None)
    if (starts is None) != (stops is None):
        raise ValueError("spans need both their starts and their stops")
    for i in range(view.count if view.starts else 0):
        inside &= 0 <= view.starts[i] <= view.stops[i] <= n_positions
    for i in range(view.count if view.nows else 0):
        inside &= 0 <= view.nows[i] < n_positions
    if not inside:
        raise ValueError("a span lies outside the data")
    return 0
