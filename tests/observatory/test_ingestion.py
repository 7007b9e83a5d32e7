import gzip
import json
import random
import socket
import time
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from byref.observatory.bodies import MAX_BODY, MAX_RECORDS, BodyTooLarge
from byref.observatory.ingestion import MAX_HELD_BYTES
from support.observatory import Observatory, batch, call_record, run_record, step_record
from support.spans import translated

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for the tests that never reach the database, or that use run ids of their own."""
    with Observatory(tmp_path_factory.mktemp("ingestion")) as running:
        yield running
        assert "Traceback" not in running.log


def spans(**attributes):
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "startTimeUnixNano": "1780000000000000000"}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"attributes": listed}]}]}]}


def test_records_batches_feedback_and_spans_are_told_apart_and_repeats_change_nothing(observatory):
    run, step, call = run_record(), step_record(), call_record()
    span = spans(**{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "traced"})
    sent = {
        "/v1/feedback": {"runId": "run", "score": "thumbs_up"},
        "/v1/custom": batch(step, call),
        "/v1/traces": span,
        "/v1/otel-steps": span,
        "/": run,
    }
    for path, body in sent.items():
        assert observatory.post(path, body).status == observatory.post("/", body).status == 200
    read = observatory.get("/api/runs/run").json()
    assert (read["steps"], read["tool_calls"], len(read["feedback"])) == ([step], [call], 1)
    assert read.items() >= run.items()
    stats = observatory.get("/api/stats").json()
    assert (stats["runs"], stats["steps"], stats["tool_calls"]) == (2, 1, 2)


def test_a_bad_record_is_named_and_costs_the_batch_nothing(server):
    bad = [call_record("mixed", "b", tool_name=7), run_record("mixed", start_time="noon"), None]
    answer = server.post("/v1/custom", batch(call_record("mixed", "a"), *bad, call_record("mixed", "c")))
    reply = answer.json()
    assert (answer.status, reply["accepted"], reply["rejected"], reply["byref"]) == (400, 2, 3, 1)
    assert [error["index"] for error in reply["errors"]] == [1, 2, 3]
    assert "`tool_name`" in reply["message"]
    assert "`start_time`" in reply["errors"][1]["message"]
    assert [call["tool_call_id"] for call in server.store.run("mixed").tool_calls] == ["a", "c"]


def test_credentials_are_masked_before_they_are_stored(server):
    secret = "sk-" + "a1B2" * 12
    args = json.dumps({"headers": {"Authorization": f"Bearer {secret}"}, "max_tokens": 5})
    server.post("/v1/custom", call_record("masked", args=args, status_message=f"Bad key {secret}"))
    server.post("/v1/traces", spans(**{"gen_ai.tool.name": "fetch", "gen_ai.tool.call.arguments": args}))
    for run_id in "masked", "ab" * 16:
        assert json.loads(server.store.run(run_id).tool_calls[0]["args"])["max_tokens"] == 5
    assert not any(b"a1b2a1b2" in path.read_bytes().lower() for path in server.location.glob("*.db-wal"))


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\r\n{text}\r\n".encode(),
        lambda text: text.replace("}}", '}, "odd": ["\\ud800", NaN]}').encode(),
    ],
)
def test_json_as_programs_really_write_it(server, encode, request):
    record = run_record(request.node.name, "Zürich")
    assert server.post("/v1/custom", encode(json.dumps(record, ensure_ascii=False))).status == 200
    assert server.store.run(record["run_id"]).summary.prompt == "Zürich"


@pytest.mark.parametrize(
    ("body", "headers", "status", "said"),
    [
        (b"", {}, 400, "not JSON"),
        (b'{"type": "run"', {}, 400, "not JSON"),
        (b"\xff\xff\xff", {}, 400, "not JSON"),
        (b"[" * 100_000, {}, 400, "not JSON"),
        (b"[]", {}, 400, "JSON object"),
        (b'{"type": "batch"}', {}, 400, "`items`"),
        (b'{"runId": "a"}', {}, 400, "`score`"),
        (b'{"resourceSpans": 1}', {}, 400, "resourceSpans"),
        (b"{}", GZIP, 400, "gzip"),
        (gzip.compress(b"{}", mtime=0)[:-4], GZIP, 400, "gzip"),
        (b"{}", {"Content-Encoding": "br"}, 415, "gzip"),
        (json.dumps(batch(*[0] * (MAX_RECORDS + 1))).encode(), {}, 413, "smaller batches"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_cannot_be_used_is_refused_with_the_reason(server, body, headers, status, said):
    answer = server.post("/v1/custom", body, headers)
    assert answer.status == status
    assert said in answer.json()["message"]


def test_damaged_records_never_give_a_500_or_spoil_the_store(server):
    rng = random.Random(7)
    odd = [None, "", "\0", "\ud800", -1, 2**70, 1.5, float("nan"), True, [], {}, [[]], {"a": {"\udc00": 1}}]
    odd.append(json.loads("[" * 700 + "]" * 700))
    names = (
        "prompt text score metadata history args result cost sources bad_arguments running feedback_id mine"
    )
    names += " model_used provider completion_tokens status_message status_code session_id failure"
    for number in range(300):
        shapes = [run_record(), step_record(), call_record(status_code=2), {"runId": "run", "score": "up"}]
        record = rng.choice(shapes)
        record |= {name: rng.choice(odd) for name in rng.sample([*record, *names.split()], rng.randint(1, 2))}
        assert server.post("/", record).status in (200, 400), (number, record)
        assert server.get("/api/runs/run").status in (200, 404), (number, record)
    assert [server.get(f"/api/{name}").status for name in ("runs", "stats", "tools")] == [200] * 3


def test_gzip_is_taken_up_to_the_limit_of_what_it_holds(server):
    def padded(size):
        return gzip.compress(json.dumps(run_record("zipped")).encode().ljust(size), 1)

    assert server.post("/v1/custom", padded(MAX_BODY + 1), GZIP).status == 413
    assert server.store.run("zipped") is None
    assert server.post("/v1/custom", padded(MAX_BODY), GZIP).status == 200


def test_deflate_and_half_a_character_in_feedback_are_taken(server):
    body = json.dumps({"runId": "halved", "text": "nice \ud83d"}).encode()
    assert server.post("/v1/feedback", zlib.compress(body), {"Content-Encoding": "deflate"}).status == 200
    assert server.store.run("halved").feedback[0]["text"].startswith("nice ")


def test_millions_of_tiny_values_get_413_and_commas_in_a_text_do_not(server):
    empties = b'{"type": "batch", "items": [' + b"{}," * 21_000_000 + b"{}]}"
    answer = server.post("/v1/custom", gzip.compress(empties, 1), GZIP)
    assert (answer.status, "4,000,000 values" in answer.json()["message"]) == (413, True)
    assert (
        server.post("/v1/custom", call_record("commas", mine=["\\", '"', ",,,[{" * 1_000_000])).status == 200
    )


def with_length(number, data):
    size, length = len(data), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


@pytest.mark.parametrize(
    ("make", "protobuf"),
    [
        (lambda: b'{"resourceSpans": [' + b"[]," * 5_000_000 + b"0]}", False),
        (lambda: with_length(1, b"") * 5_000_000, True),
        (lambda: with_length(1, with_length(2, with_length(2, b"") * 5_000_000)), True),
    ],
)
def test_such_a_body_is_refused_before_its_values_are_built(make, protobuf):
    body = make()
    tracemalloc.start()
    try:
        with pytest.raises(BodyTooLarge):
            translated(body, protobuf)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()


def test_an_oversized_body_is_refused_whether_or_not_its_length_is_announced(server):
    assert server.request("POST", "/v1/custom", None, {"Content-Length": str(MAX_BODY + 1)}).status == 413
    assert server.request("POST", "/v1/custom", iter([b" " * (1 << 20)] * 65)).status == 413


def test_an_otlp_error_is_a_status_in_the_requests_own_encoding(server):
    answer = server.post("/v1/traces", b"\xff\xff", {"Content-Type": "application/x-protobuf"})
    assert (answer.status, answer.headers["Content-Type"], answer.body[:1]) == (
        400,
        "application/x-protobuf",
        b"\x12",
    )
    assert "/v1/traces" in server.post("/v1/metrics", {}).json()["message"]


def test_a_sender_that_hangs_up_gives_back_its_share_of_memory(server):
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_BODY}\r\n\r\n".encode()
    for _ in range(3):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(head + b" " * (MAX_BODY - 1))
    deadline = time.monotonic() + 30
    while (status := server.post("/", b"{}".ljust(MAX_BODY)).status) == 429 and time.monotonic() < deadline:
        time.sleep(0.1)
    assert status == 200


def test_while_the_database_is_slow_nothing_is_acknowledged_and_the_excess_gets_429():
    size = 30 << 20
    fitting = MAX_HELD_BYTES // size
    bodies = [json.dumps(run_record(f"run{i}")).encode().ljust(size) for i in range(fitting + 1)]
    with Observatory() as server, ThreadPoolExecutor(len(bodies)) as pool:
        with server.store._database.writing():  # holds the lock, as a long prune would
            answers = [pool.submit(server.post, "/v1/custom", body) for body in bodies]
            first = next(as_completed(answers)).result()
            assert (first.status, first.headers["Retry-After"]) == (429, "1")
            assert server.get("/api/stats").json()["runs"] == 0
        statuses = [answer.result().status for answer in answers]
        assert set(statuses) == {200, 429}
        assert server.get("/api/stats").json()["runs"] == statuses.count(200)
