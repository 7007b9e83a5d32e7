"""What `instrument_otel` costs for a span, beyond what the OpenTelemetry SDK takes for the same span.

    python -m benchmarks otel_export

A chat runs against a scripted model with and without the export. Then the SDK alone makes the same spans:
with the same names and attributes, each current for a moment, into the same exporter, which drops them. The
cases take turns, and each figure is CPU time.
"""

import statistics
import time

from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from byref import Chat, instrument_otel
from byref.testing import ScriptedModel, call

ROUNDS, TURNS, CALLS = 15, 40, 10


class LastTurn(SpanExporter):
    """Keeps the spans of one turn."""

    def __init__(self):
        self.spans = []

    def export(self, spans):
        self.spans = [*self.spans[-2 * CALLS - 1 :], *spans]
        return SpanExportResult.SUCCESS


def weather(city: str) -> dict:
    """The weather in a city."""
    return {"city": city, "temperature": 65, "condition": "sunny"}


def chats():
    for _ in range(TURNS):
        model = ScriptedModel([call("weather", city="San Francisco")] * CALLS + ["It is sunny."])
        Chat(model, [weather], system="Be brief.", record=False)("How is the weather?", max_steps=CALLS + 1)


def sdk_alone(tracer, spans):
    for name, attributes in spans * TURNS:
        span = tracer.start_span(name, attributes=attributes)
        context.detach(context.attach(trace.set_span_in_context(span)))
        span.end()


def microseconds_a_span(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return (time.process_time() - began) * 1e6 / (TURNS * (2 * CALLS + 2))


def measure(quick):
    provider, exporter = TracerProvider(), LastTurn()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    lines = [["Content", "The export in all", "The SDK alone", "byref's part"]]
    for include_content in False, True:
        rounds = []
        for _ in range(3 if quick else ROUNDS):
            without = microseconds_a_span(chats)
            with instrument_otel(include_content, tracer_provider=provider):
                added = microseconds_a_span(chats) - without
            spans = [(span.name, dict(span.attributes)) for span in exporter.spans]
            assert len(spans) == 2 * CALLS + 2
            sdk = microseconds_a_span(sdk_alone, provider.get_tracer("alone"), spans)
            rounds.append((added, sdk, added - sdk))
        medians = map(statistics.median, zip(*rounds, strict=True))
        lines.append(["on" if include_content else "off", *(f"{each:.0f} µs" for each in medians)])
    return {"lines": lines}
