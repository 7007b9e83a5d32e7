"""Spans from other people's instrumentations, of requests to the scripted server, in a real `byref serve`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from byref.record import wire
from support.needs import ROOT, lacking
from support.observatory import Observatory
from support.replies import responses
from support.server import Answer, ModelServer, Raw

pytestmark = pytest.mark.slow

PYTHON = ROOT / ".envs" / "instrumentations" / "bin" / "python"
DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
QUIET = {f"LITELLM_LOCAL_{name}": "True" for name in DOWNLOADS} | {
    "LITELLM_MODE": "PRODUCTION",  # else it loads any .env file that it finds
    "TRACELOOP_TELEMETRY": "false",
    "TRACELOOP_METRICS_ENABLED": "false",
}
OWN_SPANS = {"USE_OTEL_LITELLM_REQUEST_SPAN": "true"}  # else LiteLLM writes each request over its parent span
CALL = {"id": "call_1", "name": "add", "arguments": '{"a": 2, "b": 3}'}
TURNS = [Answer("", [CALL], "stop", 120, 17), Answer("It is 5.", [], "stop", 150, 6)]
# OpenLLMetry makes one span for each id of a response.
RESPONSES = [Raw(responses(answer)[0] | {"id": f"reply_{number}"}) for number, answer in enumerate(TURNS)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("openinference-openai", {}),
        ("openinference-responses", {}),
        ("openinference-anthropic", {}),
        ("openllmetry-openai", {}),
        ("openllmetry-responses", {}),
        ("openllmetry-anthropic", {}),
        ("litellm-openai", OWN_SPANS),
        ("litellm-anthropic", OWN_SPANS),
        ("strands", {}),
        ("strands", {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}),
    ],
)
def test_an_instrumented_agent_is_one_whole_run(name, settings, tmp_path):
    if not PYTHON.exists():
        lacking("the environment .envs/instrumentations")
    with ModelServer(RESPONSES if name.endswith("responses") else TURNS) as models, Observatory() as server:
        program = subprocess.run(
            [PYTHON, Path(__file__).with_name("traced_agent.py"), name, models.url, server.url],
            env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), **QUIET, **settings},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert program.returncode == 0, program.stderr
        assert "left loopback" not in program.stdout
        [summary] = server.store.runs().runs
        run = server.store.run(summary.run_id)
        sent, missing = wire.conversation(run.steps[-1], server.store.step)
        whole = wire.conversation(run.record, server.store.step)[0]

    assert (summary.status, summary.prompt, summary.response.strip()) == ("ok", "What is 2 + 3?", "It is 5.")
    assert run.record["prompt"]["system_prompt"] == "Be brief."
    assert (summary.steps, summary.input_tokens, summary.output_tokens) == (2, 270, 23)
    assert [step["response"] for step in run.steps] == ['add({"a": 2, "b": 3})', "It is 5."]
    assert (missing, whole[:-1], whole[-1]["role"]) == (0, sent, "assistant")
    assert [(message["role"], message["content"]) for message in sent] == [
        ("system", "Be brief."),
        ("user", "What is 2 + 3?"),
        ("assistant", ""),
        ("tool", "5"),
    ]
    assert [entry["function"]["name"] for entry in sent[2]["tool_calls"]] == ["add"]
    if name.startswith("litellm"):  # It knows of no tools or sessions, and has prices of its own.
        assert summary.cost == pytest.approx(sum(step["real_total_cost"] for step in run.steps)) != 0
    else:
        [added] = run.tool_calls
        assert (added["tool_name"], json.loads(added["args"]), added["result"]) == (
            "add",
            {"a": 2, "b": 3},
            "5",
        )
        assert summary.session_id == "session-1"
