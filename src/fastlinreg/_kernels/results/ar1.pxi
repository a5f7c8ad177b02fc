# Standard errors under first-order autoregressive noise, from a fit with classical errors.
#
# _cov/ar1.py gives the method and calls `ar1_errors`. Each lane of a `vec` holds one series, and
# series.pxi reads their rows a block at a time. An *entry* is one target of one problem. The k
# *slots* of a row are z = (1, terms of x - origin), and the classical covariance of their
# coefficients is sigma^2 B'B. The work has three stages:
#
#   LAG_SUMS  Sums over the residuals e and their neighbours give the autocorrelation rho.
#   MEAT      With q = sqrt(weight) B z, the *meat* is M = sum over i, j of rho^|i - j| q_i q_j'.
#             The recursion s_t = rho s_(t-1) + q_t gives M in one pass, as
#             (1 - rho^2) (sum of s_t s_t') + rho^2 s_last s_last'. A missing row has q = 0.
#   FINISH    With M = U'U, the root of the new covariance is sigma U B.
#
# A short series takes all stages in one call. A long one is cut into pieces, which take one stage
# in each call, and whose sums the caller adds up.

cdef enum:  # the stages, as bits
    LAG_SUMS = 1
    MEAT = 2
    FINISH = 4

cdef enum:  # the places of the sums of one series; a *pair* is two neighbouring rows in use
    SQUARES = 0  # of e^2 over all rows
    PAIRS = 1  # the number of pairs
    PRODUCTS = 2  # of e_t e_(t-1) over the pairs
    PAIR_SQUARES = 3  # of e_t^2 + e_(t-1)^2 over the pairs
    N_LAG_SUMS = 4  # the k * k sums of the meat follow

cdef enum:
    # A series that fits in this many vectors is read once, and held in the second cache.
    HELD_VECTORS = 12288
    # A longer series is read for each stage, in blocks that stay in the first cache.
    BLOCK_VECTORS = 256
    # The rows of one step with many slots. At most MAX_SMALL, so that `scratch` holds their states.
    ROWS_AT_ONCE = 8
    ENTRIES_AHEAD = 32  # how far ahead the classical fits are prefetched

cdef double MAX_RHO = 0.99  # at 1 the noise would be a random walk, which has no variance
cdef double MIN_PIVOT = 1e-13  # a smaller pivot of M is rounding: the others exceed 1 / 200

ar1_stages = (LAG_SUMS, MEAT, FINISH)
n_lag_sums = N_LAG_SUMS

ctypedef struct FitTables:  # the arrays of `Estimates`, with a row for each entry
    Py_ssize_t n_params
    Py_ssize_t n_coef  # k in a local basis, and otherwise n_params
    const double* coef
    const double* origin  # NULL without a local basis, like the next
    const double* target_origin
    const double* resid_norm
    const int64_t* n_obs
    const int32_t* rank
    bint is_shared  # if True, `root` is B and has a row for each problem; otherwise it is sigma B
    double* root
    const double* shared_origin
    double* stderr
    double* rho
    int64_t* df_test

ctypedef struct Ar1:  # the state of LANES series
    const RowsView* rows
    FitTables fit
    SeriesLanes lanes
    Py_ssize_t problem[LANES]
    Py_ssize_t entry[LANES]
    Py_ssize_t target[LANES]
    Py_ssize_t first[LANES]  # the range of positions of the whole series
    Py_ssize_t stop[LANES]
    Py_ssize_t longest
    bint is_piece  # whether the series are pieces of a long one
    Py_ssize_t k
    const int32_t* products  # as in `Terms`
    const int32_t* shifts
    Py_ssize_t n_shifts
    # The classical fit.
    vec* coef  # (k)
    vec* origin  # (features)
    vec* root  # B, (k, k)
    vec target_origin
    vec inverse_sigma
    vec n_obs
    vec df
    bint may_have_gaps  # whether any lane has weights, or may have dropped rows
    vec* scratch  # (2, k, k)
    # A block of rows.
    Py_ssize_t capacity  # in rows
    Py_ssize_t block_rows
    bint holds_terms  # True if `x` already holds all the terms of these series
    vec* x  # (rows, k - 1)
    vec* y
    vec* scale  # sqrt(weight), or 0 for a row that is not in use
    bint is_complete  # every row of the block is in use in every lane, with a weight of 1
    Lookahead next_x
    Lookahead next_y
    # What passes from one block to the next.
    vec* sums
    vec* state  # s, (k)
    vec last_residual
    vec last_in_use  # 1 or 0
    vec rho
    SignalTimer timer


cdef void read_terms(Ar1* a) noexcept nogil:
    """Fill the block's terms of x - origin."""
    cdef const Source* X = &a.rows.X
    cdef Py_ssize_t columns[LANES]
    cdef Py_ssize_t row, j, n = a.k - 1
    cdef const int32_t* pair
    cdef int lane
    cdef bint is_read = n and n == X.n_columns and read_whole_rows(X, &a.lanes, a.x, &a.next_x)
    for j in range(X.n_columns):
        for lane in range(LANES):
            columns[lane] = j
        if not is_read:
            read_lanes(X, &a.lanes, columns, a.x + j, n, &a.next_x)
        subtract_origin(X, &a.lanes, columns, a.origin[j], a.x + j, n)
    for j in range(X.n_columns, n):
        pair = a.products + 2 * (j - X.n_columns)
        for row in range(a.lanes.height):
            a.x[row * n + j] = a.x[row * n + pair[0]] * a.x[row * n + pair[1]]


cdef void read_targets(Ar1* a) noexcept nogil:
    """Fill the block's y - origin, and the square roots of its weights."""
    cdef Py_ssize_t columns[LANES]
    cdef Py_ssize_t row
    cdef Lookahead unused
    cdef int lane
    read_lanes(&a.rows.y, &a.lanes, a.target, a.y, 1, &a.next_y)
    subtract_origin(&a.rows.y, &a.lanes, a.target, a.target_origin, a.y, 1)
    if a.rows.weighted:
        for lane in range(LANES):
            columns[lane] = a.target[lane] if a.rows.weights.n_columns > 1 else 0
        read_lanes(&a.rows.weights, &a.lanes, columns, a.scale, 1, &unused)
        for row in range(a.lanes.height):
            a.scale[row] = square_root(a.scale[row])


cdef inline void add_lag_sums(Py_ssize_t k, Ar1* a, vec* sums, bint is_complete) noexcept nogil:
    """Add the block's residuals to `sums`, and set `scale` to 0 in the rows that are not in use.

    A complete block needs neither `scale` nor PAIR_SQUARES.
    """
    cdef vec squares = sums[SQUARES], pairs = sums[PAIRS], products = sums[PRODUCTS]
    cdef vec pair_squares = sums[PAIR_SQUARES], last = a.last_residual, had = a.last_in_use
    cdef vec e, scale, counts = counts_of(&a.lanes), inverse_sigma = a.inverse_sigma
    cdef const vec* x = a.x
    cdef const vec* y = a.y
    cdef const vec* coef = a.coef
    cdef vec* scales = a.scale
    cdef bint weighted = a.rows.weighted
    cdef mask in_use
    cdef Py_ssize_t row, j
    if is_complete:
        pairs, had = pairs + had + splat(a.lanes.height - 1), splat(1)
    for row in range(a.lanes.height):
        if a.lanes.is_last:  # `add_states` follows, and fetches the rest
            prefetch_row(&a.next_y, row >> 1, 1)
        else:
            prefetch_row(&a.next_y, row, 1)
            prefetch_row(&a.next_x, row, k - 1)
        e = y[row] - coef[0]
        for j in range(1, k):
            e = e - coef[j] * x[row * (k - 1) + j - 1]
        if is_complete:
            e = e * inverse_sigma
            squares, products, last = fmadd(e, e, squares), fmadd(e, last, products), e
            continue
        scale = masked(less(splat(row), counts), scales[row] if weighted else splat(1))
        e = e * (scale * inverse_sigma)
        in_use = is_finite(e) & less(splat(0), scale)
        e, scales[row] = masked(in_use, e), masked(in_use, scale)
        squares = fmadd(e, e, squares)
        products = fmadd(e, last, products)
        had = masked(in_use, had)
        pairs += had
        pair_squares = fmadd(had, fmadd(e, e, last * last), pair_squares)
        last, had = e, masked(in_use, splat(1))
    sums[SQUARES], sums[PAIRS], sums[PRODUCTS] = squares, pairs, products
    sums[PAIR_SQUARES], a.last_residual, a.last_in_use = pair_squares, last, had


cdef inline void add_states(
    Py_ssize_t k, const Ar1* a, Py_ssize_t row, int count, vec* states, vec* total, bint is_complete
) noexcept nogil:
    """Run the recursion over `count` rows, and add each s s' to the lower triangle of `total`.

    `states` (k, count) receives s for each row. Its last column must hold the s that came before.
    """
    cdef const vec* x = a.x + row * (k - 1)
    cdef vec q[ROWS_AT_ONCE]
    cdef vec value, scale
    cdef Py_ssize_t i, j
    cdef int r
    for r in range(count):
        if a.lanes.is_last:
            prefetch_row(&a.next_y, (a.lanes.height + row + r) >> 1, 1)
        if not a.holds_terms:
            prefetch_row(&a.next_x, row + r, k - 1)
    for i in range(k):
        for r in range(count):
            q[r] = a.root[i * k]
        for j in range(1, k):
            for r in range(count):
                q[r] = fmadd(a.root[i * k + j], x[r * (k - 1) + j - 1], q[r])
        value = states[i * count + count - 1]
        for r in range(count):
            if not is_complete:
                scale = a.scale[row + r]
                q[r] = masked(less(splat(0), scale), q[r] * scale)
            states[i * count + r] = q[r] = value = fmadd(a.rho, value, q[r])
        for j in range(i + 1):
            value = total[i * k + j]
            for r in range(count):
                value = fmadd(q[r], states[j * count + r], value)
            total[i * k + j] = value


cdef inline void add_states_in_registers(Py_ssize_t k, Ar1* a) noexcept nogil:
    """Add the block's states for few slots, on copies that the compiler can keep in registers."""
    cdef vec state[MAX_SMALL]
    cdef vec total[MAX_SMALL * MAX_SMALL]
    cdef Py_ssize_t row
    copy_vectors(state, a.state, k)
    copy_vectors(total, a.sums + N_LAG_SUMS, k * k)
    if a.is_complete:
        for row in range(a.lanes.height):
            add_states(k, a, row, 1, state, total, is_complete=True)
    else:
        for row in range(a.lanes.height):
            add_states(k, a, row, 1, state, total, is_complete=False)
    copy_vectors(a.state, state, k)
    copy_vectors(a.sums + N_LAG_SUMS, total, k * k)


cdef void add_states_of_many_slots(Ar1* a) noexcept nogil:
    """Add the block's states several rows at a time, to load B and M once for those rows."""
    cdef Py_ssize_t i, row, k = a.k, whole = a.lanes.height // ROWS_AT_ONCE
    cdef vec* total = a.sums + N_LAG_SUMS
    for i in range(k):
        a.scratch[(i + 1) * ROWS_AT_ONCE - 1] = a.state[i]
    for row in range(whole):
        add_states(k, a, row * ROWS_AT_ONCE, ROWS_AT_ONCE, a.scratch, total, a.is_complete)
    for i in range(k):
        a.state[i] = a.scratch[(i + 1) * ROWS_AT_ONCE - 1]
    for row in range(whole * ROWS_AT_ONCE, a.lanes.height):
        add_states(k, a, row, 1, a.state, total, a.is_complete)


cdef void find_residuals(Ar1* a, vec* sums) noexcept nogil:
    read_targets(a)
    if a.k > MAX_SMALL:
        add_lag_sums(a.k, a, sums, a.is_complete)
    elif a.is_complete:
        with_up_to_8(a.k, add_lag_sums, a, sums, <bint>True)
    else:
        with_up_to_8(a.k, add_lag_sums, a, sums, <bint>False)


cdef bint select_block(Ar1* a, Py_ssize_t done) noexcept nogil:
    """Point the lanes at the rows after the first `done`. Return False if there are none."""
    cdef SeriesLanes* lanes = &a.lanes
    cdef int lane
    if done >= a.longest:
        return False
    lanes.height = min(a.longest - done, a.block_rows)
    lanes.is_aligned, lanes.is_last = True, a.longest - done <= a.block_rows
    a.is_complete = not a.may_have_gaps
    for lane in range(LANES):
        lanes.start[lane] = min(a.first[lane] + done, a.stop[lane])
        lanes.count[lane] = min(a.stop[lane] - lanes.start[lane], a.block_rows)
        a.is_complete &= lanes.count[lane] == lanes.height
        lanes.is_aligned &= (
            lanes.start[lane] == lanes.start[0] and lanes.count[lane] == lanes.count[0]
        )
    return True


cdef inline vec estimate_rho(const vec* sums, vec n_obs) noexcept nogil:
    """Return the residuals' autocorrelation, corrected for its bias; NaN without any pair."""
    cdef vec one = splat(1), r
    # With gaps, only the rows of the pairs are counted, scaled to match a series without gaps.
    cdef vec squares = blend(
        equal(sums[PAIRS], n_obs - one), sums[SQUARES],
        sums[PAIR_SQUARES] * n_obs / (splat(2) * (n_obs - one)),
    )
    r = masked(less(splat(0), squares), sums[PRODUCTS] / squares)
    r += (splat(2) + splat(4) * r) / n_obs
    r = smaller(larger(r, splat(0)), splat(MAX_RHO))
    return blend(less(splat(0), sums[PAIRS]) & is_finite(sums[SQUARES]), r, splat(NAN))


cdef inline vec degrees_of_freedom(const Ar1* a) noexcept nogil:
    """Return the degrees of freedom of tests, before rounding."""
    cdef vec one = splat(1), two = splat(2)
    cdef vec paired = a.sums[PAIRS] / (a.n_obs - one)
    cdef vec effective = (a.df + two) * (one - a.rho) / (one + a.rho * (two * paired - one))
    return blend(is_finite(a.rho), larger(effective - two, one), a.df)


cdef void shift_root(const Ar1* a, vec* root, const vec* origin) noexcept nogil:
    """Apply `Terms.shift` to each row of a root."""
    cdef const int32_t* step
    cdef Py_ssize_t i, at
    for i in range(a.k):
        for at in range(a.n_shifts):
            step = a.shifts + 3 * at
            root[i * a.k + step[0]] -= origin[step[2]] * root[i * a.k + step[1]]


cdef inline void multiply_by_factor(
    Py_ssize_t k, vec* meat, const vec* root, vec* out
) noexcept nogil:
    """Overwrite the lower triangle of M with its Cholesky factor U', and write U B to `out`."""
    cdef Py_ssize_t i, j, c
    cdef vec total, inverse = splat(0)
    for j in range(k):
        for i in range(j, k):
            total = meat[i * k + j]
            for c in range(j):
                total -= meat[i * k + c] * meat[j * k + c]
            if i == j:  # a singular fit has pivots of 0
                inverse = masked(less(splat(MIN_PIVOT), total), splat(1) / square_root(total))
            meat[i * k + j] = total * inverse
        for c in range(k):
            total = splat(0)
            for i in range(j, k):
                total = fmadd(meat[i * k + j], root[i * k + c], total)
            out[j * k + c] = total


cdef inline vec ratio_of_norms(Py_ssize_t k, const vec* above, const vec* below) noexcept nogil:
    """Divide the norms of two columns of (k, k) matrices, whose squares may be out of range."""
    cdef vec largest = splat(0), top = splat(0), bottom = splat(0), unit
    cdef Py_ssize_t i
    for i in range(k):
        largest = larger(largest, absolute(below[i * k]))
    unit = unit_scale(largest)
    for i in range(k):
        top = fmadd(above[i * k] * unit, above[i * k] * unit, top)
        bottom = fmadd(below[i * k] * unit, below[i * k] * unit, bottom)
    return square_root(top / bottom)


cdef inline vec gather(const double* table, const Py_ssize_t* at, Py_ssize_t width) noexcept nogil:
    """Load the first value of a row of a table into each lane."""
    cdef double values[LANES]
    cdef int lane
    for lane in range(LANES):
        values[lane] = table[at[lane] * width]
    return load(values)


cdef inline void scatter(
    vec values, double* table, const Py_ssize_t* at, Py_ssize_t width, Py_ssize_t count
) noexcept nogil:
    """The reverse of `gather`, for the first `count` lanes."""
    cdef int lane
    for lane in range(count):
        table[at[lane] * width] = lanes_of(&values)[lane]


cdef double* table_of(array, tuple shape) except? NULL:
    """Check the shape of an array of float64, and return its address. None gives NULL."""
    if array is None:
        return NULL
    require(array.shape == shape and array.flags.c_contiguous)
    cdef double[::1] flat = array.reshape(-1)
    return &flat[0] if flat.shape[0] else NULL


cdef inline void prefetch_entries(
    const void* table, Py_ssize_t entry, Py_ssize_t width
) noexcept nogil:
    """Prefetch the rows of a table of doubles that later series will probably need."""
    cdef Py_ssize_t j
    for j in range(width if table else 0):
        prefetch(<const double*>table + (entry + ENTRIES_AHEAD) * width + j * LANES)


cdef void load_fits(Ar1* a) noexcept nogil:
    """Load the classical fit of each lane's entry."""
    cdef const FitTables* fit = &a.fit
    cdef const Py_ssize_t* owners = &a.problem[0] if fit.is_shared else &a.entry[0]
    cdef Py_ssize_t j, k = a.k, n = a.rows.X.n_columns
    cdef vec value
    cdef double n_obs[LANES]
    cdef double rank[LANES]
    prefetch_entries(fit.coef, a.entry[0], fit.n_coef)
    prefetch_entries(fit.stderr, a.entry[0], fit.n_params)
    prefetch_entries(fit.origin, a.entry[0], n)
    prefetch_entries(fit.root, a.entry[0], 0 if fit.is_shared else fit.n_params * k)
    prefetch_entries(fit.resid_norm, a.entry[0], 1)
    prefetch_entries(fit.n_obs, a.entry[0], 1)
    prefetch_entries(fit.rho, a.entry[0], 1)
    prefetch_entries(fit.df_test, a.entry[0], 1)
    a.may_have_gaps = a.rows.weighted
    for j in range(LANES):
        n_obs[j], rank[j] = fit.n_obs[a.entry[j]], fit.rank[a.entry[j]]
    for j in range(LANES if a.rows.drop else 0):  # the count of rows says nothing about a piece
        a.may_have_gaps |= n_obs[j] != 0 and (a.is_piece or n_obs[j] != a.stop[j] - a.first[j])
    a.n_obs, a.df = load(n_obs), load(n_obs) - load(rank)
    a.inverse_sigma = square_root(a.df) / gather(fit.resid_norm, a.entry, 1)
    a.target_origin = gather(fit.target_origin, a.entry, 1) if fit.target_origin else splat(0)
    for j in range(fit.n_coef):
        a.coef[k - fit.n_coef + j] = gather(fit.coef + j, a.entry, fit.n_coef)
    for j in range(n if fit.origin else 0):
        value = gather(fit.origin + j, a.entry, n)
        a.holds_terms &= not lane_bits(~equal(value, a.origin[j]))
        a.origin[j] = value
    if fit.is_shared and a.holds_terms:  # the design and the origin are those of the last series
        return
    for j in range(fit.n_params * k):  # without an intercept, the last row stays 0
        value = gather(fit.root + j, owners, fit.n_params * k)
        a.root[j] = value if fit.is_shared else value * a.inverse_sigma
    for j in range(fit.n_params * k, k * k):
        a.root[j] = splat(0)
    if fit.is_shared:
        for j in range(n):
            a.scratch[j] = gather(fit.shared_origin + j, owners, n) - a.origin[j]
        shift_root(a, a.root, a.scratch)


cdef int sum_lags(Ar1* a) except -1 nogil:
    """The stage LAG_SUMS."""
    cdef Py_ssize_t j, done = 0
    for j in range(N_LAG_SUMS):
        a.sums[j] = splat(0)
    a.last_residual = a.last_in_use = splat(0)
    while select_block(a, done):
        if not a.holds_terms:
            read_terms(a)
        find_residuals(a, a.sums)
        done += a.block_rows
        check_signals(&a.timer, a.k * a.lanes.height)
    return 0


cdef int sum_meat(Ar1* a, bint holds_rows) except -1 nogil:
    """The stage MEAT. `holds_rows` says that the whole series is still in the block."""
    cdef Py_ssize_t i, j, k = a.k, done = 0
    cdef vec* meat = a.sums + N_LAG_SUMS
    cdef vec unused[N_LAG_SUMS]
    cdef vec counts
    for j in range(k * k + k):  # the state follows the meat
        meat[j] = splat(0)
    while select_block(a, done):
        if not holds_rows:
            read_terms(a)
            if a.may_have_gaps:  # only the residuals tell which rows are in use
                memset(unused, 0, sizeof(unused))
                find_residuals(a, unused)
            elif not a.is_complete:
                counts = counts_of(&a.lanes)
                for i in range(a.lanes.height):
                    a.scale[i] = masked(less(splat(i), counts), splat(1))
        with_up_to_8(k, add_states_in_registers, a)
        if k > MAX_SMALL:
            add_states_of_many_slots(a)
        done += a.block_rows
        check_signals(&a.timer, k * k * a.lanes.height)
    for i in range(k):
        for j in range(i + 1):
            meat[i * k + j] += a.rho * a.rho * (a.state[i] * a.state[j] - meat[i * k + j])
    return 0


cdef void write_errors(Ar1* a, Py_ssize_t count) noexcept nogil:
    """The stage FINISH, for the first `count` lanes."""
    cdef const FitTables* fit = &a.fit
    cdef Py_ssize_t j, slot, lane, k = a.k
    cdef vec* new_root = a.scratch
    cdef vec* old_root = a.scratch + k * k
    cdef vec value, sigma = splat(1) / a.inverse_sigma
    cdef mask is_perfect = equal(a.inverse_sigma, splat(INFINITY))  # rho is NaN; errors stay 0
    multiply_by_factor(k, a.sums + N_LAG_SUMS, a.root, new_root)
    for j in range(0 if fit.is_shared else fit.n_params * k):
        value = masked(~is_perfect, new_root[j] * sigma)
        scatter(value, fit.root + j, a.entry, fit.n_params * k, count)
    copy_vectors(old_root, a.root, k * k)
    if fit.origin:
        shift_root(a, old_root, a.origin)
        shift_root(a, new_root, a.origin)
    for j in range(fit.n_params):  # multiplying keeps the NaN of an aliased parameter
        slot = k - fit.n_params + j
        value = blend(is_perfect, splat(1), ratio_of_norms(k, new_root + slot, old_root + slot))
        for lane in range(count):
            fit.stderr[a.entry[lane] * fit.n_params + j] *= lanes_of(&value)[lane]
    scatter(a.rho, fit.rho, a.entry, 1, count)
    value = degrees_of_freedom(a)
    for lane in range(count):
        fit.df_test[a.entry[lane]] = <int64_t>(lanes_of(&value)[lane] + 0.5)


cdef int open_tables(FitTables* tables, fit, const RowsView* rows, Py_ssize_t k) except -1:
    """Check the shapes of the `Estimates`, and take the addresses of their arrays."""
    cdef Py_ssize_t n_entries = len(fit.status), n = rows.X.n_columns
    cdef const int64_t[::1] n_obs = fit.n_obs
    cdef const int32_t[::1] rank = fit.rank
    cdef int64_t[::1] df_test = fit.df_test
    tables.n_params, tables.n_coef = fit.params.shape[1], fit.predicting_params.shape[1]
    require(0 < tables.n_params <= tables.n_coef <= k)
    require(0 < n_obs.shape[0] == rank.shape[0] == df_test.shape[0] == n_entries)
    tables.n_obs, tables.rank, tables.df_test = &n_obs[0], &rank[0], &df_test[0]
    tables.is_shared = fit.shared is not None
    n_roots = n_entries // rows.y.n_columns if tables.is_shared else n_entries
    tables.root = table_of((fit.shared or fit).root, (n_roots, tables.n_params, k))
    tables.shared_origin = table_of(fit.shared and fit.shared.origin, (n_roots, n))
    tables.coef = table_of(fit.predicting_params, (n_entries, tables.n_coef))
    tables.origin = table_of(fit.origin, (n_entries, n))
    tables.target_origin = table_of(fit.target_origin, (n_entries,))
    tables.resid_norm = table_of(fit.resid_norm, (n_entries,))
    tables.stderr = table_of(fit.stderr, (n_entries, tables.n_params))
    tables.rho = table_of(fit.rho, (n_entries,))
    return require(tables.root != NULL and tables.rho != NULL)


cdef inline Py_ssize_t rows_that_fill(Py_ssize_t n_vectors, Py_ssize_t k) noexcept nogil:
    """The rows of k slots in about this many vectors, as a positive multiple of LANES."""
    return (n_vectors // k // LANES + 1) * LANES


cdef int allocate_state(Ar1* a, Arena arena) except -1:
    """Make room for a block of rows and for the sums, given the number of slots."""
    cdef Py_ssize_t k = a.k, n_vectors = N_LAG_SUMS + 4 * k * k + 3 * k
    a.capacity = rows_that_fill(HELD_VECTORS, k)
    a.y = <vec*>arena.take((k + 2) * a.capacity * sizeof(vec))
    a.scale, a.x = a.y + a.capacity, a.y + 3 * a.capacity
    a.lanes.staging = <double*>(a.y + 2 * a.capacity)
    a.sums = <vec*>arena.take(n_vectors * sizeof(vec))
    memset(a.sums, 0, n_vectors * sizeof(vec))
    a.state = a.sums + N_LAG_SUMS + k * k
    a.coef, a.origin, a.root = a.state + k, a.state + 2 * k, a.state + 3 * k
    a.scratch = a.root + k * k
    return 0


def ar1_errors(
    Rows rows, terms, fit, const int64_t[:, ::1] ranges, Py_ssize_t start, Py_ssize_t stop,
    int stages, sums,
):
    """Run some stages for the units from ``start`` up to ``stop``.

    Each row of ``ranges`` holds a problem, and the start and stop of its positions. A *unit* is one
    target of one range, with the targets running fastest. ``fit`` holds the classical
    ``Estimates``. FINISH writes their ``stderr``, ``root``, ``rho`` and ``df_test``. A call without
    any stage writes ``rho`` alone. ``sums`` is None for all stages together. Otherwise it has a row
    for each unit, which holds the sums of earlier stages and receives those of this stage.
    """
    cdef Ar1 a
    cdef const RowsView* view = &rows.view
    cdef Py_ssize_t n_targets = view.y.n_columns
    cdef const int32_t[:, ::1] products = terms.products, shifts = terms.shifts
    cdef Py_ssize_t units[LANES]
    cdef const int64_t* own
    cdef Py_ssize_t j, at, lane, count, target, first_range
    cdef Py_ssize_t range_held = -1  # the range whose terms fill the block in every lane
    cdef Arena arena = Arena()
    memset(&a, 0, sizeof(Ar1))
    a.rows, a.k, a.lanes.order, a.n_shifts = view, terms.count + 1, view.order, shifts.shape[0]
    a.products = &products[0, 0] if products.shape[0] else NULL
    a.shifts = &shifts[0, 0] if shifts.shape[0] else NULL
    require(view.X.n_columns == terms.n_features and ranges.shape[1] == 3)
    require(0 <= start < stop <= ranges.shape[0] * n_targets)
    open_tables(&a.fit, fit, view, a.k)
    count = len(fit.status) // n_targets
    for at in range(start // n_targets, (stop - 1) // n_targets + 1):
        require(0 <= ranges[at, 0] < count and (view.n_batch == 1 or ranges[at, 0] < view.n_batch))
        require(0 <= ranges[at, 1] <= ranges[at, 2] <= view.n_positions)
    cdef Py_ssize_t n_sums = N_LAG_SUMS + a.k * a.k
    cdef double* unit_sums = table_of(sums, (ranges.shape[0] * n_targets, n_sums))
    a.is_piece = unit_sums != NULL
    allocate_state(&a, arena)
    cdef Py_ssize_t streamed_rows = rows_that_fill(BLOCK_VECTORS, a.k)
    at, target = start // n_targets, start % n_targets
    with nogil:
        while start < stop:
            count, first_range = min(stop - start, <Py_ssize_t>LANES), at
            a.longest = 0
            for lane in range(LANES):  # spare lanes repeat the last unit
                own = &ranges[at, 0]
                a.problem[lane], a.first[lane], a.stop[lane] = own[0], own[1], own[2]
                a.target[lane], a.entry[lane] = target, own[0] * n_targets + target
                a.lanes.batch[lane] = own[0] if view.n_batch > 1 else 0
                a.longest = max(a.longest, own[2] - own[1])
                units[lane] = at * n_targets + target
                if units[lane] + 1 < stop:
                    target += 1
                    if target == n_targets:
                        at, target = at + 1, 0
            a.block_rows = a.capacity if a.longest <= a.capacity else streamed_rows
            a.holds_terms = range_held == first_range == at
            range_held = at if first_range == at and a.longest <= a.block_rows else -1
            load_fits(&a)
            for j in range(n_sums if unit_sums else 0):
                a.sums[j] = gather(unit_sums + j, units, n_sums)
            if stages & LAG_SUMS:
                sum_lags(&a)
            a.rho = estimate_rho(a.sums, a.n_obs)
            if stages & MEAT:
                sum_meat(&a, holds_rows=stages & LAG_SUMS and a.longest <= a.block_rows)
            for j in range(n_sums if unit_sums else 0):
                scatter(a.sums[j], unit_sums + j, units, n_sums, count)
            if stages & FINISH:
                write_errors(&a, count)
            elif not stages:
                scatter(a.rho, a.fit.rho, a.entry, 1, count)
            start += count
