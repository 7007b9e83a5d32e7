"""A support desk: conversations in SQLite, events over SSE, and large refunds that wait for a person.

The answer is typed and streamed, each message has a cost cap, a sub-agent makes the refunds, and all of it is
traced through the program's OpenTelemetry provider.

    pip install ".[prices,otel]" fastapi uvicorn
    ANTHROPIC_API_KEY=... uvicorn examples.support_backend:app
    curl -N localhost:8000/chats/1/messages -H 'X-User: ann' --json '{"text": "Refund order 2"}'
    curl -N localhost:8000/chats/1/decisions -H 'X-User: manager' --json '{"CALL_ID": true}'

The X-User header stands in for your own sign-in.
"""

import json
import os
import sqlite3
import time
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

from byref import AsyncChat, ByrefError, CallContext, Deny, instrument_otel, tool

MODEL = os.environ.get("BYREF_MODEL", "claude-sonnet-5-6")
DOLLARS_PER_MESSAGE = 0.25
APPROVAL_ABOVE = 100
LEASE_SECONDS = 600  # how long a worker that died keeps others out of its conversation
SCHEMA = """
create table if not exists chats (id text primary key, owner text, state text, leased_until real default 0);
create table if not exists orders (id integer primary key, owner text, total real, refunded real default 0);
insert or ignore into orders (id, owner, total) values (1, 'ann', 40), (2, 'ann', 900), (3, 'bob', 75);
"""


def sql(statement: str, *values: object) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(os.environ.get("SUPPORT_DB", "support.db"))) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        return db.execute(statement, values).fetchall()


@dataclass
class User:
    name: str


@dataclass
class Answer:
    text: str
    is_resolved: bool


@tool(read_only=True)
def my_orders(context: CallContext[User]) -> list[dict]:
    """List the customer's orders."""
    return [
        dict(row) for row in sql("select id, total, refunded from orders where owner = ?", context.deps.name)
    ]


@tool(approve=lambda arguments: arguments["amount"] > APPROVAL_ABOVE)
def refund(context: CallContext[User], order_id: int, amount: float) -> str:
    """Refund all or part of an order. An order can be refunded once."""
    statement = """
        update orders set refunded = ? where id = ? and owner = ? and refunded = 0 and total >= ? returning id
    """
    if amount <= 0 or not sql(statement, amount, order_id, context.deps.name, amount):
        raise ValueError("The customer has no such order with that much left to refund.")
    return f"Refunded {amount:.2f}."


billing = AsyncChat(MODEL, [my_orders, refund], system="You make a shop's refunds.", tc_refs=True)
TOOLS = [my_orders, billing.as_tool("billing", "Makes refunds for this customer.")]


@contextmanager
def opened(chat_id: str):
    """The conversation, for one worker at a time: two that restored one state could both run its refund."""
    now = time.time()
    lease = "update chats set leased_until = ? where id = ? and leased_until < ? returning owner, state"
    rows = sql(lease, now + LEASE_SECONDS, chat_id, now)
    if not rows:
        raise ByrefError("This conversation is busy.")

    def save(state: dict) -> None:
        sql("update chats set state = ? where id = ?", json.dumps(state), chat_id)

    try:
        chat = AsyncChat(
            MODEL,
            TOOLS,
            system="You are a shop's support desk.",
            tc_refs=True,
            deps=User(rows[0]["owner"]),
            state=rows[0]["state"],
            checkpoint=save,
        )
        try:
            yield chat
        finally:
            save(chat.state())
    finally:
        sql("update chats set leased_until = 0 where id = ?", chat_id)


class EventStream(StreamingResponse):
    def __init__(self, chat_id: str, start) -> None:
        super().__init__(self.events(chat_id, start), media_type="text/event-stream")

    async def events(self, chat_id: str, start):
        try:
            with opened(chat_id) as chat:
                async with start(chat) as stream:
                    async for event in stream:
                        yield f"data: {json.dumps(event.to_dict())}\n\n"
        except ByrefError as error:
            yield f"data: {json.dumps({'type': 'error', 'message': str(error)})}\n\n"

    async def __call__(self, *asgi) -> None:
        async with aclosing(self.body_iterator):  # Starlette leaves it open when the client has gone
            await super().__call__(*asgi)


@asynccontextmanager
async def traced(app: FastAPI):
    export = instrument_otel()
    yield
    export.stop()


app = FastAPI(lifespan=traced)


@app.post("/chats/{chat_id}/messages")
def send(chat_id: str, text: Annotated[str, Body(embed=True)], x_user: Annotated[str, Header()]):
    sql("insert or ignore into chats (id, owner) values (?, ?)", chat_id, x_user)
    if not sql("select 1 from chats where id = ? and owner = ?", chat_id, x_user):
        raise HTTPException(403, "This is someone else's conversation.")
    return EventStream(
        chat_id, lambda chat: chat.stream(text, output=Answer, cost_budget=DOLLARS_PER_MESSAGE)
    )


@app.post("/chats/{chat_id}/decisions")
def decide(chat_id: str, allowed: dict[str, bool], x_user: Annotated[str, Header()]):
    if x_user != "manager":
        raise HTTPException(403, "Only a manager can decide on refunds.")
    decisions = {call_id: yes or Deny("A manager declined it.") for call_id, yes in allowed.items()}
    return EventStream(chat_id, lambda chat: chat.stream_resume(decisions, output=Answer))
