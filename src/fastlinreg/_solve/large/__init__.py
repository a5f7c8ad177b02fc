"""The normal equation for problems too wide for the SIMD lanes, and for sparse ones.

``problems`` picks the rows and the side. With more rows than terms, ``tall`` factors the Gram
matrix (``factors``) and refines on the rows (``equations``). With fewer, ``wide`` solves on the
side of the rows, or else ``compressed`` makes the problem one that ``tall`` can take.
``batches`` has the fast rung of ``wide`` for many problems at once.
"""

from .batches import fit_wide_stack
from .stack import fit_large
from .summaries import solve_summaries

__all__ = ["fit_large", "fit_wide_stack", "solve_summaries"]
