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
    FunctionTool("merge_pull_request"),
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
        ("PRs", "merge_pull_request"),
        ("HTTP", "parseHTTPHeaders"),
        ("GitHub tracker ticket", "get_issue"),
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


def test_a_name_that_says_no_more_than_the_query_comes_first():
    tools = [FunctionTool("get_issue_comments", "Issue."), FunctionTool("get_issue", "One issue, whole.")]
    assert found("get an issue", tools)[0] == "get_issue"


@pytest.mark.parametrize("separator", [", ", "; ", "\n", " and ", " then ", " "])
def test_near_duplicates_for_one_need_leave_room_for_the_others(separator):
    actions = ["get", "search", "create", "update", "archive", "export", "print"]
    tools = [FunctionTool(f"{action}_gift_card") for action in actions]
    tools += [
        FunctionTool(f"{action}_{kind}") for kind in ("lead", "deal", "note", "task") for action in actions
    ]
    tools += [FunctionTool(f"other_{number}") for number in range(100)]
    names = found(separator.join(["archive gift card", "export lead"]), tools)
    assert {"archive_gift_card", "export_lead"} <= set(names)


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
