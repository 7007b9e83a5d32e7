import random

import pytest

from byref import FunctionTool
from byref.tools.search import ToolIndex

COLOUR = {"type": "object", "properties": {"shade": {"enum": ["crimson", 3]}, "anything": True}}
TOOLS = [
    FunctionTool("search_issues", "Search issues. A search can also search closed ones. See get_issue."),
    FunctionTool("search", "Look through the web."),
    FunctionTool("get_issue", "One ticket of a tracker."),
    FunctionTool("delete_repository", "Cannot be undone."),
    FunctionTool("create_repository", "Starts empty, on GitHub."),
    FunctionTool("parseHTTPHeaders"),
    FunctionTool("list_companies"),
    FunctionTool("stop_machine"),
    FunctionTool("paint", parameters={"type": "object", "properties": {"colour": COLOUR}}),
    FunctionTool("fr", "Prévisions météo"),
    FunctionTool("zh", "查询城市的天气预报"),
    FunctionTool("ru", "Прогноз погоды"),
    FunctionTool("hi", "मौसम की जानकारी"),
    FunctionTool("ko", "날씨를 알려줍니다"),
]


def found(query, tools=TOOLS, **options):
    return [tool.name for tool in ToolIndex(tools).find(query, **options)]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("search", "search"),
        (" `SEARCH` ", "search"),
        ("search closed issues", "search_issues"),
        ("search closed issues, or get_issue", "get_issue"),
        ("tickets", "get_issue"),
        ("remove a repo", "delete_repository"),
        ("new repo", "create_repository"),
        ("creating repositories", "create_repository"),
        ("github", "create_repository"),
        ("http header", "parseHTTPHeaders"),
        ("company", "list_companies"),
        ("stopped", "stop_machine"),
        ("shade", "paint"),
        ("crimson", "paint"),
        ("METEO", "fr"),
        ("北京天气", "zh"),
        ("ПРОГНОЗ", "ru"),
        ("मौसम", "hi"),
        ("날씨", "ko"),
    ],
)
def test_the_best_match_comes_first(query, first):
    assert found(query)[0] == first


@pytest.mark.parametrize("query", ["", " ", "the of a", "zebra", "?!*(", "\0\ud800🙂"])
def test_a_query_that_matches_nothing_finds_nothing(query):
    assert found(query) == found(query, []) == []


def test_equal_matches_keep_their_order_up_to_the_limit():
    tools = [FunctionTool(f"t{number}", "Weather.") for number in range(9)]
    assert found("weather", tools) == ["t0", "t1", "t2", "t3", "t4"]
    assert found("weather t7", tools, limit=2) == ["t7", "t0"]
    assert found("t7", tools, limit=0) == []


def test_any_text_is_indexed_and_each_tool_is_found_by_its_name():
    generator = random.Random(0)

    def text():
        return "".join(chr(generator.randrange(generator.choice([128, 0x3000, 0x20000]))) for _ in range(40))

    names = ["a", "A", "the", "a.b", "a:b/c", "-", "x.", "天气"]
    tools = [FunctionTool(name, text()) for name in [*names, *(f"tool_{number}" for number in range(100))]]
    index = ToolIndex(tools)
    for tool in tools:
        assert index.find(tool.name)[0] is tool
        assert tool in index.find(tool.description)
