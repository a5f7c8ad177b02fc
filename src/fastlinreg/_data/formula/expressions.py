"""The Python in a formula: what its names mean, whether a file may hold it, and its value.

formulaic's own evaluator pastes text back into code, so it cannot be given a stranger's. Here the
tree that was checked is the one that runs.
"""

import ast
import builtins
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import Flags
from ..frames import Frame, Series
from .columns import as_pandas

_MODULES = ("np", "contr")
_CONSTANTS = ("pi", "e", "inf", "nan")
_HARMLESS = (
    *(ast.Expression, ast.Constant, ast.Load, ast.List, ast.Tuple, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_MULTIPLYING = {"square", "power", "pow", "multiply", "poly"}
# A call of one of these decides for itself what a missing value means.
_MISSING_AWARE = {
    *("isnan", "isfinite", "nan_to_num", "fmax", "fmin", "isna", "isnull", "notna", "notnull"),
    *("fillna", "ffill", "bfill", "interpolate", "combine_first", "lag", "shift"),
}
_ORDERED = {
    *("lag", "shift", "diff", "pct_change", "rolling", "expanding", "ewm", "ffill", "bfill"),
    *("interpolate", "cumsum", "cumprod", "cummin", "cummax"),
}
_SUMMARIES = {"min", "max", "mean", "median", "sum", "std", "var", "quantile", "percentile", "rank"}


class Category(NamedTuple):
    """What ``C`` returns here: the column as it came, with formulaic's encoder."""

    values: Any
    metadata: Any
    levels: Any  # as declared, or None


def _category(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Category:
    from formulaic.transforms import C

    levels = None if levels is None else list(levels)
    return Category(data, C(None, contrasts, **options).__formulaic_metadata__, levels)


def _learning_from_finite(transform: Callable[..., Any]) -> Callable[..., Any]:
    """One missing value would make the mean NaN, and so every row."""
    from formulaic.transforms import stateful_transform

    def apply(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        if not _state:
            values = np.asarray(data, np.float64)
            if not (finite := np.isfinite(values).all(axis=tuple(range(1, values.ndim)))).any():
                raise ValueError("there are no values to learn it from")
            transform(values[finite], *arguments, _state=_state, **options)
        return transform(data, *arguments, _state=_state, **options)

    stateful: Callable[..., Any] = stateful_transform(apply)
    return stateful


@cache
def transforms() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    known: dict[str, Any] = dict(TRANSFORMS)
    learning = {
        name: _learning_from_finite(known[name]) for name in ("center", "scale", "standardize")
    }
    return known | learning | {"C": _category, "exp10": lambda x: 10.0**x}


def callers_variables() -> Mapping[str, Any]:
    """Those of the first function outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "fastlinreg":
        frame = frame.f_back
    return {**frame.f_builtins, **frame.f_globals, **frame.f_locals}


class Expression:
    """Parsed anew for each evaluation, which rewrites the tree."""

    def __init__(self, text: str) -> None:
        from formulaic.utils.code import sanitize_variable_names

        self.quoted: dict[str, str] = {}
        code = sanitize_variable_names(text, {}, self.quoted, template="_quoted_{}")
        self.tree = _WithoutQ(self.quoted).visit(ast.parse(code, mode="eval"))
        self.nodes = list(ast.walk(self.tree))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.attributes = [node for node in self.nodes if isinstance(node, ast.Attribute)]
        bound = {node.arg for node in self.nodes if isinstance(node, ast.arg)}
        names = [node for node in self.nodes if isinstance(node, ast.Name)]
        bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        self.names = [node for node in names if node.id not in bound]
        # A column may be called C or np, and still leave those their meaning.
        self.functions = {call.func for call in self.calls} | {
            node.value for node in self.attributes if getattr(node.value, "id", "") in _MODULES
        }
        self.words = {node.attr for node in self.attributes}
        self.words |= {node.id for node in self.names if node in self.functions}

    def _name(self, node: ast.Name) -> str:
        return self.quoted.get(node.id, node.id)

    def _columns_in(self, node: ast.AST, columns: Collection[str]) -> set[str]:
        names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
        return {self._name(one) for one in names if one not in self.functions} & set(columns)

    @property
    def follows_order(self) -> bool:
        """Whether it steps from row to row, without regard to keys."""
        return bool(self.words & _ORDERED) and "groupby" not in self.words

    def summarises(self, columns: Collection[str]) -> bool:
        """Whether it takes a figure of a whole column, which no trial shows if that is constant."""

        def operand(call: ast.Call) -> ast.AST:
            is_method = (
                isinstance(call.func, ast.Attribute) and call.func.value not in self.functions
            )
            return call.func if is_method or len(call.args) != 1 else call.args[0]

        return any(
            _called(call).removeprefix("nan") in _SUMMARIES
            and not any(keyword.arg == "axis" for keyword in call.keywords)
            and self._columns_in(operand(call), columns)
            for call in self.calls
        )

    def _gaps_handled(self, columns: Collection[str], variables: dict[str, Any]) -> set[str]:
        """The columns that pass through a call which sees to their missing values."""
        own = {name for name, one in variables.items() if one is not vars(builtins).get(name)}
        aware = {call for call in self.calls if _called(call) in _MISSING_AWARE | own}
        choices = [call for call in self.calls if _called(call) in ("where", "mask", "select")]
        aware |= {call for call in choices if aware & set(ast.walk(call))}
        return {name for call in aware for name in self._columns_in(call, columns)}

    def resolve(self, frame: Frame) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The columns that it reads, and the caller's variables that it needs."""
        columns: dict[str, None] = {}  # in order, and once each
        variables = {}
        for node in self.names:
            name, is_value = self._name(node), node not in self.functions
            if is_value and frame.column_named(name) is not None:
                columns[name] = None
            elif name not in transforms():
                value = callers_variables().get(name, node)
                # An array with a value for each row could not follow the formula to new rows.
                if is_value and (
                    value is node or getattr(value, "shape", ()) == (len(frame.native),)
                ):
                    frame.select([name], "the formula")
                if value is node:
                    raise ValueError(f"the formula calls {name!r}, which is not defined")
                variables[name] = value
        return tuple(columns), variables

    def is_harmless(self, values: set[str]) -> bool:
        """Whether it has only these values, literals, operators, ufuncs and known transforms."""
        modules = {node.value for node in self.attributes}

        def allows(node: ast.AST) -> bool:
            if isinstance(node, ast.Name):
                if node not in self.functions and self._name(node) in values:
                    return True
                return node.id in transforms() and (node.id in _MODULES) == (node in modules)
            if isinstance(node, ast.Attribute):
                owner, name = getattr(node.value, "id", ""), node.attr
                if owner == "np":
                    return name in _CONSTANTS or isinstance(vars(np).get(name), np.ufunc)
                return owner == "contr" and name in vars(transforms()[owner]) and name[0] != "_"
            if isinstance(node, ast.keyword):
                return node.arg is not None and not node.arg.startswith("_")
            if isinstance(node, ast.Call):
                if not (isinstance(node.func, ast.Name | ast.Attribute) and allows(node.func)):
                    return False
                ufunc = _looked_up(node.func, transforms())
                # More arguments would be where to write.
                return not isinstance(ufunc, np.ufunc) or (
                    len(node.args) == ufunc.nin and not node.keywords
                )
            return isinstance(node, _HARMLESS)

        return all(map(allows, self.nodes))

    def evaluate(
        self,
        columns: dict[str, Series],
        variables: dict[str, Any],
        state: dict[int, Any],
        as_numbers: Callable[[Any], Any],
    ) -> tuple[Any, list[Flags]]:
        """The value, and the missing rows that it should inherit from some columns.

        Transforms such as ``center`` keep in ``state`` what they learn at their first call.
        Their argument passes through ``as_numbers``, which counts dates.
        """
        top = self.tree.body
        is_category = isinstance(top, ast.Call) and getattr(top.func, "id", "") == "C"
        bare = top.args[:1] if is_category and isinstance(top, ast.Call) else []
        multiplies = self.words & _MULTIPLYING or any(
            isinstance(node, ast.Mult | ast.Pow) for node in self.nodes
        )
        scope = transforms() | {"_state": state, "_as_numbers": as_numbers}
        handled, gaps = self._gaps_handled(columns, variables), []
        for node in self.names:
            name = self._name(node)
            if node in bare and name in columns:
                node.id = "_category"
                scope[node.id] = columns[name]
            elif node not in self.functions and name in columns:
                node.id = f"_column{list(columns).index(name)}"
                if node.id not in scope:
                    column = as_pandas(columns[name], bool(multiplies) and not is_category)
                    if name not in handled:
                        gaps.append(column.isna().to_numpy())
                        if column.dtype == "boolean":  # NumPy's functions refuse its nulls
                            column = column.fillna(False).astype(bool)
                    scope[node.id] = column
            elif name in variables and not (node in self.functions and name in transforms()):
                node.id = f"_variable{list(variables).index(name)}"
                scope[node.id] = variables[name]
        for at, call in enumerate(self.calls):
            if getattr(_looked_up(call.func, scope), "__is_stateful_transform__", False):
                state.setdefault(at, {})
                own = ast.parse(f"_state[{at}]", mode="eval").body
                call.keywords.append(ast.keyword("_state", own))
                if call.args and _called(call) != "lag":
                    call.args[0] = ast.Call(ast.Name("_as_numbers", ast.Load()), call.args[:1], [])
        code = compile(ast.fix_missing_locations(self.tree), "<formula>", "eval")
        with np.errstate(all="ignore"):
            return eval(code, scope), gaps


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _looked_up(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_looked_up(node.value, scope), node.attr, None)
    return scope.get(getattr(node, "id", ""))


class _WithoutQ(ast.NodeTransformer):
    """``Q("a name")`` is another way to quote a column."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
                alias = f"_Q{len(self.quoted)}"
                self.quoted[alias] = str(name)
                return ast.Name(alias, ast.Load())
        return self.generic_visit(node)
