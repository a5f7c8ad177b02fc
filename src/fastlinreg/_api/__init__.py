"""The public functions, with their signatures and docstrings. Nothing here is numerical.

Each function checks its options into a ``Spec``, arranges its data as a ``Layout`` of problems, and
passes both to ``run``, which returns the ``Fit``.
"""
