"""However a gateway cuts, repeats or accumulates a streamed call, it runs once or not at all."""

import itertools
import json
import random
from typing import NamedTuple

import pytest

from byref import Chat, ModelError, tool
from support.server import Raw, sse

NAMES = ["delete", "delete_draft", "draft", "now"]
ARGUMENTS = [{}, {"item": 1}, {"item": 12}, {"item": "a {b} }{ c"}, {"item": {"item": [1, {}]}, "note": "é"}]


class Made(NamedTuple):
    """A call that the model made."""

    id: str
    name: str
    arguments: dict


@pytest.fixture
def run(server):
    """Lets a chat read these events, and returns the calls that ran. The chat is streamed if asked."""
    ran = []

    def make(name):
        def effect(item: object = None, note: str | None = None) -> None:
            ran.append((name, {key: value for key, value in (("item", item), ("note", note)) if value}))

        return tool(effect, name=name)

    tools = [make(name) for name in NAMES]

    def run(protocol, events, streamed=True):
        ran.clear()
        server.turns = [Raw(map(sse, events), content_type="text/event-stream"), "Done."]
        chat = Chat(server.model(protocol=protocol), tools=tools)
        _ = list(chat.stream("Go")) if streamed else chat("Go")
        return list(ran)

    return run


def cut(text, choose):
    """The text in two or more pieces."""
    ends = sorted(choose.sample(range(1, len(text)), choose.randint(1, min(4, len(text) - 1))))
    return [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]


def name_pieces(name, way, choose):
    if way == "whole":
        return [name]
    pieces = ["delete", "_draft"] if name == "delete_draft" and choose.random() < 0.5 else cut(name, choose)
    return pieces if way == "split" else list(itertools.accumulate(pieces))


def argument_pieces(arguments, way, choose):
    text = json.dumps(arguments)
    pieces = cut(text, choose)
    return {
        "whole": [text],
        "split": pieces,
        "accumulated": list(itertools.accumulate(pieces)),
        "placeholder first": ["{}", *pieces],
        "placeholder last": [*pieces, "{}"],
        "again": [*pieces, text],
        "again, rewritten": [*pieces, json.dumps(dict(reversed(arguments.items())), indent=1)],
        "again, as a string": [*pieces, json.dumps(text)],
        "again in pieces": [*pieces, *cut(text, choose)],
    }[way]


def choose_ways(choose):
    arguments = ["whole", "split", "accumulated", "placeholder first", "placeholder last", "again"]
    arguments += ["again, rewritten", "again, as a string", "again in pieces"]
    return {
        "name": choose.choice(["whole", "whole", "split", "accumulated"]),
        "arguments": choose.choice(arguments),
        "head": choose.choice(["once", "with the id", "with id and name"]),
        "copy": choose.choice([None, "at once", "at the end", "under a new index"]),
        "one index": choose.random() < 0.2,
    }


def fragments_of(calls, ways, choose):
    """(index, id, name, arguments) of each fragment, for a gateway with these ways."""
    fragments, copies = [], []
    for position, (id, name, arguments) in enumerate(calls):
        index = 0 if ways["one index"] else position
        fragments += [(index, id, piece, "") for piece in name_pieces(name, ways["name"], choose)]
        head = {"once": (None, None), "with the id": (id, None)}.get(ways["head"], (id, name))
        pieces = argument_pieces(arguments, ways["arguments"], choose)
        fragments += [(index, *head, piece) for piece in pieces]
        if ways["copy"]:
            index = len(calls) + position if ways["copy"] == "under a new index" else index
            (fragments if ways["copy"] == "at once" else copies).append(
                (index, id, name, json.dumps(arguments))
            )
    return fragments + copies


def chat_events(fragments):
    entries = [{"index": at, "id": id, "function": {"name": n, "arguments": a}} for at, id, n, a in fragments]
    events = [{"choices": [{"delta": {"tool_calls": [entry]}}]} for entry in entries]
    return [*events, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}, "[DONE]"]


def interleaved(fragments, choose):
    """The fragments of all indexes mixed, each index in its own order. The calls still begin in order."""
    queues = {}
    for fragment in fragments:
        queues.setdefault(fragment[0], []).append(fragment)
    mixed = []
    for queue in queues.values():
        while queue and queue[0][2] and not queue[0][3]:  # its name
            mixed.append(queue.pop(0))
    while waiting := [queue for queue in queues.values() if queue]:
        mixed.append(choose.choice(waiting).pop(0))
    return mixed


def renumbered(fragments, choose):
    """The fragments under the indexes of a gateway that has its own way to count."""
    numbers = choose.choice([lambda at: at + 1, lambda at: 7 - at, lambda at: -1, lambda at: None])
    return [(numbers(at), *rest) for at, *rest in fragments]


def in_fewer_events(events, choose):
    """Several fragments in one event, and the ending with the last, as after speculative decoding."""
    *deltas, ending, done = events
    entries = [event["choices"][0]["delta"]["tool_calls"][0] for event in deltas]
    at = choose.randrange(len(entries))
    last = ending["choices"][0] | {"delta": {"tool_calls": entries[at:]}}
    return [{"choices": [{"delta": {"tool_calls": entries[:at]}}]}, {"choices": [last]}, done]


def with_summary(events, calls):
    """The whole message again at the end, and the ending twice."""
    entries = [
        {"id": c.id, "function": {"name": c.name, "arguments": json.dumps(c.arguments)}} for c in calls
    ]
    summary = {"choices": [{"message": {"tool_calls": entries}, "finish_reason": "tool_calls"}]}
    return [*events[:-1], summary, events[-1]]


def anthropic_events(fragments):
    events = [{"type": "message_start", "message": {"id": "reply"}}]
    for index, id, name, arguments in fragments:
        if name:
            block = {"type": "tool_use", "id": id, "name": name, "input": {}}
            events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": {"partial_json": arguments}})
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]


def item_of(call, **changes):
    fields = {"call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
    return {"type": "function_call", **fields, **changes}


def responses_events(calls, ways, choose):
    events, copies = [{"type": "response.created"}], []
    for position, call in enumerate(calls):
        at = {"output_index": 0 if ways["one index"] else position}
        for piece in name_pieces(call.name, ways["name"], choose):
            events.append(
                {"type": "response.output_item.added", **at, "item": item_of(call, name=piece, arguments="")}
            )
        for piece in argument_pieces(call.arguments, ways["arguments"], choose):
            events.append({"type": "response.function_call_arguments.delta", **at, "delta": piece})
        done = {"type": "response.output_item.done", **at, "item": item_of(call)}
        events.append(done)
        if ways["copy"] == "at once":
            events.append(done)
        elif ways["copy"]:
            copies.append(done if ways["copy"] == "at the end" else done | {"output_index": 10 + position})
    output = choose.choice(
        [
            [],
            [item_of(call) for call in calls],
            [{"type": "reasoning", "summary": []}, *map(item_of, calls)],
            [item_of(call, call_id=f"new_{call.id}") for call in calls],
        ]
    )
    return [*events, *copies, {"type": "response.completed", "response": {"output": output}}]


def gemini_chunks(*chunks):
    events = [{"candidates": [{"content": {"parts": parts}}]} for parts in chunks]
    return [*events, {"candidates": [{"finishReason": "STOP"}]}]


def gemini_events(calls, ways, choose):
    parts = [{"functionCall": {"id": id, "name": name, "args": arguments}} for id, name, arguments in calls]
    chunks = []
    for position, (call, part) in enumerate(zip(calls, parts, strict=True)):
        if ways["arguments"] == "placeholder first":
            chunks.append([{"functionCall": {"id": call.id, "name": call.name}}])
        chunks.append(parts[: position + 1] if ways["arguments"] == "accumulated" else [part])
        chunks += [[part]] if ways["copy"] == "at once" else []
    return gemini_chunks(*chunks, parts if ways["copy"] == "at the end" else [])


WRITERS = {
    "openai-chat": lambda *how: chat_events(fragments_of(*how)),
    "anthropic": lambda *how: anthropic_events(fragments_of(*how)),
    "openai-responses": responses_events,
    "gemini": gemini_events,
}


def test_each_call_runs_once_whatever_the_gateway_does(run, protocol):
    choose = random.Random(protocol)
    for _ in range(150):
        made = [(choose.choice(NAMES), choose.choice(ARGUMENTS)) for _ in range(choose.randint(1, 3))]
        made += made[-1:] if choose.random() < 0.3 else []  # the model really makes a call twice
        ways = choose_ways(choose)
        events = WRITERS[protocol]([Made(f"id{n}", *call) for n, call in enumerate(made)], ways, choose)
        ran = run(protocol, events, streamed=choose.random() < 0.5)
        # A block that is announced and sent whole looks just like its copy, or like a second call.
        in_doubt = protocol == "anthropic" and ways["copy"] == "under a new index"
        assert ran == made or (in_doubt and not ran), ways


@pytest.mark.parametrize("protocol", ["openai-chat", "anthropic"])
@pytest.mark.parametrize("change", [interleaved, renumbered])
def test_each_call_runs_once_however_its_fragments_are_ordered_and_packed(run, protocol, change):
    choose = random.Random(protocol)
    for _ in range(60):
        made = [(choose.choice(NAMES), choose.choice(ARGUMENTS)) for _ in range(choose.randint(2, 3))]
        calls = [Made(f"id{n}", *call) for n, call in enumerate(made)]
        ways = choose_ways(choose) | {"one index": False, "copy": choose.choice([None, "at once"])}
        fragments = change(fragments_of(calls, ways, choose), choose)
        events = anthropic_events(fragments) if protocol == "anthropic" else chat_events(fragments)
        if protocol == "openai-chat":
            events = choose.choice([events, in_fewer_events(events, choose), with_summary(events, calls)])
        assert run(protocol, events, streamed=choose.random() < 0.5) == made, (ways, fragments)


ONE, TWO = '{"item": 1}', '{"item": 2}'
IN_PIECES = [(0, "a", "delete", ""), (0, None, None, '{"item"'), (0, None, None, ": 1}")]
DELETE, DRAFT = ("delete", {"item": 1}), ("delete_draft", {"item": 1})


def changed(fragments, index, id):
    return [(index, old_id and id, name, arguments) for _, old_id, name, arguments in fragments]


STREAMS = {
    "sent again whole": ([*IN_PIECES, (0, "a", "delete", ONE)], [DELETE]),
    "sent again without its id": ([*IN_PIECES, (0, None, "delete", ONE)], [DELETE]),
    "sent again without its index": ([*IN_PIECES, (None, "a", "delete", ONE)], [DELETE]),
    "sent again under a new index": ([*IN_PIECES, (1, "a", "delete", ONE)], [DELETE]),
    "sent again, and never with an id": ([*changed(IN_PIECES, 0, None), (0, None, "delete", ONE)], [DELETE]),
    "streamed again": (IN_PIECES * 2, [DELETE]),
    "its name again at the end": ([*IN_PIECES, (0, None, "delete", "")], [DELETE]),
    "a split name": ([(0, "a", "delete", ""), (0, None, "_draft", ""), (0, None, None, ONE)], [DRAFT]),
    "a split name, no id or index": ([(None, None, "delete", ""), (None, None, "_draft", ONE)], [DRAFT]),
    "a split name, new ids": ([(0, "a", "delete", ""), (0, "b", "_draft", ONE)], [DRAFT]),
    "a split name, new indexes": ([(0, "a", "delete", ""), (1, None, "_draft", ONE)], [DRAFT]),
    "a split name, after braces": ([(0, "a", "delete", "{}"), (0, None, "_draft", ONE)], [DRAFT]),
    "a split name of no tool": ([(0, "a", "delete", ""), (0, None, "_all", ONE)], []),
    "a new id and the name each time": (
        [(0, "a", "delete", ""), (0, "b", "delete", '{"item"'), (0, "c", "delete", ": 1}")],
        [DELETE],
    ),
    "a new index each time": (
        [(0, "a", "delete", ""), (1, None, None, '{"item"'), (2, None, None, ": 1}")],
        [DELETE],
    ),
    "its index only later": ([(None, "a", "delete", ""), *IN_PIECES[1:]], [DELETE]),
    "its id only later": ([(0, None, "delete", ""), (0, "a", None, ONE)], [DELETE]),
    "its name only later": ([(0, "a", None, ONE), (0, None, "delete", "")], [DELETE]),
    "blanks for what is absent": ([(0, "a", "delete", ""), (0, "", "", ONE), (1, "", "", "")], [DELETE]),
    "mixed, and told apart by id alone": (
        [
            (0, "a", "delete", '{"item"'),
            (0, "b", "draft", '{"item"'),
            (0, "a", None, ": 1}"),
            (0, "b", None, ": 2}"),
        ],
        [DELETE, ("draft", {"item": 2})],
    ),
    "a blank call, then another": ([(0, None, "now", ""), (0, None, "delete", ONE)], [("now", {}), DELETE]),
    "twice, with one index": ([(0, "a", "delete", ONE), (0, "b", "delete", ONE)], [DELETE] * 2),
    "twice, with no ids": ([(0, None, "delete", ONE), (1, None, "delete", ONE)], [DELETE] * 2),
    "twice, with no id or index": ([(None, None, "delete", ONE)] * 2, [DELETE] * 2),
    "twice in pieces, with one id": ([*IN_PIECES, *changed(IN_PIECES, 1, "a")], [DELETE] * 2),
    "twice in pieces, with one index and no id": (changed(IN_PIECES, 0, None) * 2, [DELETE] * 2),
    "twice or a copy, with one id": ([(0, "a", "delete", ONE), (1, "a", "delete", ONE)], []),
    "twice or a copy, with one index": ([(0, None, "delete", ONE)] * 2, []),
    "sent again with other arguments": ([*IN_PIECES, (1, "b", "now", "{}"), (0, "a", "delete", TWO)], []),
    "announced under another index": ([(0, "a", "delete", ""), (1, "a", "delete", ONE)], []),
    "two calls' arguments in one": ([*IN_PIECES, (0, None, None, TWO)], []),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("stream", STREAMS)
def test_fragments_that_could_be_read_in_two_ways(run, stream, streamed):
    fragments, expected = STREAMS[stream]
    assert run("openai-chat", chat_events(fragments), streamed) == expected


def test_the_model_is_told_why_calls_in_doubt_did_not_run(run, server):
    run("openai-chat", chat_events([(0, None, "delete", ONE)] * 2))
    assert "one call in each reply" in server.requests[-1]["messages"][-1]["content"]


def test_arguments_in_a_blocks_start_and_again_as_pieces(run):
    events = anthropic_events(IN_PIECES)
    events[1]["content_block"]["input"] = {"item": 1}
    assert run("anthropic", events) == [DELETE]


def test_a_signature_tells_a_copy_where_there_is_no_id(run):
    plain = {"functionCall": {"name": "delete", "args": {"item": 1}}}
    signed = plain | {"thoughtSignature": "c2ln"}
    assert run("gemini", gemini_chunks([signed], [signed])) == [DELETE]
    assert run("gemini", gemini_chunks([signed], [plain])) == [DELETE] * 2


def test_a_call_whose_arguments_are_still_to_come_does_not_run(run):
    with pytest.raises(ModelError, match="partialArgs"):
        run("gemini", gemini_chunks([{"functionCall": {"name": "delete", "willContinue": True}}]))


@pytest.mark.parametrize("protocol", ["anthropic", "openai-responses"])
def test_a_stream_that_begins_again_fails(run, protocol):
    choose = random.Random(1)
    ways = choose_ways(choose)
    first, second = (WRITERS[protocol]([Made(id, *DELETE)], ways, choose) for id in "ab")
    with pytest.raises(ModelError, match="began again"):
        run(protocol, [*first[:-2], *second])
