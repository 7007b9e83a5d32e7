"""The signature of a tool that is given as a Python callable."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, NotRequired, Required

import typing_extensions

from byref.errors import UsageError
from byref.schemas.slots import Slot
from byref.schemas.walking import Schema
from byref.tools.compiling import compile_fields
from byref.tools.docstrings import split_docstring
from byref.tools.signature import CallContext, layers
from byref.tools.validation import ArgumentValidator
from byref.values.jsonform import NoJsonForm, to_plain

_NO_DEFAULT = object()  # of a keyword that may be left out


class FunctionSignature:
    """Holds no reference to the function, so that it can be cached under a weak one."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        parameters = _parameters(name, function)
        self.description, notes = _read_docstring(function, parameters)
        self.annotations = _annotations(function, parameters)
        self._contexts: list[str] = []
        self._positional: dict[str, Any] = {}  # positional-only parameters, with their defaults
        self.defaults: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        extras: dict[str, Schema] = {}
        rest = None  # the type of the keywords that have no parameter of their own
        for parameter in parameters:
            if parameter.kind is Parameter.VAR_KEYWORD:
                rest = parameter.annotation
                continue
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                self._positional[parameter.name] = parameter.default
            if _is_context(parameter.annotation):
                self._contexts.append(parameter.name)
            else:
                fields[parameter.name], extras[parameter.name] = _field(parameter, notes.get(parameter.name))
                if parameter.default is not Parameter.empty and parameter.default is not _NO_DEFAULT:
                    self.defaults[parameter.name] = parameter.default
        self.portable = not self._contexts
        self._compile(name, fields, rest)
        for parameter_name, schema in self.parameters["properties"].items():
            extra = extras.get(parameter_name, {})
            schema.update(extra | schema)  # a Field of the user's wins
            if "description" in extra:
                schema["description"] = _joined(extra["description"], schema["description"])

    def _compile(self, name: str, fields: dict[str, Any], rest: Any) -> None:
        try:
            self._validator = ArgumentValidator(fields, rest)
        except Exception:
            for parameter, field in (fields | {"**kwargs": rest}).items():
                _classes_of(name, parameter, field)  # raises for the one at fault
            raise
        self.parameters = self._validator.compiled.schema
        self.reference_only = {
            parameter: found
            for parameter, field in fields.items()
            if self._validator.compiled.classes and (found := _classes_of(name, parameter, field))
        }
        self.only_checked = {p for p in self.reference_only if "Validator(" not in repr(fields[p])}

    @property
    def slot(self) -> Slot:
        return self._validator.compiled.slot

    def validate(self, arguments: dict[str, Any], *, from_json: bool) -> dict[str, Any]:
        return self._validator.validate(arguments, from_json=from_json)

    def bind(
        self, function: Callable[..., Any], arguments: dict[str, Any], call_id: str, deps: Any
    ) -> Callable[[], Any]:
        if not self._contexts and not self._positional:
            return functools.partial(function, **arguments)
        arguments = arguments | dict.fromkeys(self._contexts, CallContext(call_id, deps))
        positional = [arguments.pop(name, default) for name, default in self._positional.items()]
        return functools.partial(function, *positional, **arguments)


def _classes_of(tool_name: str, parameter: str, field: Any) -> tuple[type, ...]:
    try:
        return tuple(compile_fields({parameter: field}).classes)
    except Exception as error:
        # pydantic says first where it was, then the cause, then where to read on.
        cause = str(error).strip().split("\n\n")[0].splitlines()[-1].strip()
        raise UsageError(
            f"Parameter {parameter!r} of tool {tool_name} has a type that cannot be checked: {cause}"
        ) from error


def _source_of(function: Any) -> Any:
    """The function or class that was written for a callable, and so has its docstring and its globals."""
    function = layers(function)[-1]
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return type(function).__call__


def _parameters(tool_name: str, function: Callable[..., Any]) -> list[Parameter]:
    """The parameters that a call fills, with their annotations evaluated."""
    # What a partial has fixed, such as a key or a user, is not the model's to see or to change.
    partials = [layer for layer in layers(function) if isinstance(layer, functools.partial)]
    fixed = {name for partial in partials for name in partial.keywords}
    if isinstance(function, functools.partial):  # `update_wrapper` hides from `signature` what is fixed
        function = functools.partial(function.func, *function.args, **function.keywords)
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise UsageError(f"Tool {tool_name} has no signature to read. Wrap it in a function.") from None
    source = _source_of(function)
    scope, local_names = _globals_of(source), _locals_around(source)
    found = []
    for name, parameter in parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise UsageError(f"Parameter *{name} of tool {tool_name} has no name to call it by. Take a list.")
        if name in fixed:
            continue
        try:
            found += _unpacked(parameter, _evaluated(parameter.annotation, scope, local_names))
        except Exception as error:
            raise UsageError(
                f"The annotation of parameter {name!r} of tool {tool_name} cannot be evaluated: {error}. "
                "Import or define the type at the top level of the module."
            ) from None
    return [p for p in found if not (p.name in fixed or (fixed and p.kind is Parameter.VAR_KEYWORD))]


def _annotations(function: Any, parameters: list[Parameter]) -> dict[str, Any]:
    """What `typing.get_type_hints` is to find on the tool."""
    source, signature = _source_of(function), inspect.signature(function)
    unannotated = {name for name, p in signature.parameters.items() if p.annotation is Parameter.empty}
    found = {p.name: p.annotation for p in parameters if p.name not in unannotated}
    if signature.return_annotation is not Parameter.empty:
        try:
            found["return"] = _evaluated(
                signature.return_annotation, _globals_of(source), _locals_around(source)
            )
        except Exception:  # it may name a class that is defined further down
            found["return"] = signature.return_annotation
    return found


def _unpacked(parameter: Parameter, annotation: Any) -> list[Parameter]:
    """The parameter with its annotation, or for `**options: Unpack[SomeTypedDict]` one for each key."""
    if typing.get_origin(annotation) not in (typing.Unpack, typing_extensions.Unpack):
        return [parameter.replace(annotation=annotation)]
    (options,) = typing.get_args(annotation)
    found = []
    for name, hint in typing.get_type_hints(options, include_extras=True).items():
        marker = typing.get_origin(hint)
        required = marker is Required or (marker is not NotRequired and name in options.__required_keys__)
        hint = typing.get_args(hint)[0] if marker in (Required, NotRequired) else hint
        default = Parameter.empty if required else _NO_DEFAULT
        found.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=hint, default=default))
    return found


def _globals_of(source: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(source, "__module__", ""))
    return getattr(source, "__globals__", None) or getattr(module, "__dict__", {})


def _locals_around(source: Any) -> dict[str, Any]:
    """For a nested function, the names of the function around it, which a quoted annotation may use."""
    outer = getattr(source, "__qualname__", "").rpartition(".<locals>")[0]
    frame = inspect.currentframe() if outer else None
    while frame is not None and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def _evaluated(annotation: Any, scope: dict[str, Any], local_names: dict[str, Any]) -> Any:
    if annotation is Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, scope, local_names, include_extras=True)["it"]


def _is_context(annotation: Any, aliases: tuple[Any, ...] = ()) -> bool:
    origin = typing.get_origin(annotation) or annotation
    if isinstance(origin, type) and CallContext in origin.__mro__:
        return True
    parts = typing.get_args(annotation)  # CallContext[T] | None
    if type(origin).__name__ == "TypeAliasType" and origin not in aliases:  # type Context = CallContext[T]
        parts, aliases = (*parts, origin.__value__), (*aliases, origin)
    return any(_is_context(part, aliases) for part in parts)


def _field(parameter: Parameter, note: str | None) -> tuple[Any, Schema]:
    """The parameter as a TypedDict's field, and what to add to its schema."""
    annotation, default = parameter.annotation, parameter.default
    metadata = list(getattr(annotation, "__metadata__", ()))
    if metadata:
        annotation = annotation.__origin__
    if default is None:
        annotation = typing.Optional[annotation]  # noqa: UP045 - `|` is not defined for every annotation
    optional = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Union else ()
    inner = [item for part in optional for item in getattr(part, "__metadata__", ())]  # Annotated[...] | None
    note = _joined(*(text for text in [*metadata, *inner, note] if isinstance(text, str)))
    extras = {"description": note} if note else {}
    if _is_pydantic_field(default):
        metadata.append(default)
        default = Parameter.empty
    field = Annotated[annotation, *metadata] if metadata else annotation
    if default is Parameter.empty:
        return field, extras
    return NotRequired[field], extras | _shown_default(default)  # the function fills in its own default


def _is_pydantic_field(value: Any) -> bool:
    """A program that has not imported pydantic has none, and is spared the import."""
    return isinstance(value, getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ()))


def _shown_default(default: Any) -> dict[str, Any]:
    try:
        plain = to_plain(default)
    except NoJsonForm:
        return {}
    return {} if isinstance(plain, float) and plain - plain != 0 else {"default": plain}


def _joined(*texts: str) -> str:
    """Descriptions of one thing from several places, each once, as sentences."""
    *first, last = dict.fromkeys(texts or ("",))
    return " ".join([*(text if text.endswith((".", "!", "?")) else f"{text}." for text in first), last])


def _read_docstring(function: Any, parameters: list[Parameter]) -> tuple[str, dict[str, str]]:
    """The tool's description, and each parameter's."""
    innermost, source = layers(function)[-1], _source_of(function)
    if inspect.isclass(source):
        documented = [source, *filter(inspect.isfunction, [source.__init__])]
    elif source is innermost:
        documented = [source if source.__doc__ or isinstance(function, functools.partial) else function]
    else:  # a callable object, and its `__call__`
        documented = [innermost, *filter(inspect.isfunction, [source])]
    # The entries for what a partial has fixed are taken out too: the model is not to know of those.
    names = {p.name for p in parameters if p.kind is not Parameter.VAR_KEYWORD}
    if any(isinstance(layer, functools.partial) for layer in layers(function)):
        names.update(inspect.signature(source).parameters)
    parts = [split_docstring(each.__doc__ or "", names) for each in documented]
    notes = {name: note for _, some in parts for name, note in some.items()}
    return "\n\n".join(dict.fromkeys(text for text, _ in parts if text)), notes
