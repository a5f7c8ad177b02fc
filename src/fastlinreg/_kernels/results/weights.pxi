# The sum of the logarithms of weights, which the likelihood needs (see _layouts/log_weights.py).
#
# A logarithm costs far more than a multiplication. So the weights are multiplied in sets of
# FACTORS, and only each product's logarithm is taken. A set with an extreme weight is done term by
# term.

from libc.math cimport log

cdef enum:
    FACTORS = 16

# A product of FACTORS weights between these limits stays within the range of float64.
cdef double MIN_FACTOR = 1e-18, MAX_FACTOR = 1e18


def sum_logs(
    const double[:, :] weights, const int32_t[::1] order, const int64_t[::1] starts,
    const int64_t[::1] stops, double[:, ::1] out,
):
    """For each problem and range, sum the logarithms of the positive, finite weights.

    ``weights`` has shape (problems, rows), and ``out`` (problems, ranges). Range i runs from
    ``starts[i]`` to ``stops[i]``. These are positions in ``order``, or rows if that is None.
    """
    cdef Py_ssize_t length = weights.shape[1] if order is None else order.shape[0]
    cdef const int32_t* rows = &order[0] if order is not None and length else NULL
    cdef Py_ssize_t problem, at, row, first, last
    cdef double weight, product, total
    cdef bint ordinary
    require(out.shape[0] == weights.shape[0] and out.shape[1] == starts.shape[0] == stops.shape[0])
    for at in range(starts.shape[0]):
        require(0 <= starts[at] and stops[at] <= length)
    for at in range(length if rows else 0):
        require(<size_t>rows[at] < <size_t>weights.shape[1])
    with nogil:
        for problem in range(weights.shape[0]):
            for at in range(starts.shape[0]):
                total, first = 0, starts[at]
                while first < stops[at]:
                    last, product, ordinary = min(first + FACTORS, stops[at]), 1, True
                    for row in range(first, last):
                        weight = weights[problem, rows[row] if rows else row]
                        product *= weight
                        if rows and row + 64 < length:
                            prefetch(&weights[problem, rows[row + 64]])
                        if not MIN_FACTOR < weight < MAX_FACTOR:
                            ordinary = False
                    total += log(product) if ordinary else 0
                    for row in range(last if ordinary else first, last):
                        weight = weights[problem, rows[row] if rows else row]
                        total += log(weight) if 0 < weight < INFINITY else 0
                    first = last
                out[problem, at] = total
