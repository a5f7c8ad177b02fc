# Passes over the rows at known parameters, for one target.
#
# `predict` computes predictions, residuals or the ends of intervals, for _result/one_target.py.
# `squared_residuals` is the loop of the cost function, for _solvers/descent/costs.py:
#
#     RSS = sum over rows of (constant + x . coef - y)^2
#
# X has shape (problems, rows, features), with any strides. A row of `params` holds the constant, if
# there is one, and then the coefficients. An *entry* is one such row: one fitted model.
#
# A `vec` (../vec.pxi) is a SIMD vector of LANES doubles. It usually holds one column of adjacent
# rows, and on long rows adjacent values of one row. A `num` (../double_double.pxi) is a vector of
# double-doubles. `with_up_to_12` (../sizes.pxi) unrolls the loops for each small number of
# features.

cdef enum:
    MAX_UNROLLED = 12  # features
    # The most features for intervals. With more, the covariance's root overflows the L2 cache.
    MOST_WITH_MARGINS = 160
    LONG_ROW = 36  # features; from here on, a vector runs along a row and not down a column
    ROOT_ROWS = 8  # rows of the covariance's root whose sums fit in registers
    AHEAD = 4096  # bytes to prefetch ahead; the CPU's own prefetching stops at the end of a page

most_with_margins = MOST_WITH_MARGINS

ctypedef struct Strided:  # an array's address, and its strides in bytes
    const char* start  # NULL for none
    Py_ssize_t problem
    Py_ssize_t row
    Py_ssize_t column

ctypedef struct Pass:  # the checked arguments of a call; the docstring of `predict` explains them
    Py_ssize_t problems
    Py_ssize_t rows
    Strided x
    Strided y
    const double* params
    bint constant  # whether the parameters start with one
    double* out
    # Predictions only.
    const int64_t* owners
    Py_ssize_t entries
    const uint8_t* solved
    const double* origin
    const double* level
    # Intervals only.
    const double* root
    Py_ssize_t root_rows
    const double* sigma
    const double* reach
    Strided weights
    double* upper


cdef int require(bint holds) except -1:
    if not holds:
        raise ValueError("the arrays given to a kernel of results do not match")
    return 0


cdef Strided strided_rows(const Pass* job, const double[:, :] values) except *:
    """Describe an optional array that has a value for each problem and row."""
    if values is None:
        return Strided(NULL, 0, 0, 0)
    require(values.shape[0] == job.problems and values.shape[1] == job.rows)
    return Strided(<const char*>&values[0, 0], values.strides[0], values.strides[1], 0)


cdef int start_pass(
    Pass* job, const double[:, :, :] x, const double[:, :] y, const double[:, ::1] params
) except -1:
    """Check the arguments that both kernels take, and set the other fields of `job` to 0."""
    memset(job, 0, sizeof(Pass))
    require(x.shape[0] > 0 and x.shape[1] > 0 and x.shape[2] > 0)
    require(params.shape[0] > 0 and 0 <= params.shape[1] - x.shape[2] <= 1)
    job.problems, job.rows, job.entries = x.shape[0], x.shape[1], params.shape[0]
    job.x = Strided(<const char*>&x[0, 0, 0], x.strides[0], x.strides[1], x.strides[2])
    job.y = strided_rows(job, y)
    job.params, job.constant = &params[0, 0], params.shape[1] > x.shape[2]
    return 0


cdef inline const char* place(
    const Strided* a, Py_ssize_t problem, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    return a.start + problem * a.problem + row * a.row + column * a.column


cdef inline double value_at(const char* source) noexcept nogil:
    return (<const double*>source)[0]


cdef inline vec load_strided(
    const char* source, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """Load `count` values that lie `stride` bytes apart. The other lanes are 0."""
    cdef double values[LANES]
    cdef int lane
    if stride == 8:
        return load(source) if count == LANES else load_first(source, count, 8)
    if count == LANES:  # a loop of constant length keeps the values in registers
        for lane in range(LANES):
            values[lane] = value_at(source + lane * stride)
        return load(values)
    for lane in range(LANES):
        values[lane] = value_at(source + lane * stride) if lane < count else 0
    return load(values)


cdef inline vec load_column(
    const Strided* a, Py_ssize_t problem, Py_ssize_t row, Py_ssize_t column, Py_ssize_t count
) noexcept nogil:
    """Load `count` rows of a column, one in each lane. The other lanes are 0."""
    return load_strided(place(a, problem, row, column), a.row, count)


cdef inline vec add_squared_parts(
    Py_ssize_t n, const vec* x, const double* root, int height, vec scale, vec total
) noexcept nogil:
    """Return `total` plus (scale * r . [1, x])^2 for each of `height` rows r of the root."""
    cdef vec parts[ROOT_ROWS]
    cdef Py_ssize_t j
    cdef int i
    for i in range(height):
        parts[i] = splat(root[i * (n + 1)])
    for j in range(n):
        for i in range(height):
            parts[i] = fmadd(x[j], splat(root[i * (n + 1) + j + 1]), parts[i])
    for i in range(height):
        total = fmadd(parts[i] * scale, parts[i] * scale, total)
    return total


cdef inline void write_intervals(
    Py_ssize_t n, const Pass* job, Py_ssize_t problem, Py_ssize_t entry, const double* origin,
    vec* x,
) noexcept nogil:
    """Turn one problem's predictions into the ends of their intervals.

    The variance at a row is sigma^2 / weight + |root [1, x - origin]|^2. `x` is room for n vectors.
    """
    cdef vec variance, mean, half
    cdef Py_ssize_t row = 0, count, at, i, j
    cdef const double* root = job.root + entry * job.root_rows * (n + 1)
    # Squares in y's own units can overflow, so everything is scaled by about 1 / sigma.
    cdef double sigma = job.sigma[entry]
    cdef double unit = sigma if sigma > 0 else 1
    cdef vec scale = unit_scale(splat(unit))
    cdef vec noise = splat(sigma) * scale
    cdef vec reach = splat(job.reach[entry]) / scale
    while row < job.rows:
        count, at = min(job.rows - row, <Py_ssize_t>LANES), problem * job.rows + row
        for j in range(n):
            x[j] = load_column(&job.x, problem, row, j, count) - splat(origin[j] if origin else 0)
        variance = noise * noise / load_column(&job.weights, problem, row, 0, count)
        i = 0
        while n > MAX_UNROLLED and i + ROOT_ROWS <= job.root_rows:
            variance = add_squared_parts(n, x, root + i * (n + 1), ROOT_ROWS, scale, variance)
            i += ROOT_ROWS
        while i < job.root_rows:
            prefetch(<const char*>(root + i * (n + 1)) + AHEAD)
            variance = add_squared_parts(n, x, root + i * (n + 1), 1, scale, variance)
            i += 1
        mean, half = load_first(job.out + at, count, 8), square_root(variance) * reach
        store_first(job.out + at, mean - half, count)
        store_first(job.upper + at, mean + half, count)
        row += LANES


cdef inline double long_dot(
    const char* x, Py_ssize_t stride, const double* origin, const double* coef, Py_ssize_t n
) noexcept nogil:
    """Return (x - origin) . coef for one long row. A NULL origin stands for zeros."""
    cdef vec even = splat(0), odd = splat(0), values
    cdef Py_ssize_t j = 0
    while j + LANES <= n:
        prefetch(x + j * stride + (AHEAD if stride == 8 else 64))
        values = load_strided(x + j * stride, stride, LANES)
        values = values - load(origin + j) if origin else values
        even, odd = odd, fmadd(values, load(coef + j), even)
        j += LANES
    if j < n:
        values = load_strided(x + j * stride, stride, n - j)
        values = values - load_first(origin + j, n - j, 8) if origin else values
        even = fmadd(values, load_first(coef + j, n - j, 8), even)
    return lane_sum(even + odd)


cdef inline void predict_rows(Py_ssize_t n, const Pass* given) noexcept nogil:
    """Run `predict` for `n` features."""
    cdef Pass job = given[0]  # the compiler can keep a copy's fields in registers
    cdef double coef[MAX_UNROLLED]
    cdef double origin[MAX_UNROLLED]
    cdef vec x[MAX_UNROLLED]
    cdef vec room[MOST_WITH_MARGINS]
    cdef double constant, level, total
    cdef Py_ssize_t problem, entry, row
    cdef const double* params
    cdef const double* own_origin  # in the caller's array, whereas `origin` is a copy
    cdef int j
    for problem in range(job.problems):
        entry = job.owners[problem] if job.owners else problem
        if job.owners and problem + 16 < job.problems:
            prefetch(job.params + job.owners[problem + 16] * (n + job.constant))
        if <size_t>entry >= <size_t>job.entries or not job.solved[entry]:
            entry, level = 0, NAN  # read any valid entry, and let the level make the result NaN
        else:
            level = job.level[entry] if job.level else 0
        params = job.params + entry * (n + job.constant)
        constant = params[0] if job.constant else 0
        own_origin = job.origin + entry * n if job.origin else NULL
        for j in range(n if n <= MAX_UNROLLED else 0):
            coef[j] = params[job.constant + j]
            origin[j] = own_origin[j] if own_origin else 0
        for row in range(job.rows):
            if n > MAX_UNROLLED:
                total = long_dot(
                    place(&job.x, problem, row, 0), job.x.column, own_origin,
                    params + job.constant, n
                )
            else:
                prefetch(place(&job.x, problem, row, 0) + AHEAD)
                total = (value_at(place(&job.x, problem, row, 0)) - origin[0]) * coef[0]
                for j in range(1, n):
                    total += (value_at(place(&job.x, problem, row, j)) - origin[j]) * coef[j]
            total += constant
            if job.y.start:  # y less its origin cancels without rounding
                prefetch(place(&job.y, problem, row, 0) + AHEAD)
                total = (value_at(place(&job.y, problem, row, 0)) - level) - total
            else:
                total += level
            job.out[problem * job.rows + row] = total
        if job.root and n <= MAX_UNROLLED:
            write_intervals(n, &job, problem, entry, origin, x)
        elif job.root:
            write_intervals(n, &job, problem, entry, own_origin, room)


def predict(
    const double[:, :, :] x,
    const double[:, :] y,
    const int64_t[::1] owners,
    const double[:, ::1] params,
    const uint8_t[::1] solved,
    const double[:, ::1] origin,
    const double[::1] level,
    double[:, ::1] out,
    tuple spread,
):
    """Write level + constant + (x - origin) . coef to ``out``, or with ``y`` the residuals.

    ``owners`` names the entry that predicts each problem, and None pairs them in order. An entry
    that is out of range, or not ``solved``, gives NaN. ``origin`` and ``level`` are each entry's
    origins for x and y, and None stands for zeros.

    For intervals, ``spread`` is (root, sigma, reach, weights, upper). The parameters' covariance is
    root.T @ root, ``sigma`` is the noise of a new row, and ``reach`` is the half-width in standard
    errors. The lower ends then go to ``out``, and the upper ends to ``upper``.
    """
    cdef Pass job
    cdef const double[:, :, ::1] root
    cdef const double[::1] sigma, reach
    cdef const double[:, :] weights
    cdef double[:, ::1] upper
    start_pass(&job, x, y, params)
    require(out.shape[0] == job.problems and out.shape[1] == job.rows)
    require(solved.shape[0] == job.entries)
    job.out, job.solved = &out[0, 0], &solved[0]
    if owners is not None:
        require(owners.shape[0] == job.problems)
        job.owners = &owners[0]
    if origin is not None:
        require(origin.shape[0] == level.shape[0] == job.entries and origin.shape[1] == x.shape[2])
        job.origin, job.level = &origin[0, 0], &level[0]
    if spread is not None:
        root, sigma, reach, weights, upper = spread
        require(x.shape[2] <= MOST_WITH_MARGINS)
        require(root.shape[0] == sigma.shape[0] == reach.shape[0] == job.entries)
        require(root.shape[1] > 0 and root.shape[2] == x.shape[2] + 1 and weights is not None)
        require(upper.shape[0] == job.problems and upper.shape[1] == job.rows)
        job.root, job.root_rows, job.upper = &root[0, 0, 0], root.shape[1], &upper[0, 0]
        job.sigma, job.reach, job.weights = &sigma[0], &reach[0], strided_rows(&job, weights)
    with nogil:
        with_up_to_12(x.shape[2], predict_rows, &job)
        if x.shape[2] > MAX_UNROLLED:
            predict_rows(x.shape[2], &job)


cdef inline num add_product(num total, vec a, vec b) noexcept nogil:
    """Return total + a * b, where `total.lo` gathers the rounding errors of every step.

    This is the dot product of Ogita, Rump and Oishi (2005), "Accurate sum and dot product".
    """
    cdef num product = two_product(widen(a), widen(b))
    cdef num moved = two_sum(total.hi, product.hi)
    return join(moved.hi, total.lo + (moved.lo + product.lo))


cdef inline num add_long_rows(
    num total, const Strided* x, Py_ssize_t problem, Py_ssize_t row, const double* coef,
    Py_ssize_t n,
) noexcept nogil:
    """Add x . coef for LANES contiguous rows, one to each lane. `n` is a multiple of LANES."""
    cdef num sums[LANES]
    cdef vec hi[LANES]
    cdef vec lo[LANES]
    cdef Py_ssize_t j
    cdef int lane
    for lane in range(LANES):
        sums[lane] = widen(splat(0))
    for j in range(n // LANES):
        prefetch(place(x, problem, row + LANES, 0) + 8 * LANES * LANES * j)
        prefetch(place(x, problem, row + LANES, 0) + 8 * LANES * LANES * j + 64)
        for lane in range(LANES):
            sums[lane] = add_product(
                sums[lane], load(place(x, problem, row + lane, 0) + 8 * LANES * j),
                load(coef + LANES * j),
            )
    for lane in range(LANES):
        hi[lane], lo[lane] = sums[lane].hi, sums[lane].lo
    transpose(hi)
    transpose(lo)
    for lane in range(LANES):
        total = add_product(join(total.hi, total.lo + lo[lane]), hi[lane], splat(1))
    return total


cdef inline void square_rows(Py_ssize_t n, const Pass* given) noexcept nogil:
    """Run `squared_residuals` for `n` features, with one row in each lane."""
    cdef Pass job = given[0]
    cdef Py_ssize_t problem, row, count
    cdef const double* params
    cdef vec squares, residual
    cdef num total
    cdef Py_ssize_t j, done
    for problem in range(job.problems):
        params, squares, row = job.params + problem * (n + job.constant), splat(0), 0
        while row < job.rows:
            count = min(job.rows - row, <Py_ssize_t>LANES)
            prefetch(place(&job.y, problem, row, 0) + AHEAD)
            # Start each residual at constant - y, and add x . coef to it.
            total = two_sum(
                -load_column(&job.y, problem, row, 0, count),
                splat(params[0] if job.constant else 0)
            )
            done = 0
            if n >= LONG_ROW and job.x.column == 8 and count == LANES:
                done = n - n % LANES
                total = add_long_rows(total, &job.x, problem, row, params + job.constant, done)
            for j in range(done, n):
                prefetch(place(&job.x, problem, row, 0) + AHEAD + 8 * LANES * j)
                total = add_product(
                    total, load_column(&job.x, problem, row, j, count),
                    splat(params[job.constant + j])
                )
            residual = total.hi + total.lo
            if count < LANES:  # lanes past the last row hold the constant, and must not count
                residual = load_first(&residual, count, 8)
            squares = fmadd(residual, residual, squares)
            row += LANES
        job.out[problem] = lane_sum(squares)


def squared_residuals(
    const double[:, :, :] x, const double[:, :] y, const double[:, ::1] params, double[::1] out
):
    """Write each problem's RSS. A residual is summed in double-double, since it may cancel."""
    cdef Pass job
    start_pass(&job, x, y, params)
    require(y is not None and out.shape[0] == job.entries == job.problems)
    job.out = &out[0]
    with nogil:
        with_up_to_12(x.shape[2], square_rows, &job)
        if x.shape[2] > MAX_UNROLLED:
            square_rows(x.shape[2], &job)
