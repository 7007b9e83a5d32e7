"""The baseline: SmolLM2 as its model card uses it, with the card's own prompt and no grammar."""

import ast
import functools
import json
import re

from byref import Model, Reply, ToolCall, UsageError
from byref.models.local.weights import DEFAULT_MODEL


@functools.cache
def _system_text():
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(DEFAULT_MODEL, "README.md"), encoding="utf-8") as card:  # noqa: PTH123
        found = re.search(r'system_prompt = Template\((""".*?""")\)', card.read(), re.DOTALL)
    if found is None:
        raise UsageError(f"The card of {DEFAULT_MODEL} no longer holds its prompt. Pass --modes plain refs.")
    return ast.literal_eval(found[1])


class CardModel(Model):
    """Answers first requests only, since the card has no form for results."""

    async def respond(self, request, listener):
        system = _system_text().replace("{{ tools }}", json.dumps([tool.to_dict() for tool in request.tools]))
        messages = [{"role": "system", "content": system}, *request.messages]
        reply = await super().respond(request.replace(messages=messages, tools=()), None)
        try:
            written = json.loads(re.findall(r"<tool_call>(.*?)</tool_call>", reply.text, re.DOTALL)[0])
            calls = [ToolCall("", call["name"], json.dumps(call["arguments"])) for call in written]
        except (ValueError, LookupError, TypeError):
            return reply
        return Reply(tool_calls=calls, finish_reason="tool_calls" if calls else "stop", usage=reply.usage)
