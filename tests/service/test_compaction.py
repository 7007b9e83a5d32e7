import itertools
import json

import pytest

from byref import Chat, ContextOverflowError, Reply, Usage
from byref.testing import ScriptedModel, call
from support.chats import assert_valid, echo, ref
from support.server import ModelServer


def page(n: int) -> str:
    return f"page {n} ".ljust(4_000, ".")


def tokens(messages):
    return len(json.dumps(messages)) // 4


@pytest.mark.parametrize("compact_at", [8_000, 50_000])
def test_three_hundred_rounds_stay_under_the_limit(compact_at):
    turns = [{"name": "page", "arguments": {"n": n}} for n in range(300)]
    with ModelServer([*turns, {"name": "echo", "arguments": {"value": ref("r1")}}, "done"]) as server:
        chat = Chat(server.model(), [page, echo], compact_at=compact_at)
        assert chat("go", max_steps=400).text == "done"
    assert chat.results["r301"] == page(0)
    assert max(map(tokens, server.requests)) < compact_at
    assert all(len(message["content"]) > 4_000 for message in chat.hist if message["role"] == "tool")
    sent = [request["messages"] for request in server.requests]
    rewrites = sum(new[: len(old)] != old for old, new in itertools.pairwise(sent))
    assert rewrites <= 300 * 1_100 / (0.3 * compact_at)
    for messages in sent:
        assert_valid(messages)
        assert messages[1] == {"role": "user", "content": "go"}
        assert messages[-1]["role"] == "user" or len(messages[-1]["content"]) > 4_000


def test_the_view_survives_a_restore():
    model = ScriptedModel([*(call("page", n=n) for n in range(12)), "done", "ok"])
    chat = Chat(model, [page], compact_at=8_000)
    assert "compacted" in [event.type for event in chat.stream("go", max_steps=20)]
    Chat(model, [page], compact_at=8_000, state=chat.state())("more")
    before, after = (request.messages for request in model.requests[-2:])
    assert after[: len(before)] == before
    assert model.requests[-1].compacted


def test_the_providers_count_corrects_the_estimate():
    def counted(request):
        return 3 * tokens([*request.messages, *(one.to_dict(references=True) for one in request.tools)])

    def dense(request):
        return Reply(tool_calls=[call("page", n=1)], usage=Usage(counted(request)))

    model = ScriptedModel([dense] * 20 + ["done"])
    Chat(model, [page], compact_at=20_000)("go", max_steps=30)
    assert max(map(counted, model.requests)) < 20_000


def overflowing(*ending):
    return ScriptedModel([*(call("page", n=n) for n in range(8)), ContextOverflowError("too long"), *ending])


def test_an_overflow_compacts_once_and_retries():
    model = overflowing("done")
    assert Chat(model, [page], compact_at=100_000)("go").text == "done"
    assert tokens(model.requests[-1].messages) < tokens(model.requests[-2].messages) / 2


@pytest.mark.parametrize("compact_at", [None, 100_000])
def test_an_overflow_that_stays_names_the_option(compact_at):
    chat = Chat(overflowing(ContextOverflowError("too long")), [page], compact_at=compact_at)
    with pytest.raises(ContextOverflowError, match=r"(?s)too long.*compact_at"):
        chat("go")
    assert_valid(chat.hist)
