"""Turns a model's code into the source that Monty runs."""

import ast
import builtins
import functools
from collections.abc import Collection, Iterable, Mapping
from importlib import resources

from byref.workspace.sandbox import limits
from byref.workspace.sandbox.library import HOMES, MODULES, SUPPLIED
from byref.workspace.sandbox.names import bound_name, free_names, parse
from byref.workspace.sandbox.rewriting import PREFIX, Rewriter, call, stand_in

# Code that has none of these names cannot reach the clock or the random numbers.
_CLOCK_OR_RANDOM = {"now", "today", PREFIX + "utcnow", "time", "random", "eval", "exec", "getattr"}


class Refused(Exception):
    """The code names something that it may not use."""

    def __init__(self, advice: str, line: int) -> None:
        super().__init__(advice)
        self.line = line


class Program:
    """`prelude` runs first, and then `source`, which reads `variables`.

    Raises `SyntaxError`, `Refused`, or `RecursionError` for code that is nested too deeply.
    """

    def __init__(
        self, code: str, variables: Collection[str], functions: Collection[str], refused: Mapping[str, str]
    ) -> None:
        tree = parse(code)
        nodes = list(ast.walk(tree))
        free = free_names(tree)
        self.variables = [name for name in free if name in variables]
        called = [name for name in free if name in functions and name not in variables]
        unknown = [name for name in free if name not in variables and name not in functions]
        assigned = {bound_name(node) for node in nodes if not isinstance(node, ast.alias)}
        for name in unknown:
            if name in refused and not (name in assigned or name in MODULES or hasattr(builtins, name)):
                uses = (node.lineno for node in nodes if isinstance(node, ast.Name) and node.id == name)
                raise Refused(refused[name], min(uses))

        imports = ast.parse("\n".join(filter(None, map(_import_for, unknown))))
        modules = _module_names([*imports.body, *nodes], {*assigned, *self.variables, *called})
        rewriter = Rewriter(modules, called)
        _return_last_value(tree.body)
        _check_returned(tree)
        for part in (imports, tree):
            rewriter.visit(part)
            ast.fix_missing_locations(part)
        self._tree = tree
        self.while_lines = sorted(node.lineno for node in nodes if isinstance(node, ast.While))
        try:
            self.source = ast.unparse(tree)
        except ValueError as error:  # before Python 3.12, some f-strings cannot be written out again
            raise SyntaxError(f"f-string: {error}") from None

        used = {name for part in (imports, tree) for node in ast.walk(part) for name in _names_at(node)}
        self.uses_clock_or_random = not used.isdisjoint(_CLOCK_OR_RANDOM)
        needed = frozenset(name for name in {*used, PREFIX + "checked"} if name.startswith(PREFIX))
        self.prelude = "\n".join([_stand_ins_for(needed), ast.unparse(imports), *map(_function, called)])

    def original_line(self, line: int, column: int) -> int:
        """The line of the model's code for a place in `source`."""
        # `source` was written from the tree, so parsing it gives the same nodes in the same order.
        pairs = zip(ast.walk(parse(self.source)), ast.walk(self._tree), strict=False)
        places = [
            (abs(new.lineno - line), abs(new.col_offset - column), old.lineno)
            for new, old in pairs
            if isinstance(new, ast.expr | ast.stmt) and isinstance(old, ast.expr | ast.stmt)
        ]
        return min(places)[2]


def _names_at(node: ast.AST) -> list[str]:
    return [name for field in ("id", "attr", "name", "module") if (name := getattr(node, field, None))]


def _import_for(name: str) -> str | None:
    if name in MODULES or name in SUPPLIED:
        return f"import {name}"
    return f"from {HOMES[name]} import {name}" if name in HOMES else None


def _module_names(nodes: Iterable[ast.AST], other_names: Collection[str | None]) -> dict[str, str]:
    modules: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module == "datetime":
            modules |= {
                alias.asname or alias.name: "datetime" for alias in node.names if alias.name == "datetime"
            }
    return {name: module for name, module in modules.items() if name not in other_names}


def _return_last_value(body: list[ast.stmt]) -> None:
    """Monty allows `return` at the top level."""
    match last := body[-1] if body else None:
        case ast.Expr():
            body[-1] = ast.copy_location(ast.Return(last.value), last)
        case (
            ast.Assign(targets=[ast.Name(id=name)])
            | ast.AugAssign(target=ast.Name(id=name))
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr())
        ):
            body.append(ast.copy_location(ast.Return(ast.Name(name, ast.Load())), last))
        case ast.If():
            _return_last_value(last.body)
            _return_last_value(last.orelse)
        case ast.With():
            _return_last_value(last.body)
        case ast.Try():
            for part in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
                _return_last_value(part)


def _check_returned(node: ast.AST) -> None:
    if isinstance(node, ast.Return) and node.value:
        limit = ast.Constant(limits.MAX_RESULT_BYTES)
        node.value = call(stand_in("checked"), node.value, ast.Constant("result"), limit)
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            _check_returned(child)


def _function(name: str) -> str:
    """Monty pauses at the call of a name that is not defined, and hands the arguments to the helper."""
    args, kwargs = (
        f"{PREFIX}checked({part}, {part!r}, {limits.MAX_RESULT_BYTES})" for part in ("args", "kwargs")
    )
    return f"def {name}(*args, **kwargs):\n    return {PREFIX}call({name!r}, {args}, {kwargs})"


@functools.cache
def _definitions() -> dict[str, tuple[str, list[str]]]:
    """For each global name of `stand_ins`, the source that defines it and the names that this reads."""
    tree = parse(resources.files(__package__).joinpath("stand_ins.py").read_text(encoding="utf-8"))
    definitions = {}
    for statement in tree.body:
        own = next(filter(None, map(bound_name, ast.walk(statement))), None)
        if own is None or isinstance(statement, ast.ImportFrom):
            continue
        reads = free_names(statement)
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in (own, *reads):
                node.id = PREFIX + node.id
            elif isinstance(node, ast.alias):
                node.asname = PREFIX + own
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            statement.name = PREFIX + own
        definitions[own] = ast.unparse(statement), reads
    return definitions


@functools.lru_cache(maxsize=256)
def _stand_ins_for(names: frozenset[str]) -> str:
    definitions = _definitions()
    needed = [name.removeprefix(PREFIX) for name in sorted(names)]
    for name in needed:
        needed += [read for read in definitions.get(name, ("", []))[1] if read not in needed]
    aliases = [f"{PREFIX}{name} = {name}" for name in needed if hasattr(builtins, name)]
    return "\n".join([*aliases, *(source for name, (source, _) in definitions.items() if name in needed)])
