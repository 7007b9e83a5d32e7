"""Parses a model's code, and finds the names that it takes from outside."""

import ast
import warnings
from collections.abc import Iterable, Iterator

from byref.workspace.sandbox import limits

_FILE = "<code of a model>"
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def parse(code: str) -> ast.Module:
    """The tree of the code. Raises `SyntaxError` for any text that has none."""
    if len(code) > limits.MAX_CODE_CHARACTERS:
        raise SyntaxError(f"the code is longer than the limit of {limits.MAX_CODE_CHARACTERS:,} characters")
    # Python warns of such things as "\d" in a string. `catch_warnings` would not be safe among threads.
    if not any(getattr(module, "pattern", None) == _FILE for *_, module, _ in warnings.filters[:1]):
        warnings.filterwarnings("ignore", module=_FILE)
    try:
        return ast.parse(code.lstrip(" \t\ufeff"), _FILE)
    except (RecursionError, MemoryError):
        raise SyntaxError("the code is nested too deeply") from None
    except ValueError as error:  # a null character, or half of a surrogate pair
        raise SyntaxError(str(error)) from None


def names_in(code: str) -> list[str]:
    """The names that the code may read before it has bound them, in the order of their first use.

    Built-in names such as `len` are among them. Text that is not Python gives an empty list.
    """
    try:
        return free_names(parse(code))
    except (SyntaxError, RecursionError):
        return []


def free_names(tree: ast.AST) -> list[str]:
    """As `names_in`, for code that is parsed."""
    reads = sorted(_reads(tree, set()), key=lambda name: (name.lineno, name.col_offset))
    return list(dict.fromkeys(name.id for name in reads))


def bound_name(node: ast.AST) -> str | None:
    """The name that this very node binds, if any."""
    match node:
        case ast.Name(ctx=ast.Store()):
            return node.id
        case ast.arg():
            return node.arg
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return None


def _reads_in(nodes: Iterable[ast.AST | None], bound: set[str]) -> Iterator[ast.Name]:
    for node in filter(None, nodes):
        yield from _reads(node, bound)


def _reads(node: ast.AST, bound: set[str]) -> Iterator[ast.Name]:
    """Follows the order of evaluation, and adds to `bound` the names that are certain to be bound."""
    match node:
        case ast.Name(ctx=ast.Load() | ast.Del()):
            if node.id not in bound:
                yield node
        case ast.Assign():
            yield from _reads_in([node.value, *node.targets], bound)
        case ast.AnnAssign() | ast.NamedExpr():
            yield from _reads_in([node.value, node.value and node.target], bound)
        case ast.AugAssign(target=ast.Name() as target):
            if target.id not in bound:
                yield target
            yield from _reads_in([node.value, target], bound)
        case ast.If() | ast.IfExp() | ast.While():
            yield from _reads(node.test, bound)
            branches = set(bound), set(bound)
            for part, branch in zip((node.body, node.orelse), branches, strict=True):
                yield from _reads_in(part if isinstance(part, list) else [part], branch)
            if not isinstance(node, ast.While):
                bound |= branches[0] & branches[1]
        case ast.For() | ast.AsyncFor():
            yield from _reads(node.iter, bound)
            yield from _reads_in([node.target, *node.body], set(bound))
            yield from _reads_in(node.orelse, set(bound))
        case ast.Try() | ast.TryStar():
            yield from _reads_in([*node.body, *node.orelse], set(bound))
            yield from _reads_in([*node.handlers, *node.finalbody], bound)
        case ast.ExceptHandler() | ast.match_case():
            yield from _reads_in(ast.iter_child_nodes(node), bound | {bound_name(node) or ""})
            return
        case ast.BoolOp():
            yield from _reads(node.values[0], bound)
            yield from _reads_in(node.values[1:], set(bound))
        case ast.ClassDef():
            yield from _reads_in(ast.iter_child_nodes(node), set(bound))
        case _ if isinstance(node, _Comprehension):
            steps = [part for loop in node.generators for part in (loop.iter, loop.target, *loop.ifs)]
            made = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            yield from _reads_in([*steps, *made], set(bound))
        case _ if isinstance(node, _Function):
            yield from _function_reads(node, bound)
        case _:
            yield from _reads_in(ast.iter_child_nodes(node), bound)
    if name := bound_name(node):
        bound.add(name)


def _function_reads(node: _Function, bound: set[str]) -> Iterator[ast.Name]:
    given = node.args
    yield from _reads_in([*given.defaults, *given.kw_defaults, *getattr(node, "decorator_list", ())], bound)
    parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg]
    own = {bound_name(part) or "" for part in (node, *parameters) if part}
    yield from _reads_in(node.body if isinstance(node.body, list) else [node.body], bound | own)
