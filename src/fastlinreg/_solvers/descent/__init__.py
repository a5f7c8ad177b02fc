"""Gradient descent and conjugate gradients, on summaries or by passes over the rows.

Both minimise (RSS + ridge * |coef / unit|^2) / 2W, with W the sum of the weights. ``batch`` takes
the steps of ``gradient_descent``, and ``least_squares`` descends in place of a direct solve.
"""
