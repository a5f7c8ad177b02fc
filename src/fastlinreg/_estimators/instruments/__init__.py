"""Instrumental variables, by two-stage least squares.

The model is y = X a + D b + e. The *exogenous* features X are uncorrelated with the error e, but
the *endogenous* features D may not be. The *instruments* Z move D, and are uncorrelated with e. The
method is that of Wooldridge (2010, "Econometric analysis of cross section and panel data", ch. 5):

1. The *first stage* regresses D on [X Z]. Its fitted values are D^, and its residuals V = D - D^.
2. The *second stage* regresses y on [X D^], which gives a and b.

The residuals of the second stage are e + V b, so its standard errors are wrong. The stage is
therefore run again with the target y - V b. That fit has the same coefficients and the residuals e,
so every covariance of ``solve`` comes out right (see ../seam.py).

The design of a call comes as [X D Z], and is at once rearranged to [X Z D]. y is one target. A
*problem* is one design of a stack, or one group. A call passes through these files:

    fit.py          the entry point, which also absorbs effects; support.py lists the options
    stages.py       the steps above, and the problems that the instruments do not identify
    lone.py         a quicker way through both stages, for one well-conditioned problem
    first_stage.py  the first stage, its redundant instruments and its F statistic
    refinement.py   corrects the digits that an ill-conditioned problem has lost
    problems.py     the columns of a call, and the passes over its rows
"""
