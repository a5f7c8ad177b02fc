"""What formulaic decides: the terms of a formula, and the columns that keep them independent."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import AnyArray


class Term(NamedTuple):
    factors: tuple[tuple[str, bool], ...]  # each one's text, and whether that is a column's name
    scale: float


class Parsed(NamedTuple):
    targets: tuple[Term, ...]
    features: tuple[Term, ...]
    intercept: bool
    keys: tuple[Term, ...]


def require_formulaic() -> None:
    try:
        import formulaic  # noqa: F401
    except ImportError as error:
        raise ImportError("formulas need formulaic: pip install 'fastlinreg[formula]'") from error


@lru_cache(maxsize=64)
def parse(text: str, columns: tuple[str, ...]) -> Parsed:
    """``columns`` are those that a dot may stand for. It leaves out the absorbed ones."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        parts: Any = Formula(text, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"the formula {text!r} does not parse: {reason}") from error
    left, right = getattr(parts, "lhs", ()), getattr(parts, "rhs", ())
    sides = right if isinstance(right, tuple) else (right,)
    if isinstance(left, tuple) or len(sides) > 2 or not _terms(left):
        raise ValueError(
            f"the formula {text!r} must have the form 'y ~ features' or 'y ~ features | keys'"
        )
    keys = _terms(sides[1]) if sides[1:] else ()
    rest = tuple(
        name for name in columns if not any(key.factors == ((name, True),) for key in keys)
    )
    if rest != columns:
        return parse(text, rest)
    intercept = any(not term.degree for term in sides[0])
    return Parsed(_terms(left), _terms(sides[0]), intercept, keys)


def _terms(side: Any) -> tuple[Term, ...]:
    terms = []
    for term in side:
        methods = [(factor.expr, factor.eval_method.value) for factor in term.factors]
        scale = np.prod([float(text) for text, method in methods if method == "literal"])
        factors = tuple(
            (text, method == "lookup") for text, method in methods if method != "literal"
        )
        terms += [Term(factors, float(scale))] * bool(factors)
    return tuple(terms)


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
        raise ValueError(f"the formula's {text!r} cannot be encoded: {error}") from error
    own, matrix = encoded.__formulaic_metadata__, csc_array(encoded.__wrapped__)
    names = [own.get_format().format(name=text, field=field) for field in own.column_names]
    if (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all():
        return matrix.indices.astype(np.int64), names
    return matrix.toarray().astype(np.float64), names
