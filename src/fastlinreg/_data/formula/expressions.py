"""The Python code of one factor, such as ``np.log(price)``: what it reads, and its value.

formulaic's own evaluator pastes text back into code, so it cannot be given a formula from a
stranger's file. Here the syntax tree that ``untrusted.py`` has checked is the one that runs.

A name in the code is a column if the frame has one of that name. Otherwise it is one of the
caller's variables, or else a built-in transform. A name that is called is never a column, so
columns may be called ``C`` or ``log``. Columns are pandas series, whatever the frame's library.
"""

import ast
import builtins
from collections.abc import Callable, Collection
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ..._core.checks import quoted
from ..frames import Frame
from . import untrusted
from .arithmetic import CHECKED, operate
from .quoting import hide_backticks
from .transforms import callers_variables, replaces_transform, transforms
from .values import Inputs

_MODULES = ("np", "contr")
# Functions and methods, by name, that would overflow silently on integers.
_MULTIPLYING = {"square", "power", "pow", "multiply", "mul", "prod", "cumprod", "poly"}
# Those that decide for themselves what a missing value means.
_MISSING_AWARE = {
    *("isnan", "isfinite", "nan_to_num", "fmax", "fmin", "isna", "isnull", "notna", "notnull"),
    *("fillna", "ffill", "bfill", "interpolate", "combine_first", "lag", "shift"),
}
# Those whose result depends on the order of the rows.
_ORDERED = {
    *("lag", "shift", "diff", "pct_change", "rolling", "expanding", "ewm", "ffill", "bfill"),
    *("interpolate", "cumsum", "cumprod", "cummin", "cummax", "roll", "gradient", "accumulate"),
}
# Those that reduce a whole column to one figure, or compare a row with all others.
_SUMMARIES = {"min", "max", "mean", "median", "sum", "std", "var", "quantile", "percentile", "rank"}


class Expression:
    """A parsed expression. ``evaluate`` rewrites the tree, so an instance can run only once.

    Attributes
    ----------
    nodes, calls : list
        All nodes of the tree, and its calls. Saved files number the transforms by this order.
    names : list of ast.Name
        The free names: all but the arguments of lambdas and the variables of comprehensions.
    functions : set of ast.AST
        The nodes that are called, and the names ``np`` and ``contr`` before a dot.
    words : set of str
        The names of all functions, methods and attributes.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        code, self._aliases = hide_backticks(text)
        try:
            self.tree = _QuotedColumns(self._aliases).visit(ast.parse(code, mode="eval"))
        except (SyntaxError, RecursionError, MemoryError) as error:  # the last two from nesting
            raise ValueError(f"the formula's {quoted(text)} does not parse") from error
        self.nodes = list(ast.walk(self.tree))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        attributes = [node for node in self.nodes if isinstance(node, ast.Attribute)]
        names = [node for node in self.nodes if isinstance(node, ast.Name)]
        bound = {node.arg for node in self.nodes if isinstance(node, ast.arg)}
        bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        self.names = [node for node in names if node.id not in bound]
        self.functions = {call.func for call in self.calls} | {
            node.value for node in attributes if getattr(node.value, "id", "") in _MODULES
        }
        self.words = {node.attr for node in attributes}
        self.words |= {node.id for node in self.names if node in self.functions}

    def name_of(self, node: ast.Name) -> str:
        """Return a name as the caller wrote it, without backticks."""
        return self._aliases.get(node.id, node.id)

    def _value_names_in(self, tree: ast.AST) -> list[str]:
        names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
        return [self.name_of(node) for node in names if node not in self.functions]

    @property
    def value_names(self) -> list[str]:
        """The names that could be columns."""
        return self._value_names_in(self.tree)

    @property
    def subscript_names(self) -> list[str]:
        """For an expression of the form ``a[b, ...]``, the names a, b and so on; else none."""
        match self.tree.body:
            case ast.Subscript(value=ast.Name()):
                return self.value_names
        return []

    def _argument_of_category(self, variables: dict[str, Any]) -> ast.AST | None:
        """Return the first argument of the built-in ``C`` or ``i``, if the expression calls it."""
        match self.tree.body:
            case ast.Call(func=ast.Name(id="C" | "i" as name), args=[argument, *_]):
                return None if callable(variables.get(name)) else argument
        return None

    @property
    def follows_row_order(self) -> bool:
        """True if the expression calls a function like ``lag``, other than within a ``groupby``."""
        grouped = [call for call in self.calls if _is_method_of_groupby(call)]
        within = {node for call in grouped for part in call.args for node in ast.walk(part)}
        return any(_called(call) in _ORDERED for call in set(self.calls) - within - set(grouped))

    def summarises(self, columns: Collection[str]) -> bool:
        """Return True if the expression takes a figure of a whole column, such as its mean."""

        def operand(call: ast.Call) -> ast.AST:
            is_method = (
                isinstance(call.func, ast.Attribute) and call.func.value not in self.functions
            )
            return call.func if is_method or len(call.args) != 1 else call.args[0]

        return any(
            _called(call).removeprefix("nan") in _SUMMARIES
            and not any(keyword.arg == "axis" for keyword in call.keywords)
            and set(self._value_names_in(operand(call))) & set(columns)
            for call in self.calls
        )

    def _names_with_missing_handled(self, variables: dict[str, Any]) -> set[str]:
        """Return the names that pass through a call which deals with their missing values.

        Such a call is one like ``fillna``, a ``where`` that holds one, or a caller's function.
        """
        own = {name for name, value in variables.items() if value is not vars(builtins).get(name)}
        aware = {call for call in self.calls if _called(call) in _MISSING_AWARE | own}
        choices = [call for call in self.calls if _called(call) in ("where", "mask", "select")]
        aware |= {call for call in choices if aware & set(ast.walk(call))}
        return {name for call in aware for name in self._value_names_in(call)}

    @property
    def adds(self) -> bool:
        """True if the expression has a sum or a difference."""
        return any(isinstance(node, ast.Add | ast.Sub) for node in self.nodes)

    def is_harmless(self, values: set[str]) -> bool:
        """Return True if the expression needs no trust. ``values`` are columns and constants."""
        names = {node for node in self.names if self.name_of(node) in values} - self.functions
        return untrusted.is_harmless(self.text, self.nodes, names)

    def resolve(self, frame: Frame) -> tuple[tuple[str, ...], dict[str, Any]]:
        """Return the columns that the expression reads, and the caller's variables that it uses."""
        columns: dict[str, None] = {}  # an ordered set
        variables, visible = {}, callers_variables()
        for node in self.names:
            name, is_value = self.name_of(node), node not in self.functions
            value = visible.get(name)
            if is_value and frame.column_named(name) is not None:
                columns[name] = None
            elif name in transforms():
                is_constant = is_value and name in visible and not callable(value)
                if is_constant or replaces_transform(name, value):
                    variables[name] = value
            elif is_value and (
                # An array with a value for each row could not follow the formula to new rows.
                name not in visible or getattr(value, "shape", ()) == (len(frame.native),)
            ):
                frame.select([name], "the formula")  # raises, and suggests a column
            elif name not in visible:
                raise ValueError(f"the formula calls {quoted(name)}, which is not defined")
            else:
                variables[name] = value
        return tuple(columns), variables

    def evaluate(self, inputs: Inputs, variables: dict[str, Any], *, trusted: bool) -> Any:
        """Run the expression on some columns and the caller's variables, and return its value.

        A stateful transform finds what it has learned in ``inputs.state``, or adds it there.
        Unless the expression is ``trusted``, the limits of ``untrusted.py`` apply.
        """
        bare = self._argument_of_category(variables)
        compiler = _Compiler(keeps_integers=bare is not None)
        if not trusted:
            compiler.limit_operands(self.nodes, inputs.n_rows)
        floats = bare is None and bool(self.words & _MULTIPLYING)
        handled = self._names_with_missing_handled(variables)

        @cache
        def column(name: str) -> Any:
            return inputs.series(
                name,
                floats=floats,
                handles_missing=name in handled,
                needs_codes="codes" in self.words,
            )

        values: dict[Any, Any] = {}
        for node in self.names:
            name, is_value = self.name_of(node), node not in self.functions
            if is_value and name in inputs.columns:
                # The column of C(column) is encoded as it lies, and needs no conversion.
                values[node] = inputs.columns[name] if node is bare else column(name)
            elif name in variables and (is_value or callable(variables[name])):
                values[node] = variables[name]
            elif name in transforms():
                values[node] = transforms()[name]
            else:
                raise NameError(f"{name} is not defined; define it again before you use the fit")
        for at, call in enumerate(self.calls):
            function = _looked_up(call.func, values)
            if getattr(function, "__is_stateful_transform__", False):
                if not trusted and _called(call) in untrusted.BASES:
                    values[call.func] = partial(untrusted.check_basis, _called(call))
                state = compiler.name(inputs.state.setdefault(at, {}))
                call.keywords.append(ast.keyword("_state", state))
                if call.args and _called(call) != "lag":
                    call.args[0] = compiler.call(inputs.as_numbers, call.args[0])
        for node, value in values.items():
            node.id = compiler.name(value).id
        with np.errstate(all="ignore"):
            return compiler.run(self.tree)


@lru_cache(maxsize=256)
def inspected(text: str) -> Expression:
    """Return a shared ``Expression`` to ask questions of. It must never be evaluated."""
    return Expression(text)


class _Compiler(ast.NodeTransformer):
    """Rewrites a tree so that it refers to values under private names, and runs it."""

    def __init__(self, *, keeps_integers: bool) -> None:
        self.keeps_integers = keeps_integers
        self.scope: dict[str, Any] = {}
        self.checks: dict[ast.AST, Callable[[Any], Any]] = {}  # what a node's value passes through

    def name(self, value: Any) -> ast.Name:
        """Return a node that evaluates to this value."""
        node = ast.Name(f"_value{len(self.scope)}", ast.Load())
        self.scope[node.id] = value
        return node

    def call(self, function: Callable[..., Any], *arguments: Any) -> ast.Call:
        return ast.Call(self.name(function), list(arguments), [])

    def limit_operands(self, nodes: list[ast.AST], n_rows: int) -> None:
        """Pass the operands of all operators and functions through ``untrusted.check_operand``."""
        for node in nodes:
            operands: list[Any] = []
            needs_numbers = False
            if isinstance(node, ast.BinOp):
                operands = [node.left, node.right]
                needs_numbers = isinstance(node.op, ast.Mult | ast.Pow | ast.Mod | ast.LShift)
            elif isinstance(node, ast.Compare):
                operands = [node.left, *node.comparators]
            elif isinstance(node, ast.Call):
                function = untrusted.builtin_called(node)
                # C and the classes of contrasts only keep their arguments, which may be matrices.
                if _called(node) != "C" and not isinstance(function, type):
                    operands = [*node.args, *(keyword.value for keyword in node.keywords)]
                needs_numbers = isinstance(function, np.ufunc)
            check = partial(untrusted.check_operand, n_rows=n_rows, needs_numbers=needs_numbers)
            self.checks |= dict.fromkeys(operands, check)

    def visit(self, node: ast.AST) -> ast.AST:
        rewritten = self.generic_visit(node)
        if isinstance(node, ast.BinOp) and (name := type(node.op).__name__) in CHECKED:
            checked = partial(operate, name, keeps_integers=self.keeps_integers)
            rewritten = self.call(checked, node.left, node.right)
        return self.call(self.checks[node], rewritten) if node in self.checks else rewritten

    def run(self, tree: ast.AST) -> Any:
        tree = ast.fix_missing_locations(self.visit(tree))
        assert isinstance(tree, ast.Expression)
        return eval(compile(tree, "<formula>", "eval"), self.scope)


def _called(call: ast.Call) -> str:
    """Return the name of the function or method that is called."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _looked_up(node: ast.AST, values: dict[Any, Any]) -> Any:
    """Return the value of a name or a dotted name, and None for any other node."""
    if isinstance(node, ast.Attribute):
        return getattr(_looked_up(node.value, values), node.attr, None)
    return values.get(node)


def _is_method_of_groupby(call: ast.Call) -> bool:
    """Return True for a call like ``a.groupby(key).shift()`` or ``df.groupby(key).a.shift()``."""
    node: ast.AST = call.func
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Call) and _called(node) == "groupby"


class _QuotedColumns(ast.NodeTransformer):
    """Replaces ``Q("a name")``, which is patsy's way to quote a column, by an alias."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self.aliases = aliases

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
                alias = f"_quoted{len(self.aliases)}_"
                self.aliases[alias] = str(name)
                return ast.Name(alias, ast.Load())
        return self.generic_visit(node)
