import json

import pytest

from byref.testing import ScriptedModel, call, use_model
from evals import bfcl, nestful, pipelines, wordings
from evals.__main__ import main
from evals.cases import Attempt
from evals.run import run_case
from evals.summary import interval
from support.needs import corpus

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "rate": {"type": "float"}}
FUNCTIONS = [{"name": "f", "parameters": {"properties": PROPERTIES, "required": ["city"]}}]
TRUTH = {"f": {"city": ["New York, NY"], "days": [1, ""], "rate": [2.0]}}
RIGHT = {"city": "new york ny", "rate": 2}


@pytest.mark.parametrize(
    ("calls", "score"),
    [
        ([("f", RIGHT)], 1),
        ([("f", RIGHT | {"days": 1})], 1),
        ([("f", RIGHT | {"days": 1.0})], 0),
        ([("f", RIGHT | {"days": True})], 0),
        ([("f", RIGHT | {"days": 2})], 0),
        ([("f", RIGHT | {"other": 2})], 0),
        ([("f", {"city": "New York, NY"})], 0),
        ([("g", RIGHT)], 0),
        ([("f", RIGHT)] * 2, 0),
        ([], 0),
    ],
)
def test_bfcl_matching(calls, score):
    assert bfcl.score(FUNCTIONS, [TRUTH], Attempt(calls)) == score


def first_choice(accepted):
    if isinstance(accepted, list):
        return list(map(first_choice, accepted))
    if not isinstance(accepted, dict):
        return accepted
    given = {name: [one for one in values if one != ""] for name, values in accepted.items()}
    return {name: first_choice(values[0]) for name, values in given.items() if values}


def test_bfcl_takes_its_own_answers_and_keeps_the_splits_apart():
    tune, report = (bfcl.cases(corpus("bfcl").parent, split) for split in ("tune", "report"))
    assert len({case.id for case in tune + report}) == len(tune + report) == 1240
    refused = []
    for case in tune + report:
        calls = [
            (name, first_choice(fields)) for truth in case.score.args[1] for name, fields in truth.items()
        ]
        refused += [] if case.score(Attempt(calls)) else [case.id]
    # These two answers name a parameter that their function lacks.
    assert sorted(refused) == ["parallel_multiple_12", "parallel_multiple_26"]


def test_nestful_takes_the_gold_calls_and_no_fewer():
    for case in nestful.cases(corpus("nestful").parent, "tune"):
        gold = [call(name, **arguments) for name, arguments in case.score.args[0]]
        assert run_case(ScriptedModel([gold, "Done."]), case, "plain")["score"] == 1
        assert run_case(ScriptedModel([gold[:1], "Done."]), case, "plain")["score"] < 1


def test_a_pipeline_needs_both_the_tools_and_the_answer():
    case = next(case for case in pipelines.cases(None, "report") if "lamp" in case.question)
    price, euros = call("get_price", item="lamp"), call("to_euros", dollars="$`r1`")

    def outcome(*turns):
        figures = run_case(ScriptedModel(turns), case, "refs")
        return figures["score"], figures["chained"], figures["requests"]

    assert outcome([price, euros], "73.50 euros") == (1, True, 2)
    assert outcome(price, euros, "73.5 euros") == (1, False, 3)
    assert outcome([price, euros], "173.5 euros") == (0, True, 2)
    assert outcome("73.5 euros") == (0, False, 1)


@pytest.mark.parametrize(("table", "in_first_reply", "score"), [("r2", 4, 1), ("r1", 4, 0), ("r2", 3, 0)])
def test_a_wording_needs_the_filtered_chart_from_the_first_reply(table, in_first_reply, score):
    calls = [
        call("load_csv", path="sales.csv"),
        call("filter_rows", table="$`r1`", column="region", equals="North"),
        call("sum_by", table=f"$`{table}`", group_by="product", sum_column="revenue"),
        call("plot", totals="$`r3`", path="chart.png"),
    ]
    model = ScriptedModel([calls[:in_first_reply], calls[in_first_reply:] or "Done.", "Done."])
    assert run_case(model, wordings.cases(None, "report")[0], "refs")["score"] == score


def test_wilson_interval():
    assert (interval(8, 10), interval(0, 10)) == ([0.49, 0.943], [0, 0.278])


def test_a_run_resumes_after_a_torn_line(tmp_path, capsys):
    log, saved = tmp_path / "log.jsonl", tmp_path / "figures.json"
    command = ["--data", str(corpus("bfcl").parent), "--suites", "bfcl", "--model", "any", "--log", str(log)]
    with use_model(ScriptedModel(["No."] * 11)) as model:
        main([*command, "--bfcl", "3"])
        log.write_bytes(log.read_bytes()[:-9])
        main([*command, "--bfcl", "5", "--save", str(saved)])
    assert len(model.requests) == 11
    rows = json.loads(saved.read_text())["rows"]
    assert [(row["mode"], row["right"], row["cases"]) for row in rows] == [("plain", 1, 5), ("refs", 1, 5)]
    assert "| bfcl | refs | 1 of 5 (20%) |" in capsys.readouterr().out

    with pytest.raises(SystemExit, match="not a log of this model"):
        main([*command, "--model", "other"])
