"""Reading linear restrictions that are written as text, such as ``"a - 2 * b = 0, c = 1"``.

The text is parsed, and never evaluated. Its grammar is:

    text     = equation, {",", equation}
    equation = sum, {"=", sum}
    sum      = product, {("+" | "-"), product}
    product  = factor, {("*" | "/"), factor}
    factor   = {"+" | "-"}, (name | number | "(", sum, ")")

A name may itself hold any of these symbols, as ``I(x - 1)`` and ``t::-2:treated`` do. So the
longest stretch of text that names a parameter is taken first. Backticks mark a name that would
otherwise be read as a number.

A *form* is a linear function of the k parameters: an array of k weights, and then a constant.
"""

import re
from collections import deque
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from .._core.checks import quoted
from .._core.typing import Floats
from .._data.names import find_parameter
from .naming import listing

_SYMBOL_OR_END = re.compile(r"[-+*/=,()]|\Z")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*(?=[-+*/=,()]|\Z)")
_IN_BACKTICKS = re.compile(r"`([^`]*)`")
_BEFORE_LEVEL = re.compile(r"\[T\.|::")  # as in the names group[T.b] and year::2015
_MAX_DEPTH = 50  # of brackets
_NAMES_SHOWN = 8


def position_of(names: Sequence[str], name: str) -> int:
    """Return the position of a parameter, or raise ``KeyError`` with the names that exist."""
    if (position := find_parameter(names, name)) is None:
        raise _unknown(names, name)
    return position


def _unknown(names: Sequence[str], name: str) -> KeyError:
    known = listing([quoted(one) for one in names[:_NAMES_SHOWN]], len(names))
    message = f"R names {quoted(name)}, but the parameters are {known}"
    category, *level = _BEFORE_LEVEL.split(name, maxsplit=1)
    own = [one for one in names if _BEFORE_LEVEL.split(one)[0] == category != one]
    if own and level:
        message += ". If that is the reference level, its effect is 0: write 0 in its place"
    elif own:
        message += f". To test all levels of {quoted(name)}, pass a list of their parameters"
    return KeyError(message)


def parse_restrictions(text: str, names: Sequence[str]) -> tuple[list[Floats], bool]:
    """Return a form for each restriction, which is 0 if it holds, and whether any has an ``=``."""
    if (position := find_parameter(names, text)) is not None:
        return [_unit_form(names, position)], False
    parser, forms, has_equation = _Parser(text, names), [], False
    while True:
        sides = [parser.read_sum()]
        while parser.take("="):
            sides.append(parser.read_sum())
        forms += [left - right for left, right in pairwise(sides)] or sides
        has_equation |= len(sides) > 1
        if not parser.tokens:
            return forms, has_equation
        if not parser.take(","):
            raise parser.error("needs an operator or a comma between two of its parts")


def _unit_form(names: Sequence[str], position: int) -> Floats:
    return np.eye(1, len(names) + 1, position).ravel()


def _tokens(text: str, names: Sequence[str]) -> list[str | Floats]:
    """Cut the text into symbols, and the forms of its names and numbers."""
    most_symbols = max((len(_SYMBOL_OR_END.findall(name)) for name in names), default=1)
    tokens: list[str | Floats] = []
    while text := text.lstrip():
        number, marked = _NUMBER.match(text), _IN_BACKTICKS.match(text)
        ends = [found.start() for found in islice(_SYMBOL_OR_END.finditer(text), most_symbols)]
        least, position = number.end() if number else 0, None
        for end in reversed(ends):
            if end > least and (position := find_parameter(names, text[:end].rstrip())) is not None:
                break
        if position is not None:
            tokens.append(_unit_form(names, position))
        elif marked:
            tokens.append(_unit_form(names, position_of(names, marked[1])))
            end = marked.end()
        elif number:
            tokens.append(np.append(np.zeros(len(names)), float(number[0])))
            end = number.end()
        elif ends[0] == 0:
            tokens.append(text[0])
            end = 1
        else:
            raise _unknown(names, re.split(r"[=,]|\s[-+*/]\s", text)[0].strip())
        text = text[end:]
    return tokens


class _Parser:
    """Reads the tokens from left to right. Each ``read`` method returns a form."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.tokens = text, deque(_tokens(text, names))

    def error(self, fault: str) -> ValueError:
        return ValueError(f"the restriction {quoted(self.text)} {fault}")

    def take(self, symbols: str) -> str:
        """Remove and return the next token if it is one of these symbols, or else return ""."""
        if self.tokens and isinstance(symbol := self.tokens[0], str) and symbol in symbols:
            self.tokens.popleft()
            return symbol
        return ""

    def read_sum(self, depth: int = 0) -> Floats:
        form = self.read_product(depth)
        while sign := self.take("+-"):
            form = form + (1 if sign == "+" else -1) * self.read_product(depth)
        return form

    def read_product(self, depth: int) -> Floats:
        form = self.read_factor(depth)
        while operator := self.take("*/"):
            other = self.read_factor(depth)
            if other[:-1].any() and (operator == "/" or form[:-1].any()):
                raise self.error("is not linear: multiply and divide parameters by numbers only")
            if operator == "/":
                form = form / other[-1]
            else:
                form = other * form[-1] if other[:-1].any() else form * other[-1]
        return form

    def read_factor(self, depth: int) -> Floats:
        sign = 1
        while symbol := self.take("+-"):
            sign *= 1 if symbol == "+" else -1
        if self.take("("):
            if depth == _MAX_DEPTH:
                raise self.error(f"has over {_MAX_DEPTH} levels of brackets")
            form = self.read_sum(depth + 1)
            if not self.take(")"):
                raise self.error("has a bracket that is not closed")
            return sign * form
        if not self.tokens or isinstance(operand := self.tokens.popleft(), str):
            raise self.error("lacks a name or a number where one is due")
        return sign * operand
