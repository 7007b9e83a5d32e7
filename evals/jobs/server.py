"""The Chat Completions server that every system talks to. It counts the traffic, and asks a back end."""

import contextlib
import json
from dataclasses import dataclass, field

from aiohttp import web

from byref import ByrefError, ContextOverflowError, ReplyError
from evals.folder import compact


@dataclass
class Conversation:
    """One job's traffic. A back end knows it by its number alone."""

    number: int
    requests: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    failure: Exception | None = None  # of the back end, so neither the system nor the model is to blame

    def figures(self):
        calls = [call for reply in self.replies for call in reply.tool_calls]
        return {
            "requests": len(self.requests),
            "sent": sum(len(compact(body)) for body in self.requests),
            "written": sum(len(reply.text) for reply in self.replies)
            + sum(len(call.name) + len(call.arguments) for call in calls),
        }


def _refusal(message):
    return web.json_response({"error": {"message": message}}, status=400)


def _completion(reply, streamed):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.tool_calls:
        message["tool_calls"] = [call.to_dict() | {"index": n} for n, call in enumerate(reply.tool_calls)]
    reason = "content_filter" if reply.finish_reason == "refusal" else reply.finish_reason
    choice = {"index": 0, "delta" if streamed else "message": message, "finish_reason": reason}
    body = {"id": "reply", "object": "chat.completion", "created": 1, "model": "model", "choices": [choice]}
    if not streamed:
        return web.json_response(body)
    chunk = json.dumps(body | {"object": "chat.completion.chunk"})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


@contextlib.asynccontextmanager
async def serve(conversations, back_end, steps):
    """Yields the base URL of each conversation, by the same keys."""
    by_number = {str(one.number): one for one in conversations.values()}

    async def complete(request):
        conversation, body = by_number[request.match_info["number"]], await request.json()
        if len(conversation.requests) == steps:
            return _refusal(f"The job reached its limit of {steps} requests.")
        conversation.requests.append(body)
        try:
            reply = await back_end.reply(conversation)
        except (ContextOverflowError, ReplyError) as error:
            return _refusal(str(error))
        except (ByrefError, OSError) as error:
            conversation.failure = error
            return _refusal(str(error))
        conversation.replies.append(reply)
        return _completion(reply, body.get("stream"))

    application = web.Application(client_max_size=2**28)
    application.router.add_post("/{number}/chat/completions", complete)
    runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        port = runner.addresses[0][1]
        yield {name: f"http://127.0.0.1:{port}/{one.number}" for name, one in conversations.items()}
    finally:
        await runner.cleanup()
