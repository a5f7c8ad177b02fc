"""The normal equation of large problems, through the matrix kernels and ``scipy.linalg``.

Each minimises RSS + ridge * |coef / unit|^2. ``one_design`` picks the side. With more rows than
terms, ``tall`` factors the Gram matrix (``factors``) and refines on the rows until the error is
under the promise (``equations``). With fewer, ``dual`` solves on the side of the rows, or else
``compressed`` makes the problem one that ``tall`` can take. ``dual_batches`` has the float64 case
of ``dual`` for many problems at once, and ``stored`` solves summaries that have no rows.
``spectral`` scores a list of ridges, and ``folds`` any list. A lasso or a constraint goes to
``working_set``.
"""
