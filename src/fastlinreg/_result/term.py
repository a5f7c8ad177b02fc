"""``Term``: the figures of one parameter of a fit, picked by name."""

from typing import Any

from .._core.checks import quoted
from .._data.names import find_parameter, name_of
from .figures import Figures


class Term:
    """One parameter of a fit, as ``Fit.term`` returns it.

    Each figure has the shape of the fit, and is derived only when it is read.
    """

    def __init__(self, fit: Figures, name: Any) -> None:
        position = find_parameter(fit._names, str(name_of(name)))
        if position is None:
            raise KeyError(
                f"no parameter has the name {quoted(name)}; they are {quoted(fit.names)}"
            )
        self.name, self._fit, self._position = str(fit._names[position]), fit, position

    @property
    def estimate(self) -> Any:
        """The parameter's value in ``Fit.params``."""
        return self._fit.params[..., self._position][()]

    @property
    def stderr(self) -> Any:
        """The standard error."""
        return self._fit.stderr[..., self._position][()]

    @property
    def tvalue(self) -> Any:
        """The estimate over its standard error."""
        return self._fit.tvalue[..., self._position][()]

    @property
    def pvalue(self) -> Any:
        """The two-sided p-value of the hypothesis that the parameter is 0."""
        return self._fit.pvalue[..., self._position][()]

    def __repr__(self) -> str:
        if self._fit.shape:
            return f"<Term {self.name!r} of shape {self._fit.shape}>"
        return (
            f"<Term {self.name!r}: {self.estimate:.6g}, stderr {self.stderr:.4g}, "
            f"t = {self.tvalue:.4g}, p = {self.pvalue:.3g}>"
        )
