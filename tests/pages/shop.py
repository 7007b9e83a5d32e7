"""A shop's tools, and chats that use them. The tests also give this file to `byref run --tools`."""

import asyncio
import json
import time
from typing import Literal

from byref import Chat, tool
from byref.messages import Chunk, Reply, Usage
from byref.testing import ScriptedModel, call

PACE = 0.0  # at 1, tools and the model take about as long as real ones


@tool(read_only=True)
def load_orders(quarter: Literal["Q1", "Q2", "Q3", "Q4"]) -> list[dict]:
    """Every order of a quarter, with its customer and its total."""
    time.sleep(0.92 * PACE)
    return [{"id": 40_000 + n, "customer": n % 60, "total": n * 37 % 900 + 19.5} for n in range(1200)]


@tool(read_only=True)
def load_customers() -> list[dict]:
    """Every customer, with their region."""
    time.sleep(0.48 * PACE)
    return [{"customer": n, "region": ["EMEA", "Americas", "APAC", "EMEA"][n % 4]} for n in range(60)]


@tool(read_only=True)
def sum_by(orders: list[dict], customers: list[dict], key: str) -> dict[str, float]:
    """Add up the orders' totals by a field of their customers."""
    time.sleep(0.26 * PACE)
    groups, totals = {each["customer"]: each[key] for each in customers}, {}
    for order in orders:
        totals[groups[order["customer"]]] = totals.get(groups[order["customer"]], 0) + order["total"]
    return totals


@tool(read_only=True)
def convert(amounts: dict[str, float], currency: str) -> dict[str, float]:
    """Convert dollars at today's rate."""
    time.sleep(0.21 * PACE)
    rate = {"EUR": 0.92, "GBP": 0.79}[currency]
    return {name: round(amount * rate, 2) for name, amount in amounts.items()}


@tool
def send_report(to: str, table: dict[str, float], attach: list[dict] | None = None) -> str:
    """Email a table, with rows attached as CSV."""
    time.sleep(0.55 * PACE)
    return f"Sent to {to}, with {len(attach or ()):,} rows attached."


TOOLS = [load_orders, load_customers, sum_by, convert, send_report]
PROMPT = "Email finance our Q3 revenue by region, in euros, with the orders attached."
ANSWER = "Sent to finance@example.com with all 1,200 orders. EMEA leads, ahead of the Americas and APAC."


class PacedModel(ScriptedModel):
    """Streams its calls one by one and reports usage, as a provider does."""

    def __init__(self, turns, name="claude-sonnet-4-5"):
        super().__init__(turns)
        self.name = name

    async def respond(self, request, listener=None):
        reply = await super().respond(request)
        await asyncio.sleep(0.42 * PACE + 0.002)
        for chunk in [Chunk(reply.text), *(Chunk(tool_calls=(each,)) for each in reply.tool_calls)]:
            if listener:
                listener.add([chunk])
            await asyncio.sleep(0.27 * PACE)
        written = len(reply.text) // 4 + 45 * len(reply.tool_calls)
        usage = Usage(620 + len(json.dumps(request.messages)) // 4, written, requests=1)
        return reply.replace(usage=usage) if isinstance(reply, Reply) else reply


def report_chat(**options):
    """A chain of references in which one call raises, and the model mends it."""
    model = PacedModel(
        [
            [
                "I'll total the orders by region, then convert them.",
                call("load_orders", quarter="Q3"),
                call("load_customers"),
                call("sum_by", orders="$`r1`", customers="$`r2`", key="region"),
                call("convert", amounts="$`r3`", currency="euro"),
            ],
            [
                "It needs the currency's code.",
                call("convert", amounts="$`r3`", currency="EUR"),
                call("send_report", to="finance@example.com", table="$`r5`", attach="$`r1`"),
            ],
            ANSWER,
        ]
    )
    chat = Chat(model, TOOLS, system="You are the shop's analyst.", tc_refs=True, record=True, **options)
    chat(PROMPT)
    return chat
