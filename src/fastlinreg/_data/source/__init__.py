"""One problem's rows and their column statistics, for the solvers outside the lanes."""
