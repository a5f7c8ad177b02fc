# Where the columns that are free, or nearly so, are dependent, the solutions are the point found
# plus those null vectors that stay within the pieces. That may still be one point.
#
# The projection of any point on this set is itself a problem for search(): a stiff quadratic that
# keeps to the null space, and a faint pull towards the point. Projecting zero gives the smallest
# solution, and projecting two opposite generic points shows which coefficients can move at all.
# Hundreds of long null vectors, as in a perfect fit of wide data, would make that take minutes.
# They are only tried one at a time.

from libc.math cimport sin

cdef extern from *:
    """
    #define PULL 1e-14 /* beside the stiffness: about the projection's error */
    #define LEAST_PULL 1e-8 /* beside the strongest, so that all stay above rounding */
    #define LEAST_TIE 1e-9 /* solutions nearer than this are one */
    """
    const double PULL, LEAST_PULL, LEAST_TIE


cdef enum:
    MOST_PROJECTED = 256
    MOST_NULL_ENTRIES = 4096

cdef enum:  # the kinds of probe, in their order
    INWARDS, FORWARDS, BACKWARDS, NO_MORE_PROBES


cdef Py_ssize_t clean_null_vectors(
    ActiveSet* a, mask lanes, Py_ssize_t* listed, Py_ssize_t* n_entries
) noexcept nogil:
    """Clear the entries that noise explains. Mark and list who is left, and return how many."""
    cdef Factor* f = &a.factor
    cdef Py_ssize_t i, j, k, count = 0
    cdef num* row
    cdef mask here, matters
    cdef vec part
    for k in range(f.count):
        here, row = f.null[k] & lanes, f.inverse + k * a.n
        a.aliased[f.order[k]] |= here
        for i in range(k if lane_bits(here) else 0):
            part = rounded(row[i]) * a.moved_norm[f.order[i]]
            matters = less(f.explained[k] * splat(256), part * part) & f.member[i]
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
    cdef vec least = reference * splat(LEAST_TIE) / a.moved_norm[j]
    least = masked(less(splat(0), a.moved_norm[j]), least)
    return (
        at_most(direction, splat(0)) | less(exceeds_by(a.coef[j], a.ceiling[j]), -least)
    ) & (at_most(splat(0), direction) | less(least, exceeds_by(a.coef[j], a.floor[j])))


cdef void try_each_null_vector(ActiveSet* a, mask lanes, vec reference) noexcept nogil:
    """A tie that needs several of them at once goes unseen."""
    cdef const Factor* f = &a.factor
    cdef Py_ssize_t i, j, k
    cdef const num* row
    cdef num taken
    cdef vec size
    cdef mask fits
    cdef int side
    for k in range(f.count):
        row, size = f.inverse + k * a.n, a.moved_norm[f.order[k]] + splat(1e-100)
        fits = no_lanes()
        for side in range(-1, 2 if lane_bits(lanes & f.null[k]) else 0, 2):
            # A vector that fits both ways counts once, or its two signs would cancel.
            fits, taken = lanes & f.null[k] & ~fits, constant(0)
            for i in range(k + 1):
                fits &= has_room(a, f.order[i], rounded(row[i]) * splat(side), reference)
                taken = sub(taken, scaled(row[i], a.ratio[f.order[i]]))
            for j in range(a.n if a.has_total else 0):
                if lane_bits(is_eliminated(a, j)):
                    fits &= has_room(a, j, rounded(taken) * splat(side), reference)
            a.tied |= fits
            for i in range(k + 1 if lane_bits(fits) else 0):
                j = f.order[i]
                a.tie[j] = mul_add(
                    masked_num(fits, row[i]),
                    widen(splat(side * (2 + sin(k * k))) / size), a.tie[j],
                )
    taken = constant(0)
    for j in range(a.n if a.has_total else 0):
        taken = sub(taken, scaled(a.tie[j], a.ratio[j]))
    for j in range(a.n if lane_bits(a.tied) else 0):
        a.tie[j] = blend_num(is_eliminated(a, j), taken, a.tie[j])
        a.aliased[j] = ~equal(rounded(a.tie[j]), splat(0))


cdef int set_up_projection(
    ActiveSet* a, const Py_ssize_t* listed, const vec* metric, const vec* pulls
) except -1 nogil:
    """In moves from the present point. A member that is not null must follow the null ones."""
    cdef ActiveSet* b = a.among_ties
    cdef const Factor* f = &a.factor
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
    """From the point in `cross`."""
    cdef Py_ssize_t j
    b.y_norm = splat(0)
    for j in range(b.n):
        b.cross[j], b.coef[j] = mul(b.cross[j], widen(pulls[j])), constant(0)
        b.y_norm = larger(absolute(rounded(b.cross[j])) / b.norm[j], b.y_norm)
    return search(b, lanes)


cdef int settle_ties(ActiveSet* a, mask lanes, vec reference) except -1 nogil:
    """Fill `tied`, `aliased` and `tie`, and move to the smallest solution."""
    cdef ActiveSet* b = a.among_ties
    cdef Py_ssize_t* listed = a.factor.order + a.n
    cdef Py_ssize_t j, k, n_entries = 0, n = clean_null_vectors(a, lanes, listed, &n_entries)
    cdef vec* metric = b.unit  # powers of two near the columns' norms
    cdef vec* pulls = b.ridge
    cdef mask* moves = b.aliased
    cdef vec pull, sign, share, least, strongest = splat(0)
    cdef mask low, high, moved, any_new, unmoved
    cdef int probe = INWARDS
    a.factor.n_inverted = 0  # the inverse was overwritten
    if LANES == 1 and n > MOST_PROJECTED and n_entries > MOST_NULL_ENTRIES:
        try_each_null_vector(a, lanes, reference)
        if not lane_bits(lanes & ~a.tied):
            a.factor.count = 0
            return 0
    b.n, b.most_free = n, splat(n)
    reference = blend(less(splat(0), reference), reference, splat(1))
    for j in range(n):
        k = listed[j]
        share = masked(a.aliased[k] & less(splat(0), a.moved_norm[k]), a.unit[k] / a.moved_norm[k])
        strongest = larger(share, strongest)
    strongest = blend(less(splat(0), strongest), strongest, splat(1))
    for j in range(n):
        k = listed[j]
        metric[j] = blend(less(splat(0), a.moved_norm[k]), a.moved_norm[k], a.unit[k] / strongest)
        metric[j] = splat(1) / unit_scale(smaller(larger(metric[j], splat(1e-100)), splat(1e100)))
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
    if lane_bits(a.tied):
        for j in range(n):
            share = smaller(a.unit[listed[j]] / (metric[j] * strongest), splat(2))
            pulls[j] *= larger(share * share, splat(LEAST_PULL))
            b.cross[j] = negated(a.coef[listed[j]])
        set_up_projection(a, listed, metric, pulls)
        project(b, a.tied, pulls)
    for j in range(n):
        k = listed[j]
        least = reference / metric[j] * splat(LEAST_TIE)
        a.aliased[k] = a.tied & (moves[j] | less(least, absolute(rounded(b.coef[j]))))
        a.tie[k] = masked_num(a.aliased[k], a.tie[k])
        a.coef[k] = add(a.coef[k], masked_num(a.tied, b.coef[j]))
        # Its bounds were rounded.
        low = less(b.lower[j], splat(0)) & equal(rounded(b.coef[j]), b.lower[j])
        high = less(splat(0), b.upper[j]) & equal(rounded(b.coef[j]), b.upper[j])
        a.coef[k] = blend_num(
            a.tied & (low | high), widen(blend(low, a.floor[k], a.ceiling[k])), a.coef[k]
        )
    a.factor.count = 0
    return 0
