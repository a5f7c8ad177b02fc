"""How the rows of a call fall into problems, and the reduction of those problems to summaries.

A *layout* is a stack, groups, rolling windows, or pieces of which only summaries are left. Each is
a subclass of ``Layout`` (layout.py), so that a solver can serve all of them.

A *summary* holds the count, means and centred cross-products of a problem's rows.
"""
