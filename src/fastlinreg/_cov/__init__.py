"""Covariances of the parameters, and the tests and intervals that follow from them.

    dependent.py  clustered and HAC errors: the order of the rows, and the lags
    bartlett.py   the sum of their scores over periods
    ar1.py        errors under autoregressive noise
    scores.py     a quicker way to the clustered errors of one problem
    two_way.py    two keys of clusters
    sandwich.py   robust errors and leverages for the LAPACK route
    factors.py    small-sample factors
    rounding.py   variances that are 0 but for rounding
    shared.py     one classical covariance for many targets
    contrasts.py  the covariance of sums of parameters, and their Wald statistic
    inference.py  p-values and intervals; tails.py speeds up the p-values

Small problems get their covariance in the kernels, in _kernels/lanes/.
"""
