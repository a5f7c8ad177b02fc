"""The result of a fit: its figures, predictions, tables, plots and files."""
