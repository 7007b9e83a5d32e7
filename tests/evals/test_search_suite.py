import re

from evals import search
from evals.__main__ import main
from support.needs import corpus


def test_each_split_has_tools_of_its_own_and_distinct_queries_that_name_them():
    seen = set()
    for split, count in [("tune", 294), ("report", 300)]:
        names = {tool.name for tool in search.tools(corpus("tool-schemas").parent, split)}
        queries = search.queries(split)
        assert len(names - seen) == 300
        assert len({one["query"] for one in queries}) == len(queries) == count
        assert all(one["tools"] and set(one["tools"]) <= names for one in queries)
        seen |= names


def test_the_ranking_finds_the_tools_that_it_was_tuned_on(capsys):
    main(["search", "--data", str(corpus("tool-schemas").parent)])
    single, joined = capsys.readouterr().out.split("\n\n")
    *lines, total = single.splitlines()
    misses = sum(line.startswith("Missed") for line in lines)
    assert misses <= 14
    assert total.split(" | ")[3].startswith(f"{294 - misses} (")
    assert int(re.search(r"with commas \| 98 \| (\d+)", joined)[1]) >= 63
