from evals import search
from evals.__main__ import main
from support.needs import corpus


def test_the_queries_are_distinct_and_name_tools_of_the_sample():
    names = {tool.name for tool in search.tools(corpus("tool-schemas").parent)}
    queries = search.queries("tune") + search.queries("report")
    assert len(names) == 300
    assert len({one["query"] for one in queries}) == len(queries) == 294
    assert all(one["tools"] and set(one["tools"]) <= names for one in queries)


def test_the_ranking_finds_the_tools_that_it_was_tuned_on(capsys):
    main(["search", "--data", str(corpus("tool-schemas").parent)])
    *lines, total = capsys.readouterr().out.splitlines()
    misses = sum(line.startswith("Missed") for line in lines)
    assert misses <= 7
    assert total.split(" | ")[3].startswith(f"{147 - misses} (")
