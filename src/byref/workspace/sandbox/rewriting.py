"""Rewrites common Python that Monty lacks into Python that it has."""

import ast
from collections.abc import Collection

from byref.workspace.sandbox.library import MODULES, SUPPLIED

PREFIX = "_byref_"  # of the global names in `stand_ins`

_TAKE_A_KEY = {"sorted", "sort", "min", "max", "groupby", "nlargest", "nsmallest"}
_TAKE_A_FUNCTION_FIRST = {"map", "filter", "reduce"}
_METHODS_WITH_STAND_INS = {"sub", "isocalendar", "utcnow"}
_IN_DATETIME_MODULE = {"datetime", "date", "time", "timedelta", "timezone"}


def stand_in(name: str) -> ast.Name:
    return ast.Name(PREFIX + name, ast.Load())


def call(function: ast.expr, *args: ast.expr) -> ast.Call:
    return ast.Call(function, list(args), [])


def _name_of(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


class Rewriter(ast.NodeTransformer):
    """`modules` maps each name that stands for a module, and for nothing else, to that module."""

    def __init__(self, modules: dict[str, str], functions: Collection[str]) -> None:
        self._modules = modules
        self._functions = functions

    def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
        new: ast.AST | list[ast.AST] = super().visit(node)
        for part in new if isinstance(new, list) else [new]:
            ast.copy_location(part, node)
        return new

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        node.names = [alias for alias in node.names if alias.name in MODULES or alias.name not in SUPPLIED]
        return node if node.names else ast.Pass()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.module in ("typing", "__future__"):  # Monty has few of these names, and reads no annotation
            return [ast.Pass()]
        return [
            ast.Assign([ast.Name(alias.asname or alias.name, ast.Store())], stand_in(alias.name))
            if alias.name in SUPPLIED.get(node.module or "", ())
            else ast.ImportFrom(node.module, [alias], node.level)
            for alias in node.names
        ]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Models use `datetime` for the module and for the class, whichever they imported."""
        if self._modules.get(node.id) == "datetime":
            return ast.Attribute(stand_in("datetime"), "datetime", ast.Load())
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        module = self._modules.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if node.attr in SUPPLIED.get(module or "", ()):
            return stand_in(node.attr)
        if module in SUPPLIED and module not in MODULES:
            only = ", ".join(SUPPLIED[module])
            raise SyntaxError(f"{module} has only {only} here", ("", node.lineno, 0, ""))
        if module == "datetime" and node.attr in _IN_DATETIME_MODULE:
            return ast.Attribute(stand_in("datetime"), node.attr, node.ctx)
        return self.generic_visit(node)

    def visit_Await(self, node: ast.Await) -> ast.AST | list[ast.AST]:
        if isinstance(node.value, ast.Call) and _name_of(node.value.func) in self._functions:
            return self.visit(node.value)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = _name_of(node.func)
        if isinstance(node.func, ast.Name) and name in self._functions:
            return node
        if name in _TAKE_A_KEY:
            for keyword in node.keywords:
                if keyword.arg == "key":
                    keyword.value = _as_function(keyword.value)
        elif name in _TAKE_A_FUNCTION_FIRST and node.args and isinstance(node.func, ast.Name):
            node.args[0] = _as_function(node.args[0])
        elif name == "next" and node.args and isinstance(node.args[0], ast.GeneratorExp | ast.Call):
            node.args[0] = call(stand_in("iter"), node.args[0])  # Monty makes lists of generators and `zip`
        elif name in _METHODS_WITH_STAND_INS and isinstance(node.func, ast.Attribute):
            return ast.Call(stand_in(name), [node.func.value, *node.args], node.keywords)
        return node

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        self.generic_visit(node)
        return [_deletion(target) for target in node.targets]


def _deletion(target: ast.expr) -> ast.stmt:
    match target:
        case ast.Subscript(slice=ast.Slice()):
            return ast.Assign([target], ast.List([], ast.Load()))
        case ast.Subscript():
            popped = call(ast.Attribute(target.value, "pop", ast.Load()), target.slice)
            return ast.Assign([ast.Name(PREFIX + "deleted", ast.Store())], popped)
        case ast.Name():
            return ast.Assign([target], ast.Constant(None))
    return ast.Delete([target])


def _as_function(node: ast.expr) -> ast.expr:
    """In Monty a method can only be called, so `counts.get` and `str.lower` become lambdas."""
    if not isinstance(node, ast.Attribute):
        return node
    first, rest = PREFIX + "first", PREFIX + "rest"
    if _name_of(node.value) in ("str", "dict", "list", "set") and node.attr != "fromkeys":
        body = f"{first}.{node.attr}(*{rest})"
    else:
        body = f"({ast.unparse(node.value)}).{node.attr}({first}, *{rest})"
    function = ast.parse(f"lambda {first}, *{rest}: {body}", mode="eval").body
    for part in ast.walk(function):
        ast.copy_location(part, node)
    return function
