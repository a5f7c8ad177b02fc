# The C structs that describe a fit to the kernels. model.pyx fills them, and checks their sizes.
#
# A *term* is a feature or, in a polynomial, a product of features. A *tile* is the set of targets
# that share one summary. An *entry* is one target of one problem. A *share* is a fraction of a sum
# of squares.

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

cdef enum:  # as `Status` in _core/status.py
    STATUS_OK = 0
    STATUS_RANK_DEFICIENT = 1
    STATUS_TOO_FEW_ROWS = 2
    STATUS_NONFINITE = 3
    STATUS_NOT_CONVERGED = 4

cdef enum:  # the option `scale`
    UNSCALED
    SCALE_STANDARD
    SCALE_RANGE
    SCALE_MAX

cdef enum:  # what a second pass over the rows measures
    CLASSICAL
    HC0
    HC1
    HC2
    HC3
    HAC  # clustered too: see bartlett.pxi
    LEAVE_ONE_OUT

cdef enum:  # as `Suspicion` in _core/rank.py
    NEAR_ZERO = 1
    NEAR_CONSTANT = 2
    NEAR_DEPENDENT = 3

ctypedef struct Product:  # a polynomial term, as an earlier term times a feature
    int32_t earlier
    int32_t feature

ctypedef struct Shift:  # one step of a Taylor shift: see `Terms.shifts` in _core/terms.py
    int32_t lower
    int32_t higher
    int32_t feature

ctypedef struct ModelView:  # what to fit
    Py_ssize_t n_features
    Py_ssize_t n_terms
    Py_ssize_t tile  # targets in a summary
    Py_ssize_t width  # the columns of a summary: the terms, then the tile
    bint intercept
    bint polynomial
    bint ranges  # summaries keep each term's least and greatest value
    const Product* products
    const Shift* shifts
    Py_ssize_t n_shifts
    bint decays  # weights decay with a half-life
    # The rank rule of _core/rank.py, for each feature and then for the targets:
    const double* rounding
    const double* noise_share
    const double* noise_share_in_polynomial
    const double* constant_share
    const double* penalised_constant_share
    # For each feature, its `SuspectLimits`; the first two are squared:
    const double* faint_share
    const double* faint_variance
    const double* suspect_tolerance
    # The constants of _core/rank.py that have these names; a share is the square of its constant:
    double null_floor, null_margin, span_cap, span_cancellation
    double dependent_share, near_constant_share
    double smallest_noise_variance, largest_noise_variance, least_noise_share, most_noise_share
    double far_share  # a column whose centred squares are under this share is far from zero
    # The constants of _core/perfect_fits.py:
    double rss_error, resolved_share, perfect_share, perfect_integer_variance
    double min_rows
    bint constrained  # there is a lasso or a constraint, and the next four are set
    const double* lower
    const double* upper
    bint has_total
    double total
    int scale
    int errors  # what a second pass over the rows measures; CLASSICAL for no pass

ctypedef struct OutputView:  # the arrays of `Estimates`, which _estimates.py describes
    Py_ssize_t n_entries
    Py_ssize_t n_params
    Py_ssize_t n_terms
    Py_ssize_t n_features
    double* params
    double* errors  # `stderr`, which is a macro in C
    double* resid_norm
    double* unexplained
    double* inflation
    int64_t* n_obs
    int32_t* rank
    int8_t* status
    uint8_t* aliased
    uint8_t* negligible
    int8_t* noise
    uint8_t* spans_constant  # this and the rest may be NULL
    double* df_resid
    double* effective_rows
    double* rss_divisor
    double* origin
    double* target_origin
    double* local
    double* root
    double* null_test
    double* score  # each entry's norm of leave-one-out errors
    int64_t* n_cells  # `n_clusters`
    const int64_t* lags
    int64_t most_lags
    const double* ridges  # one for each entry, or NULL if all have `ridge`; lassos likewise
    double ridge
    const double* lassos
    double lasso

ctypedef struct SpansView:  # `Spans` of _layouts/job.py: some units, and the rows of each
    Py_ssize_t count
    Py_ssize_t first_unit
    const int64_t* units  # NULL: consecutive, from first_unit
    const int64_t* starts  # NULL: all rows
    const int64_t* stops
    const int64_t* nows  # NULL: weights do not decay


cdef class Model:
    cdef ModelView view
    cdef list held


cdef class Output:
    cdef OutputView view
    cdef list held


cdef int read_spans(SpansView* view, spans, Py_ssize_t n_units, Py_ssize_t n_positions) except -1
