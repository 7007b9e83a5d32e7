"""What becomes of a list or a number that a small model makes up. The engine's texts are scripted."""

import json

import pytest

from byref import Chat, Model
from byref.models.local.engine import Generated
from byref.models.local.template import ChatTemplate
from byref.models.local.writer import ReplyGenerator

TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
END = "}]</tool_call>"


def get_weights(shelf: str) -> list[int]:
    return [3, 4]


def heaviest(weights: list[int]) -> int:
    return max(weights)


def label(words: list[str]) -> str:
    return " ".join(words)


def get_width(shelf: str) -> float:
    return 80.0


def to_inches(centimetres: float) -> float:
    return centimetres / 2.5


class ScriptedEngine(Model):
    """A model whose replies the local model's writer puts together from these texts."""

    template = ChatTemplate(TEMPLATE, {}, {"<|im_start|>": 1, "<|im_end|>": 2})

    def __init__(self, *texts):
        super().__init__("scripted")
        self.texts, self.grammars = list(texts), []

    def generate(self, prompt, grammar, settings, on_text):
        self.grammars.append(grammar)
        text = self.texts.pop(0)
        return Generated(text, len(text) > settings["max_tokens"], 1, min(len(text), settings["max_tokens"]))

    async def respond(self, request, listener):
        return ReplyGenerator(self, request, lambda chunk: None).write()


def start(name, named=True):
    return "<tool_call>[{" + ('"result": "$`r1`", ' if named else "") + f'"name": "{name}",'


def calls(engine, tools, question, **options):
    chat = Chat(engine, tools, tc_refs=True, compute=False)
    chat(question, **options)
    assert not engine.texts
    written = [call["function"] for call in chat.hist[1]["tool_calls"]]
    return [(call["name"], *json.loads(call["arguments"]).values()) for call in written]


@pytest.mark.parametrize("guess", ['{"weights": [7, 9]}' + END, '{"weights": [' + "7, " * 100])
def test_a_made_up_list_is_fetched_first(guess):
    fetching = ['get_weights",', '{"shelf": "top"}' + END, '{"weights": "$`r1`"}' + END]
    engine = ScriptedEngine(start("heaviest"), guess, *fetching, "4")
    made = calls(engine, [get_weights, heaviest], "What is heaviest on the top shelf?")
    assert made == [("get_weights", "top"), ("heaviest", "$`r1`")]
    assert "heaviest" not in engine.grammars[2]
    assert '"type": "array"' in engine.grammars[1] and '"type": "array"' not in engine.grammars[4]


def test_a_made_up_number_is_fetched_first():
    fetching = ['get_width",', '{"shelf": "top"}' + END, '{"centimetres": "$`r1`"}' + END]
    engine = ScriptedEngine(start("to_inches", named=False), '{"centimetres": 50}' + END, *fetching, "32")
    made = calls(engine, [get_width, to_inches], "How wide is the top shelf in inches?")
    assert made == [("get_width", "top"), ("to_inches", "$`r1`")]


@pytest.mark.parametrize(
    ("question", "name", "arguments"),
    [
        ("What is heaviest of 7, 9 and twelve?", "heaviest", {"weights": [7, 9, 12]}),
        ("What is half a metre in inches?", "to_inches", {"centimetres": 50}),
        ("What are 2 metres in inches?", "to_inches", {"centimetres": 200}),
        ("Think of a label.", "label", {"words": ["fresh", "fruit"]}),
    ],
)
def test_what_the_user_gave_or_no_tool_could_give_is_left_alone(question, name, arguments):
    engine = ScriptedEngine(start(name), json.dumps(arguments) + END, "Done.")
    tools = [get_weights, heaviest, label, get_width, to_inches]
    assert calls(engine, tools, question) == [(name, *arguments.values())]


def test_with_one_call_to_a_reply_nothing_is_postponed():
    engine = ScriptedEngine(start("heaviest"), '{"weights": [7]}' + END, "7")
    assert calls(engine, [get_weights, heaviest], "Go.", parallel_tool_calls=False) == [("heaviest", [7])]
