"""A help desk's chat, which asks another chat, pauses before a refund, and goes on in another process."""

import json
import sys

from pages.shop import PacedModel

from byref import Chat, Deny, tool
from byref.testing import call

LOG = "\ufeff\x1b[31mFAILED\x1b[0m parcel 7\r\n\ttried twice\r\n"
ANSWER = """## Refund

| Order | Amount |
|---|--:|
| 48213 | **19.50** |

See [the policy](https://shop.invalid/policy). ![chart](https://images.invalid/c.png)
<img src=x> [run](/run)"""


@tool(read_only=True)
def find_orders() -> dict:
    """All orders."""
    return {"orders": [{"id": 47_513 + n, "qty": -3 if n == 700 else 1, "total": 19.5} for n in range(900)]}


@tool(read_only=True)
def find_customer() -> str:
    """The customer, as JSON."""
    return json.dumps({"name": "Müller"})


@tool(read_only=True)
def read_log(repeat: int = 1) -> str:
    """The carrier's log."""
    return LOG * repeat


@tool
def restock(qty: int) -> str:
    """Put items back on the shelf."""
    if qty < 1:
        raise ValueError("the quantity must be positive")
    return "Restocked."


@tool
def ask_carrier(question: str) -> str:
    """Ask the carrier's own agent."""
    return Chat(PacedModel([call("read_log"), "The parcel was lost."]), [read_log])(question).text


@tool(approve=True)
def refund(order: int, amount: float) -> str:
    """Pay an order back."""
    return f"Refunded {amount} for {order}."


TOOLS = [find_orders, find_customer, ask_carrier, restock, refund]


def chat(turns, **options):
    return Chat(
        PacedModel(turns), TOOLS, system="You are the help desk.", tc_refs=True, record=True, **options
    )


def paused():
    """Two messages. The second leaves two refunds held."""
    order = "$`r1.orders[700].{}`".format
    desk = chat(
        [
            [call("find_orders"), call("find_customer"), call("ask_carrier", question="Where is parcel 7?")],
            "It was lost, I am sorry.",
            [
                call("restock", qty=order("qty")),
                call("refund", order=order("id"), amount=order("total")),
                call("refund", order=1, amount=500),
            ],
        ]
    )
    desk("Where is my order 48213?")
    desk("Then I want my money back.")
    return desk


if __name__ == "__main__":
    resumed = chat([ANSWER], state=sys.stdin.read())
    allowed, denied = resumed.pending
    resumed.resume({allowed.id: True, denied.id: Deny("Not their order.")})
