"""pydantic-ai, plain or with the `CodeMode` of pydantic-ai-harness. It runs in an environment of its own."""

import functools
import inspect
import itertools
import json

import pandas as pd
from openai import AsyncOpenAI
from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.tools import ToolAnnotations
from pydantic_ai_harness import CodeMode
from typing_extensions import TypedDict

from evals.jobs.job import SYSTEM_TEXT


class StoredTable(TypedDict):
    name: str
    row_count: int
    columns: list[str]
    first_rows: list[dict]


class Tables:
    """pydantic-ai cannot pass a DataFrame, so its user keeps each under a name that the model passes on."""

    def __init__(self):
        self.frames = {}
        self.numbers = itertools.count(1)

    def store(self, frame):
        name = f"table_{next(self.numbers)}"
        self.frames[name] = frame
        rows = self.table_rows(name)
        columns = list(rows[0] if rows else frame)
        return StoredTable(name=name, row_count=len(rows), columns=columns, first_rows=rows[:3])

    def fetch(self, table):
        if not isinstance(table, str):
            return pd.DataFrame(table)
        if table not in self.frames:
            raise ValueError(f"No table has the name {table!r}.")
        return self.frames[table]

    def table_rows(self, name: str) -> list[dict]:
        """Get all rows of a stored table. Other tools take a table as its name, or as rows."""
        frame = self.fetch(name)
        frame = frame.reset_index(drop=frame.index.name is None)
        return json.loads(frame.to_json(orient="records", date_format="iso"))


def adapt(function, tables):
    """Swap DataFrames for their names, and show errors to the model: any other exception ends the run."""
    signature = inspect.signature(function)
    framed = {name for name, one in signature.parameters.items() if one.annotation is pd.DataFrame}

    @functools.wraps(function)
    def adapted(**arguments):
        try:
            result = function(**arguments | {name: tables.fetch(arguments[name]) for name in framed})
        except Exception as error:
            raise ToolFailed(str(error)) from error
        return tables.store(result) if isinstance(result, pd.DataFrame) else result

    hints = function.__annotations__ | dict.fromkeys(framed, str | list[dict])
    if hints["return"] is pd.DataFrame:
        hints["return"] = StoredTable
    adapted.__annotations__ = hints
    adapted.__signature__ = signature.replace(
        parameters=[one.replace(annotation=hints[name]) for name, one in signature.parameters.items()],
        return_annotation=hints["return"],
    )
    return adapted


def solve(job, url, steps, code_mode=False):
    tables, functions = Tables(), dict(job.tools)
    if any(function.__annotations__["return"] is pd.DataFrame for function in functions.values()):
        functions["table_rows"] = tables.table_rows
    read_only = job.read_only | {"table_rows"}
    tools = [
        Tool(
            adapt(function, tables),
            annotations=ToolAnnotations(read_only=name in read_only),
            defer_loading=job.many_tools,
        )
        for name, function in functions.items()
    ]
    # The defaults, 100 calls in a script and 3 retries, would end jobs that the step limit allows.
    sandbox = CodeMode(max_tool_calls=1000, max_retries=steps, resource_limits={"max_suspensions": 10_000})
    client = AsyncOpenAI(base_url=url, api_key="none", timeout=None, max_retries=0)
    agent = Agent(
        OpenAIChatModel("model", provider=OpenAIProvider(openai_client=client)),
        instructions=SYSTEM_TEXT,
        tools=tools,
        retries=steps,
        capabilities=[sandbox] if code_mode else [],
    )
    return agent.run_sync(job.task, usage_limits=UsageLimits(request_limit=None)).output
