"""Parsing the text of a formula into its terms. This is the first step of ``learning.learn``.

A *factor* is a column's name or a Python expression, such as ``price`` or ``np.log(price)``. A
*term* is a product of factors, such as ``price:day``. The top-level ``~`` and ``|`` cut a formula
into *sections*, each of which is a set of terms: ``targets ~ features | absorbed keys``. With
instruments, ``| endogenous ~ instruments`` follows. The targets may be left out.

formulaic turns each section into a tree of operators, in the notation of Wilkinson and Rogers
(1973), "Symbolic description of factorial models for analysis of variance". Those operators act on
sets of terms, but they look like arithmetic: ``a - b`` removes the term b, and ``a**2`` is only a.
So this module expands the tree itself. Where an operator can only have been meant as arithmetic,
it refuses the formula and gives the right spelling.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple, get_args

from ..._core.checks import quoted, shortened
from ..names import as_code, lacking
from .expressions import Expression
from .indicators import split_product
from .quoting import STRING_LITERAL, hide_backticks, restore_backticks

Role = Literal["targets", "features", "keys", "endogenous", "instruments"]
TermSet = Any  # formulaic's ordered set of its own terms

# The sections of each form of formula, by the separators that stand between them.
_FORMS: dict[str, tuple[Role, ...]] = {
    "~": ("targets", "features"),
    "~|": ("targets", "features", "keys"),
    "~|~": ("targets", "features", "endogenous", "instruments"),
    "~||~": ("targets", "features", "keys", "endogenous", "instruments"),
}
_PUNCTUATION = re.compile(rf"{STRING_LITERAL}|[][(){{}}~|]")
_INTERCEPT = "1"


class FactorText(NamedTuple):
    """A factor as the formula spells it."""

    text: str
    is_column: bool  # otherwise the text is a Python expression


class FormulaTerm(NamedTuple):
    """A product of factors and a number, as in ``2:price:day``."""

    factors: tuple[int, ...]  # places in ``ParsedFormula.factors``
    scale: float


class Nesting(NamedTuple):
    """A use of ``a / b`` among the features. It makes sense only if some factor is a category."""

    factors: frozenset[FactorText]
    spelling: str


class ParsedFormula(NamedTuple):
    """The terms of each section. The features are sorted by their number of factors."""

    factors: tuple[FactorText, ...]  # each distinct factor, in order of its first use
    targets: tuple[FormulaTerm, ...]
    features: tuple[FormulaTerm, ...]
    keys: tuple[FormulaTerm, ...]
    endogenous: tuple[FormulaTerm, ...]
    instruments: tuple[FormulaTerm, ...]
    intercept: bool
    nestings: tuple[Nesting, ...]
    multipliers: frozenset[FactorText]  # the second arguments of ``i()``, which must be numbers
    # With instruments: the first stage, written as a formula of its own. Otherwise it is empty.
    first_stage: str


@lru_cache(maxsize=64)
def parse(
    text: str, columns: tuple[str, ...], reserved: frozenset[str], *, has_own_i: bool = False
) -> ParsedFormula:
    """Parse a formula for a frame with these columns.

    A dot stands for the columns that are not ``reserved`` and that no other section reads.
    ``has_own_i`` says that ``i`` is a function of the caller's, whose calls are left as they are.
    """
    try:
        from formulaic.errors import FormulaicError
    except ImportError as error:
        raise ImportError("formulas need formulaic: pip install 'fastlinreg[formula]'") from error

    code, aliases = hide_backticks(text)
    separators, sources = _split(code)
    if separators not in _FORMS or not all(map(str.strip, sources[1:])):
        raise ValueError(
            f"the formula {quoted(text)} must have the form 'y ~ features' or "
            "'y ~ features | keys', which may be followed by '| endogenous ~ instruments'"
        )
    try:
        sections = {
            role: _Section(role, source, aliases, columns, has_own_i=has_own_i)
            for role, source in zip(_FORMS[separators], sources, strict=True)
            if source.strip()
        }
    except (FormulaicError, SyntaxError) as error:
        reason = shortened(restore_backticks(str(error).partition("\n")[0], aliases))
        advice = "; write Python code inside I()" * isinstance(error, SyntaxError)
        raise ValueError(f"the formula {quoted(text)} does not parse: {reason}{advice}") from error
    places: dict[FactorText, int] = {}
    terms: dict[Role, tuple[FormulaTerm, ...]] = dict.fromkeys(get_args(Role), ())
    intercept = False
    for role, section in sections.items():
        others = (other.names_read() for other in sections.values() if other is not section)
        scales = section.terms(reserved.union(*others))
        if role == "features":
            intercept = () in scales
        is_sorted = role not in ("targets", "keys")
        terms[role] = tuple(
            FormulaTerm(
                tuple(places.setdefault(one, len(places)) for one in factors), scales[factors]
            )
            for factors in (sorted(scales, key=len) if is_sorted else scales)
            if factors
        )
    if "targets" in sections and not terms["targets"]:
        raise ValueError(f"the formula {quoted(text)} has no target; write one before the ~")
    texts, first_stage = {str(role): section.text for role, section in sections.items()}, ""
    if "instruments" in sections:
        first_stage = "{endogenous} ~ {features} + {instruments}" + " | {keys}" * ("keys" in texts)
    return ParsedFormula(
        tuple(places),
        **terms,
        intercept=intercept,
        nestings=tuple(chain(*(own.nestings for own in sections.values() if own.role != "keys"))),
        multipliers=frozenset().union(*(own.multipliers for own in sections.values())),
        first_stage=first_stage.format(**texts),
    )


def _split(code: str) -> tuple[str, list[str]]:
    """Return the ``~`` and ``|`` outside brackets and strings, and the text around them."""
    separators, sources, start, depth = "", [], 0, 0
    for match in _PUNCTUATION.finditer(code):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] in "~|" and depth <= 0:
            separators += match[0]
            sources.append(code[start : match.start()])
            start = match.end()
    return separators, [*sources, code[start:]]


class _Section:
    """One section of a formula, as formulaic's tree of operators with tokens at its leaves."""

    def __init__(
        self,
        role: Role,
        source: str,
        aliases: dict[str, str],
        columns: tuple[str, ...],
        *,
        has_own_i: bool,
    ) -> None:
        from formulaic.parser import DefaultFormulaParser

        self.role, self.aliases, self.columns = role, aliases, columns
        self.text = restore_backticks(" ".join(source.split()), aliases)
        # Among the features, the parser writes "1 +" in front. Everywhere it reads 0 as "- 1".
        self.tree = DefaultFormulaParser(include_intercept=role == "features").get_ast(source)
        if self.tree is None:
            raise SyntaxError("it has empty brackets")
        self.nestings: list[Nesting] = []
        self.outside_dot: frozenset[str] = frozenset()
        self.has_dot, self.has_own_i = False, has_own_i
        self.multipliers: set[FactorText] = set()

    def names_read(self) -> Iterator[str]:
        """Yield every name in the section that could be a column."""
        nodes: list[Any] = [self.tree]
        while nodes:
            node = nodes.pop()
            if hasattr(node, "args"):
                nodes += node.args
            elif node.kind.value == "name":
                yield self.aliases.get(node.token, node.token)
            elif node.kind.value == "python":
                yield from Expression(restore_backticks(node.token, self.aliases)).value_names

    def terms(self, outside_dot: frozenset[str]) -> dict[tuple[FactorText, ...], float]:
        """Return each term's factors and scale, in the order written.

        The intercept is a term without factors.
        """
        self.outside_dot = outside_dot
        found: dict[tuple[FactorText, ...], float] = {}
        for own in self._expand(self.tree, is_outermost=True):
            factors = _factors_of(own)
            literals = [one.expr for one in own.factors if one.eval_method.value == "literal"]
            if not all(re.fullmatch(r"\d+\.?\d*|\.\d+", literal) for literal in literals):
                raise self._refusal(f"has the text {literals[0]}; put a column's name in backticks")
            is_intercept = literals == [_INTERCEPT] and self.role != "targets"
            if factors in found or not (factors or is_intercept):
                raise self._arithmetic(
                    "has a number as a term", "I(x / 100)", ". Put a column's name in backticks"
                )
            found[factors] = math.prod(map(float, literals), start=1.0)
        return found

    def _expand(self, node: Any, *, is_outermost: bool = False) -> TermSet:
        """Return the terms of a subtree. ``is_outermost`` means that no brackets enclose it."""
        # A sum of n terms is a tree n levels deep, so a loop walks down its left edge.
        steps = []
        while _symbol(node) in ("+", "-"):
            steps.append(node)
            node = node.args[0] if len(node.args) == 2 else None
        terms = _term_set() if node is None else self._expand_product(node)
        for step in reversed(steps):
            operand = self._expand(step.args[-1])
            if _symbol(step) == "-":
                self._check_removal(terms, operand, is_outermost=is_outermost)
            terms = terms | operand if _symbol(step) == "+" else terms - operand
        return terms

    def _expand_product(self, node: Any) -> TermSet:
        """As ``_expand``, for anything but a sum or a difference."""
        symbol = _symbol(node)
        if symbol is None:
            return self._expand_token(node)
        if symbol == ".":
            self.has_dot = True
            return _columns_as_terms(*(n for n in self.columns if n not in self.outside_dot))
        if self.role == "targets" and symbol != ":":
            raise self._arithmetic(f"has {symbol}, which would make several targets of it")
        if symbol in ("**", "^"):
            return self._expand_power(symbol, *node.args)
        left, right = map(self._expand, node.args)
        if not (left and right):
            raise self._refusal(f"has no terms on one side of its {symbol}")
        if symbol == "/":
            factors = frozenset(one for term in left | right for one in _factors_of(term))
            self.nestings.append(Nesting(factors, f"{_spelled(left)} / {_spelled(right)}"))
        return node.operator.to_terms(left, right)

    def _expand_token(self, token: Any) -> TermSet:
        if token.kind.value == "name":
            return _columns_as_terms(self.aliases.get(token.token, token.token))
        token = token.copy_with_attrs(token=restore_backticks(token.token, self.aliases))
        if token.kind.value == "python":
            self._refuse_varying_slopes(Expression(token.token))
            if not self.has_own_i and (parts := split_product(token.token)):
                self.multipliers.add(multiplier := FactorText(*parts[1]))
                return _term_set(_term_of(FactorText(parts[0], is_column=False), multiplier))
        return token.to_terms()

    def _expand_power(self, symbol: str, base_node: Any, exponent_node: Any) -> TermSet:
        """``(a + b + c)**2`` is those terms and all products of two of them."""
        base, exponent = self._expand(base_node), getattr(exponent_node, "token", "-1")
        if self.role == "keys" and not exponent.isdecimal():
            combined = f"{_spelled(base)}:{_spelled(self._expand(exponent_node))}"
            raise self._refusal(f"has {symbol}; to absorb a combination of keys, write {combined}")
        if len(base) < 2 or not exponent.isdecimal():
            power = f"I({_spelled(base)}**{restore_backticks(exponent, self.aliases)})"
            raise self._arithmetic(f"has {symbol}, which only crosses the terms of a sum", power)
        terms = base
        for _ in range(min(int(exponent), len(base)) - 1):
            terms = _term_set(*(term * other for term in terms for other in base))
        return terms

    def _check_removal(self, terms: TermSet, removed: TermSet, *, is_outermost: bool) -> None:
        """Refuse a ``-`` that would remove nothing, unless what it names is plainly out already."""
        for term in removed - terms:
            factors = _factors_of(term)
            if str(term) == _INTERCEPT and is_outermost and self.role != "targets":
                continue
            if len(factors) == 1 and factors[0].is_column:
                if self.has_dot and factors[0].text in self.outside_dot:
                    continue
                if factors[0].text not in self.columns:
                    raise lacking(self.columns, factors[0].text, "the formula", "data")
            if len(factors) > 1 and len(removed - terms) < len(removed):
                continue  # as in a * b * c - a:(b + c + d), which does remove something
            last = [one for one in terms if _factors_of(one)][-1:]
            raise self._arithmetic(
                f"removes {_spelled([term])}, which is not among the terms before it",
                f"I({_spelled(last)} - {_spelled(removed)})".replace("( - ", "(-"),
                ". To leave out the intercept, begin with 0 +" * (not factors),
            )

    def _refuse_varying_slopes(self, expression: Expression) -> None:
        """In fixest, ``firm[t]`` means a slope of t for each firm. Python would index a series."""
        key, *slopes = expression.subscript_names or [""]
        if key in self.columns and slopes:
            key, slope = as_code(key), as_code(slopes[0])
            raise self._refusal(
                f"indexes the column {key}; for a slope of {slope} in each of its levels, "
                f"write C({key}):{slope} among the features, and absorb {key}. For a combined "
                f"key, write C(a):C(b):{slope} and absorb a:b"
            )

    def _refusal(self, problem: str) -> ValueError:
        return ValueError(f"{quoted(self.text)} in the formula {shortened(problem)}")

    def _arithmetic(self, problem: str, spelling: str = "", more: str = "") -> ValueError:
        """Return the refusal of an operator that was meant as arithmetic."""
        if self.role == "targets":
            spelling, more = f"I({self.text.replace('^', '**')})", ""
        return self._refusal(f"{problem}; write arithmetic inside I(), as in {spelling}{more}")


def _symbol(node: Any) -> str | None:
    """Return the operator at the top of a subtree, or None for a token."""
    return node.operator.symbol if hasattr(node, "operator") else None


def _term_set(*terms: Any) -> TermSet:
    from formulaic.parser.types import OrderedSet

    return OrderedSet(terms)


def _columns_as_terms(*names: str) -> TermSet:
    return _term_set(*(_term_of(FactorText(name, is_column=True)) for name in names))


def _term_of(*factors: FactorText) -> Any:
    """formulaic compares factors by text. The backticks keep a column "1" from the intercept."""
    from formulaic.parser.types import Factor, Term

    return Term(
        Factor(f"`{text}`", eval_method="lookup")
        if is_column
        else Factor(text, eval_method="python")
        for text, is_column in factors
    )


def _factors_of(term: Any) -> tuple[FactorText, ...]:
    """Return the factors of one of formulaic's terms, without its numbers."""
    return tuple(
        FactorText(factor.expr[1:-1] if method == "lookup" else factor.expr, method == "lookup")
        for factor in term.factors
        if (method := factor.eval_method.value) != "literal"
    )


def _spelled(terms: Any) -> str:
    """Write formulaic's terms as Python, for a message."""
    products = [
        " * ".join(as_code(one.text) if one.is_column else one.text for one in _factors_of(term))
        or str(term)
        for term in terms
    ]
    return f"({' + '.join(products)})" if len(products) > 1 else "".join(products)
