"""What an editor shows for each public name: a docstring, in which each of its options is named."""

import ast
import inspect
import re
import sys
import typing
from itertools import pairwise

import pytest

import byref
from byref import events, testing

EVENTS = [*typing.get_args(events.Event), events.Source]
PUBLIC = {
    **{name: getattr(byref, name) for name in byref.__all__},
    **{name: getattr(testing, name) for name in testing.__all__},
    **{event.__name__: event for event in EVENTS},
}
ALIASES = {"Event": "byref.events", "ToolLike": "byref.tools.tool"}


def members(cls):
    """The public methods and properties that byref gives a class, inherited ones included."""
    for name in dir(cls):
        if name == "__call__" or not name.startswith("_"):
            member = inspect.getattr_static(cls, name)
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if inspect.isfunction(function) and function.__module__.startswith("byref."):
                yield name, function


def options_of(function):
    """The parameters that are keywords or have defaults, and the keys of `**options: Unpack[...]`."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            annotation = parameter.annotation
            if isinstance(annotation, str):
                annotation = eval(annotation, inspect.unwrap(function).__globals__)
            if typing.get_origin(annotation) is typing.Unpack:
                (keys,) = typing.get_args(annotation)
                yield from (typing.get_origin(keys) or keys).__annotations__
        elif parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty:
            yield parameter.name


def unnamed(options, docstring):
    named = set(re.findall(r"\w+", docstring))
    if "Settings" in named:  # whose own docstring has to name each of them
        named |= byref.Settings.__annotations__.keys()
    return [option for option in options if option not in named]


def documented_by_a_string_below(body):
    """The names in a module or class after whose definition an editor finds a docstring."""
    return {
        ast.unparse(statement.targets[0] if isinstance(statement, ast.Assign) else statement.target)
        for statement, below in pairwise(body)
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }


def faults_of_function(name, function, docstring):
    if not docstring:
        yield f"{name} has no docstring"
    elif missing := unnamed(options_of(function), docstring):
        yield f"{name} does not name {', '.join(missing)}"


def faults_of_class(name, cls):
    if not cls.__doc__:
        yield f"{name} has no docstring"
    elif inspect.isfunction(cls.__init__):
        yield from faults_of_function(name, cls.__init__, cls.__doc__ + (cls.__init__.__doc__ or ""))
    # Structs, dataclasses and typed dicts take their fields as keywords.
    if fields := getattr(cls, "__struct_fields__", typing.is_typeddict(cls) and cls.__annotations__):
        documented = set()
        for base in cls.__mro__:
            if base.__module__.startswith("byref."):
                documented |= documented_by_a_string_below(ast.parse(inspect.getsource(base)).body[0].body)
        text = (cls.__doc__ or "").replace("Settings", "")
        if missing := unnamed([field for field in fields if field not in documented], text):
            yield f"{name} does not describe {', '.join(missing)}"
    for member, function in members(cls):
        yield from faults_of_function(f"{name}.{member}", function, inspect.getdoc(getattr(cls, member)))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented_with_each_option(name):
    value = PUBLIC[name]
    if name in ALIASES:
        module = ast.parse(inspect.getsource(sys.modules[ALIASES[name]]))
        faults = [] if name in documented_by_a_string_below(module.body) else [f"{name} has no docstring"]
    elif inspect.isclass(value):
        faults = list(faults_of_class(name, value))
    else:
        faults = list(faults_of_function(name, value, value.__doc__))
    assert not faults, "\n".join(faults)
