"""Recorded text is only ever text, and records of any shape give a page."""

import json
import random

import pytest
from hypothesis import given, settings, strategies as st
from pages.reading import parse

from byref.chatfile.reader import parse as parse_chat
from byref.observatory.pages import formats, markdown, values
from support.observatory import call_record, feedback_record, run_record, step_record

MARKUP = "\"'><marquee onstart=x>{{ 7*7 }}</pre></title>&amp;/../?#%\u202e\x1b\x9b\0"


def records_full_of(text):
    source = dict.fromkeys(("argument", "reference", "name"), text)
    asks = {"id": text, "function": {"name": text, "arguments": text}}
    messages = [
        {"role": "system", "content": text},
        {"role": "assistant", "content": text, "tool_calls": [asks]},
        {"role": "tool", "tool_call_id": text, "content": text},
        {"role": text, "content": [{"type": "image_url", "image_url": {"url": text}}, {"text": text}]},
    ]
    failed = {
        "status_code": 2,
        "status_message": text,
        "traceback": f'  File "/lib/python3/{text}"\n' * 3 + text,
    }
    as_json = json.dumps({text: [f"$`{text}`", text * 3, {text: text}]})
    return [
        run_record(
            text, text, response=text, session_id=text, metadata={text: text}, finish_reason=text, **failed
        ),
        run_record("child", text, parent_run_id=text, parent_call_id=text, session_id=text),
        step_record(
            *(text, text),
            **dict.fromkeys(("prompt", "response", "reasoning", "model_used", "finish_reason"), text),
            tool_definitions=json.dumps([{"name": text, "description": text}]),
            history={"messages": messages},
            settings=as_json,
            **failed,
        ),
        call_record(
            *(text, text, text),
            **dict.fromkeys(("result", "ref", "failure"), text),
            args=as_json,
            bad_arguments=[text],
            inputs=[{"reference": text, "text": text}],
            images=[text],
            sources=[source, source | {"run_id": text, "tool_call_id": text}],
            **failed,
        ),
        call_record(text, "code", "compute", args=json.dumps({"code": f"{text}\n'{text}"}), sources=[source]),
        call_record(text, f"code/{text}", text, parent_call_id="code", failure=text),
        feedback_record(text, text, text=text),
    ]


async def test_markup_in_every_field_stays_text_on_every_page(site):
    site.store.add(records_full_of(MARKUP))
    pages = await site.crawl("/")
    paths = {target.partition("?")[0] for target in pages}
    assert paths == {"/", "/overview", "/tools", "/run", "/session", "/run/request", "/run/value"}
    for target, page in pages.items():
        assert not page.all("marquee") and not page.one("body").all("script"), target
        assert not {"\u202e", "\x1b", "\x9b", "\0"} & set(page.raw_text), target
        for element in page.walk():
            assert not any(name == "style" or name.startswith("on") for name in element.attributes), target
    run_page = await site.page("/run", id=MARKUP)
    assert run_page.one(".call .result pre").text == MARKUP[:-4] + r"\u202e\x1b\x9b\x00"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_every_answer_has_the_policy_and_needs_the_token(site):
    site.store.add(records_full_of("x"))
    value = "id=x&at=tool_call&at=x&at=result"
    for target in "/", "/tools", "/run?id=x", f"/run/value?{value}", f"/run/raw?{value}", "/run/chat?id=x":
        response = await site.fetch(target)
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert ":" not in policy.replace("blob:", "")
        assert response.content_type == "text/html" or "attachment" in response.headers["Content-Disposition"]
        assert (await site.client.get(target, headers={"Authorization": ""})).status == 401


async def test_histories_and_times_of_any_shape_give_pages_and_a_chat_file(site):
    chance = random.Random(8)
    keys = ["role", "content", "tool_calls", "tool_call_id", "byref", "function", "id", "name", "arguments"]
    keys += [
        "text",
        "image_url",
        "url",
        "type",
        "ref",
        "form",
        "masked",
        "failure",
        "error",
        "native",
        "tool",
    ]
    words = ["user", "assistant", "tool", "system", "json", "c", "", "{}", "user: @x", 1.5, None, True]

    def anything(depth):
        match chance.randrange(4 if depth else 1):
            case 2:
                return [anything(depth - 1) for _ in range(chance.randrange(3))]
            case 3:
                return {key: anything(depth - 1) for key in chance.sample(keys, 6)}
        return chance.choice(words)

    for n in range(40):
        messages = [
            {key: anything(3) for key in keys[:5]} | {"role": chance.choice(words[:5])} for _ in range(6)
        ]
        start, end = (chance.choice(["0001-01-02", "9999-12-31T23:00:00", "2026-01-01"]) for _ in "se")
        odd = {"start_time": start, "end_time": end, "status_code": chance.randint(-1, 3)}
        tools = json.dumps([anything(3)])
        step = step_record(f"r{n}", history={"messages": messages}, tool_definitions=tools, ttft_ms=-5, **odd)
        if n % 2:
            step["sent"] = [{"of": of, "start": 0, "stop": n * 9} for of in ("stubs", "added", "omitted")]
        site.store.add([step | {"failure": anything(2)}, call_record(f"r{n}", response=anything(2), **odd)])
        assert (await site.page("/run", id=f"r{n}")).all(".call")
        assert (await site.page("/run/request", id=f"r{n}", step="step")).all(".turn")
        assert parse_chat(await (await site.fetch("/run/chat", id=f"r{n}")).text())
    assert len((await site.page("/")).all("#rows tr")) == 40
    assert (await site.page("/tools")).texts("tbody .name") == ["weather"]
    assert (await site.page("/overview")).texts("#totals b")[0] == "40"


MARKDOWN = [
    "\n",
    "# ",
    "- ",
    "2. ",
    "> ",
    "`",
    "```",
    "**",
    "~~",
    "![a](",
    "[a](",
    ")",
    "<",
    ">",
    "<img src=x>",
]
MARKDOWN += ["https://a.invalid", "javascript:a", "/run", "//a.invalid", "|a|\n|-:|\n", "---", '"', "[a]: "]
ALLOWED_TAGS = {"p", "br", "hr", "h4", "h5", "h6", "ul", "ol", "li", "blockquote", "pre", "code", "a", "em"}
ALLOWED_TAGS |= {"strong", "s", "table", "thead", "tbody", "tr", "th", "td"}

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("<>&\"'$`a \n"),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text('<&"k'), inner),
)


def leaves(value):
    if isinstance(value, dict):
        return [leaf for key, item in value.items() for leaf in (key, *leaves(item))]
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item)]
    return [f'"{value}"' if isinstance(value, str) else json.dumps(value)]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(JSON)
def test_a_tree_shows_every_key_and_value_in_order(value):
    tree = parse(values.render(json.dumps([value]), ("r",), 10**6))
    assert [span.raw_text for span in tree.all("span")] == leaves(value)


def test_json_is_shown_as_it_was_written_or_as_text():
    exact = parse(values.render('{"a": 1.10, "a": 12345678901234567890123, "b": 1e999}', ("r",), 100))
    assert exact.text == "{a: 1.10, a: 12345678901234567890123, b: 1e999}"
    for text in '{"cut": [1, 2', "[" * 50 + "]" * 50, "[" * 9000 + "]" * 9000:
        assert parse(values.render(text, ("r",), 20_000)).one("pre").text == text


def test_a_traceback_folds_libraries_but_not_the_frame_that_raised():
    frames = ["/env/site-packages/a.py", "/env/site-packages/b.py", "/app/mine.py", "/env/site-packages/c.py"]
    lines = [f'  File "{path}", line 1, in f\n    f()\n' for path in frames]
    text = f"Traceback (most recent call last):\n{''.join(lines)}OSError: <gone>\n"
    shown = parse(values.traceback(text, ("r",)))
    assert shown.one("details").raw_text == "2 frames in libraries" + lines[0] + lines[1]
    assert shown.raw_text.replace("2 frames in libraries", "") == text.rstrip()
    assert shown.texts(".raised") == ["OSError: <gone>"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(MARKDOWN)).map("".join))
def test_markdown_gives_only_plain_elements_and_full_links(text):
    for element in parse(markdown.render(f"*a*\n\n{text}")).walk():
        assert element.tag in ALLOWED_TAGS
        assert element.attributes.keys() <= {"class", "start", "href", "title", "rel", "target"}
        assert element.attributes.get("href", "https://").startswith("https://")


def test_text_without_formatting_or_with_a_huge_table_is_left_as_it_is():
    for text in "Hello", "2 * 3 and snake_case\n  indented", "|a" * 200 + "\n" + "|-" * 200 + "\na" * 9000:
        assert markdown.render(text) is None


def test_numbers_round_into_the_next_unit():
    assert [*map(formats.count, (9999, 10_000, 999_499, 999_999))] == ["9,999", "10k", "999k", "1M"]
    durations = ["<1 ms", "999 ms", "1 s", "1 min", "1 min 1 s", "1 h"]
    assert [*map(formats.duration, (0, 999, 999.6, 59_999, 61_000, 3_599_999))] == durations
    assert [*map(formats.percent, (0, 1e-6, 0.5, 0.99999, 1))] == ["0%", "<0.1%", "50%", ">99.9%", "100%"]
    assert [*map(formats.dollars, (0, 1e-6, 0.01234, 1234.5))] == [
        "$0.00",
        "<$0.0001",
        "$0.0123",
        "$1,234.50",
    ]
