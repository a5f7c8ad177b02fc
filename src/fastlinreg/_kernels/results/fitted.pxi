# Passes over the rows (problems, rows, features) at known parameters. Up to MOST_FEATURES, their
# loops are unrolled.

cdef enum:
    MOST_FEATURES = 12
    MOST_WITH_MARGINS = 160  # past which the root leaves the second cache
    LONG_ROW = 36  # from which a vector runs along a row, and not down a column
    ROOT_ROWS = 8  # whose sums stay in registers
    AHEAD = 4096  # bytes; the CPU's own fetching stops at the end of each page

most_with_margins = MOST_WITH_MARGINS

ctypedef struct Strided:
    const char* start  # NULL for none
    Py_ssize_t problem
    Py_ssize_t row
    Py_ssize_t column

ctypedef struct Pass:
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


cdef Strided each_row(const Pass* job, const double[:, :] values) except *:
    if values is None:
        return Strided(NULL, 0, 0, 0)
    require(values.shape[0] == job.problems and values.shape[1] == job.rows)
    return Strided(<const char*>&values[0, 0], values.strides[0], values.strides[1], 0)


cdef int begin(
    Pass* job, const double[:, :, :] x, const double[:, :] y, const double[:, ::1] params
) except -1:
    memset(job, 0, sizeof(Pass))
    require(x.shape[0] > 0 and x.shape[1] > 0 and x.shape[2] > 0)
    require(params.shape[0] > 0 and 0 <= params.shape[1] - x.shape[2] <= 1)
    job.problems, job.rows, job.entries = x.shape[0], x.shape[1], params.shape[0]
    job.x = Strided(<const char*>&x[0, 0, 0], x.strides[0], x.strides[1], x.strides[2])
    job.y = each_row(job, y)
    job.params, job.constant = &params[0, 0], params.shape[1] > x.shape[2]
    return 0


cdef inline const char* place(
    const Strided* a, Py_ssize_t problem, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    return a.start + problem * a.problem + row * a.row + column * a.column


cdef inline double value_at(const char* source) noexcept nogil:
    return (<const double*>source)[0]


cdef inline vec along(const char* source, Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    """Some values, one in each lane, and then zeros."""
    cdef double values[LANES]
    cdef int lane
    if stride == 8:
        return load(source) if count == LANES else load_first(source, count, 8)
    if count == LANES:  # of constant length, this stays in registers
        for lane in range(LANES):
            values[lane] = value_at(source + lane * stride)
        return load(values)
    for lane in range(LANES):
        values[lane] = value_at(source + lane * stride) if lane < count else 0
    return load(values)


cdef inline vec down(
    const Strided* a, Py_ssize_t problem, Py_ssize_t row, Py_ssize_t column, Py_ssize_t count
) noexcept nogil:
    """Some rows of a column, one in each lane, and then zeros."""
    return along(place(a, problem, row, column), a.row, count)


cdef inline vec add_squared_parts(
    Py_ssize_t n, const vec* x, const double* root, int height, vec scale, vec total
) noexcept nogil:
    """Add the squares of a constant number of the root's rows times [1, x]."""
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


cdef inline void add_margins(
    Py_ssize_t n, const Pass* job, Py_ssize_t problem, Py_ssize_t entry, const double* origin,
    vec* x,
) noexcept nogil:
    """Turn one problem's predictions into the ends of their intervals. `x` is room for n."""
    cdef vec variance, mean, half
    cdef Py_ssize_t row = 0, count, at, i, j
    cdef const double* root = job.root + entry * job.root_rows * (n + 1)
    # Squares of y's own units can leave the range.
    cdef double sigma = job.sigma[entry]
    cdef double unit = sigma if sigma > 0 else 1
    cdef vec scale = unit_scale(splat(unit))
    cdef vec noise = splat(sigma) * scale
    cdef vec reach = splat(job.reach[entry]) / scale
    while row < job.rows:
        count, at = min(job.rows - row, <Py_ssize_t>LANES), problem * job.rows + row
        for j in range(n):
            x[j] = down(&job.x, problem, row, j, count) - splat(origin[j] if origin else 0)
        variance = noise * noise / down(&job.weights, problem, row, 0, count)
        i = 0
        while n > MOST_FEATURES and i + ROOT_ROWS <= job.root_rows:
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
    """(x - origin) . coef, where the origin may be NULL."""
    cdef vec even = splat(0), odd = splat(0), values
    cdef Py_ssize_t j = 0
    while j + LANES <= n:
        prefetch(x + j * stride + (AHEAD if stride == 8 else 64))
        values = along(x + j * stride, stride, LANES)
        values = values - load(origin + j) if origin else values
        even, odd = odd, fmadd(values, load(coef + j), even)
        j += LANES
    if j < n:
        values = along(x + j * stride, stride, n - j)
        values = values - load_first(origin + j, n - j, 8) if origin else values
        even = fmadd(values, load_first(coef + j, n - j, 8), even)
    return lane_sum(even + odd)


cdef inline void predict_rows(Py_ssize_t n, const Pass* given) noexcept nogil:
    cdef Pass job = given[0]  # a copy, which no store can change
    cdef double coef[MOST_FEATURES]
    cdef double origin[MOST_FEATURES]
    cdef vec x[MOST_FEATURES]
    cdef vec room[MOST_WITH_MARGINS]
    cdef double constant, level, total
    cdef Py_ssize_t problem, entry, row
    cdef const double* params
    cdef const double* far  # the origin where it lies
    cdef int j
    for problem in range(job.problems):
        entry = job.owners[problem] if job.owners else problem
        if job.owners and problem + 16 < job.problems:
            prefetch(job.params + job.owners[problem + 16] * (n + job.constant))
        if <size_t>entry >= <size_t>job.entries or not job.solved[entry]:
            entry, level = 0, NAN
        else:
            level = job.level[entry] if job.level else 0
        params = job.params + entry * (n + job.constant)
        constant = params[0] if job.constant else 0
        far = job.origin + entry * n if job.origin else NULL
        for j in range(n if n <= MOST_FEATURES else 0):
            coef[j] = params[job.constant + j]
            origin[j] = far[j] if far else 0
        for row in range(job.rows):
            if n > MOST_FEATURES:
                total = long_dot(
                    place(&job.x, problem, row, 0), job.x.column, far, params + job.constant, n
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
        if job.root and n <= MOST_FEATURES:
            add_margins(n, &job, problem, entry, origin, x)
        elif job.root:
            add_margins(n, &job, problem, entry, far, room)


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
    """Write the predictions, or y less them. An unknown or unsolved owner gives NaN.

    With a spread (root, sigma, reach, weights, upper), ``out`` takes the lower ends of intervals.
    """
    cdef Pass job
    cdef const double[:, :, ::1] root
    cdef const double[::1] sigma, reach
    cdef const double[:, :] weights
    cdef double[:, ::1] upper
    begin(&job, x, y, params)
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
        job.sigma, job.reach, job.weights = &sigma[0], &reach[0], each_row(&job, weights)
    with nogil:
        with_up_to_12(x.shape[2], predict_rows, &job)
        if x.shape[2] > MOST_FEATURES:
            predict_rows(x.shape[2], &job)


cdef inline num add_product(num total, vec a, vec b) noexcept nogil:
    """`total.lo` gathers what each step rounds away."""
    cdef num product = two_product(widen(a), widen(b))
    cdef num moved = two_sum(total.hi, product.hi)
    return join(moved.hi, total.lo + (moved.lo + product.lo))


cdef inline num add_long_rows(
    num total, const Strided* x, Py_ssize_t problem, Py_ssize_t row, const double* coef,
    Py_ssize_t n,
) noexcept nogil:
    """Add LANES contiguous rows times coef, each in its lane. `n` is a multiple of LANES."""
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
            total = two_sum(
                -down(&job.y, problem, row, 0, count), splat(params[0] if job.constant else 0)
            )
            done = 0
            if n >= LONG_ROW and job.x.column == 8 and count == LANES:
                done = n - n % LANES
                total = add_long_rows(total, &job.x, problem, row, params + job.constant, done)
            for j in range(done, n):
                prefetch(place(&job.x, problem, row, 0) + AHEAD + 8 * LANES * j)
                total = add_product(
                    total, down(&job.x, problem, row, j, count), splat(params[job.constant + j])
                )
            residual = total.hi + total.lo
            if count < LANES:
                residual = load_first(&residual, count, 8)
            squares = fmadd(residual, residual, squares)
            row += LANES
        job.out[problem] = lane_sum(squares)


def squared_residuals(
    const double[:, :, :] x, const double[:, :] y, const double[:, ::1] params, double[::1] out
):
    """Write each problem's RSS. A residual is summed in double-double, since it may cancel."""
    cdef Pass job
    begin(&job, x, y, params)
    require(y is not None and out.shape[0] == job.entries == job.problems)
    job.out = &out[0]
    with nogil:
        with_up_to_12(x.shape[2], square_rows, &job)
        if x.shape[2] > MOST_FEATURES:
            square_rows(x.shape[2], &job)
