"""A ``cached_property`` that is safe across ``fork``.

On Python 3.11, ``functools.cached_property`` holds one lock for all instances while it computes a
value. A child that is forked at that moment inherits the held lock, and hangs when it reads the
property. The version here takes no lock, like that of Python 3.12. Two threads may therefore
compute a value twice, so a cached method must have no side effects.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """Compute an attribute on first use, and keep it in the instance's ``__dict__``."""

        def __init__(self, method):
            self.method, self.__doc__ = method, method.__doc__

        def __set_name__(self, owner, name):
            self.name = name

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.name, self.method(instance))
