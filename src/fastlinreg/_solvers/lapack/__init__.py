"""The LAPACK route: the normal equation of problems that are too large for the SIMD lanes.

Each fit minimises RSS + ridge * |coef * scale|**2, where RSS is the weighted sum of squared
residuals. ``scale`` holds the terms' sizes under the option of that name, and is 1 by default.
Float64 is tried first, with LAPACK and BLAS. Where its error cannot be bounded, the kernels of
``_kernels/matrix/`` repeat the work in double-double arithmetic.

  problems.py     the entry point for rows; stored.py is the one for summaries without rows
  folds.py        cross-validates a list of penalties
  one_design.py   measures the columns, and picks one of the next three solvers
  tall.py         at least as many rows as terms: factors the Gram matrix (factors.py), refines the
                  solution (equations.py), and finds the smallest solution (dependence.py);
                  spectral.py scores a list of ridges for it
  dual.py         fewer rows than terms, in float64; if that is not enough, compressed.py turns
                  the problem into one that tall.py can take, and probes.py serves both
  working_set.py  the lasso and constraints, as constrained.py states them; it solves each set of
                  terms with gram_solver.py, or with column_solver.py if the set is too large
  writer.py       converts any solver's outcome to the caller's units

These words recur. A *term* is a feature, or a product of features in a polynomial. A *design* is
the matrix of one problem's terms, with a constant column if there is an intercept. A vector of
parameters has one *slot* for each of those columns. A *tile* is a set of targets that are solved
together. Arrays of extended precision have a leading axis of *parts* (see ``_linalg``). Every
column is scaled by a power of two to a size near 1, and all figures are in those *scaled units*
until they are written.
"""
