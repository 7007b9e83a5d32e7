"""The process that runs one `NAME.tool.py`. `workers.py` describes the protocol.

It imports byref only for a tool that needs it, so that it starts fast.
"""

import inspect
import json
import os
import signal
import sys
import threading
import traceback
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any


class ToolFile:
    def __init__(self, file: Path) -> None:
        module = sys.modules["__tool__"] = ModuleType("__tool__")
        module.__file__ = str(file)
        sys.path.append(str(file.parent))
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
        if not callable(main := vars(module).get("main")):
            raise TypeError("the file defines no function main")
        self.main: Any = main
        self.is_typed, self.fields = _calling_convention(main)
        self.typed = _as_tool(main) if self.is_typed else None

    def describe(self) -> dict[str, Any]:
        """The schema, if the types give one."""
        made = self.typed or (
            _as_tool(_function_with_parameters(self.fields, self.main)) if self.fields else None
        )
        if made is None:
            return {"value": None}
        if made.reference_only:
            raise TypeError(
                f"the parameter {next(iter(made.reference_only))} has no JSON form, so it cannot reach "
                "a tool file's own process. Put the function in a plain .py file, and offer that with --tools"
            )
        options = {"read_only": made.read_only, "approve": bool(made.approve), "strict": made.strict}
        options |= {name: getattr(made, name) for name in ("concurrent", "timeout", "inline_limit", "defer")}
        return {"value": {"description": made.description, "parameters": made.parameters, **options}}

    def call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self.typed:
            value = self.typed.bind(self.typed.validate(arguments, from_json=True))()
        else:
            value = self.main(arguments)
        if inspect.iscoroutine(value):
            from byref.bridge import run

            value = run(value)
        if not (value is None or type(value) in (str, int, float, bool)):
            from byref.files import File
            from byref.messages import ToolResponse
            from byref.values.jsonform import to_plain

            if isinstance(value, File):
                value = ToolResponse(value)
            if isinstance(value, ToolResponse):
                return {"blocks": value.content}
            value = to_plain(value)
        return {"value": value, "keep_printed": not self.is_typed or value is None}


def _calling_convention(main: Any) -> tuple[bool, Any]:
    """Whether `main` takes its arguments one by one. If it takes one dict, that dict's TypedDict, if any."""
    if type(main).__module__.startswith("byref."):
        return True, None
    parameters = list(inspect.signature(main, eval_str=True).parameters.values())
    if len(parameters) != 1 or parameters[0].kind >= inspect.Parameter.KEYWORD_ONLY:
        return True, None
    annotation = parameters[0].annotation
    if hasattr(annotation, "__required_keys__"):
        return False, annotation
    return (typing.get_origin(annotation) or annotation) not in (
        inspect.Parameter.empty,
        Any,
        dict,
        Mapping,
    ), None


def _function_with_parameters(fields: Any, main: Any) -> Callable[..., Any]:
    """A function with a parameter for each key of a TypedDict."""

    def stand_in() -> None: ...

    stand_in.__doc__ = main.__doc__ or fields.__doc__
    stand_in.__annotations__ = typing.get_type_hints(fields)
    stand_in.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation).replace(
                default=inspect.Parameter.empty if name in fields.__required_keys__ else None
            )
            for name, annotation in stand_in.__annotations__.items()
        ]
    )
    return stand_in


def _as_tool(function: Any) -> Any:
    from byref.tools.making import as_tool

    return as_tool(function)


def _failure(error: BaseException, file: Path, *, loading: bool) -> dict[str, Any]:
    message = str(error) if str(error) and not isinstance(error, KeyError | SystemExit) else repr(error)
    if loading:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        message = f"{file.name}:{line}: {type(error).__name__}: {error}"
    return {"error": message, "traceback": "".join(traceback.format_exception(error)), "unloadable": loading}


def serve(file: Path, mark: bytes) -> None:
    inbound, outbound = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a tool that reads its stdin must not eat requests
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")  # type: ignore[union-attr]
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in inbound:
            requests.put(line)
        requests.put(b"")
        threading.Event().wait(0.5)  # our owner is gone, and by now an idle worker has left
        if hasattr(os, "killpg"):
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    loaded = None
    while line := requests.get():
        request = json.loads(line)
        try:
            loaded = loaded or ToolFile(file)
            answer = loaded.call(request["arguments"]) if "arguments" in request else loaded.describe()
        except (Exception, SystemExit) as error:
            answer = _failure(error, file, loading=loaded is None or "arguments" not in request)
        sys.stdout.flush()
        outbound.write(mark + json.dumps(answer).encode() + b"\n")
        outbound.flush()
    if hasattr(os, "killpg"):  # an owner that was killed cannot end what the tool has started
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2].encode())
