"""The routes that solve the normal equation in SIMD *lanes*, with one problem in each lane.

A vector register holds 2, 4 or 8 floats, and each position in it is a lane. Small problems are too
short to vectorise one by one, so the kernels of ``_kernels/lanes/`` run the same arithmetic on
several problems at once. The modules here cut a call into tasks for the threads, call those
kernels, and repeat in double-double what float64 could not solve accurately.

  spans.py        the general route: stacks, groups, and windows that need their residuals
  second_pass.py  its pass for robust and clustered errors, over long problems
  paths.py        lists of penalties, and cross-validation
  windows.py      rolling windows, whose summaries slide
  expanding.py    HC0 and HC1 errors of long expanding windows
  stored.py       summaries without rows
  targets.py      many targets on one design
  by_key.py       few groups of many unsorted rows
  wide.py         short problems with fewer rows than terms
  far_powers.py   polynomials that the LAPACK route hands over
  one_call.py     small calls that repeat
"""
