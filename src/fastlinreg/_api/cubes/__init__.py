"""The parts of ``fastlinreg.xarray``."""
