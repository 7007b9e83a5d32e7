"""Made-up but lifelike traffic for the Observatory's benchmark: about 1 KB a record or span."""

import json
import random
import string

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from byref.record.wire import format_time

TOOLS = [f"{verb}_{noun}" for verb in ("get", "find", "read", "save") for noun in "abcde"]
MODELS = ["gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-flash"]
FAILURES = [
    "KeyError: 'k{}'",
    "Timed out after {} s",
    "HTTP 503 for https://example.com/{}",
    "Order {} is closed",
]


def _falling(items):
    """Weights by Zipf's law, which words and tools both follow."""
    return [1 / rank for rank in range(1, len(items) + 1)]


class Traffic:
    def __init__(self, seed):
        spelling, self.random = random.Random(0), random.Random(seed)
        self.vocabulary = [  # most common first
            "".join(spelling.choices(string.ascii_lowercase, k=spelling.randint(3, 9))) for _ in range(50_000)
        ]
        self._prose = " ".join(self.random.choices(self.vocabulary, _falling(self.vocabulary), k=1_000_000))
        self._tools = self.random.choices(TOOLS, _falling(TOOLS), k=1000)

    def text(self, length):
        start = self._prose.index(" ", self.random.randrange(len(self._prose) - length - 20)) + 1
        return self._prose[start : start + length]

    def _identifier(self):
        return f"{self.random.getrandbits(128):032x}"

    def _arguments(self):
        return json.dumps({"query": self.text(60), "order": self.random.randrange(10**7)})

    def run(self, at):
        """The eight records of one run, its own last."""
        rng, run_id, model = self.random, self._identifier(), self.random.choice(MODELS)
        records, clock = [], at

        def add(kind, start, end, **fields):
            times = {"start_time": format_time(start), "end_time": format_time(end)}
            records.append({"type": kind, "run_id": run_id, "status_code": 0, **times, **fields})

        for kind in ("step", "call", "call", "step", "call", "call", "step"):
            start, clock = clock, clock + rng.lognormvariate(-1, 0.8)
            if kind == "step":
                tokens = {
                    "prompt_uncached_tokens": rng.randrange(9000),
                    "completion_tokens": rng.randrange(500),
                }
                texts = {"prompt": self.text(450), "response": self.text(300)}
                add("step", start, clock, step_id=self._identifier(), model_used=model, **tokens, **texts)
                continue
            call = {"tool_call_id": self._identifier(), "tool_name": rng.choice(self._tools)}
            if rng.random() < 0.03:
                call |= {"status_code": 2, "status_message": rng.choice(FAILURES).format(rng.randrange(999))}
            add("tool_call", start, clock, **call, args=self._arguments(), result=self.text(700))
        texts = {"prompt": {"user_prompt": self.text(300)}, "response": self.text(450)}
        session = f"session-{int(at) // 300}"
        metadata = {"customer": f"c{int(rng.paretovariate(0.5))}", "environment": "production"}
        status = 2 * (rng.random() < 0.02)
        add("run", at, clock, **texts, session_id=session, metadata=metadata, status_code=status)
        return records

    def export_request(self, spans, at):
        """An OTLP request of whole traces, eight spans each, in OpenInference: Phoenix's own conventions."""
        request = ExportTraceServiceRequest()
        listed = request.resource_spans.add().scope_spans.add().spans
        for _ in range(spans // 8):
            trace_id, root_id = self.random.randbytes(16), self.random.randbytes(8)
            for index, kind in enumerate(("LLM", "TOOL", "TOOL", "LLM", "TOOL", "TOOL", "LLM", "AGENT")):
                is_root = kind == "AGENT"
                span = listed.add(
                    trace_id=trace_id,
                    span_id=root_id if is_root else self.random.randbytes(8),
                    parent_span_id=b"" if is_root else root_id,
                    name=kind.lower(),
                    start_time_unix_nano=int((at + (0 if is_root else index)) * 1e9),
                    end_time_unix_nano=int((at + index + self.random.random()) * 1e9),
                )
                for key, value in self._attributes(kind).items():
                    span.attributes.add(
                        key=key, value={"int_value" if type(value) is int else "string_value": value}
                    )
        return request.SerializeToString()

    def _attributes(self, kind):
        if kind == "LLM":
            own = {
                "llm.model_name": "gpt-4o",
                "llm.token_count.prompt": self.random.randrange(9000),
                "llm.token_count.completion": self.random.randrange(500),
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": self.text(380),
                "llm.output_messages.0.message.role": "assistant",
                "llm.output_messages.0.message.content": self.text(250),
            }
        elif kind == "TOOL":
            name = self.random.choice(self._tools)
            own = {"tool.name": name, "input.value": self._arguments(), "output.value": self.text(740)}
        else:
            own = {"input.value": self.text(350), "output.value": self.text(520)}
        return {"openinference.span.kind": kind} | own
