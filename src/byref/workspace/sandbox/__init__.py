"""Runs a model's Python in Monty (https://github.com/pydantic/monty), where it can read but not write.

`program` adapts the code to Monty, `processes` lends it a helper process that runs `helper`, `running` passes
values and function calls between the two, and `failures` tells the model what went wrong.
"""

from byref.workspace.sandbox.failures import CodeFailed
from byref.workspace.sandbox.library import MODULES
from byref.workspace.sandbox.limits import (
    MAX_CALLS,
    MAX_CODE_CHARACTERS,
    MAX_INPUT_BYTES,
    MAX_MEMORY_BYTES,
    MAX_PRINTED_CHARACTERS,
    MAX_PROCESSES,
    MAX_RESULT_BYTES,
    MAX_SECONDS,
)
from byref.workspace.sandbox.names import names_in
from byref.workspace.sandbox.running import Computed, FunctionFailed, run_code

__all__ = [
    "MAX_CALLS",
    "MAX_CODE_CHARACTERS",
    "MAX_INPUT_BYTES",
    "MAX_MEMORY_BYTES",
    "MAX_PRINTED_CHARACTERS",
    "MAX_PROCESSES",
    "MAX_RESULT_BYTES",
    "MAX_SECONDS",
    "MODULES",
    "CodeFailed",
    "Computed",
    "FunctionFailed",
    "names_in",
    "run_code",
]
