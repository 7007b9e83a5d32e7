import pytest

from support.server import PROTOCOLS, ModelServer


@pytest.fixture
def server():
    """A scripted server. Put its turns into `server.turns`."""
    with ModelServer() as running:
        yield running


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    """Makes one request, whole or streamed. A stream's chunks have to add up to its reply."""

    def streamed(model, messages, **options):
        stream = model.stream(messages, **options)
        chunks = list(stream)
        reply = stream.result
        assert "".join(chunk.delta for chunk in chunks) == reply.text
        if reply.finish_reason != "refusal":
            sent = [(call.id, call.name, call.arguments) for chunk in chunks for call in chunk.tool_calls]
            assert sent == [(call.id, call.name, call.arguments) for call in reply.tool_calls]
        return reply

    return (
        streamed
        if request.param == "streamed"
        else lambda model, messages, **options: model(messages, **options)
    )
