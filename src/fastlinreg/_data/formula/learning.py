"""A formula meets its first frame, which settles its levels, its transforms and its columns."""

import math
from collections import Counter
from itertools import product
from typing import Any

import numpy as np

from ..._core.checks import quoted, shortened
from ..._core.typing import AnyArray, Flags, RowIndex
from ..._spec import Spec
from ..arguments import read_alone
from ..frames import Frame
from ..keys.codes import codes_among, encode_keys, renumbered
from ..keys.groups import RowContext
from ..keys.keys import Keys
from ..names import name_of
from ..usable import rows_that_count
from .columns import counted, declared_levels
from .contrasts import contrasts, independent_parts
from .encoding import ABSORB_INSTEAD, CATEGORY, Block, Encoder, Formula
from .factors import Factor
from .parsing import Term, parse, require_formulaic
from .values import FactorValues

# The solvers' time grows with the cube of the number of columns, and this many take minutes.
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
    """Levels that no usable row has get no column, unless there are ``more_to_come``."""
    require_formulaic()
    columns = tuple(str(name_of(label)) for label in frame.labels)
    index_names = set() if frame.index is None else set(frame.index.names) - set(columns)
    parsed = parse(text, columns, frozenset(key_names | index_names))
    sides = (parsed.targets, parsed.features, parsed.keys)
    named = list(dict.fromkeys(one for side in sides for term in side for one in term.factors))
    factors, values = zip(
        *(Factor.learn(one.text, frame, spec, is_column=one.is_column) for one in named),
        strict=True,
    )
    targets, features, keys = (
        tuple(tuple(map(named.index, term.factors)) for term in side) for side in sides
    )
    in_y, in_x = ({at for term in side for at in term} for side in (targets, features))
    categories = [at for at in sorted(in_x | in_y) if values[at].is_categorical]
    if texts := [factors[at].text for at in categories if at in in_y]:
        raise TypeError(f"the formula's target {texts[0]!r} must hold numbers, but has categories")
    for nesting in parsed.nestings:
        if nesting.factors.isdisjoint(named[at] for at in categories):
            raise ValueError(
                f"{quoted(nesting.spelling)} in the formula nests terms within a category, but has "
                f"none; write I({shortened(nesting.spelling)}) for a ratio, or C(a) / b to nest"
            )

    rows = RowContext(len(frame.native), None, spec.drop, spec.threads)
    codes = {at: _find_levels(factors[at], values[at], rows) for at in categories}
    if categories and not more_to_come:
        usable = _has_weight(weights, frame)
        if spec.drop:
            usable &= np.all([own >= 0 for own in codes.values()], axis=0)
            usable &= np.all([_is_present(values[at], spec) for at in in_x - {*codes}], axis=0)
            usable &= np.any([_is_present(values[at], spec) for at in in_y], axis=0)
        for at in categories:
            if values[at].declared_levels is None:
                codes[at] = _without_idle_levels(factors[at], codes[at], usable)

    intercept = parsed.intercept and spec.intercept
    # Absorbed effects span the constant too.
    has_constant = intercept or absorbs or bool(keys)
    blocks = (
        _blocks(parsed.targets, targets, None, factors, values),
        _blocks(parsed.features, features, has_constant, factors, values),
    )
    names = [name for block in blocks[1] for name in block.names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"two of the formula's features are called {repeated[0]!r}; rename a column"
        )
    encoder = Encoder(Formula(text, intercept, factors, *blocks, keys), frame, spec, None)
    encoder.values, encoder.codes = dict(enumerate(values)), codes
    return encoder


def _find_levels(factor: Factor, values: FactorValues, rows: RowContext) -> RowIndex:
    """Give the factor its levels: as declared, or else sorted. Return the rows' codes."""
    series = values.as_key
    declared = declared_levels(series) if values.declared_levels is None else values.declared_levels
    if declared is None:
        codes, factor.levels = encode_keys({factor.text: series}, CATEGORY, rows)
    else:
        order, levels = encode_keys(
            {factor.text: declared}, "the levels of", RowContext(drop=False)
        )
        if len(levels) < len(order):
            raise ValueError(f"the levels of {factor.text!r} must differ from each other")
        factor.levels = levels.take(order)
        codes = codes_among(factor.levels, [series], CATEGORY, rows, "add it to levels=")
    factor.n_coded = len(factor.levels)
    return codes


def _without_idle_levels(factor: Factor, codes: RowIndex, usable: Flags) -> RowIndex:
    assert isinstance(factor.levels, Keys)
    occurs, is_used = np.zeros((2, len(factor.levels) + 1), np.bool_)
    occurs[codes], is_used[codes[usable]] = True, True
    if is_used[:-1].all():
        return codes
    used, idle = np.flatnonzero(is_used[:-1]), np.flatnonzero((occurs & ~is_used)[:-1])
    factor.levels, factor.n_coded = factor.levels.take(np.append(used, idle)), len(used)
    return renumbered(codes, np.where(is_used, is_used.cumsum() - 1, -1)[:-1])


def _has_weight(weights: Any, frame: Frame) -> Flags:
    if weights is not None:
        weights = np.atleast_1d(weights) if isinstance(weights, int | float) else weights
        given, shape = read_alone(weights, frame, "weights")
        if shape[:1] == (len(frame.native),):
            return np.asarray(rows_that_count(drop=True, weights=given.read()[0]).any(axis=1))
    return np.ones(len(frame.native), np.bool_)


def _is_present(values: FactorValues, spec: Spec) -> Flags:
    columns = np.transpose([counted(series, spec) for series in values.columns.values()])
    present = rows_that_count(drop=True, X=columns)[..., 0]
    return present if values.missing is None else present & ~values.missing


def _blocks(
    terms: tuple[Term, ...],
    numbers: tuple[tuple[int, ...], ...],
    has_constant: bool | None,
    factors: tuple[Factor, ...],
    values: tuple[FactorValues, ...],
) -> tuple[Block, ...]:
    """``has_constant`` is None for targets, which need not be independent."""
    spanning = frozenset(
        at
        for term in numbers
        for at in term
        if has_constant is not None
        and (
            factors[at].levels is not None
            if values[at].metadata is None
            else values[at].metadata.spans_intercept
        )
    )
    blocks = []
    for term, parts in zip(
        terms, independent_parts(numbers, spanning, bool(has_constant)), strict=True
    ):
        for part in parts:
            count = math.prod(factors[at].n_coded or len(values[at].columns) for at, _ in part)
            if count > _MOST_COLUMNS_OF_TERM:
                raise ValueError(
                    f"the formula's {quoted(':'.join(one.text for one in term.factors))} would "
                    f"make {count:,} columns, and a term may have {_MOST_COLUMNS_OF_TERM:,}; "
                    + ABSORB_INSTEAD
                )
            codings, names = zip(
                *(_coding(factors[at], values[at], reduced) for at, reduced in part), strict=True
            )
            joined = tuple(":".join(reversed(some)) for some in product(*reversed(names)))
            blocks.append(Block(tuple(at for at, _ in part), codings, term.scale, joined))
    return tuple(blocks)


def _coding(factor: Factor, values: FactorValues, reduced: bool) -> tuple[AnyArray, list[str]]:
    metadata = values.metadata
    if factor.levels is not None:
        return contrasts(metadata, factor.text, factor.levels.values[: factor.n_coded], reduced)
    if None in values.columns:
        return np.zeros(1, np.int64), [factor.text]
    pattern = "{name}[{field}]" if metadata is None else metadata.get_format()
    kept = {
        at: pattern.format(name=factor.text, field=field)
        for at, field in enumerate(values.columns)
        if not (reduced and field == metadata.drop_field)
    }
    return np.array(list(kept), np.int64), list(kept.values())
