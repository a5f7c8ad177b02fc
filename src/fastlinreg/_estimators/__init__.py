"""Estimators that wrap least squares: each transforms the rows, and then calls ``solve``.

Every estimator has a folder here, with one entry point that takes the arguments of a ``Solve``
and the ``Solve`` to wrap. ``_api/run.py`` chooses the estimator of a call. ``seam.py`` holds the
contract, and docs/architecture.md ("Adding an estimator") walks through it.
"""
