# `Summary`: all that least squares needs to know of a set of rows, with one set in each lane.
#
# A summary holds the number of rows, the sum of the weights, and the weighted means and centred
# cross-products of its *columns*. The columns are the terms of the model followed by a *tile* of
# targets, which share the design. Each mean is stored as a float64 `origin` near the data plus a
# small `mean` about that origin, so that data far from zero lose no digits. In double-double, each
# column and the weights are also multiplied by a power of two, which keeps their squares in range.
#
# Two summaries merge into the summary of all their rows, by the pairwise update of Chan, Golub and
# LeVeque (1979), "Updating formulae and a pairwise algorithm for computing sample variances". With
# weights Wa and Wb, and the gap d between the means:
#
#     gram = gram_a + gram_b + (Wa * Wb / (Wa + Wb)) * d * d'
#
# Outside the kernels a summary is a *record*, a flat array of float64 that _layouts/summaries.py
# describes. `vec` and `num` come from vec.pxi and num.pxi, and `ModelView` from model.pxd.

from fastlinreg._kernels.model cimport Model, ModelView, Product, Shift

cdef extern from *:
    """
    /* Weights that have decayed below this count as none, since their reciprocal could overflow. */
    #define LEAST_WEIGHT 1e-290
    """
    const double LEAST_WEIGHT

ctypedef struct Summary:  # pointers into one run of vectors, in this order
    vec* count  # the number of rows
    vec* depth  # the longest chain of merges behind the summary, which bounds its rounding
    vec* weight_scale  # the power of two that multiplies the weights; double-double only
    vec* scale  # the power of two that multiplies each column; double-double only
    vec* origin  # what is subtracted from each scaled column
    vec* low  # each term's least value; only if `model.ranges`
    vec* high  # and its greatest value
    num* weight  # the sum of the weights
    num* mean  # each column's mean, about its origin
    num* gram  # the centred cross-products: a lower triangle, stored by rows
    vec* decayed_count  # the sum of the rows' decay; it lies in the first target's unused `low`

ctypedef struct Parts:  # a summary, or two that are still to be merged
    const Summary* first
    const Summary* second  # or NULL
    vec decay  # of the first's weights, under a half-life

ctypedef struct Merger:  # scratch memory for `merge_into`
    const ModelView* model
    num* gap
    vec* ratio
    Summary a
    Summary b
    Summary decayed


cdef inline Py_ssize_t n_vec_fields(const ModelView* model) noexcept nogil:
    """The number of fields that are plain float64 in both precisions: `count` to `high`."""
    return 3 + 4 * model.width


cdef inline Py_ssize_t n_num_fields(const ModelView* model) noexcept nogil:
    """The number of fields in the build's precision: `weight`, `mean` and `gram`."""
    return 1 + model.width + triangle(model.width)


cdef inline Py_ssize_t summary_size(const ModelView* model) noexcept nogil:
    """The number of vectors that a summary takes."""
    return n_vec_fields(model) + (1 + DOUBLE_DOUBLE) * n_num_fields(model)


cdef inline Py_ssize_t record_size(const ModelView* model) noexcept nogil:
    """The number of floats in a record, which always has room for double-double."""
    return n_vec_fields(model) + 2 * n_num_fields(model)


cdef inline Summary summary_at(const ModelView* model, vec* memory) noexcept nogil:
    """Point the fields of a summary into `memory`."""
    cdef Summary s
    s.count = memory
    s.depth = memory + 1
    s.weight_scale = memory + 2
    s.scale = memory + 3
    s.origin = s.scale + model.width
    s.low = s.origin + model.width
    s.high = s.low + model.width
    s.weight = <num*>(s.high + model.width)
    s.mean = s.weight + 1
    s.gram = s.mean + model.width
    s.decayed_count = s.low + model.n_terms
    return s


cdef inline bint is_product(const ModelView* model, Py_ssize_t column) noexcept nogil:
    """Whether a column is a polynomial term of degree 2 or more.

    Only double-double has such terms.
    """
    return DOUBLE_DOUBLE and model.n_features <= column < model.n_terms


cdef inline const Product* product_of(const ModelView* model, Py_ssize_t column) noexcept nogil:
    """The earlier term and the feature whose product this column is."""
    return model.products + (column - model.n_features)


cdef void clear_summary(const ModelView* model, const Summary* s) noexcept nogil:
    """Make `s` the summary of no rows. Its scales are so large that a merge adopts the other's."""
    cdef vec no_scale = unit_scale(splat(0)) if DOUBLE_DOUBLE else splat(1)
    cdef Py_ssize_t j
    memset(s.count, 0, summary_size(model) * sizeof(vec))
    s.weight_scale[0] = no_scale
    for j in range(model.width):
        s.scale[j] = no_scale
        s.low[j] = splat(INFINITY)
        s.high[j] = splat(-INFINITY)
    s.decayed_count[0] = splat(0)


cdef int make_summary(Summary* s, const ModelView* model, Arena arena) except -1:
    # One vector more, which fold_lanes reads and ignores.
    cdef vec* memory = <vec*>arena.take((summary_size(model) + 1) * sizeof(vec))
    memory[summary_size(model)] = splat(0)
    s[0] = summary_at(model, memory)
    clear_summary(model, s)
    return 0


cdef int make_merger(Merger* merger, const ModelView* model, Arena arena) except -1:
    if model.polynomial and not DOUBLE_DOUBLE:
        raise ValueError("polynomials need double-double")
    merger.model = model
    merger.gap = <num*>arena.take(model.width * sizeof(num))
    if DOUBLE_DOUBLE:
        merger.ratio = <vec*>arena.take(model.width * sizeof(vec))
        make_summary(&merger.a, model, arena)
        make_summary(&merger.b, model, arena)
    if DOUBLE_DOUBLE and model.decays:
        make_summary(&merger.decayed, model, arena)
    return 0


cdef inline void copy_summary(
    const ModelView* model, const Summary* out, const Summary* s
) noexcept nogil:
    memcpy(out.count, s.count, summary_size(model) * sizeof(vec))


cdef inline void copy_moments(
    const ModelView* model, const Summary* out, const Summary* s
) noexcept nogil:
    """Copy only the fields that float64 uses when there are no ranges."""
    cdef Py_ssize_t i
    out.count[0] = s.count[0]
    out.depth[0] = s.depth[0]
    out.weight[0] = s.weight[0]
    for i in range(model.width):
        out.origin[i] = s.origin[i]
        out.mean[i] = s.mean[i]
    for i in range(triangle(model.width)):
        out.gram[i] = s.gram[i]


cdef void copy_lane(
    const ModelView* model, const Summary* out, int out_lane, const Summary* s, int lane
) noexcept nogil:
    cdef double* target = lanes_of(out.count) + out_lane
    cdef const double* source = lanes_of(s.count) + lane
    cdef Py_ssize_t field
    for field in range(summary_size(model)):
        target[field * LANES] = source[field * LANES]


cdef void write_record(
    const ModelView* model, double* record, const Summary* s, int lane
) noexcept nogil:
    """Store one lane of a summary as a record."""
    cdef Py_ssize_t field, n_vec = n_vec_fields(model), n_num = n_num_fields(model)
    for field in range(n_vec):
        record[field] = lanes_of(s.count + field)[lane]
    record += n_vec
    for field in range(n_num):
        record[field] = lanes_of(s.weight + field)[lane]
        record[n_num + field] = lanes_of(s.weight + field)[LANES + lane] if DOUBLE_DOUBLE else 0


cdef void read_record(
    const ModelView* model, const Summary* s, int lane, const double* record
) noexcept nogil:
    """Load a record into one lane of a summary."""
    cdef Py_ssize_t field, n_vec = n_vec_fields(model), n_num = n_num_fields(model)
    for field in range(n_vec):
        lanes_of(s.count + field)[lane] = record[field]
    record += n_vec
    for field in range(n_num):
        lanes_of(s.weight + field)[lane] = record[field]
        if DOUBLE_DOUBLE:
            lanes_of(s.weight + field)[LANES + lane] = record[n_num + field]


cdef void decay_weights(const ModelView* model, const Summary* s, vec factor) noexcept nogil:
    """Multiply every row's weight by a factor."""
    cdef Py_ssize_t i
    cdef vec lift
    s.decayed_count[0] *= factor
    if DOUBLE_DOUBLE:
        # The scale takes the factor's exponent, so that old rows do not underflow.
        lift = smaller(unit_scale(factor), unit_scale(splat(0)) / s.weight_scale[0])
        s.weight_scale[0] *= lift
        factor *= lift
    s.weight[0] = mul(s.weight[0], widen(factor))
    for i in range(triangle(model.width)):
        s.gram[i] = mul(s.gram[i], widen(factor))


cdef void rescale(
    Merger* merger, const Summary* out, const Summary* s, const Summary* other
) noexcept nogil:
    """Copy `s` to `out`, in the powers of two that keep both `s` and `other` in range."""
    cdef const ModelView* model = merger.model
    cdef vec* ratio = merger.ratio
    cdef vec weight_ratio
    cdef Py_ssize_t i, j
    memcpy(out.count, s.count, n_vec_fields(model) * sizeof(vec))
    out.weight_scale[0] = smaller(s.weight_scale[0], other.weight_scale[0])
    weight_ratio = out.weight_scale[0] / s.weight_scale[0]
    out.weight[0] = scaled(s.weight[0], weight_ratio)
    for i in range(model.width):
        if is_product(model, i):
            ratio[i] = ratio[product_of(model, i).earlier] * ratio[product_of(model, i).feature]
        else:
            out.scale[i] = smaller(s.scale[i], other.scale[i])
            ratio[i] = out.scale[i] / s.scale[i]
        out.origin[i] = s.origin[i] * ratio[i]
        out.mean[i] = scaled(s.mean[i], ratio[i])
        for j in range(i + 1):
            out.gram[triangle(i) + j] = scaled(
                s.gram[triangle(i) + j], weight_ratio * ratio[i] * ratio[j]
            )


cdef inline num* entry_of(num* gram, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """The address of element (i, j) of a symmetric matrix whose lower triangle is stored by rows.
    """
    return gram + (triangle(i) + j if i >= j else triangle(j) + i)


cdef void move_origin(const ModelView* model, const Summary* s, const vec* origin) noexcept nogil:
    """Rewrite a polynomial's summary, in place, about another origin of the features.

    Each step of `model.shifts` adds a multiple of a lower term to a higher one. The steps are those
    of a Taylor shift (_core/terms.py), transposed and so taken in reverse.
    """
    cdef Py_ssize_t step, j, lower, higher
    cdef const Shift* shift
    cdef num by, cross
    cdef num* entry
    for step in range(model.n_shifts - 1, -1, -1):
        shift = model.shifts + step
        by = difference(s.origin[shift.feature], origin[shift.feature])
        lower = shift.lower - 1
        higher = shift.higher - 1
        if lower < 0:  # adding a constant moves the mean alone
            s.mean[higher] = add(s.mean[higher], by)
            continue
        s.mean[higher] = mul_add(by, s.mean[lower], s.mean[higher])
        cross = entry_of(s.gram, higher, lower)[0]
        for j in range(model.width):
            if j != higher:
                entry = entry_of(s.gram, higher, j)
                entry[0] = mul_add(by, entry_of(s.gram, lower, j)[0], entry[0])
        entry = entry_of(s.gram, higher, higher)
        entry[0] = mul_add(by, add(cross, entry_of(s.gram, higher, lower)[0]), entry[0])
    for j in range(model.n_features):
        s.origin[j] = origin[j]


cdef inline vec between(vec a, vec share_a, vec b, vec share_b) noexcept nogil:
    """The weighted mean of a and b. It is exact where they are equal, so a constant stays one."""
    return blend(equal(a, b), a, fmadd(a, share_a, b * share_b))


cdef inline void merge_into(
    Merger* merger, const Summary* out, const Summary* a, const Summary* b, bint b_is_row,
    const vec* decay,
) noexcept nogil:
    """Set `out` to the summary of the rows of `a` and `b`. `out` may be `a`.

    If `b_is_row`, `b` summarises a single row, and its `gram` is not read. Unless `decay` is NULL,
    it multiplies the weights of the rows of `a`. The new origin lies between the two old ones, and
    only squares are added, so nothing cancels.
    """
    cdef const ModelView* model = merger.model
    cdef Py_ssize_t i, j, at = 0, width = model.width
    cdef num* gap = merger.gap
    cdef num total, reciprocal, share_a, share_b, pull, mean_a, mean_b, pulled
    cdef vec origin, factor = decay[0] if decay else splat(1)
    if DOUBLE_DOUBLE and decay:
        copy_summary(model, &merger.decayed, a)
        decay_weights(model, &merger.decayed, factor)
        a, decay = &merger.decayed, NULL
    if DOUBLE_DOUBLE:
        rescale(merger, &merger.a, a, b)
        rescale(merger, &merger.b, b, a)
        a = &merger.a
        b = &merger.b
        memcpy(out.weight_scale, a.weight_scale, (1 + width) * sizeof(vec))
    cdef num weight_a = scaled(a.weight[0], factor) if decay else a.weight[0], earlier
    total = add(weight_a, b.weight[0])
    reciprocal = masked_num(~at_most(rounded(total), splat(LEAST_WEIGHT)), inverse(total))
    share_a = mul(weight_a, reciprocal)
    share_b = mul(b.weight[0], reciprocal)
    pull = mul(weight_a, share_b)
    if DOUBLE_DOUBLE and model.polynomial:
        for j in range(model.n_features):
            out.origin[j] = between(a.origin[j], rounded(share_a), b.origin[j], rounded(share_b))
        move_origin(model, a, out.origin)
        move_origin(model, b, out.origin)
    out.weight[0] = total
    out.count[0] = a.count[0] + b.count[0]
    if model.decays:
        out.decayed_count[0] = fmadd(
            a.decayed_count[0], factor if decay else splat(1), b.decayed_count[0]
        )
    out.depth[0] = larger(a.depth[0], b.depth[0]) + splat(1)

    cdef Summary left = a[0], right = b[0], merged = out[0]  # copies, which stay in registers
    for i in range(width):
        origin = between(left.origin[i], rounded(share_a), right.origin[i], rounded(share_b))
        mean_a = add(difference(left.origin[i], origin), left.mean[i])
        mean_b = add(difference(right.origin[i], origin), right.mean[i])
        merged.origin[i] = origin
        merged.mean[i] = mul_add(share_a, mean_a, mul(share_b, mean_b))
        gap[i] = sub(mean_b, mean_a)
        pulled = mul(pull, gap[i])
        for j in range(i + 1):
            earlier = scaled(left.gram[at], factor) if decay else left.gram[at]
            merged.gram[at] = mul_add(
                pulled, gap[j], earlier if b_is_row else add(earlier, right.gram[at])
            )
            at += 1
    if model.ranges:
        for i in range(model.n_terms):
            merged.low[i] = smaller(left.low[i], right.low[i])
            merged.high[i] = larger(left.high[i], right.high[i])


cdef void merge(
    Merger* merger, const Summary* out, const Summary* a, const Summary* b
) noexcept nogil:
    merge_into(merger, out, a, b, b_is_row=False, decay=NULL)


cdef void merge_decayed(
    Merger* merger, const Summary* out, const Summary* a, vec decay, const Summary* b
) noexcept nogil:
    merge_into(merger, out, a, b, b_is_row=False, decay=&decay)


cdef void fold_lanes(Merger* merger, const Summary* s, const Summary* spare) noexcept nogil:
    """Merge the summaries of all lanes into the first lane, by halving. `spare` is scratch."""
    cdef Py_ssize_t field
    cdef int half = LANES // 2, lane
    cdef vec numbers
    cdef mask lower
    for lane in range(LANES):
        lanes_of(&numbers)[lane] = lane
    while half:
        lower = less(numbers, splat(half))
        for field in range(summary_size(merger.model)):
            spare.count[field] = blend(
                lower, load(lanes_of(s.count + field) + half), s.count[field]
            )
        merge(merger, s, s, spare)
        half //= 2
