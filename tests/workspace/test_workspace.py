"""A workspace under the vendors' own SDKs, and under a framework that runs the calls itself."""

import json
import threading

import pytest

from byref import Abort, CallError, Deny, Reply, Stop, ToolCall, UsageError, Workspace, tool
from support.chats import add, echo, ref
from support.server import PROTOCOLS, Answer, ModelServer, call
from support.vendors import check_request


class OpenAIChat:
    def __init__(self, url):
        from openai import OpenAI

        self.client = OpenAI(base_url=url, api_key="none")
        self.messages = [{"role": "user", "content": "Go."}]

    def ask(self, tools):
        response = self.client.chat.completions.create(model="m", messages=self.messages, tools=tools)
        self.messages.append(
            response.choices[0].message.model_dump(include={"role", "content", "tool_calls"})
        )
        if not self.messages[-1]["tool_calls"]:
            del self.messages[-1]["tool_calls"]
        return response


class OpenAIResponses(OpenAIChat):
    def ask(self, tools):
        response = self.client.responses.create(model="m", input=self.messages, tools=tools)
        self.messages += [item for item in response.output if item.type == "function_call"]
        return response


class AnthropicMessages:
    def __init__(self, url):
        from anthropic import Anthropic

        self.client = Anthropic(base_url=url.removesuffix("/v1"), api_key="none")
        self.messages = [{"role": "user", "content": "Go."}]

    def ask(self, tools):
        response = self.client.messages.create(model="m", max_tokens=99, messages=self.messages, tools=tools)
        self.messages.append({"role": "assistant", "content": response.content})
        return response


class GeminiContents:
    def __init__(self, url):
        from google import genai

        self.client = genai.Client(api_key="none", http_options={"base_url": url})
        self.messages = [{"role": "user", "parts": [{"text": "Go."}]}]

    def ask(self, tools):
        response = self.client.models.generate_content(
            model="m", contents=self.messages, config={"tools": tools}
        )
        self.messages.append(response.candidates[0].content)
        return response


SDKS = dict(zip(PROTOCOLS, [OpenAIChat, OpenAIResponses, AnthropicMessages, GeminiContents], strict=True))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(paid):
    def rows(count: int):
        return [{"amount": n} for n in range(count)]

    @tool(approve=True)
    def pay(amounts: list[int]):
        paid.append(sum(amounts))
        return "paid"

    return [rows, pay, add, echo]


def reply(*calls, first=1):
    written = [
        ToolCall(f"id_{n}", one["name"], json.dumps(one["arguments"])) for n, one in enumerate(calls, first)
    ]
    return Reply(tool_calls=written)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_chain_with_approval_in_another_process_on_each_sdk(protocol, tools, paid):
    turns = [
        [call("rows", count=2000), call("pay", amounts=ref("r1[*].amount"))],
        call("echo", value=ref("r2")),
        "ok",
    ]
    with ModelServer(turns) as server:
        sdk, space = SDKS[protocol](server.url), Workspace(tools)
        response = sdk.ask(space.definitions(protocol))
        assert space.run(response, history=sdk.messages) == []
        space = Workspace(tools, state=json.dumps(space.state()))
        assert space.run(response, history=sdk.messages) == []
        results = space.resume({space.pending[0].id: True})
        assert Workspace(tools, state=space.state()).run(response, history=sdk.messages) == results
        sdk.messages += json.loads(json.dumps(results))
        for _ in range(2):
            sdk.messages += space.run(sdk.ask(space.definitions(protocol)), history=sdk.messages)
    assert (paid, space.results["r3"]) == ([sum(range(2000))], "paid")
    assert len(json.dumps(server.requests[-1])) < 6000
    if protocol != "gemini":  # Its SDK has already checked the body against its own types.
        check_request(protocol, server.requests[-1])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_response_that_was_cut_off_runs_nothing_and_takes_no_name(protocol, tools):
    with ModelServer(
        [Answer(calls=[call("add", a=1, b=2)], finish="length"), call("add", a=2, b=2)]
    ) as server:
        sdk, space = SDKS[protocol](server.url), Workspace(tools)
        told = space.run(sdk.ask(space.definitions(protocol)))
        assert "token limit" in json.dumps(told)
        space.run(sdk.ask(space.definitions(protocol)))
    assert dict(space.results) == {"r1": 4}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_reference_to_a_call_that_has_left_the_history_fails(protocol, tools):
    with ModelServer([call("add", a=1, b=2), call("echo", value=ref("r1"))]) as server:
        sdk, space = SDKS[protocol](server.url), Workspace(tools)
        sdk.messages += space.run(sdk.ask(space.definitions(protocol)), history=sdk.messages)
        del sdk.messages[1:]
        told = space.run(sdk.ask(space.definitions(protocol)), history=sdk.messages)
    assert "no longer part of this conversation" in json.dumps(told)


def test_a_new_workspace_numbers_on_after_its_history(tools):
    history = Workspace(tools).run(reply(call("add", a=1, b=2), call("add", a=3, b=4)))
    space = Workspace(tools)
    told = space.run(reply(call("add", a=5, b=5), call("echo", value=ref("r1")), first=3), history=history)
    assert dict(space.results) == {"r3": 10}
    assert "Call the tool again" in told[1]["content"]


def test_another_reply_is_refused_while_calls_are_pending(tools, paid):
    space = Workspace(tools)
    space.run(reply(call("pay", amounts=[1])))
    with pytest.raises(UsageError, match="pending: id_1"):
        space.run(reply(call("add", a=1, b=1), first=2))
    (told,) = space.resume({"id_1": Deny("Not today.")})
    assert (paid, told["content"].endswith("Not today.")) == ([], True)
    with pytest.raises(UsageError, match="nothing to resume"):
        space.resume()


def test_a_server_that_repeats_its_ids_gets_each_call_run_and_named(tools):
    space, history = Workspace(tools), []
    for number, arguments in enumerate([{"a": 1, "b": 1}, {"a": 1, "b": 1}, {"a": ref("r2"), "b": 1}]):
        history += space.run(
            reply(call("add", **arguments)).replace(id=f"response_{number}"), history=history
        )
    assert dict(space.results) == {"r1": 2, "r2": 2, "r3": 3}
    assert [message["tool_call_id"] for message in history] == ["id_1"] * 3


def test_after_an_abort_the_same_reply_gives_what_happened():
    ran = []

    def stop_all():
        ran.append(1)
        raise Abort("no")

    space, asked = Workspace([stop_all, add]), reply(call("stop_all"), call("add", a=1, b=1))
    with pytest.raises(Abort):
        space.run(asked)
    assert [message["byref"]["failure"] for message in space.run(asked)] == ["error", "skipped"]
    assert ran == [1]


async def test_a_stop_is_for_the_loop_to_see():
    space = Workspace([tool(lambda: Stop(7), name="finish"), add])
    await space.arun(reply(call("finish")))
    assert space.stop.value == 7
    await space.arun(reply(call("add", a=1, b=1), first=2))
    assert space.stop is None


def test_a_checkpoint_from_the_middle_of_a_round_repeats_no_effect():
    states, ran = [], []
    note = tool(lambda n: ran.append(n), name="note")
    asked = reply(call("note", n=1), call("note", n=2), call("note", n=3))
    Workspace([note], checkpoint=states.append).run(asked)
    ran.clear()
    told = Workspace([note], state=json.dumps(states[2])).run(asked)
    assert (ran, [message["byref"].get("failure") for message in told]) == ([3], [None, "unknown", None])


def test_a_plain_tool_runs_on_the_callers_thread():
    space = Workspace([tool(lambda: threading.get_ident(), name="here")])
    space.run(reply(call("here")))
    assert space.results["r1"] == threading.get_ident()


def test_forks_go_their_own_ways(tools, paid):
    space = Workspace(tools)
    space.run(reply(call("pay", amounts=[5])))
    other = space.fork()
    space.resume({"id_1": False})
    other.resume({"id_1": True})
    assert (paid, dict(space.results), dict(other.results)) == ([5], {}, {"r1": "paid"})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Workspace([add], inline_limt=5), "Did you mean inline_limit"),
        (lambda: Workspace([add]).definitions("claude"), "anthropic"),
        (lambda: Workspace([add]).run(42), "response"),
        (lambda: Workspace([add], state={"version": 2, "hist": []}), "damaged"),
        (lambda: Workspace([add]).resolve("id_1"), "name_calls"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_a_framework_runs_no_call_on_the_result_of_one_that_it_holds(tools):
    space = Workspace(tools)
    asked = reply(
        call("rows", count=3), call("pay", amounts=ref("r1[*].amount")), call("echo", value=ref("r2"))
    )
    first, second, third = space.name_calls(asked)
    assert (space.needs(first.id), space.needs(third.id)) == ([], [second])
    space.keep(first.id, [{"amount": 4}])
    with pytest.raises(CallError, match=r"needs r2, and that call \(pay\) has not run"):
        space.resolve(third.id)

    space = Workspace(tools, state=json.dumps(space.state()))
    assert [record.finished for record in space.name_calls(asked)] == [True, False, False]
    assert space.resolve(second.id) == {"amounts": [4]}
    assert "bank is closed" in space.fail(second.id, OSError("The bank is closed."))
    with pytest.raises(CallError, match="failed") as refusal:
        space.resolve(third.id)
    assert "your next call is r4" in space.fail(third.id, refusal.value)
    assert [record.status for record in space.name_calls(asked)] == ["done", "error", "invalid"]


def test_a_framework_leaves_built_in_calls_to_the_workspace(tools, paid):
    space = Workspace(tools)
    rows, code, each, early, held = space.name_calls(
        reply(
            call("rows", count=3),
            call("compute", code="[{'amounts': [row['amount']]} for row in r1]"),
            call("call_each", tool="pay", arguments=ref("r2")),
            call("echo", value=ref("r3")),
            call("pay", amounts=[9]),
        )
    )
    space.keep(rows.id, [{"amount": 4}, {"amount": 5}])
    space.run_call(code.id)
    assert space.resolve(each.id) == {"tool": "pay", "arguments": [{"amounts": [4]}, {"amounts": [5]}]}
    assert "a call that it needs has not run" in space.run_call(early.id)
    assert "denied: 2" in space.run_call(each.id)
    assert "nobody can be asked" in space.run_call(held.id)
    assert (paid, space.pending) == ([], [])


def test_a_fork_for_a_history_that_was_cut_back_names_as_that_history_says(tools):
    space, second = Workspace(tools), reply(call("add", a=ref("r1"), b=1), first=2)
    space.run(reply(call("add", a=1, b=1)))
    space.run(second)
    space.run(reply(call("pay", amounts=[1]), first=3))
    other = Workspace(tools, state=space.fork(next_number=2).state())
    other.run(reply(call("add", a=5, b=5), first=4))
    other.run(second)
    assert (dict(other.results), other.pending) == ({"r1": 2, "r2": 10, "r3": 3}, [])
    assert (dict(space.results), len(space.pending)) == ({"r1": 2, "r2": 3}, 1)


def test_other_tools_take_the_earlier_results():
    space = Workspace([add])
    space.run(reply(call("add", a=1, b=1)))
    space.set_tools([echo])
    told = space.run(reply(call("echo", value=ref("r1")), call("add", a=1, b=1), first=2))
    assert (space.results["r2"], "no such tool" in told[1]["content"]) == (2, True)
    assert list(space.tools) == ["echo", "read_result", "compute", "call_each"]
