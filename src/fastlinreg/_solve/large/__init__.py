"""The normal equation for problems too wide for the SIMD lanes, and for sparse ones.

``problems`` picks the rows and the side. With more rows than terms, ``tall`` factors the Gram
matrix (``factors``) and refines on the rows (``equations``). With fewer, ``wide`` solves on the
side of the rows, or else ``compressed`` makes the problem one that ``tall`` can take.
``batches`` has both fast rungs for many problems at once.
"""

from .stack import fit_large
from .summaries import solve_summaries

__all__ = ["fit_large", "solve_summaries"]
