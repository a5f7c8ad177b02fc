"""Reading one large problem's rows, for the solvers that run in Python: LAPACK and the descent.

- selection.py picks the rows that count, with their weights.
- dense.py and sparse.py serve the columns on those rows through one interface, ``Columns``.
- design.py adds the constant and the polynomial terms, and converts parameters between bases.
- passes.py sums products over all rows, such as X'WX and X'Wr.
"""
