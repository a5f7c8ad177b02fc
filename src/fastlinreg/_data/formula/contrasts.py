"""How categories become columns. formulaic makes these choices, so that our columns are its own.

A category of k levels spans the constant: its k indicators sum to 1. Beside an intercept, or beside
another such factor, it must be *reduced* to k - 1 columns to keep the features independent. A
*contrast* is one column of the encoding, given as a value for each level.

``learning.py`` asks both questions once, on tiny stand-in data, and keeps the answers as arrays.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from ..._core.checks import quoted, shortened
from ..._core.typing import AnyArray


@lru_cache(maxsize=64)
def independent_parts(
    terms: tuple[tuple[int, ...], ...], spanning: frozenset[int], intercept: bool
) -> list[list[list[tuple[int, bool]]]]:
    """For each term, the products to make of its factors, and which of those lose a column.

    The ``spanning`` factors have columns that sum to 1. Two rows show formulaic all it needs.
    """
    if not spanning:
        return [[[(at, False) for at in term]] for term in terms]
    import pandas
    from formulaic import Formula

    used = {at for term in terms for at in term}
    frame = pandas.DataFrame(
        {f"f{at}": pandas.Categorical(["a", "b"]) if at in spanning else [0, 1] for at in used}
    )
    words = [str(int(intercept)), *(":".join(f"f{at}" for at in term) for term in terms)]
    matrix: Any = Formula(" + ".join(words), _ordering="none").get_model_matrix(frame)
    return [
        [
            [(int(one.factor.expr[1:]), one.reduced) for one in part.factors]
            for part in own.scoped_terms
        ]
        for own in matrix.model_spec.structure[intercept:]
    ]


def contrasts(
    metadata: Any, text: str, levels: AnyArray, reduced: bool
) -> tuple[AnyArray, list[str]]:
    """The coding of a category (see ``Block``), and the names of its columns."""
    import pandas
    from formulaic import ModelSpec
    from formulaic.transforms import C
    from scipy.sparse import csc_array

    encoder = getattr(metadata, "encoder", None) or C(None).__formulaic_metadata__.encoder
    values = pandas.Series(levels)
    try:
        encoded: Any = encoder(
            values,
            reduced_rank=reduced,
            drop_rows=[],
            encoder_state={"categories": values.tolist()},
            model_spec=ModelSpec(formula=[], output="sparse"),
        )
    except Exception as error:
        raise ValueError(
            f"the formula's {quoted(text)} cannot be encoded: {shortened(error)}"
        ) from error
    own, matrix = encoded.__formulaic_metadata__, csc_array(encoded.__wrapped__)
    names = [own.get_format().format(name=text, field=field) for field in own.column_names]
    if (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all():
        return matrix.indices.astype(np.int64), names
    return matrix.toarray().astype(np.float64), names
