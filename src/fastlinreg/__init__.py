"""Linear regressions by the million."""
