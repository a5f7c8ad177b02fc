"""Comparisons with other libraries, and the suite that asv tracks.

asv imports every module here, in an environment that has only fastlinreg's own requirements.
So other libraries are imported inside the functions that use them, and only suite.py has
names that start with time_, mem_, peakmem_ or track_.
"""
