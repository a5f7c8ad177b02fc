"""One parameter's figures."""

from typing import Any

from .._core.checks import quoted
from .._data.names import name_of
from .figures import Figures


class Term:
    """What ``Fit.term`` returns. Each figure is derived only when it is read."""

    def __init__(self, fit: Figures, name: Any) -> None:
        self.name = str(name_of(name))
        if self.name not in fit._names:
            raise KeyError(
                f"no parameter has the name {quoted(name)}; they are {quoted(fit.names)}"
            )
        self._fit, self._at = fit, fit._names.index(self.name)

    @property
    def estimate(self) -> Any:
        return self._fit.params[..., self._at][()]

    @property
    def stderr(self) -> Any:
        return self._fit.stderr[..., self._at][()]

    @property
    def tvalue(self) -> Any:
        return self._fit.tvalue[..., self._at][()]

    @property
    def pvalue(self) -> Any:
        return self._fit.pvalue[..., self._at][()]

    def __repr__(self) -> str:
        if self._fit.shape:
            return f"<Term {self.name!r} of shape {self._fit.shape}>"
        return (
            f"<Term {self.name!r}: {self.estimate:.6g}, stderr {self.stderr:.4g}, "
            f"t = {self.tvalue:.4g}, p = {self.pvalue:.3g}>"
        )
