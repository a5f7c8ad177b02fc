"""Robust losses: Huber's and the bisquare M-estimates, with the scale estimated alongside.

For rows x_i, targets y_i and the caller's weights w_i, let r_i = sqrt(w_i) (y_i - x_i'b). The
estimate is the b and the scale s with

    sum_i sqrt(w_i) x_i psi(r_i / s) = 0,    s = median(|r_i|) / 0.6745,

where psi is the derivative of the loss. A kernel iterates to that fixed point (_kernels/robust/).
It then replaces each y_i by the *pseudo-observation* x_i'b + s psi(r_i / s) / sqrt(w_i). By the
first equation, the least-squares fit of those is b, and its residuals are the scores of the
M-estimate. So the ordinary solvers give the coefficients, with their rank rule and precision, and
every kind of standard error up to a factor. See Huber (1981, "Robust Statistics", chapter 7), and
Street, Carroll and Ruppert (1988, "A note on computing robust regression estimates via iteratively
reweighted least squares").

- ``fit.py`` is the entry point, and fits each block.
- ``blocks.py`` copies the rows of any layout into blocks that fit in the cache.
- ``support.py`` lists the options that the losses accept and refuse.
"""
