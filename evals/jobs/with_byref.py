"""byref, with references on."""

from byref import Chat, Model, tool
from evals.jobs.job import SYSTEM_TEXT

A_WEEK = 7 * 24 * 3600  # a model behind a folder may be silent for hours


def solve(job, url, steps):
    tools = [tool(function, read_only=name in job.read_only) for name, function in job.tools.items()]
    if job.many_tools:
        tools = [one.with_options(defer=True) for one in tools]
    model = Model("model", base_url=url, timeout=A_WEEK, max_retries=0)
    chat = Chat(model, tools, system=SYSTEM_TEXT, tc_refs=True, record=False)
    return chat(job.task, max_steps=steps).text
