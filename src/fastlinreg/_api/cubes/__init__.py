"""The work behind ``fastlinreg.xarray``. A *cube* is a DataArray of any number of dimensions.

``arguments`` reads labelled arrays and arranges their axes, ``blocks`` fits and predicts on the
plain arrays, ``lazy`` does the same through Dask, and ``effects`` handles absorbed keys.
"""
