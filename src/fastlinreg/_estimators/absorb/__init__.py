"""Absorbed fixed effects: least squares with a column for every level of some keys.

The model is y = X b + D a + e, where D holds an indicator column for each level of each key. By
the Frisch-Waugh-Lovell theorem (Lovell, 1963, "Seasonal adjustment of economic time series and
multiple regression analysis"), b and e are those of the plain fit of M y on M X, where M removes a
column's weighted least-squares fit on D. Applying M is called *demeaning*. D is never formed.

A call passes through these files in order:

    fit.py                 the entry point; support.py lists the options that it accepts
    indicators.py          fits many targets with their own gaps beside the columns of a few levels
    stacked.py             turns other such targets into groups, if they are short
    batches.py             cuts the problems into batches, and collects their demeaned rows
    panel.py               drops singletons, sorts a batch's rows and numbers its levels
    demean.py              demeans the columns and bounds their error; fills.py guards it
    conjugate.py           iterates for all keys but one, on the system of schur.py, which
                           laplacian.py preconditions
    degrees_of_freedom.py  counts the rank of D
    refits.py              calls the wrapped solver on the demeaned rows
    effects.py             recovers the effects a
"""
