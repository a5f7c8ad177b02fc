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
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np

from ..._core.checks import quoted, shortened
from ..._core.typing import AnyArray, Flags, RowIndex
from ..._spec import Spec
from ..arguments import read_alone
from ..frames import Frame
from ..instruments import refuse_shared_columns, require_enough_instruments
from ..keys.codes import codes_among, encode_keys, renumbered
from ..keys.columns import occurring
from ..keys.groups import RowContext
from ..names import name_of
from ..usable import rows_that_count
from .columns import counted, declared_levels
from .contrasts import contrasts, independent_parts
from .encoding import ABSORB_INSTEAD, CATEGORY, Block, Encoder, Formula, count_columns
from .factors import FormulaFactor
from .indicators import indicator_coding
from .parsing import FormulaTerm, ParsedFormula, parse
from .transforms import callers_variables, replaces_transform
from .values import FactorValues

# The solvers' time grows with the cube of the number of columns, which sets this limit.
_MOST_COLUMNS_OF_TERM = 10_000


def learn(
    text: str,
    frame: Frame,
    spec: Spec,
    y: Any,
    weights: Any,
    key_names: set[str],
    *,
    absorbs: bool,
    more_to_come: bool,
) -> Encoder:
    """Learn a formula from a frame.

    Parameters
    ----------
    y, weights : object
        The caller's arguments. A level gets no column if all its rows lack y or have weight 0.
    key_names : set of str
        The columns that the call uses as y, groups or absorbed keys. A dot leaves them out.
    absorbs : bool
        True if the call has ``absorb=``.
    more_to_come : bool
        True if the frame is an accumulator's first piece. Every level then keeps its column.
    """
    columns = tuple(str(name_of(label)) for label in frame.labels)
    index_names = set() if frame.index is None else set(frame.index.names) - set(columns)
    has_own_i = "i(" in text and replaces_transform("i", callers_variables().get("i"))
    parsed = parse(text, columns, frozenset(key_names | index_names), has_own_i=has_own_i)
    learned = [
        FormulaFactor.learn(own.text, frame, spec, is_column=own.is_column)
        for own in parsed.factors
    ]
    factors, values = tuple(pair[0] for pair in learned), tuple(pair[1] for pair in learned)
    in_y, in_x = (
        {at for term in terms for at in term.factors}
        for terms in (parsed.targets, parsed.features + parsed.endogenous + parsed.instruments)
    )
    categories = {at for at in in_x | in_y if values[at].is_categorical}
    if texts := [factors[at].text for at in categories & in_y]:
        raise TypeError(
            f"the formula's target {quoted(texts[0])} must hold numbers, but has categories"
        )
    if texts := [factors[at].text for at in categories if parsed.factors[at] in parsed.multipliers]:
        raise TypeError(
            f"the second argument of i() must hold numbers, but {quoted(texts[0])} has categories; "
            "pass a comparison such as group == 'treated', or cross two categories as i(a):i(b)"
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
        usable = _has_weight_and_y(y if spec.drop else None, weights, frame)
        if spec.drop:  # a row needs every feature, and at least one target
            for at in in_x:
                usable &= codes[at] >= 0 if at in codes else _is_present(values[at], spec)
            if in_y:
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
    formula = Formula(text, intercept, factors, targets, features, keys)
    if parsed.first_stage:
        # Each side is encoded as it would be among the features, after the exogenous ones.
        blocks = partial(_blocks, factors=factors, values=values, spanning=spanning)
        formula = _with_instruments(formula, parsed, partial(blocks, has_constant=has_constant))
    encoder = Encoder(formula, frame, spec, None)
    encoder.values, encoder.codes = dict(enumerate(values)), codes
    return encoder


def _with_instruments(
    formula: Formula,
    parsed: ParsedFormula,
    blocks_of: Callable[[tuple[FormulaTerm, ...]], tuple[Block, ...]],
) -> Formula:
    """Add the endogenous features and the first stage to a formula of the exogenous features."""
    terms = parsed.features + parsed.endogenous + parsed.instruments
    refuse_shared_columns(
        [":".join(parsed.factors[at].text for at in sorted(term.factors)) for term in terms]
    )
    endogenous, instruments = (
        blocks_of(parsed.features + own)[len(formula.features) :]
        for own in (parsed.endogenous, parsed.instruments)
    )
    refuse_shared_columns(
        [name for block in formula.features + endogenous + instruments for name in block.names]
    )
    require_enough_instruments(count_columns(endogenous), count_columns(instruments))
    first_stage = replace(
        formula,
        text=parsed.first_stage,
        targets=endogenous,
        features=formula.features + instruments,
    )
    return replace(formula, features=formula.features + endogenous, first_stage=first_stage)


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
    occurs = occurring(codes, len(factor.levels))
    is_used = occurs if usable.all() else occurring(codes[usable], len(factor.levels))
    if is_used.all():
        return codes
    used, left_out = np.flatnonzero(is_used), np.flatnonzero(occurs & ~is_used)
    factor.levels, factor.n_coded = factor.levels.take(np.append(used, left_out)), len(used)
    return renumbered(codes, np.where(is_used, is_used.cumsum() - 1, -1))


def _has_weight_and_y(y: Any, weights: Any, frame: Frame) -> Flags:
    """Flag the rows that have weight, and some value of y. Faulty arguments are refused later."""
    usable = np.ones(len(frame.native), np.bool_)
    for what, value in ("y", y), ("weights", weights):
        if value is not None and not isinstance(value, int | float):
            given, shape = read_alone(value, frame, what)
            if shape[:1] == usable.shape:
                usable &= rows_that_count(drop=True, **{what: given.read()[0]}).any(axis=1)
    return usable


def _is_present(values: FactorValues, spec: Spec) -> Flags:
    """Flag the rows in which a numeric factor has all its values."""
    columns = np.transpose([counted(series, spec) for series in values.columns.values()])
    present = rows_that_count(drop=True, X=columns)[..., 0]
    return present if values.missing is None else present & ~values.missing


def _blocks(
    terms: tuple[FormulaTerm, ...],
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
        if values.references is not None:
            return indicator_coding(factor.text, levels, values.references, reduced=reduced)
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
