"""Learning a formula from the fitted frame, which settles its levels, transforms and columns.

``learn`` takes these steps, and returns an ``Encoder`` that already holds the evaluated factors:

1. Parse the text into terms, each of which is a product of factors.
2. Evaluate each distinct factor once. Transforms such as ``center`` learn their state here.
3. Find the levels of each category, and drop those that no usable row has.
4. Turn each term into blocks of named columns. ``encoding.py`` defines blocks and codings.

Throughout, ``at`` is a factor's place in the formula's list of factors.
"""

import math
from collections import Counter
from itertools import chain, product
from typing import Any

import numpy as np

from ..._core.checks import quoted, shortened
from ..._core.typing import AnyArray, Flags, RowIndex
from ..._spec import Spec
from ..arguments import read_alone
from ..frames import Frame
from ..keys.codes import codes_among, encode_keys, renumbered
from ..keys.groups import RowContext
from ..names import name_of
from ..usable import rows_that_count
from .columns import counted, declared_levels
from .contrasts import contrasts, independent_parts
from .encoding import ABSORB_INSTEAD, CATEGORY, Block, Encoder, Formula
from .factors import FormulaFactor
from .parsing import Term, parse
from .values import FactorValues

# The solvers' time grows with the cube of the number of columns, which sets this limit.
_MOST_COLUMNS_OF_TERM = 10_000


def learn(
    text: str,
    frame: Frame,
    spec: Spec,
    weights: Any,
    key_names: set[str],
    *,
    absorbs: bool,
    more_to_come: bool,
) -> Encoder:
    """Learn a formula from a frame.

    Parameters
    ----------
    weights : object
        The caller's argument. A level whose rows all have weight 0 gets no column.
    key_names : set of str
        The columns that the call uses as groups or absorbed keys. A dot leaves them out.
    absorbs : bool
        True if the call has ``absorb=``.
    more_to_come : bool
        True if the frame is an accumulator's first piece. Every level then keeps its column.
    """
    columns = tuple(str(name_of(label)) for label in frame.labels)
    index_names = set() if frame.index is None else set(frame.index.names) - set(columns)
    parsed = parse(text, columns, frozenset(key_names | index_names))
    factors, values = zip(
        *(
            FormulaFactor.learn(own.text, frame, spec, is_column=own.is_column)
            for own in parsed.factors
        ),
        strict=True,
    )
    in_y, in_x = (
        {at for term in terms for at in term.factors} for terms in (parsed.targets, parsed.features)
    )
    categories = {at for at in in_x | in_y if values[at].is_categorical}
    if texts := [factors[at].text for at in categories & in_y]:
        raise TypeError(
            f"the formula's target {quoted(texts[0])} must hold numbers, but has categories"
        )
    for nesting in parsed.nestings:
        if nesting.factors.isdisjoint(parsed.factors[at] for at in categories):
            raise ValueError(
                f"{quoted(nesting.spelling)} in the formula nests terms within a category, but has "
                f"none; write I({shortened(nesting.spelling)}) for a ratio, or C(a) / b to nest"
            )

    rows = RowContext(len(frame.native), None, spec.drop, spec.threads)
    codes = {at: _find_levels(factors[at], values[at], rows) for at in sorted(categories)}
    if categories and not more_to_come:
        usable = _has_weight(weights, frame)
        if spec.drop:  # a row needs every feature, and at least one target
            for at in in_x:
                usable &= codes[at] >= 0 if at in codes else _is_present(values[at], spec)
            usable &= np.any([_is_present(values[at], spec) for at in in_y], axis=0)
        for at in categories:
            if values[at].declared_levels is None:
                codes[at] = _drop_unused_levels(factors[at], codes[at], usable)

    intercept = parsed.intercept and spec.intercept
    has_constant = intercept or absorbs or bool(parsed.keys)  # absorbed effects span the constant
    # Only the features must be independent, so no target loses a column.
    spanning = frozenset(at for at in in_x if values[at].spans_constant)
    targets = _blocks(parsed.targets, factors, values, frozenset(), has_constant=False)
    features = _blocks(parsed.features, factors, values, spanning, has_constant=has_constant)
    for name, count in Counter(chain(*(block.names for block in features))).items():
        if count > 1:
            raise ValueError(
                f"two of the formula's features are called {quoted(name)}; rename a column"
            )
    keys = tuple(term.factors for term in parsed.keys)
    encoder = Encoder(Formula(text, intercept, factors, targets, features, keys), frame, spec, None)
    encoder.values, encoder.codes = dict(enumerate(values)), codes
    return encoder


def _find_levels(factor: FormulaFactor, values: FactorValues, rows: RowContext) -> RowIndex:
    """Give a category its levels, and return each row's code among them.

    The levels are in the order of ``levels=``, or else of the column's type, or else sorted.
    """
    series = values.as_key
    declared = declared_levels(series) if values.declared_levels is None else values.declared_levels
    if declared is None:
        codes, factor.levels = encode_keys({factor.text: series}, CATEGORY, rows)
    else:
        order, ascending = encode_keys(
            {factor.text: declared}, "the levels of", RowContext(drop=False)
        )
        if len(ascending) < len(order):
            raise ValueError(f"the levels of {quoted(factor.text)} must differ from each other")
        factor.levels = ascending.take(order)
        codes = codes_among(factor.levels, [series], CATEGORY, rows, "add it to levels=")
    factor.n_coded = len(factor.levels)
    return codes


def _drop_unused_levels(factor: FormulaFactor, codes: RowIndex, usable: Flags) -> RowIndex:
    """Keep columns only for the levels that occur in usable rows, and return the new codes.

    A level that occurs only in other rows moves to the end of the factor's levels, and its rows
    get the code -1. A level that occurs in no row is forgotten.
    """
    assert factor.levels is not None
    flags = np.zeros((2, len(factor.levels) + 1), np.bool_)  # the last entry takes the code -1
    flags[0, codes] = flags[1, codes[usable]] = True
    occurs, is_used = flags[:, :-1]
    used, left_out = np.flatnonzero(is_used), np.flatnonzero(occurs & ~is_used)
    factor.levels, factor.n_coded = factor.levels.take(np.append(used, left_out)), len(used)
    return renumbered(codes, np.where(is_used, is_used.cumsum() - 1, -1))


def _has_weight(weights: Any, frame: Frame) -> Flags:
    """Flag the rows that have weight for some target. Faulty weights are refused later."""
    if weights is not None and not isinstance(weights, int | float):
        given, shape = read_alone(weights, frame, "weights")
        if shape[:1] == (len(frame.native),):
            return np.asarray(rows_that_count(drop=True, weights=given.read()[0]).any(axis=1))
    return np.ones(len(frame.native), np.bool_)


def _is_present(values: FactorValues, spec: Spec) -> Flags:
    """Flag the rows in which a numeric factor has all its values."""
    columns = np.transpose([counted(series, spec) for series in values.columns.values()])
    present = rows_that_count(drop=True, X=columns)[..., 0]
    return present if values.missing is None else present & ~values.missing


def _blocks(
    terms: tuple[Term, ...],
    factors: tuple[FormulaFactor, ...],
    values: tuple[FactorValues, ...],
    spanning: frozenset[int],
    *,
    has_constant: bool,
) -> tuple[Block, ...]:
    """Return the blocks of some terms. ``spanning`` are the factors whose columns sum to 1."""
    products = tuple(term.factors for term in terms)
    parts_of_terms = independent_parts(products, spanning, has_constant=has_constant)
    blocks = []
    for term, parts in zip(terms, parts_of_terms, strict=True):
        count = math.prod(factors[at].n_coded or len(values[at].columns) for at in term.factors)
        if count > _MOST_COLUMNS_OF_TERM:
            raise ValueError(
                f"the formula's {quoted(':'.join(factors[at].text for at in term.factors))} would "
                f"make {count:,} columns, and a term may have {_MOST_COLUMNS_OF_TERM:,}; "
                + ABSORB_INSTEAD
            )
        for part in parts:
            codings, names = zip(
                *(_coding(factors[at], values[at], reduced=part[at]) for at in part), strict=True
            )
            # The first factor's column changes fastest, as it does in formulaic.
            joined = tuple(":".join(reversed(picked)) for picked in product(*reversed(names)))
            blocks.append(Block(tuple(part), codings, term.scale, joined))
    return tuple(blocks)


def _coding(
    factor: FormulaFactor, values: FactorValues, *, reduced: bool
) -> tuple[AnyArray, list[str]]:
    """Return a factor's coding and the names of its columns. If ``reduced``, one is left out."""
    metadata = values.metadata
    if factor.levels is not None:
        levels = factor.levels.values[: factor.n_coded]
        return contrasts(metadata, factor.text, levels, reduced=reduced)
    if None in values.columns:
        return np.zeros(1, np.int64), [factor.text]
    pattern = "{name}[{field}]" if metadata is None else metadata.get_format()
    names = {
        number: pattern.format(name=factor.text, field=label)
        for number, label in enumerate(values.columns)
        if not (reduced and label == metadata.drop_field)
    }
    return np.array(list(names), np.int64), list(names.values())
