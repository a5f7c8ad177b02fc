"""What a formula may do if it came from a file that the caller has not declared trusted.

Such a formula must run no code of the file's choosing. Its time and memory must also stay in
proportion to the length of its text and the number of rows. Two checks see to that:

- ``is_harmless`` reads the syntax tree before anything runs. It admits only columns, literals,
  operators, NumPy's elementwise functions and the built-in transforms.
- ``check_operand`` and ``check_basis`` look at values while the expression runs. They stop what
  the syntax does not show, such as text repeated a billion times or a spline of a million knots.
"""

import ast
from inspect import signature
from typing import Any

import numpy as np

from .transforms import SPLINES, transforms

ADVICE = "If you trust the file, use load(path, trusted=True)"
BASES = (*SPLINES, "poly")  # the transforms whose arguments set their number of columns
_MOST_CHARACTERS = 10_000  # in one expression
_MOST_BASIS_COLUMNS = 256  # a spline takes time in proportion to the square of this number
_NUMPY_CONSTANTS = ("pi", "e", "inf", "nan")
_HARMLESS_NODES = (
    *(ast.Expression, ast.Constant, ast.Load, ast.List, ast.Tuple, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


def is_harmless(text: str, nodes: list[ast.AST], values: set[ast.Name]) -> bool:
    """Return True if an expression needs no trust.

    ``nodes`` are all those of its tree, and ``values`` the names of columns and constants there.
    """
    modules = {node.value for node in nodes if isinstance(node, ast.Attribute)}

    def allows(node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name):
                if node in values:
                    return True
                return name in transforms() and (name in ("np", "contr")) == (node in modules)
            case ast.Attribute(value=ast.Name(id="np"), attr=name):
                function = vars(np).get(name)
                is_elementwise = isinstance(function, np.ufunc) and function.signature is None
                return is_elementwise or name in _NUMPY_CONSTANTS
            case ast.Attribute(value=ast.Name(id="contr"), attr=name):
                return name in vars(transforms()["contr"]) and not name.startswith("_")
            case ast.keyword(arg=name):
                return name is not None and not name.startswith("_")
            case ast.Call(func=ast.Name() | ast.Attribute()) if allows(node.func):
                # A ufunc takes any further argument as an array to overwrite.
                function = builtin_called(node)
                return not isinstance(function, np.ufunc) or (
                    len(node.args) == function.nin and not node.keywords
                )
        return isinstance(node, _HARMLESS_NODES) and not isinstance(node, ast.MatMult)

    return len(text) <= _MOST_CHARACTERS and all(map(allows, nodes))


def builtin_called(call: ast.Call) -> Any:
    """Return the transform, or the member of ``np`` or ``contr``, that a call names; or None."""
    match call.func:
        case ast.Name(id=name):
            return transforms().get(name)
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return getattr(transforms().get(module), name, None)
    return None


def check_operand(value: Any, *, n_rows: int, needs_numbers: bool) -> Any:
    """Return an operand as it is, if no operation on it can give a much larger result.

    Broadcasting could multiply two long axes, so a matrix must be a basis with our rows. With
    ``needs_numbers``, text, lists and long integers are refused too, since a product repeats or
    lengthens them.
    """
    shape = np.shape(value)
    is_basis = len(shape) == 2 and shape[0] == n_rows and 1 < shape[1] <= _MOST_BASIS_COLUMNS
    if len(shape) > 1 and not is_basis:
        raise ValueError(f"an operand has shape {shape}, which has no safe bound. {ADVICE}")
    dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    if needs_numbers and (isinstance(value, list | tuple) or dtype.kind not in "biufcmM"):
        raise ValueError(f"it computes with {type(value).__name__}, not with numbers. {ADVICE}")
    return value


def check_basis(name: str, *arguments: Any, _state: dict[str, Any], **options: Any) -> Any:
    """Call one of the ``BASES``, unless its arguments or its saved state ask for a huge one."""
    from formulaic.transforms import TRANSFORMS

    given = signature(TRANSFORMS[name]).bind(*arguments, **options).arguments
    counts = [given.get("df"), given.get("degree"), np.size(given.get("knots", ()))]
    counts += [max(np.shape(learned), default=0) for learned in _state.values()]
    if np.ndim(arguments[0]) != 1 or any((count or 0) > _MOST_BASIS_COLUMNS for count in counts):
        raise ValueError(f"{name} would have over {_MOST_BASIS_COLUMNS} columns. {ADVICE}")
    return transforms()[name](*arguments, _state=_state, **options)
