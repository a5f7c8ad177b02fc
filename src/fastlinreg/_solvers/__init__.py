"""The solvers. Each takes the problems of any layout, as rows or as summaries."""
