"""``Fit``, and all that it derives, prints, draws and saves."""
