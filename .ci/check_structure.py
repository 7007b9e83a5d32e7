"""Checks the rules of docs/architecture.md that no linter knows. Run it in the project's root.

No files import each other in a circle, no part touches another's private names, and no two classes have
one name. A part is a module or a package directly under `byref`.
"""

import ast
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import grimp

PACKAGE = Path("src/byref")
NAMEDTUPLE_METHODS = ("_asdict", "_fields", "_make", "_replace")  # public, despite the underscore
Trees = dict[Path, ast.Module]


def import_circles() -> Iterator[str]:
    """Imports inside functions count. Those for type checking, and the layers' declared exception, do not."""
    sys.path.insert(0, str(PACKAGE.parent))
    graph = grimp.build_graph("byref", exclude_type_checking_imports=True, cache_dir=None)
    for contract in tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["tool"]["importlinter"][
        "contracts"
    ]:
        for exception in contract.get("ignored_imports", ()):
            importer, imported = exception.split(" -> ")
            graph.remove_import(importer=importer, imported=imported)
    reported = set()
    for module in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(module) - {module}):
            way_back = graph.find_shortest_chain(imported, module)
            if way_back and not reported.issuperset(way_back):
                reported.update(way_back)
                yield f"These files import each other in a circle: {' -> '.join([module, *way_back])}"


def part_of(file: Path) -> str:
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__") and name not in NAMEDTUPLE_METHODS


def is_on_self(node: ast.Attribute) -> bool:
    return ast.unparse(node.value) in ("self", "cls", "super()")


def defined_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(_, name, ast.Store()) if is_on_self(node):
                yield name


def private_uses(trees: Trees) -> Iterator[str]:
    """Without types, an attribute is taken to belong to the files that define one of its name."""
    defined_in = defaultdict(set)
    for file, tree in trees.items():
        for name in filter(is_private, defined_names(tree)):
            defined_in[name].add(file)
    for file, tree in trees.items():
        part = part_of(file)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("byref."):
                _, owner, *modules = node.module.split(".")
                for name in filter(is_private, [*modules, *(alias.name for alias in node.names)]):
                    if owner != part:
                        yield f"{file}:{node.lineno}: {name} is private to {owner}."
            elif isinstance(node, ast.Attribute) and node.attr in defined_in:
                owners = {part_of(each) for each in defined_in[node.attr]}
                is_own = file in defined_in[node.attr] or (is_on_self(node) and part in owners)
                if not is_own and (others := sorted(owners - {part})):
                    yield f"{file}:{node.lineno}: {node.attr} is private to {' or '.join(others)}."


def shared_class_names(trees: Trees) -> Iterator[str]:
    """A leading underscore does not make a name another one."""
    places = defaultdict(list)
    for file, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{file}:{node.lineno}")
    for name, found in sorted(places.items()):
        if len(found) > 1:
            yield f"Several classes are named {name}: {', '.join(found)}"


if __name__ == "__main__":
    trees = {file: ast.parse(file.read_bytes()) for file in sorted(PACKAGE.rglob("*.py"))}
    problems = [*import_circles(), *private_uses(trees), *shared_class_names(trees)]
    print("\n".join(problems) or "No import circles, foreign private names or shared class names.")
    sys.exit(bool(problems))
