"""The Python that models write either gives what CPython gives, or fails with advice."""

import copy
import datetime
from decimal import Decimal

import pytest

from byref.workspace.sandbox import MODULES, names_in
from support.sandbox import NOW, failure_of, run, value_of

DATA = {
    "rows": [
        {
            "id": number,
            "team": "abc"[number % 3],
            "paid": Decimal(number) / 4,
            "score": number * 1.5,
            "owner": f"user{number}" if number % 4 else None,
            "at": f"2026-03-0{number + 1}T10:00:00Z",
            "day": datetime.date(2026, 1, number + 1),
        }
        for number in range(6)
    ],
    "sheet": 'a,b\r\n1,"x,y"\r\n2,z\r\n',
    "text": '{"a": [1, 2]}',
    "log": "ERROR x=1\nINFO y=22\nERROR z=3",
}
IMPORTS = """
import csv, heapq, io, itertools, json, math, re, statistics
from collections import Counter, OrderedDict, defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce
from operator import itemgetter
"""
SNIPPETS = [
    "Counter(row['team'] for row in rows).most_common(2)",
    "ids = defaultdict(list)\nfor row in rows: ids[row['team']].append(row['id'])\nids",
    "sums = defaultdict(Decimal)\nfor row in rows: sums[row['team']] += row['paid']\ndict(sums)",
    "sorted(rows, key=lambda row: (row['team'], -row['score']))",
    "by = itemgetter('team')\n{k: len(list(g)) for k, g in itertools.groupby(sorted(rows, key=by), by)}",
    "counts = Counter('abb')\nmax(counts, key=counts.get), sorted(['b', 'C'], key=str.lower)",
    "list(map(str.strip, [' a '])), reduce(lambda a, b: a * b, [2, 3])",
    "heapq.nlargest(2, rows, key=lambda row: row['score'])",
    "next((row['id'] for row in rows if row['score'] > 2), None)",
    "scores = [row['score'] for row in rows]\nstatistics.mean(scores), statistics.stdev(scores)",
    "statistics.mean(row['paid'] for row in rows), statistics.median(row['paid'] for row in rows)",
    r"[m.groupdict() for m in re.finditer(r'^(?P<level>\w+) (?P<key>\w)', log, re.M)]",
    r"re.sub(r'\d+', lambda m: str(int(m.group()) * 2), log, count=2), re.sub(r'(\w)=(\d)', r'\2=\1', log)",
    "re.compile('error', re.I).sub(lambda m: m.group().lower(), log)",
    "json.loads(text)['a'], json.dumps(rows, default=str, indent=2, sort_keys=True)",
    "list(csv.DictReader(io.StringIO(sheet)))",
    "out = io.StringIO()\ncsv.writer(out).writerows([[1, 'a,b']])\nout.getvalue()",
    "[datetime.fromisoformat(row['at']) - datetime(2026, 1, 1, tzinfo=UTC) for row in rows]",
    "(datetime.strptime('2026-01-02', '%Y-%m-%d') + timedelta(days=30)).strftime('%b %d')",
    "[date(year, 1, 1).isocalendar()[:2] for year in range(2020, 2029)]",
    "sum(row['paid'] for row in rows).quantize(Decimal('0.1'), rounding=ROUND_HALF_UP)",
    "row = rows[1]\nf\"{row['paid']:,.2f} {row['score']:>8.1%} {row['day']:%Y-%m} {len(rows)=}\"",
    "row = OrderedDict(rows[0])\ndel row['at'], row['day']\nrow | {'n': math.ceil(1.5)}",
]


@pytest.mark.parametrize("code", SNIPPETS)
@pytest.mark.parametrize("imports", [IMPORTS, ""], ids=["imported", "not imported"])
async def test_common_code_gives_what_python_gives(code, imports):
    *statements, last = code.split("\n")
    names = copy.deepcopy(DATA)
    exec(IMPORTS + "\n".join(statements), names)
    assert await value_of(imports + code, DATA) == eval(last, names)


@pytest.mark.parametrize("module", MODULES)
async def test_each_module_that_is_named_exists(module):
    assert await value_of(f"import {module}\n1") == 1


@pytest.mark.parametrize("start", ["", "import datetime\n", "from datetime import datetime\n"])
async def test_datetime_is_both_the_module_and_the_class(start):
    code = "datetime(2026, 1, 2) == datetime.datetime(2026, 1, 1) + datetime.timedelta(days=1)"
    assert await value_of(start + code) is True


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("result = 1 + 1", 2),
        ("total = 1\ntotal += 2", 3),
        ("if rows:\n    'some'\nelse:\n    'none'", "some"),
        ("try:\n    1 / 0\nexcept ZeroDivisionError:\n    'no'", "no"),
        ("return 5", 5),
        ("", None),
        ("{'a': filter(None, [0, 1]), 'b': range(2), 'c': {3}}", {"a": [1], "b": [0, 1], "c": [3]}),
        ("[{1: 2}.items(), zip('a', 'b'), deque([1])]", [[(1, 2)], [("a", "b")], [1]]),
        ("namedtuple('Point', 'x y')(1, 2)", {"x": 1, "y": 2}),
        ("type = len = isinstance = json = 1\n{2}", [2]),
    ],
)
async def test_the_last_value_is_the_result(code, value):
    assert await value_of(code, DATA) == value


async def test_printed_text_comes_back_and_is_cut_off():
    computed = await run("print('rows:', len(rows))", DATA)
    assert (computed.value, computed.printed) == (None, "rows: 6\n")
    computed = await run("for _ in range(100): print('x' * 1000)\n7")
    assert computed.value == 7
    assert computed.printed.endswith("cut off at 10,000 characters.]")
    assert len(computed.printed) < 10_100


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import pandas as pd", "A table is a list of dicts"),
        ("import socket", "The modules here are base64"),
        ("rows[0]['teams']", "Did you mean team?"),
        ("rows[0].team", "write ['team']"),
        ("rows['team']", "It is a list"),
        ("text['a']", "json.loads"),
        ("[row['owner'].lower() for row in rows]", "A value is None"),
        ("rowz", "Did you mean rows?"),
        ("rows[1]['paid'] * 1.5", "Decimal(str(x))"),
        ("1.5 * rows[1]['paid']", "Decimal(str(x))"),
        ("statistics.stdev([row['paid'] for row in rows])", "float()"),
        ("json.dumps(rows)", "default=str"),
        ("datetime.fromisoformat(rows[0]['at']) < datetime.now()", "Give both a zone"),
        ("rows[0]['day'] < '2026-02-01'", "fromisoformat"),
        ("rows[0]['at'].year", "fromisoformat"),
        ("rows[0]['day'][:7]", "already a date"),
        ("date.fromisoformat(rows[0]['day'])", "already a date"),
        ("def each(): yield 1", "Build a list"),
        ("class Problem(Exception): pass", "built-in exceptions"),
        ("heapq.heappush([], 1)", "only nlargest, nsmallest"),
        ("{'a': [re.match('a', 'a')]}", "result['a'][0] is a Match object, which is not data"),
        ("{len: 1}", "not data"),
        ("loop = []; loop.append(loop); loop", "contains itself"),
        ("1 +", "SyntaxError"),
        ("open('notes.txt')", "no files"),
        ("import pathlib; pathlib.Path('notes.txt').write_text('a')", "no files"),
        ("import os; os.getenv('HOME')", "environment"),
        ("time.sleep(100)", "sleep"),
    ],
)
async def test_a_failure_gives_the_line_and_what_to_do(code, advice):
    message = await failure_of(f"# a comment\n\nfirst = (\n    1)\n{code}", DATA)
    assert message.startswith(f"Line 5: {code}\n")
    assert advice in message


async def test_a_failure_shows_what_was_printed():
    assert (await failure_of("print('so far')\n1 / 0")).endswith("Printed:\nso far")


@pytest.mark.parametrize("code", ["a\0", "(" * 500, "1" + "+1" * 20_000, "#" * 100_001, "'\ud800'"], ids=len)
async def test_text_that_cannot_be_parsed_fails_briefly(code):
    assert names_in(code) == []
    assert len(await failure_of(code)) < 400


@pytest.mark.parametrize("code", ["datetime.now()", "date.today()", "datetime.utcnow()", "time.time()"])
async def test_the_clock_is_the_one_given(code):
    first, again, later = [await run(code, now=now) for now in (NOW, NOW, NOW + 86_400)]
    assert first == again != later
    assert first.used_clock_or_random


async def test_the_clock_is_in_utc():
    assert await value_of("datetime.now()") == datetime.datetime(2027, 1, 15, 8)


async def test_random_numbers_follow_the_seed():
    first, again, other = [await run("random.sample(range(999), 5)", seed=seed) for seed in (1, 1, 2)]
    assert first == again != other
    assert first.used_clock_or_random
    assert not (await run("date(2026, 1, 1)")).used_clock_or_random


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("[t['id'] for t in r2 if t in r1] + r2", ["r2", "r1"]),
        ("r1 = sorted(r1)\nr1", ["sorted", "r1"]),
        ("r1 = 1\nr1", []),
        ("if a:\n    r1 = 1\nr1", ["a", "r1"]),
        ("r1 += 1", ["r1"]),
        ("def f(r1, b=r2): return r1 + r3\nf(1)", ["r2", "r3"]),
        ("import json\njson.loads(f'{r1}').r2  # r3", ["r1"]),
        ("[r1 for r1 in r2], r1", ["r2", "r1"]),
    ],
)
def test_names_in(code, names):
    assert names_in(code) == names
