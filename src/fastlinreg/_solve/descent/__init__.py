"""Gradient descent: on summaries where those are cheap, and otherwise over the rows."""

from .batch import descend, runs_on_rows
from .costs import costs_at
from .least_squares import fit_by_descent

__all__ = ["costs_at", "descend", "fit_by_descent", "runs_on_rows"]
