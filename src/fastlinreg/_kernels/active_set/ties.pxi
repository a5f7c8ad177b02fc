# Tied solutions: whether there are any, which coefficients differ between them, and the smallest.
# verify() calls this in double-double, where the factor has null members. problem.pxi has the
# types.
#
# The solutions are the point that was found, plus any null vector of G that keeps every coefficient
# within its piece. That polyhedron may still be a single point. It is explored by projecting points
# onto it. A projection is itself a problem for search(), held in `among_ties`: its unknowns are
# moves from the present point, a stiff quadratic keeps them to the null space, and a faint *pull*
# draws them towards the point to be projected.
#
# A *probe* projects a far point, to see which coefficients follow. The first probes pull inwards
# every coefficient that lies on an end of its piece. Unless all of them are stuck, at least one
# follows, so this is repeated until no new one moves. Two opposite generic points then find the
# coefficients that can move inside their pieces. Last, projecting zero gives the smallest solution.
#
# With many hundreds of tied terms, projections take minutes. So such a problem first tries each
# null vector alone, which usually proves the tie, and _solvers/ties.py finds the smallest solution.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

from libc.math cimport sin

cdef extern from *:
    """
    /* The pull, relative to the stiffness. It is also about the error of a projection. */
    #define PULL 1e-14
    /* The weakest pull, relative to the strongest, so that all stay above rounding. */
    #define LEAST_PULL 1e-8
    /* Solutions count as one if they are nearer than this, relative to the size of the fit. */
    #define LEAST_TIE 1e-9
    /* Norms are kept between this and its reciprocal, so that their squares stay in range. */
    #define LEAST_NORM 1e-100
    """
    const double PULL, LEAST_PULL, LEAST_TIE, LEAST_NORM

cdef enum:
    # An entry of a null vector is real if its square is this many times the pivot's noise.
    NULL_ENTRY_MARGIN = 256
    # Past both of these limits, null vectors are first tried one at a time.
    MOST_PROJECTED = 256  # coefficients in the null vectors
    MOST_NULL_ENTRIES = 4096  # non-zero entries of those vectors

cdef enum:  # the kinds of probe, in their order
    INWARDS, FORWARDS, BACKWARDS, NO_MORE_PROBES


cdef Py_ssize_t clean_null_vectors(
    ActiveSet* a, mask lanes, Py_ssize_t* listed, Py_ssize_t* n_entries
) noexcept nogil:
    """Zero the entries of the null vectors that noise explains, and list the coefficients left.

    Those coefficients are marked `aliased`, for now as candidates. Return their number, and add the
    number of non-zero entries to `n_entries`.
    """
    cdef FreeFactor* f = &a.factor
    cdef Py_ssize_t i, j, k, count = 0
    cdef num* row
    cdef mask here, matters
    cdef vec part
    for k in range(f.count):
        here, row = f.null[k] & lanes, f.inverse + k * a.n
        a.aliased[f.order[k]] |= here
        for i in range(k if lane_bits(here) else 0):
            part = rounded(row[i]) * a.moved_norm[f.order[i]]
            matters = less(f.null_limit[k] * splat(NULL_ENTRY_MARGIN), part * part) & f.member[i]
            row[i] = masked_num(matters | ~here, row[i])
            a.aliased[f.order[i]] |= matters & here
            n_entries[0] += lane_bits(matters & here) != 0
    for j in range(a.n):
        a.aliased[j] |= lanes & is_eliminated(a, j)
        if lane_bits(a.aliased[j]):
            listed[count] = j
            count += 1
    return count


cdef inline mask has_room(
    const ActiveSet* a, Py_ssize_t j, vec direction, vec reference
) noexcept nogil:
    """Return the lanes where coefficient j can move noticeably in the direction of this sign."""
    cdef vec least = reference * splat(LEAST_TIE) / a.moved_norm[j]
    least = masked(less(splat(0), a.moved_norm[j]), least)
    return (
        at_most(direction, splat(0)) | less(exceeds_by(a.coef[j], a.ceiling[j]), -least)
    ) & (at_most(splat(0), direction) | less(least, exceeds_by(a.coef[j], a.floor[j])))


cdef void try_each_null_vector(ActiveSet* a, mask lanes, vec reference) noexcept nogil:
    """Mark a tie where a single null vector, or its negative, stays within the pieces.

    `tie` becomes a combination of all such vectors. This is quick, but misses a tie that needs
    several null vectors at once.
    """
    cdef const FreeFactor* f = &a.factor
    cdef Py_ssize_t i, j, k
    cdef const num* row
    cdef num eliminated_move
    cdef vec size
    cdef mask fits
    cdef int side
    for k in range(f.count):
        row, size = f.inverse + k * a.n, a.moved_norm[f.order[k]] + splat(LEAST_NORM)
        fits = no_lanes()
        for side in range(-1, 2 if lane_bits(lanes & f.null[k]) else 0, 2):
            # A vector that fits both ways counts once, or its two signs would cancel.
            fits, eliminated_move = lanes & f.null[k] & ~fits, constant(0)
            for i in range(k + 1):
                fits &= has_room(a, f.order[i], rounded(row[i]) * splat(side), reference)
                eliminated_move = sub(eliminated_move, scaled(row[i], a.ratio[f.order[i]]))
            for j in range(a.n if a.has_total else 0):
                if lane_bits(is_eliminated(a, j)):
                    fits &= has_room(a, j, rounded(eliminated_move) * splat(side), reference)
            a.tied |= fits
            for i in range(k + 1 if lane_bits(fits) else 0):
                j = f.order[i]
                a.tie[j] = mul_add(
                    masked_num(fits, row[i]),
                    widen(splat(side * (2 + sin(k * k))) / size), a.tie[j],  # a generic weight
                )
    eliminated_move = constant(0)
    for j in range(a.n if a.has_total else 0):
        eliminated_move = sub(eliminated_move, scaled(a.tie[j], a.ratio[j]))
    for j in range(a.n if lane_bits(a.tied) else 0):
        a.tie[j] = blend_num(is_eliminated(a, j), eliminated_move, a.tie[j])
        a.aliased[j] = ~equal(rounded(a.tie[j]), splat(0))


cdef int set_up_projection(
    ActiveSet* a, const Py_ssize_t* listed, const vec* metric, const vec* pulls
) except -1 nogil:
    """Fill `among_ties` with the problem of projecting a point, over the `listed` coefficients.

    A move lies in the null space if each member that is not null follows the null members as their
    null vectors prescribe. Each such *relation* adds its square to the stiff quadratic, in units of
    `metric`. `pulls` go on the diagonal.
    """
    cdef ActiveSet* b = a.among_ties
    cdef const FreeFactor* f = &a.factor
    cdef Py_ssize_t i, j, k, n = b.n
    cdef Py_ssize_t* place = b.factor.order
    cdef num* relation = b.step
    cdef mask follows
    memset(b.gram, 0, n * n * sizeof(num))
    for j in range(n):
        place[listed[j]] = j
    for i in range(f.count):
        follows = a.aliased[f.order[i]] & f.member[i] & ~f.null[i]
        if not lane_bits(follows):
            continue
        memset(relation, 0, n * sizeof(num))
        relation[place[f.order[i]]] = masked_num(follows, constant(-1))
        for k in range(i + 1, f.count):
            if lane_bits(follows & f.null[k]):
                relation[place[f.order[k]]] = masked_num(
                    follows & f.null[k], f.inverse[k * a.n + i]
                )
        for j in range(n):
            relation[j] = scaled(relation[j], metric[place[f.order[i]]])
        for j in range(n):
            if lane_bits(~equal(rounded(relation[j]), splat(0))):
                add_multiple(b.gram + j * n, relation[j], relation, n)
                count_work(a, n)
    b.has_total, b.total, b.rounding, b.penalised = a.has_total, splat(0), a.rounding, ~no_lanes()
    for j in range(n):
        k = listed[j]
        b.gram[j * n + j] = add(b.gram[j * n + j], widen(pulls[j]))
        b.noise[j] = rounded(b.gram[j * n + j]) * a.rounding
        b.lower[j] = masked(a.aliased[k], smaller(-exceeds_by(a.coef[k], a.floor[k]), splat(0)))
        b.upper[j] = masked(a.aliased[k], larger(-exceeds_by(a.coef[k], a.ceiling[k]), splat(0)))
        b.weights[j] = a.weights[k]
    take_gram(b)
    return 0


cdef int project(ActiveSet* b, mask lanes, const vec* pulls) except -1 nogil:
    """Project the move held in `cross`, and leave the result in `coef`."""
    cdef Py_ssize_t j
    b.y_norm = splat(0)
    for j in range(b.n):
        b.cross[j], b.coef[j] = mul(b.cross[j], widen(pulls[j])), constant(0)
        b.y_norm = larger(absolute(rounded(b.cross[j])) / b.norm[j], b.y_norm)
    return search(b, lanes)


cdef int settle_ties(ActiveSet* a, mask lanes, vec reference) except -1 nogil:
    """Fill `tied`, `aliased` and `tie`, and move `coef` to the smallest solution.

    `reference` is the size of the fit: the largest norm among y and the terms times their
    coefficients.
    """
    cdef ActiveSet* b = a.among_ties
    cdef Py_ssize_t* listed = a.factor.order + a.n
    cdef Py_ssize_t j, k, n_entries = 0, n = clean_null_vectors(a, lanes, listed, &n_entries)
    # The projections use none of these three arrays of `b`, so they serve as scratch.
    cdef vec* metric = b.unit  # powers of two near the columns' norms
    cdef vec* pulls = b.ridge
    cdef mask* moves = b.aliased  # some probe has moved the coefficient
    cdef vec pull, sign, unit_ratio, least, strongest = splat(0)
    cdef mask low, high, moved, any_new, unmoved
    cdef int probe = INWARDS
    a.factor.n_inverted = 0  # clean_null_vectors has overwritten the inverse
    if LANES == 1 and n > MOST_PROJECTED and n_entries > MOST_NULL_ENTRIES:
        try_each_null_vector(a, lanes, reference)
        if not lane_bits(lanes & ~a.tied):
            a.factor.count = 0
            return 0
    b.n, b.most_free = n, splat(n)
    reference = blend(less(splat(0), reference), reference, splat(1))
    for j in range(n):
        k = listed[j]
        unit_ratio = masked(less(splat(0), a.moved_norm[k]), a.unit[k] / a.moved_norm[k])
        strongest = larger(masked(a.aliased[k], unit_ratio), strongest)
    strongest = blend(less(splat(0), strongest), strongest, splat(1))
    for j in range(n):
        k = listed[j]
        metric[j] = blend(less(splat(0), a.moved_norm[k]), a.moved_norm[k], a.unit[k] / strongest)
        metric[j] = smaller(larger(metric[j], splat(LEAST_NORM)), splat(1 / LEAST_NORM))
        metric[j] = splat(1) / unit_scale(metric[j])
        pulls[j], moves[j] = metric[j] * metric[j] * splat(PULL), no_lanes()
    set_up_projection(a, listed, metric, pulls)
    while probe != NO_MORE_PROBES:
        sign = splat(-1 if probe == BACKWARDS else 1)
        for j in range(n):
            k = listed[j]
            pull = sign * splat(sin((k + 1.0) * (k + 1)))
            if probe == INWARDS:  # pull inwards what still lies on an end of its piece
                pull = (absolute(pull) + splat(1)) * masked(
                    ~moves[j],
                    masked(equal(b.lower[j], splat(0)), splat(1))
                    - masked(equal(b.upper[j], splat(0)), splat(1)),
                )
            b.cross[j] = widen(reference / metric[j] * pull)
        project(b, lanes, pulls)
        any_new = unmoved = no_lanes()
        for j in range(n):
            k, least = listed[j], reference / metric[j]
            # A constant column has no size of its own to measure a move by.
            least = blend(
                less(splat(0), a.norm[k]), least, smaller(b.upper[j] - b.lower[j], least)
            )
            moved = lanes & less(least * splat(LEAST_TIE), absolute(rounded(b.coef[j])))
            any_new |= moved & ~moves[j]
            moves[j] |= moved
            unmoved |= lanes & a.aliased[k] & ~moves[j]
            a.tie[k] = add(a.tie[k], masked_num(lanes, scaled(b.coef[j], sign)))
            a.tied |= moves[j]
        if not lane_bits(unmoved):
            break
        if probe != INWARDS or not lane_bits(any_new):
            probe += 1
    # Project zero, with pulls that measure coef * unit.
    if lane_bits(a.tied):
        for j in range(n):
            unit_ratio = smaller(a.unit[listed[j]] / (metric[j] * strongest), splat(2))
            pulls[j] *= larger(unit_ratio * unit_ratio, splat(LEAST_PULL))
            b.cross[j] = negated(a.coef[listed[j]])
        set_up_projection(a, listed, metric, pulls)
        project(b, a.tied, pulls)
    for j in range(n):
        k = listed[j]
        least = reference / metric[j] * splat(LEAST_TIE)
        a.aliased[k] = a.tied & (moves[j] | less(least, absolute(rounded(b.coef[j]))))
        a.tie[k] = masked_num(a.aliased[k], a.tie[k])
        a.coef[k] = add(a.coef[k], masked_num(a.tied, b.coef[j]))
        # The projection's bounds were rounded. Put a coefficient that met one on the exact end.
        low = less(b.lower[j], splat(0)) & equal(rounded(b.coef[j]), b.lower[j])
        high = less(splat(0), b.upper[j]) & equal(rounded(b.coef[j]), b.upper[j])
        a.coef[k] = blend_num(
            a.tied & (low | high), widen(blend(low, a.floor[k], a.ceiling[k])), a.coef[k]
        )
    a.factor.count = 0
    return 0
