"""Least squares by gradient descent and by conjugate gradients.

Both methods minimise, over the intercept and the coefficients,

    (RSS + ridge * |coef * scale|^2) / 2W

where RSS is the weighted sum of squared residuals, W is the sum of the weights, and ``scale`` holds
each column's unit under the option of that name. The plain method steps along the gradient at a
fixed rate. The conjugate method is that of Hestenes and Stiefel (1952), "Methods of conjugate
gradients for solving linear systems". The steps themselves are in _kernels/descent/steps.pxi.

Words used throughout this package:

- An *entry* is one problem with one of its targets. A *run* is one entry's descent at one rate.
- A *summary* holds a problem's count, means and centred cross-products. A gradient costs terms^2
  on a summary. Data too wide or too sparse for that are read in a *pass* over the rows instead.
- A *point* and a *level* are the standardised coefficients and the mean residual, which stands in
  for the intercept. standardisation.py defines them.

To follow a call, read the files in this order:

==================  =======================================================================
routes.py           the entry points, which loop over the entries
batch.py            ``gradient_descent``: the caller's steps, for each entry and rate
least_squares.py    ``fit(solver="descent")``: conjugate gradients in place of a direct solve
descents.py         runs the kernel, and decides whether each run has converged
accuracy.py         the limits within which a run has reached the minimiser
history.py          records J and the parameters after each step
on_summaries.py     the objective and its gradient, from summaries
on_rows.py          the same, from passes over the rows that entries.py prepares
krylov.py           saves passes, by assembling gradients from earlier ones
null_space.py       finds dependent columns by passes alone
costs.py            ``cost``: J at the caller's parameters
bounded.py          a large sparse fit, solved to the accuracy of a direct one
paired.py           its descent, with a probe that bounds the error
dependences.py      its dependent columns
==================  =======================================================================
"""
