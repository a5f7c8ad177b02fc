"""The default contrasts, which are written down directly, are those that formulaic makes."""

import numpy as np
import pytest
from formulaic.transforms import C
from numpy.testing import assert_array_equal

from fastlinreg._data.formula.contrasts import contrasts

LEVELS = [[3, -1, 2**62], [False, True], ["b", "", "{a}", "é]"], [7], [0.1, 2.0]]


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("dtype", [None, object])
@pytest.mark.parametrize("levels", LEVELS)
def test_codings_and_names_are_formulaics(levels, dtype, reduced):
    levels = np.array(levels, dtype)
    coding, names = contrasts(None, "C(a)", levels, reduced=reduced)
    expected = contrasts(C(None).__formulaic_metadata__, "C(a)", levels, reduced=reduced)
    assert_array_equal(coding, expected[0], strict=True)
    assert names == expected[1]
