"""A help desk's chats, recorded as they run and then moved to the times that a test needs."""

from datetime import datetime

from byref import Chat, run, tool
from byref.messages import Usage
from byref.record import wire
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call


@tool(read_only=True)
def helpdesk_production_eu_find_order(number: int) -> dict:
    """Look an order up."""
    return {"id": number, "total": {48213: 30, 50001: 900}[number]}


@tool(approve=lambda arguments: arguments["order"]["total"] > 100)
def helpdesk_production_eu_refund(order: dict) -> str:
    """Pay an order back."""
    return "The refund is on its way."


FIND, REFUND = helpdesk_production_eu_find_order, helpdesk_production_eu_refund


class MeteredModel(ScriptedModel):
    def __init__(self, turns, name, tokens):
        super().__init__(turns)
        self.name, self._tokens = name, tokens

    async def respond(self, request, listener=None):
        reply = await super().respond(request)
        return reply.replace(model=self.name, usage=Usage(self._tokens, 0, requests=1))


def serve(store, prompt, customer, order, *, at, seconds=1, models=("gpt-4o",), tokens=1000):
    """Record a run with a chat for each model, each of two requests. It starts `at`, and lasts `seconds`."""
    chain = [call(FIND.name, number=order), call(REFUND.name, order="$`r1`")]
    with run() as recorded:
        recorded.prompt(prompt).metadata(customer=customer)
        for name in models:
            model = MeteredModel([chain, "That is all."], name, tokens)
            Chat(model, [FIND, REFUND], tc_refs=True, approve=lambda call: False)(prompt)
    with Store() as local:
        detail = local.run(recorded.run_id)
    began, took = detail.summary.start_time.timestamp(), max(detail.summary.duration_ms, 1) / 1000
    start = datetime.fromisoformat(at).timestamp()

    def moved(time):
        return wire.format_time(start + (wire.parse_time(time) - began) / took * seconds)

    store.add(
        record | {name: moved(record[name]) for name in ("start_time", "end_time")}
        for record in [detail.record, *detail.steps, *detail.tool_calls]
    )
