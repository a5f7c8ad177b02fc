"""Formulas such as ``"np.log(y) ~ x + C(region) | firm"``, which turn a frame into X, y and keys.

A fit first *learns* a formula from its frame. The result is a ``Formula``: plain data that records
the levels of each category, the means and knots of each transform, and the name and recipe of each
column. An ``Encoder`` applies that record to the fitted frame, or to any later one.

formulaic supplies the grammar, the contrasts and the transforms, but does not build the matrix.
That way plain columns are never copied, and a saved formula needs neither pickle nor a parser.

The modules, in the order in which a fit meets them:

- ``learning``: the entry point, which builds a ``Formula``.
- ``parsing`` and ``quoting``: from text to terms.
- ``factors``: one column or Python expression, with what it has learned.
- ``expressions``, ``values``, ``transforms`` and ``arithmetic``: running such an expression.
- ``contrasts``: the columns of a category.
- ``indicators``: ``i()``, the indicators of an event study.
- ``encoding``: ``Formula`` and ``Encoder``.
- ``columns``: conversions to and from pandas, Polars and Arrow.
- ``rounding``: the rounding error that features inherit from float32 columns.
- ``stored`` and ``untrusted``: saving a formula, and the limits on a loaded one.
"""
