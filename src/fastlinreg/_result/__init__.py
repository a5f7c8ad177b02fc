"""The result of a fit: its figures, predictions, tables, plots and files.

Start at fit.py, which has the public methods, and figures.py, which has the public attributes. Each
method hands its work to one of the other modules.
"""
