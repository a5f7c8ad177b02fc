"""Keys and times of any type: reading, sorting, finding and exporting them.

A *key* is the value that assigns a row to a group, a cluster or an absorbed effect. The distinct
values of a column are its *levels*, and a row's *code* is the position of its value among the
levels, or -1 where the value is missing. Everything after this package sees only codes.

- ``columns`` and ``objects`` read one column from any library.
- ``sorting`` numbers and sorts plain arrays on several threads.
- ``groups`` sorts rows by key, and ``codes`` numbers them without a sort.
- ``keys`` holds the keys of a fit, and ``export`` writes them to a frame or a file.
- ``clock`` reads times, ``order`` is the rule for their order, and ``timeline`` keeps the keys
  and times of a rolling fit.
"""
