# Newton steps on the free coefficients. The factor is kept between steps, and made again only
# from the first place in its list that has changed. Newcomers join at the end, so coefficients
# that stay free gather at the front. With few coefficients (has_few), it is made again whole.

cdef enum:
    FACTOR_PANEL = 64  # columns that are finished together, while they are in the cache


cdef inline num reduced_hessian(const ActiveSet* a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Under a total, where each coefficient moves the eliminated one too."""
    cdef num entry = a.gram[i * a.n + j]
    cdef num across = sub(a.eliminated_column[i], scaled(a.eliminated_square, a.ratio[i]))
    return sub(sub(entry, scaled(a.eliminated_column[j], a.ratio[i])), scaled(across, a.ratio[j]))


cdef inline int invert_rows(ActiveSet* a, Py_ssize_t stop) except -1 nogil:
    """Bring the inverse up to date, a strip of columns at a time, which stays in the cache."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t j, k, n = a.n, first = f.n_inverted, left = 0
    for k in range(first, stop):
        for j in range(min(k + ABREAST_SUMS, n)):  # later rows read a few of the zeros
            f.inverse[k * n + j] = constant(0)
        f.inverse[k * n + k] = constant(1)
    while left < stop:
        for k in range(max(first, left + 1), stop):
            subtract_rows(
                f.inverse + k * n + left, min(k - left, <Py_ssize_t>ABREAST_SUMS),
                f.table + k * n + left, f.inverse + left * n + left, n, k - left,
            )
        count_work(a, ABREAST_SUMS * (stop - first) * stop)
        left += ABREAST_SUMS
    f.n_inverted = stop
    return 0


cdef inline void invert_few(int n, Factor* f) noexcept nogil:
    cdef num row[MAX_SMALL]
    cdef Py_ssize_t j, k
    for k in range(n):
        for j in range(k + 1):
            row[j] = constant(j == k)
        for j in range(k):
            add_multiple(row, negated(f.table[k * n + j]), f.inverse + j * n, j + 1)
        for j in range(k + 1):
            f.inverse[k * n + j] = row[j]


cdef inline num take_pivot(ActiveSet* a, Py_ssize_t k, num pivot) noexcept nogil:
    """Return its reciprocal. In double-double, the inverse must have this row."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t i, j = f.order[k]
    cdef vec part, noise, explained = a.moved_norm[j] * a.moved_norm[j] * splat(1e-10)
    if DOUBLE_DOUBLE:  # the rank rule, as in the normal equation
        explained = splat(0)
        for i in range(k + 1):
            j, part = f.order[i], rounded(f.inverse[k * a.n + i])
            noise = a.noise[j]
            if a.has_total:
                noise = fmadd(a.ratio[j] * a.eliminated_noise, a.ratio[j], noise)
            explained += masked(f.member[i], part * part * noise)
    f.explained[k] = explained
    f.null[k] = f.member[k] & ~less(explained, rounded(pivot))
    pivot = masked_num(f.member[k] & less(explained, rounded(pivot)), inverse(pivot))
    f.reciprocal[k] = pivot
    return pivot


cdef Py_ssize_t list_members(ActiveSet* a) noexcept nogil:
    """Make the list that of `wanted`, which is cleared. Return the first place that changed."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t j, k, first = 0, before = f.count
    while first < before and not lane_bits(f.member[first] ^ a.wanted[f.order[first]]):
        a.wanted[f.order[first]] = no_lanes()
        first += 1
    f.count = first
    for k in range(first, before + a.n):
        j = f.order[k] if k < before else k - before
        if lane_bits(a.wanted[j]):
            f.order[f.count], f.member[f.count] = j, a.wanted[j]
            a.wanted[j] = no_lanes()
            f.count += 1
    return first


cdef inline void factor_few(int n, ActiveSet* a, const num* given) noexcept nogil:
    """A coefficient that is no member gets a reciprocal of 0, and so touches no other."""
    cdef num* table = a.factor.table
    cdef num row[MAX_SMALL]
    cdef num reciprocal
    cdef Py_ssize_t j, k
    for k in range(n):
        for j in range(k, n):
            row[j] = given[k * n + j]
        for j in range(k):
            add_multiple(row + k, negated(table[k * n + j]), table + j * n + k, n - k)
        reciprocal = take_pivot(a, k, row[k])
        for j in range(k + 1, n):
            table[k * n + j], table[j * n + k] = row[j], mul(row[j], reciprocal)


cdef void update_few(ActiveSet* a) noexcept nogil:
    """Make it all again if anything has changed: keeping a list would cost more."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t j, k, n = a.n
    cdef mask changed = no_lanes() if f.count else ~no_lanes()
    for k in range(n):
        changed |= f.member[k] ^ a.wanted[k]
        f.order[k], f.member[k] = k, a.wanted[k]
    if not lane_bits(changed):
        return
    f.count = n
    for k in range(n if a.has_total else 0):
        for j in range(k, n):
            f.table[k * n + j] = reduced_hessian(a, k, j)
    with_up_to_8(<int>n, factor_few, a, f.table if a.has_total else a.gram)


cdef int update_factor(ActiveSet* a) except -1 nogil:
    if has_few(a):
        update_few(a)
        return 0
    cdef Factor* f = &a.factor
    cdef Py_ssize_t j, k, left, stop, n = a.n, start = list_members(a)
    cdef num* row
    # Copies, since a store of a mask could change any field, as far as the compiler knows.
    cdef num* table = f.table
    cdef const Py_ssize_t* order = f.order
    cdef const mask* member = f.member
    cdef const num* given
    cdef num reciprocal
    cdef bint has_total = a.has_total
    f.n_inverted = min(f.n_inverted, start)
    while start < f.count:
        stop = min(start + FACTOR_PANEL, f.count)
        # All of the panel first: these loads then wait for no division.
        for k in range(stop):
            row, given = table + k * n, a.gram + order[k] * n
            for j in range(max(k, start), stop):
                row[j] = masked_num(
                    member[k] & member[j],
                    reduced_hessian(a, order[k], order[j]) if has_total else given[order[j]],
                )
        for k in range(stop):
            row, left = table + k * n, max(k, start)
            subtract_rows(row + left, stop - left, row, table + left, n, k)
            if DOUBLE_DOUBLE and k >= start:
                invert_rows(a, k + 1)
            reciprocal = take_pivot(a, k, row[k]) if k >= start else f.reciprocal[k]
            for j in range(max(k + 1, start), stop):
                table[j * n + k] = mul(row[j], reciprocal)
        count_work(a, (stop - start) * stop * stop)
        start = stop
    return 0


cdef inline int count_work(ActiveSet* a, double products) except -1 nogil:
    return check_signals(&a.timer, products * (1 + 11 * DOUBLE_DOUBLE))


cdef inline vec doubt_of(const ActiveSet* a, Py_ssize_t j, vec margin) noexcept nogil:
    """How far a gradient could be from its true value, if errors grow by this margin."""
    return fmadd(a.tolerance[j], margin, rounded(a.lasso[j]) * splat(a.lasso_rounding))


cdef inline vec doubt_along_null(const ActiveSet* a, Py_ssize_t k) noexcept nogil:
    cdef const Factor* f = &a.factor
    cdef vec doubt = splat(0)
    cdef Py_ssize_t i
    if not DOUBLE_DOUBLE:  # which has no null vectors at hand
        return doubt_of(a, f.order[k], splat(doubt_margin()))
    for i in range(k + 1):
        doubt += masked(
            f.member[i],
            absolute(rounded(f.inverse[k * a.n + i])) * doubt_of(a, f.order[i], splat(4))
        )
    return doubt


cdef inline void solve_listed(int size, ActiveSet* a, mask* found) noexcept nogil:
    cdef Factor* f = &a.factor
    cdef Py_ssize_t j, k, n = size or a.n, count = size or f.count
    cdef num held[MAX_SMALL]
    cdef num* work = &held[0] if size else f.work
    cdef mask falls, endless = no_lanes()
    for k in range(count):
        work[k] = masked_num(f.member[k], a.step[listed_at(size, f, k)])
    for k in range(count):
        if lane_bits(f.null[k]):
            falls = less(doubt_along_null(a, k), absolute(rounded(work[k])))
            falls &= f.null[k] & a.has_lasso
            work[k] = masked_num(falls | ~f.null[k], work[k])
            endless |= falls
        add_multiple(
            work + k + 1, negated(mul(work[k], f.reciprocal[k])), f.table + k * n + k + 1,
            count - k - 1,
        )
    for k in range(count):
        work[k] = blend_num(endless, masked_num(f.null[k], work[k]), mul(work[k], f.reciprocal[k]))
    for j in range(0 if size else n):
        a.step[j] = constant(0)
    for k in range(count - 1, -1, -1):
        add_multiple(work, negated(work[k]), f.table + k * n, k)
        a.step[listed_at(size, f, k)] = work[k]
    found[0] = endless


cdef mask solve_step(ActiveSet* a) noexcept nogil:
    """Turn `step` from minus the gradient into the Newton step, in which null members stay.

    Where the lasso falls along a null vector, the step is that instead, and has no natural
    length. Those lanes are returned.
    """
    cdef const Factor* f = &a.factor
    cdef Py_ssize_t j, k
    cdef num taken = constant(0)
    cdef mask endless = no_lanes()
    if has_few(a):
        with_up_to_8(<int>a.n, solve_listed, a, &endless)
    else:
        solve_listed(0, a, &endless)
    if not a.has_total:
        return endless
    for k in range(f.count - 1, -1, -1):
        taken = sub(taken, scaled(a.step[f.order[k]], a.ratio[f.order[k]]))
    for j in range(a.n):
        a.step[j] = blend_num(is_eliminated(a, j), taken, a.step[j])
    return endless
