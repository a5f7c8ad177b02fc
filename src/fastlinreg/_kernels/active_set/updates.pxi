# Changes to the float64 factor of one large problem, one member or one panel of members at a time.
# lone.pxi includes this file. problem.pxi defines the FreeFactor, G = L D L'.
#
# factor.pxi serves many lanes, and factors again from the first member that has left. With k
# members that costs up to k**3 / 6 multiplications. Here a member leaves by a rank-one update, in
# about k**2 (Gill, Golub, Murray and Saunders, 1974, "Methods for modifying matrix
# factorizations"). New members are eliminated in tiles that stay in the registers.
#
# These functions read U = D L', which is the upper triangle of `table`. Only complete_factor()
# brings L and its inverse up to date, as factor.pxi and verify.pxi need them.

cdef extern from *:
    """
    #ifdef __AVX512F__
    #define TILE_COLUMNS 32
    #else
    #define TILE_COLUMNS 8
    #endif
    """
    enum: TILE_COLUMNS

cdef enum:
    TILE_ROWS = 4
    PARTIAL_SUMS = 16  # of an inner product
    PANEL = 32  # members that join together. invert_rows() pads each row with as many zeros.
    UPDATE_COST = 8  # of a multiplication in a rank-one update, beside one in a tile


cdef inline void subtract_tile(
    double* out, Py_ssize_t width, const double* left, const double* right, Py_ssize_t depth,
    Py_ssize_t n,
) noexcept nogil:
    """Compute out -= left @ right for TILE_ROWS rows. All three matrices have the stride n.

    This reads TILE_COLUMNS columns of `right`, and writes only the first `width`.
    """
    cdef double first[TILE_COLUMNS]
    cdef double second[TILE_COLUMNS]
    cdef double third[TILE_COLUMNS]
    cdef double fourth[TILE_COLUMNS]
    cdef Py_ssize_t j
    for j in range(TILE_COLUMNS):
        first[j] = second[j] = third[j] = fourth[j] = 0
    cdef const double* end = left + depth
    while left != end:  # gcc would unroll a counted loop, and then keep the sums in memory
        for j in range(TILE_COLUMNS):
            first[j] = fmadd(left[0], right[j], first[j])
            second[j] = fmadd(left[n], right[j], second[j])
            third[j] = fmadd(left[2 * n], right[j], third[j])
            fourth[j] = fmadd(left[3 * n], right[j], fourth[j])
        prefetch(right + 8 * n)
        left, right = left + 1, right + n
    for j in range(width):
        out[j] -= first[j]
        out[n + j] -= second[j]
        out[2 * n + j] -= third[j]
        out[3 * n + j] -= fourth[j]


cdef void subtract_product(
    double* out, Py_ssize_t height, Py_ssize_t width, const double* left, const double* right,
    Py_ssize_t depth, Py_ssize_t n,
) noexcept nogil:
    """Compute out -= left @ right. A tile may read into the row that follows those of `right`."""
    cdef Py_ssize_t i, j, top = 0
    while top + TILE_ROWS <= height and n >= TILE_COLUMNS:
        j = 0
        while j < width:
            subtract_tile(
                out + top * n + j, min(width - j, <Py_ssize_t>TILE_COLUMNS), left + top * n,
                right + j, depth, n,
            )
            j += TILE_COLUMNS
        top += TILE_ROWS
    for i in range(top, height):
        subtract_rows(<num*>(out + i * n), width, <num*>(left + i * n), <num*>right, n, depth)


cdef inline void add_scaled(
    double* target, double factor, const double* source, Py_ssize_t count
) noexcept nogil:
    """Do add_multiple() on float64, whatever the precision of the build."""
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = fmadd(factor, source[i], target[i])


cdef inline double inner(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    """Return a'b. Separate partial sums let the compiler use vectors."""
    cdef double sums[PARTIAL_SUMS]
    cdef double total = 0
    cdef Py_ssize_t i = 0, j
    for j in range(PARTIAL_SUMS):
        sums[j] = 0
    while i + PARTIAL_SUMS <= count:
        for j in range(PARTIAL_SUMS):
            sums[j] = fmadd(a[i + j], b[i + j], sums[j])
        i += PARTIAL_SUMS
    for j in range(count - i):
        total = fmadd(a[i + j], b[i + j], total)
    for j in range(PARTIAL_SUMS):
        total += sums[j]
    return total


cdef inline void eliminate_column(
    ActiveSet* a, Py_ssize_t i, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t stop
) noexcept nogil:
    """Finish column i of L in rows `top` to `bottom`, and update their columns up to `stop`."""
    cdef double* table = <double*>a.factor.table
    cdef double reciprocal = rounded(a.factor.reciprocal[i])
    cdef Py_ssize_t k, n = a.n
    for k in range(top, bottom):
        table[i * n + k] = table[k * n + i]
    for k in range(top, bottom):
        table[k * n + i] *= reciprocal
        add_scaled(table + k * n + i + 1, -table[k * n + i], table + i * n + i + 1, stop - i - 1)


cdef int append_members(ActiveSet* a, Py_ssize_t count) except -1 nogil:
    """Extend the factor to the first `count` coefficients of `order`, or up to one that is null.

    The column of U of that null coefficient is left in `table`, with its pivot.
    """
    cdef FreeFactor* f = &a.factor
    cdef double* table = <double*>f.table
    cdef const double* given
    cdef Py_ssize_t i, k, left, right, top, bottom, n = a.n
    while f.count < count:
        top, bottom, left = f.count, min(f.count + PANEL, count), 0
        for k in range(top, bottom):
            given = <double*>a.gram + f.order[k] * n
            for i in range(bottom):
                table[k * n + i] = given[f.order[i]]
        while left < bottom:  # strips of the earlier members, and last the panel's own square
            right = min(left + PANEL, top) if left < top else bottom
            subtract_product(
                table + top * n + left, bottom - top, right - left, table + top * n, table + left,
                left, n,
            )
            for i in range(left, right):
                if i >= top:
                    f.member[i] = ~no_lanes()
                    take_pivot(a, i, widen(table[i * n + i]))
                    if lane_bits(f.null[i]):
                        return 0
                    f.count += 1
                eliminate_column(a, i, max(top, i + 1), bottom, right)
            left = right
        count_work(a, PANEL * bottom * bottom)
    return 0


cdef void remove_member(ActiveSet* a, Py_ssize_t place) noexcept nogil:
    """Take one member out of U and of the inverse of L, and move the later members up."""
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t j, k, n = a.n, count = f.count
    cdef double* table = <double*>f.table
    cdef double* inverse = <double*>f.inverse
    # The later members' matrix gains weight * column * column'.
    cdef double* column = <double*>f.work
    cdef double weight = table[place * n + place]
    cdef double* carried = <double*>a.eliminated_column  # a row of the inverse; there is no total
    cdef double* row
    cdef double entry, pivot, gained, lost
    for j in range(place + 1, count):
        column[j] = table[place * n + j] / weight
    for j in range(f.n_inverted):
        carried[j] = inverse[place * n + j] if j < place < f.n_inverted else 0
    for k in range(place):
        memmove(table + k * n + place, table + k * n + place + 1, 8 * (count - place - 1))
    for k in range(place + 1, count):
        row, entry = table + k * n, column[k]
        gained, lost = weight * entry, entry / row[k]
        pivot = fmadd(gained, entry, row[k])
        weight *= row[k] / pivot
        for j in range(k, count):
            row[j - n - 1] = fmadd(gained, column[j], row[j])
            column[j] = fmadd(-lost, row[j], column[j])
        f.order[k - 1], f.reciprocal[k - 1] = f.order[k], widen(1 / pivot)
        if k < f.n_inverted:
            row = inverse + (k - 1) * n
            memcpy(row, row + n, 8 * place)
            memcpy(row + place, row + n + place + 1, 8 * (k - place))
            add_scaled(row, entry, carried, k)
            add_scaled(carried, -gained / pivot, row, k)
    f.count -= 1
    f.n_inverted -= place < f.n_inverted


cdef Py_ssize_t drop_fixed_members(ActiveSet* a) except -1 nogil:
    """Take the fixed coefficients out of the factor. Return the first place whose L is stale.

    Where many leave, it is cheaper to cut the factor short and append the rest again. So this finds
    the cut with the least estimated work, and removes only the members before it.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t k, first = f.count, cut = f.count
    cdef double work, least = INFINITY, n_leaving = 0, squares = 0, place
    for k in range(f.count + 1):
        if k == f.count or not lane_bits(a.free[f.order[k]]):
            first, place = min(first, k), k
            work = UPDATE_COST * (n_leaving * place * place - squares) - place * place * place / 3
            if work < least:
                least, cut = work, k
            n_leaving, squares = n_leaving + 1, squares + place * place
    f.count, f.n_inverted = cut, min(f.n_inverted, cut)
    for k in range(cut - 1, first - 1, -1):
        if not lane_bits(a.free[f.order[k]]):
            remove_member(a, k)
            count_work(a, UPDATE_COST * cut * (cut - k))
    return first if first < cut else a.n


cdef void solve_with_upper(ActiveSet* a, double* x, Py_ssize_t length) noexcept nogil:
    """Solve U x = b in place. Entries of x from the factor's `count` up to `length` are given."""
    cdef const double* table = <double*>a.factor.table
    cdef Py_ssize_t k
    for k in range(a.factor.count - 1, -1, -1):
        x[k] -= inner(table + k * a.n + k + 1, x + k + 1, length - k - 1)
        x[k] *= rounded(a.factor.reciprocal[k])


cdef void solve_with_factor(ActiveSet* a, double* x) noexcept nogil:
    """Solve G x = b in place, in the order of the members."""
    cdef const double* table = <double*>a.factor.table
    cdef Py_ssize_t k, count = a.factor.count
    for k in range(count):
        add_scaled(
            x + k + 1, -x[k] * rounded(a.factor.reciprocal[k]), table + k * a.n + k + 1,
            count - k - 1,
        )
    solve_with_upper(a, x, count)


cdef int complete_factor(ActiveSet* a, Py_ssize_t first) except -1 nogil:
    """Copy L from U for the members from place `first` on, and extend the inverse of L."""
    cdef FreeFactor* f = &a.factor
    cdef double* table = <double*>f.table
    cdef double* inverse = <double*>f.inverse
    cdef Py_ssize_t i, k, left = 0, known, top, bottom, n = a.n
    while left < f.count:
        for k in range(max(first, left), f.count):
            for i in range(left, min(left + 8, k)):  # a line of the cache
                table[k * n + i] = table[i * n + k] * rounded(f.reciprocal[i])
        left += 8
    while f.n_inverted < f.count:
        top, bottom, left = f.n_inverted, min(f.n_inverted + PANEL, f.count), 0
        for k in range(top, bottom):
            memset(inverse + k * n, 0, 8 * min(k + PANEL, n))
            inverse[k * n + k] = 1
        while left < bottom:
            known = max(top, left)  # the rows from `left` up to here are final
            subtract_product(
                inverse + top * n + left, bottom - top, min(bottom - left, <Py_ssize_t>PANEL),
                table + top * n + left, inverse + left * n + left, known - left, n,
            )
            for k in range(known + 1, bottom):
                subtract_rows(
                    <num*>(inverse + k * n + left), min(k - left, <Py_ssize_t>PANEL),
                    <num*>(table + k * n + known), <num*>(inverse + known * n + left), n, k - known,
                )
            left += PANEL
        f.n_inverted = bottom
        count_work(a, PANEL * bottom * bottom)
    return 0
