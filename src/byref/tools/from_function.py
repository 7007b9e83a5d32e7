"""The signature of a tool that is given as a Python callable."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, NotRequired, Required

import msgspec
import typing_extensions
from pydantic import ValidationError

from byref.errors import UsageError
from byref.schemas.walking import Schema
from byref.tools.annotations import compile_fields
from byref.tools.non_finite import has_non_finite, read_as_non_finite
from byref.tools.signature import BadArguments, CallContext, layers
from byref.values.jsonform import SCALARS, NoJsonForm, is_a, to_plain

_NO_DEFAULT = object()  # of a keyword that may be left out


class FunctionSignature:
    """Holds no reference to the function, so that it can be cached under a weak one."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.description, notes = _read_docstring(function)
        self._contexts: list[str] = []
        self._positional: dict[str, Any] = {}  # positional-only parameters, with their defaults
        self.defaults: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        extras: dict[str, Schema] = {}
        rest = None  # the type of the keywords that have no parameter of their own
        for parameter in _parameters(name, function):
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
            if parameter_name in self.reference_only and "pattern" in schema and "description" in extra:
                schema["description"] = f"{extra['description'].rstrip('.')}. {schema['description']}"
            schema.update(extra | schema)  # a Field of the user's wins

    def _compile(self, name: str, fields: dict[str, Any], rest: Any) -> None:
        try:
            adapter, self.parameters, classes = compile_fields(fields, rest)
        except Exception:
            for parameter, field in (fields | {"**kwargs": rest}).items():
                _classes_of(name, parameter, field)  # raises for the one at fault
            raise
        self._validator = adapter.validator
        self.reference_only = {
            parameter: found
            for parameter, field in fields.items()
            if classes and (found := _classes_of(name, parameter, field))
        }
        self.only_checked = {p for p in self.reference_only if "Validator(" not in repr(fields[p])}
        self._names = list(self.parameters["properties"])

    def validate(self, arguments: dict[str, Any], *, from_json: bool) -> dict[str, Any]:
        validated = self._validate(arguments, from_json)
        if has_non_finite(validated):
            faults = [
                ([name], f"{text!r:.60} is not a finite number")
                for name, value in arguments.items()
                for text in read_as_non_finite(value, validated.get(name, validated))
            ]
            if faults:
                raise BadArguments(faults)
        return validated

    def _validate(self, arguments: dict[str, Any], from_json: bool) -> dict[str, Any]:
        try:
            if from_json and not self.reference_only:
                # As JSON, since strict pydantic models take their dates and parts in no other way.
                return self._validator.validate_json(msgspec.json.encode(arguments))  # type: ignore[no-any-return]
            return self._validator.validate_python(arguments, by_name=True)  # type: ignore[no-any-return]
        except ValidationError as error:
            faults = error.errors(include_url=False, include_context=False)
        except UnicodeEncodeError:
            raise BadArguments([((), "a string holds half of a surrogate pair")]) from None
        raise BadArguments((fault["loc"], self._explain(fault)) for fault in faults)

    def _explain(self, fault: Any) -> str:
        given = fault["input"]
        got = (
            f"{given!r:.60}"
            if type(given) in SCALARS or type(given) is str
            else f"a {given.__class__.__name__}"
        )
        if fault["type"] == "missing":
            return "required, but missing"
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            return f"no such parameter. The parameters are: {', '.join(self._names) or 'none'}"
        if fault["type"] == "is_instance_of" and isinstance(given, str | list | dict):
            return f'{fault["msg"]}, so pass a reference to one, such as "$`r1`" (got {got})'
        return f"{fault['msg']} (got {got})"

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
        return tuple(compile_fields({parameter: field})[2])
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
    module = sys.modules.get(getattr(source, "__module__", ""))
    scope = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    local_names = _locals_around(source)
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
    note = next((text for text in metadata + inner if isinstance(text, str)), note)
    extras = {"description": note} if note else {}
    if is_a(default, "pydantic.fields", "FieldInfo"):
        metadata.append(default)
        default = Parameter.empty
    field = Annotated[annotation, *metadata] if metadata else annotation
    if default is Parameter.empty:
        return field, extras
    return NotRequired[field], extras | _shown_default(default)  # the function fills in its own default


def _shown_default(default: Any) -> dict[str, Any]:
    try:
        plain = to_plain(default)
    except NoJsonForm:
        return {}
    return {} if isinstance(plain, float) and plain - plain != 0 else {"default": plain}


def _read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The tool's description, and each parameter's."""
    source = _source_of(function)
    own = None if isinstance(function, functools.partial) else getattr(function, "__doc__", None)
    text = inspect.cleandoc(
        (source.__doc__ if inspect.isfunction(source) else None) or own or source.__doc__ or ""
    )
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {
        param.arg_name: " ".join(param.description.split()) for param in parsed.params if param.description
    }
    if not parsed.meta:
        return text, notes
    paragraphs = [(parsed.description or "").strip()]
    if parsed.returns and parsed.returns.description:
        paragraphs.append(f"Returns: {parsed.returns.description}")  # it tells the model which paths exist
    paragraphs += [m.description or "" for m in parsed.meta if m.args[0] in ("notes", "warnings", "examples")]
    return "\n\n".join(filter(None, paragraphs)), notes
