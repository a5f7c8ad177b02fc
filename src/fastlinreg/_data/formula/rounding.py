"""The rounding error that a formula's features inherit from columns of float32 or float16.

The rank rule takes a feature's rounding from its type. A formula computes most features in float64,
which would hide that their input was coarse: Celsius and Fahrenheit in float32 differ by rounding
errors, and ``scale(c) + scale(f)`` would fit those errors. So the features keep their float64
values, and this module declares how much relative error each one carries.
"""

import numpy as np

from ..._core.data import EPS, Operand, rounding_of
from ..._core.typing import AnyArray
from ..buffers import real_chunks
from ..frames import Series
from .columns import kind_of, numbers_of
from .encoding import Encoder
from .expressions import Expression

_COARSEST = rounding_of(np.dtype(np.float16))  # the solvers expect no coarser rounding than this


def with_inherited_rounding(X: Operand, encoder: Encoder) -> Operand:
    """Return the encoder's design X, with the rounding of their input declared."""
    blocks = encoder.formula.design
    if all(map(encoder.formula.is_column, blocks)):
        return X
    of_factor = {at: _of_factor(encoder, at) for at in {a for b in blocks for a in b.factors}}
    # Relative errors pass through a product unchanged.
    of_block = [max(of_factor[at] for at in block.factors) for block in blocks]
    inherited = np.repeat(of_block, [len(block.names) for block in blocks])
    return X.with_rounding(np.maximum(X.rounding, inherited)) if inherited.any() else X


def _of_factor(encoder: Encoder, at: int) -> float:
    """Return the relative error that coarse columns leave in a factor, or 0 if it reads none."""
    factor = encoder.formula.factors[at]
    if factor.levels is not None:
        return 0.0
    if factor.is_column:
        rounding = _of_column(encoder.evaluated(at).as_key)
        return rounding if rounding > EPS else 0.0
    inputs = encoder.frame.select(factor.inputs, "the formula").columns()
    rounding = max(map(_of_column, inputs), default=0.0)
    if rounding <= EPS:
        return 0.0
    outputs = [one for one in encoder.evaluated(at).columns.values() if _of_column(one)]
    if not outputs:  # booleans and integers are exact
        return 0.0
    variation = max(_variation(numbers_of(series)) for series in outputs)
    if len(inputs) > 1:
        # In a sum, a precise column such as a timestamp may make up most of the value.
        return rounding * variation if Expression(factor.text).adds else rounding
    # A smooth function of one column keeps the ratio of the error to the spread. So centring
    # magnifies the relative error, by as much as it shrinks the values.
    before = _variation(numbers_of(inputs[0]))
    return (
        float(np.clip(rounding * variation / before, rounding, _COARSEST)) if before else rounding
    )


def _of_column(series: Series) -> float:
    if kind_of(series) != "numbers":
        return 0.0
    return rounding_of(real_chunks(series, "the formula")[0].values.dtype)


def _variation(values: AnyArray) -> float:
    """Return the standard deviation of the finite values, over their root mean square."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.any():
        return 0.0
    finite /= np.abs(finite).max()
    return float(finite.std() / np.sqrt(np.mean(finite**2)))
