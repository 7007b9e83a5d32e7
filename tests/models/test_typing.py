"""What a type checker tells the users of `Model`."""

import re

import pytest
from mypy import api

from byref import Model, Settings
from byref.models.settings import SETTINGS

PROGRAM = """\
from byref import Model

model = Model("m", max_tokens=9, reasoning_effort="low", extra_body={"a": 1}, protocol="gemini")
model("Hi", tools=[len], tool_choice="auto", system="Be brief.", stop=["."], temperature=None)
Model("m", max_token=9)  # wrong
Model("m", protocol="openai")  # wrong
Model("m", reasoning_effort="lots")  # wrong
model("Hi", temprature=0)  # wrong
model.invoke("Hi", max_tokens="9")  # wrong
model.stream("Hi", sytem="Be brief.")  # wrong
model.astream("Hi", tool=[len])  # wrong
coroutine = model.ainvoke("Hi", timeout=1)  # wrong
print(model("Hi").finish_reason == "tool_call")  # wrong
"""


def test_misspelt_options_are_caught(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, *_ = api.run(["--strict", str(program)])
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", report))) == wrong, report


def test_the_declared_settings_are_those_that_are_checked():
    assert list(Settings.__annotations__) == list(SETTINGS)


@pytest.mark.parametrize(
    ("name", "options", "protocol"),
    [
        ("anthropic/m", {}, "anthropic"),
        ("openai/m", {"protocol": "openai-chat"}, "openai-chat"),
        ("gemini/m", {"base_url": "http://127.0.0.1:1/v1"}, "openai-chat"),
        ("local", {}, None),
    ],
)
def test_a_model_tells_its_protocol(name, options, protocol):
    assert Model(name, **options).protocol == protocol
