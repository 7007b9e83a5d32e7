"""Puts one case to a model, through the same `Chat` that users have."""

import contextlib
import tempfile

from byref import CallError, Chat, ContextOverflowError, Model, ReplyError, Usage
from byref.tools.making import as_tools
from evals.cases import Attempt

MAX_TOKENS = 400  # for the local model, which without a grammar may never stop


def make_model(name, base_url, kind=Model):
    settings = {"max_tokens": MAX_TOKENS} if name.partition("/")[0] == "local" else {}
    return kind(name, base_url=base_url, **settings)


def fits(case, mode):
    """The card has no form for results, and an object can travel by reference only."""
    if mode == "card":
        return not case.rounds
    return mode == "refs" or not any(one.reference_only for one in as_tools(case.tools))


def _arguments(call):
    try:
        return call.get_arguments()
    except CallError:
        return {"": call.arguments}  # matches nothing


def run_case(model, case, mode):
    attempt, usage, chained, trace = Attempt(), Usage(), False, []

    def watch(call, proceed):
        value = proceed(call)
        attempt.executed.append((call.name, call.arguments, value))
        return value

    chat = Chat(
        model, case.tools, system=case.system, tc_refs=mode == "refs", around_call=watch, record=False
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if case.files:
            case.files()
        try:
            this_reply = set()
            for event in chat.stream(case.question, max_steps=case.rounds or 1):
                if event.type == "reply_finished":
                    usage += event.usage
                    calls = event.reply.tool_calls
                    this_reply = {call.id for call in calls}
                    trace.append([f"{call.name}({call.arguments})" for call in calls] or event.text)
                    if not case.rounds:
                        attempt.calls = [(call.name, _arguments(call)) for call in calls]
                        break
                elif event.type == "call_finished":
                    chained |= not event.is_error and any(one.call_id in this_reply for one in event.sources)
                    if event.is_error:
                        trace.append(f"error: {event.text[:300]}")
                elif event.type == "turn_finished":
                    attempt.answer = event.text
            score = case.score(attempt)
        except (ContextOverflowError, ReplyError) as error:  # the model's own doing; other errors end the run
            score = 0
            trace.append(f"{type(error).__name__}: {error}")
    return {
        "score": score,
        "chained": chained,
        "requests": usage.requests,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "trace": trace,
    }
