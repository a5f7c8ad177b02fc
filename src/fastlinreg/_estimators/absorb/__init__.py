"""Absorbed fixed effects, by the Frisch-Waugh-Lovell theorem.

The slopes of a fit with a column for every level are those of the plain fit of what the levels
leave of X and y. So the columns are demeaned here, and then fitted by the usual routes.
"""
