"""A job that computes who is owed, and pays each through `call_each`. It is also a file of tools."""

from byref import Chat, tool
from byref.testing import ScriptedModel, call

CODE = """rate = exchange_rate('EUR')  # r9 is no result
[{'name': p['name'], 'amount': round(p['owed'] * rate)} for p in r1['people'] if p['owed'] < 10**6]"""


@tool(read_only=True)
def list_people(count: int) -> dict:
    """Who is owed what."""
    return {"batch": "June", "people": [{"name": f"Person {n}", "owed": 2 * n} for n in range(count)]}


@tool(read_only=True)
def exchange_rate(currency: str) -> float:
    """Today's rate."""
    return 0.5


@tool(approve=lambda arguments: arguments["amount"] in (20, 21))
def pay(name: str, amount: int, batch: str) -> str:
    """Pay one person."""
    if amount == 7:
        raise LookupError(f"{name} has no account")
    return f"Paid {name}."


TOOLS = [list_people, exchange_rate, pay]


def chat(turns, **options):
    return Chat(ScriptedModel(turns), TOOLS, tc_refs=True, record=True, **options)


def paused(count):
    """Of the payments, the eighth fails, and two are held."""
    each = call("call_each", tool="pay", arguments="$`r2`", shared={"batch": "$`r1.batch`"})
    job = chat([[call("list_people", count=count), call("compute", code=CODE), each]])
    job("Pay everyone")
    return job


def resumed(job):
    restored = chat(["All but two are paid."], state=job.state())
    allowed, denied = restored.pending
    restored.resume({allowed.id: True, denied.id: False})
    return restored
