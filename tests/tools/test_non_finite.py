import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, Field, Json

from byref import CallError, Chat, FunctionTool, ToolCall, tool
from byref.testing import ScriptedModel, call
from support.chats import play, ref, shown, taking


class Payment(BaseModel):
    kind: Literal["payment"] = "payment"
    amount: float = Field(exclude=True)


class Note(BaseModel):
    kind: Literal["note"] = "note"
    amount: str
    limit: float = math.inf


@dataclass(slots=True)
class Reading:
    level: float
    place: str = ""


@pytest.mark.parametrize("text", ["NaN", " nan ", "-inf", "Infinity", "1e999", "1e9_99"])
@pytest.mark.parametrize(
    ("annotation", "around"),
    [
        (float, lambda text: text),
        (int | float | None, lambda text: text),
        (Annotated[float | str, Field(union_mode="left_to_right")], lambda text: text),
        (Annotated[float, BeforeValidator(lambda text: text.lstrip("$"))], lambda text: f"${text}"),
        (dict[str, list[float]], lambda text: {"a": [1, text]}),
        (dict[float, str], lambda text: {text: text}),
        (set[float], lambda text: [text]),
        (Payment | Note, lambda text: {"kind": "payment", "amount": text}),
        (list[Reading], lambda text: [{"level": text, "place": text}]),
    ],
)
def test_text_that_is_no_finite_number_is_refused(annotation, around, text):
    calls = [call("take", value=around(text)), call("take", value=ref("it"))]
    for told in shown(play([taking(annotation)], calls, values={"it": around(text)})):
        assert "Invalid arguments:\n- value" in told


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        (Decimal, '"NaN"'),
        (Annotated[Decimal, Field(allow_inf_nan=True)], '"sNaN"'),
        (complex, '"nan+1j"'),
        (Json[list[float]], '"[1, NaN]"'),
        (float, "1" + "0" * 400),
    ],
)
def test_other_ways_to_write_one_are_refused(annotation, written):
    with pytest.raises(CallError, match="value: "):
        taking(annotation).invoke(ToolCall("1", "take", f'{{"value": {written}}}'))


def test_text_that_stays_text_passes():
    assert taking(float | str).invoke({"value": "NaN"}) == ["NaN"]
    assert taking(Payment | Note).invoke({"value": {"kind": "note", "amount": "inf"}}) == [Note(amount="inf")]


def test_measurements_with_gaps_pass_by_reference():
    rows = [{"level": math.nan, "place": "Nan"}, {"level": "2.5"}]
    chat = play([taking(list[Reading])], call("take", value=ref("rows")), values={"rows": rows})
    ((gap, other),) = chat.results["r1"]
    assert (math.isnan(gap.level), gap.place, other.level) == (True, "Nan", 2.5)


def over_100(arguments):
    return arguments["value"] > 100


async def over_100_later(arguments):
    return over_100(arguments)


@pytest.mark.parametrize(
    ("made", "predicate", "around"),
    [
        (taking(float), over_100, lambda number: number),
        (taking(float), over_100_later, lambda number: number),
        (taking(list[float]), lambda given: sum(given["value"]) > 100, lambda number: [1, number]),
        (taking(Payment), lambda given: given["value"].amount > 100, lambda number: {"amount": number}),
        (FunctionTool("take", function=dict), over_100, lambda number: number),
    ],
)
@pytest.mark.parametrize(("number", "ending"), [(math.nan, "paused"), (500.0, "paused"), (5.0, "stop")])
def test_a_real_nan_waits_for_approval(made, predicate, around, number, ending):
    model = ScriptedModel([call("take", value=ref("it")), "done"])
    chat = Chat(model, [made.with_options(approve=predicate)], tc_refs=True)
    assert chat("go", values={"it": around(number)}).finish_reason == ending


def test_a_default_of_nan_is_left_to_the_predicate():
    @tool(approve=over_100)
    def fill(value: float, gap: float = math.nan):
        return value

    assert play([fill], call("fill", value=5)).results["r1"] == 5
