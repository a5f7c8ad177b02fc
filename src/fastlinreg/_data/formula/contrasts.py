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
from .transforms import default_contrasts


@lru_cache(maxsize=64)
def independent_parts(
    terms: tuple[tuple[int, ...], ...], spanning: frozenset[int], *, has_constant: bool
) -> list[list[dict[int, bool]]]:
    """Split each term into the products of factors that keep all columns independent.

    A term lists its factors by number, and the ``spanning`` factors have columns that sum to 1.
    Each product maps its factors to True if they are reduced. For example, beside an intercept,
    ``a:b`` of two categories becomes reduced b, and reduced a times full b. formulaic decides this
    on two rows of stand-in data.
    """
    if not spanning:
        return [[dict.fromkeys(term, False)] for term in terms]
    import pandas
    from formulaic import Formula

    used = {at for term in terms for at in term}
    frame = pandas.DataFrame(
        {f"f{at}": pandas.Categorical(["a", "b"]) if at in spanning else [0, 1] for at in used}
    )
    words = [str(int(has_constant)), *(":".join(f"f{at}" for at in term) for term in terms)]
    matrix: Any = Formula(" + ".join(words), _ordering="none").get_model_matrix(frame)
    return [
        [
            {int(one.factor.expr[1:]): one.reduced for one in part.factors}
            for part in own.scoped_terms
        ]
        for own in matrix.model_spec.structure[has_constant:]
    ]


def contrasts(
    metadata: Any, text: str, levels: AnyArray, *, reduced: bool
) -> tuple[AnyArray, list[str]]:
    """Return a category's coding, as ``encoding.Block`` defines it, and its columns' names.

    ``metadata`` comes from ``C(...)`` and holds the choice of contrasts. It is None for a bare
    column, which gets treatment contrasts. formulaic encodes one row of each level, which takes a
    millisecond. So the default contrasts of integers and of text are written down directly.
    """
    encoder = getattr(metadata, "encoder", None) or default_contrasts().encoder
    if encoder is default_contrasts().encoder and _print_plainly(levels):
        names = [f"{text}[{'T.' * reduced}{level}]" for level in levels[int(reduced) :].tolist()]
        return np.arange(int(reduced), len(levels), dtype=np.int64), names
    import pandas
    from formulaic import ModelSpec
    from scipy.sparse import csc_array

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
    # Treatment contrasts are plain indicators, for which the numbers of the levels are enough.
    if (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all():
        return matrix.indices.astype(np.int64), names
    return matrix.toarray().astype(np.float64), names


def _print_plainly(levels: AnyArray) -> bool:
    """Return True if there are levels, and pandas would print them just as Python does."""
    is_text = levels.dtype == object and all(type(level) is str for level in levels)
    return len(levels) > 0 and (is_text or levels.dtype.kind in "iubU")
