"""Each program is a process of its own, since what matters here is how processes end."""

import os
import signal
import socket
import threading
from collections import Counter

import pytest

from byref.record import wire
from support.endpoint import Endpoint, eventually, run_program, start_program, stored, stored_runs
from support.observatory import Observatory

WRITER = """
    import sys, byref
    for number in range(int(sys.argv[2])):
        byref.tool_call(sys.argv[1], str(number), "tool").result("x" * 200).end()
        print(number, flush=True)
"""
FLUSH = """
    import byref
    assert byref.flush(60)
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or resource limits")


def ids(records):
    return sorted((record["run_id"], int(record["tool_call_id"])) for record in records)


def expected(count, *run_ids):
    return sorted((run_id, number) for run_id in run_ids for number in range(count))


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_plain_endpoint_gets_what_its_own_clients_send(endpoint):
    source = """
        import byref
        from byref.testing import ScriptedModel, call
        with byref.run("a") as r:
            byref.Chat(ScriptedModel([call("f"), "hi"]), [byref.tool(name="f")(lambda: 1)])("hello")
        r.feedback("thumbs_up")
        byref.run("b").prompt("p").end()
        assert byref.flush()
    """
    _, errors = run_program(source, TCC_BASE_URL=endpoint.url + "/prefix/", TCC_API_KEY="key\n")
    assert not errors
    assert {headers["Authorization"] for _, headers, _, _ in endpoint.requests} == {"Bearer key"}
    (feedback,) = [body for path, _, body, _ in endpoint.requests if path == "/prefix/v1/feedback"]
    assert (feedback["runId"], feedback["score"], "type" in feedback) == ("a", "thumbs_up", False)
    records = [wire.check(record) for record in endpoint.records if record is not feedback]
    assert Counter(record["type"] for record in records) == {"run": 2, "step": 2, "tool_call": 1}
    assert not any(record.get("running") for record in records)
    for _, _, body, _ in endpoint.requests:
        items = body.get("items", [])
        assert len({item["run_id"] for item in items}) <= 1
        assert all(item["type"] != "run" for item in items[1:])
    assert not stored_runs()


def test_the_argument_outranks_the_environment_for_all_of_a_run(endpoint):
    source = """
        import sys, byref
        r = byref.run(tcc_url=sys.argv[1], api_key="mine")
        r.step().tool_call("t").end()
        r.feedback(text="good")
    """
    run_program(source, endpoint.url + "/exact", TCC_URL=endpoint.url + "/other", TCC_API_KEY="theirs")
    assert {(path, head["Authorization"]) for path, head, _, _ in endpoint.requests} == {
        ("/exact", "Bearer mine")
    }
    assert len(endpoint.records) == 2


@posix_only
@pytest.mark.parametrize("ships", [False, True])
def test_kill_9_of_the_program_loses_and_doubles_nothing(ships, closed_port):
    environment = {"TCC_URL": f"http://127.0.0.1:{closed_port}"} if ships else {}
    with start_program(WRITER, "r", 10**7, **environment) as program:
        for _ in range(500):
            program.stdout.readline()
        program.send_signal(signal.SIGKILL)
        ended = 500 + len(program.stdout.readlines())
    if ships:
        with Endpoint(port=closed_port) as endpoint:
            run_program(FLUSH, **environment)
    found = ids(endpoint.records if ships else stored("r").tool_calls)
    assert found in (expected(ended, "r"), expected(ended + 1, "r"))  # it may have died before printing


@posix_only
def test_a_live_run_goes_on_saying_so_and_a_killed_one_shows_as_crashed(monkeypatch):
    source = """
        import time, byref, byref.record.wire
        byref.record.wire.HEARTBEAT = 0.02
        with byref.run("r").prompt("long job") as r, r.tool_call("slow"):
            time.sleep(100)
    """
    with start_program(source) as program:
        first = eventually(lambda: (found := stored("r")) and found.tool_calls and found.record)
        eventually(lambda: stored("r").record["end_time"] > first["end_time"])
        assert stored("r").summary.status == "running"
        program.kill()
    found = stored("r")
    assert (found.record["prompt"], found.tool_calls[0]["running"]) == ({"user_prompt": "long job"}, True)
    monkeypatch.setattr(wire, "LEASE", -1)
    assert stored("r").summary.status == "crashed"


@pytest.mark.parametrize("ships", [False, True])
def test_eight_writers_lose_and_double_nothing(ships, endpoint):
    environment = {"TCC_URL": endpoint.url} if ships else {}
    programs = [start_program(WRITER + FLUSH, name, 300, **environment) for name in "abcdefgh"]
    assert [(program.communicate()[1], program.returncode) for program in programs] == [("", 0)] * 8
    records = endpoint.records if ships else [call for found in stored_runs() for call in found.tool_calls]
    assert ids(records) == expected(300, *"abcdefgh")


def test_a_server_that_is_down_and_returns(closed_port):
    source = WRITER + "    import time; time.sleep(100)"
    with start_program(source, "r", 200, TCC_URL=f"http://127.0.0.1:{closed_port}/?key=abc") as program:
        warning = program.stderr.readline()
        statuses = [503, (429, {"Retry-After": "0"})]
        with Endpoint(lambda body: statuses.pop() if statuses else 200, closed_port) as endpoint:
            eventually(lambda: len(endpoint.records) >= 200)
        program.kill()
        assert not program.stderr.read()
    assert "cannot send records" in warning
    assert "abc" not in warning
    assert ids(endpoint.records) == expected(200, "r")
    assert len(endpoint.requests) < 20


def test_a_server_that_never_answers_holds_up_neither_flush_nor_exit():
    release = threading.Event()
    with Endpoint(lambda body: release.wait() and 500) as silent:
        run_program(WRITER + "    assert byref.flush(0.1) is False", "r", 3, TCC_URL=silent.url)
        silent.answer = lambda body: 200
        run_program(FLUSH, TCC_URL=silent.url)
        assert ids(silent.records) == expected(3, "r")
        release.set()


def test_records_leave_only_under_their_own_key_and_never_by_a_redirect(endpoint):
    with Endpoint(lambda body: (307, {"Location": endpoint.url})) as first:
        _, errors = run_program(WRITER, "r", 2, TCC_URL=first.url, TCC_API_KEY="one")
        assert "HTTP 307" in errors
        first.answer = lambda body: 200
        run_program(FLUSH, TCC_URL=first.url, TCC_API_KEY="two")
        assert not first.records
        run_program(FLUSH, TCC_URL=first.url, TCC_API_KEY="one")
    assert (ids(first.records), endpoint.requests) == (expected(2, "r"), [])


def test_our_server_gets_what_was_left_under_an_old_key(tmp_path):
    with Observatory(tmp_path, env={"BYREF_INGEST_KEY": "the-new-key-0123456789"}) as server:
        _, errors = run_program(WRITER, "r", 3, TCC_URL=server.url, TCC_API_KEY="the-old-key")
        assert "HTTP 401" in errors
        assert run_program(FLUSH, TCC_URL=server.url, TCC_API_KEY="the-new-key-0123456789") == ("", "")
        assert ids(server.store.run("r").tool_calls) == expected(3, "r")


def test_records_that_another_key_left_for_a_plain_endpoint_are_pointed_out():
    with Endpoint(lambda body: 401) as endpoint:
        run_program(WRITER, "r", 2, TCC_URL=endpoint.url, TCC_API_KEY="one")
        endpoint.answer = lambda body: 200
        assert not run_program(FLUSH, TCC_URL=endpoint.url, TCC_API_KEY="two")[1]
        later = "    import byref.record.outbox; byref.record.outbox.STRANDED = 0" + FLUSH
        assert (
            "only a program with another key"
            in run_program(later, TCC_URL=endpoint.url, TCC_API_KEY="two")[1]
        )
    assert not endpoint.records


def test_past_the_limit_of_the_outbox_the_oldest_records_go(closed_port):
    limits = """
    from byref.record import outbox
    outbox.MAX_UNSENT_BYTES, outbox.BATCH_COUNT = 200_000, 50
    """
    url = f"http://127.0.0.1:{closed_port}"
    _, errors = run_program(limits + WRITER, "r", 2000, TCC_URL=url)
    assert errors.count("the oldest are dropped") == 1
    with Endpoint(port=closed_port) as endpoint:
        run_program(FLUSH, TCC_URL=url)
    kept = ids(endpoint.records)
    assert 200 < len(kept) < 600
    assert kept == expected(2000, "r")[-len(kept) :]


def test_a_refused_record_costs_no_other():
    def answer(body):
        return 400 if any(item["tool_call_id"] == "3" for item in body.get("items", [body])) else 200

    with Endpoint(answer) as endpoint:
        _, errors = run_program(WRITER + FLUSH, "r", 9, TCC_URL=endpoint.url)
    assert [number for _, number in ids(endpoint.records)] == [0, 1, 2, 4, 5, 6, 7, 8]
    assert errors.count("refused a record") == 1


def test_what_is_too_large_for_an_endpoint_is_split_or_shortened():
    source = WRITER + "    byref.tool_call('r', '200', 'tool').result('y' * 50_000).end()" + FLUSH
    with Endpoint(lambda body: 413 if len(str(body)) > 20_000 else 200) as endpoint:
        run_program(source, "r", 200, TCC_URL=endpoint.url)
    assert ids(endpoint.records) == expected(201, "r")
    assert endpoint.records[-1]["result"].endswith("[40,000 more characters were not recorded]")


@posix_only
@pytest.mark.parametrize("has_disk", [True, False])
def test_forked_workers_ship_their_own_records_once(has_disk, endpoint):
    source = """
        import multiprocessing, byref
        def write(name):
            for number in range(50):
                byref.tool_call(name, str(number), "tool").end()
        write("parent")
        workers = [multiprocessing.get_context("fork").Process(target=write, args=(name,)) for name in "ab"]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        import os, sys
        byref.flush() if sys.argv[1] == "False" else None
        os._exit(0)  # what is on disk, the workers have had to ship
    """
    home = {} if has_disk else {"BYREF_HOME": os.devnull + "/home"}
    run_program(source, has_disk, TCC_URL=endpoint.url, **home)
    assert ids(endpoint.records) == expected(50, "parent", "a", "b")


def test_without_a_disk_shipping_works_from_memory(endpoint, tmp_path):
    (tmp_path / "file").touch()
    _, errors = run_program(
        WRITER + FLUSH, "r", 100, TCC_URL=endpoint.url, BYREF_HOME=str(tmp_path / "file/x")
    )
    assert ids(endpoint.records) == expected(100, "r")
    assert len(errors.splitlines()) == 1


@posix_only
def test_a_home_that_cannot_be_found_gives_one_warning(endpoint):
    _, errors = run_program(WRITER + FLUSH, "r", 3, TCC_URL=endpoint.url, BYREF_HOME="~no-such-user/x")
    (warning,) = errors.splitlines()
    assert "Set BYREF_HOME to a full path" in warning
    assert ids(endpoint.records) == expected(3, "r")


def test_a_folder_that_cannot_be_written_gives_one_warning(tmp_path):
    (tmp_path / "file").touch()
    source = WRITER + "    assert byref.flush(0.2) is False"
    out, errors = run_program(source, "r", 100, BYREF_HOME=str(tmp_path / "file"), PYTHONWARNINGS="error")
    (warning,) = errors.splitlines()
    assert f"cannot write records to {tmp_path / 'file'}" in warning
    assert out.split()[-1] == "99"


@posix_only
def test_a_full_disk_gives_one_warning_and_loses_nothing_once_there_is_room():
    fill = """
    import resource
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    """
    _, errors = run_program(fill + WRITER + "    resource.setrlimit(resource.RLIMIT_FSIZE, limits)", "r", 500)
    assert len(errors.splitlines()) == 1
    assert ids(stored("r").tool_calls) == expected(500, "r")


@pytest.mark.parametrize(
    "url", ["localhost:4318", "file:///tmp/x", "http://[", "http://ann:hunter2@127.0.0.1"]
)
def test_a_bad_url_gives_a_warning_and_records_stay_local(url):
    _, errors = run_program(WRITER, "r", 2, TCC_URL=url)
    assert "has to look like http://" in errors
    assert "hunter2" not in errors
    assert ids(stored("r").tool_calls) == expected(2, "r")


@posix_only
def test_a_full_disk_neither_stops_shipping_nor_repeats_it(endpoint, without_coverage):
    source = """
        import resource, byref
        for number in range(100):
            byref.tool_call("r", str(number), "tool").end()
            if number == 50:
                resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        byref.flush(1)
    """
    _, errors = run_program(source, TCC_URL=endpoint.url)
    assert ids(endpoint.records) == expected(100, "r")
    assert len(errors.splitlines()) == 1


def test_records_that_a_lock_keeps_out_until_the_end_are_reported():
    source = """
        import os, sqlite3, byref
        byref.tool_call("r", "0", "tool").end()
        locker = sqlite3.connect(os.environ["BYREF_HOME"] + "/inbox.db", isolation_level=None)
        locker.execute("BEGIN IMMEDIATE")
        byref.tool_call("r", "1", "tool").end()
    """
    assert "1 records are lost" in run_program(source)[1]


def test_a_host_name_is_looked_up_even_while_the_program_exits(endpoint):
    source = "import byref.record.destinations as d; d.EXIT_WAIT = 60; import byref; byref.run('r').error()"
    url = endpoint.url.replace("127.0.0.1", "localhost")
    assert run_program(source, TCC_URL=url, PYTHONWARNINGS="error") == ("", "")
    assert [record["run_id"] for record in endpoint.records] == ["r"]


def test_the_proxy_of_the_environment_is_used_except_for_loopback(endpoint):
    far = endpoint.url.replace("127.0.0.1", "127.1")  # the same server, in a spelling that is not exempt
    with Endpoint() as proxy:
        run_program(WRITER + FLUSH, "far", 1, TCC_URL=f"{far}/in", ALL_PROXY=proxy.url)
        run_program(WRITER + FLUSH, "near", 1, TCC_URL=endpoint.url, ALL_PROXY=proxy.url)
    assert [path for path, *_ in proxy.requests] == [f"{far}/in"]
    assert (ids(proxy.records), ids(endpoint.records)) == (expected(1, "far"), expected(1, "near"))


def test_a_program_that_does_not_ship_loads_no_http_client():
    source = WRITER + FLUSH + "    print('aiohttp' in sys.modules)"
    assert run_program(source, "r", 1)[0].split() == ["0", "False"]
