"""The solvers, which turn a call's regression problems into ``Estimates``.

A *layout* (_layouts/) presents the problems, as rows or as *summaries*: their counts, means and
centred cross-products. A *route* is one solver's way through a call.

    routes.py         lists the routes, and costs.py estimates which is the quickest
    lanes/            small problems, one in each lane of a SIMD vector
    lapack/           large problems, one at a time
    descent/          gradient descent and conjugate gradients

The other modules are shared by several solvers.
"""
