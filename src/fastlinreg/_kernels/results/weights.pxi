# The likelihood needs the sum of the weights' logarithms. A product costs far less than those.

cdef enum:
    FACTORS = 16  # in a product, which then stays in range

factors_in_product = FACTORS


def multiply_weights(const double[:, :] weights, double[:, ::1] out):
    """Write the product of each few rows. Tell whether all weights are of ordinary size."""
    cdef Py_ssize_t m = weights.shape[1], problem, group, row
    cdef double weight, product
    cdef bint ordinary = True
    require(out.shape[0] == weights.shape[0] and out.shape[1] == (m + FACTORS - 1) // FACTORS)
    with nogil:
        for problem in range(weights.shape[0]):
            for group in range(out.shape[1]):
                product = 1
                for row in range(group * FACTORS, min(m, (group + 1) * FACTORS)):
                    weight = weights[problem, row]
                    product *= weight
                    if not 1e-18 < weight < 1e18:
                        ordinary = False
                out[problem, group] = product
    return ordinary
