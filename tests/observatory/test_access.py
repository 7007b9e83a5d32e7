import pytest
from aiohttp.test_utils import TestClient, TestServer

from byref.observatory.app import make_app
from byref.observatory.server import access_for
from byref.record.store.store import Store
from support.observatory import Observatory, run_record

READS = ["/", "/tools", "/run?id=run", "/api/runs", "/api/runs/run", "/api/stats", "/api/tools", "/nothing"]
READS += ["/overview", "/api/trends"]


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Observatory(tmp_path_factory.mktemp("access")) as running:
        assert running.post("/v1/custom", run_record(prompt="private words")).status == 200
        yield running


def test_by_default_it_is_on_loopback_and_writing_needs_no_key(server):
    assert f"http://127.0.0.1:{server.port}/?token=" in server.welcome
    assert server.key is None
    assert server.post("/v1/custom", run_record("other"), bearer("the SDK insists on a key")).status == 200


@pytest.mark.parametrize("path", READS)
def test_reading_needs_the_token(server, path):
    for headers in ({}, bearer(""), bearer(server.token[:-1]), bearer("é"), {"Cookie": "byref=1"}):
        answer = server.request("GET", path, headers=headers)
        assert (answer.status, b"private words" in answer.body) == (401, False)
    assert server.get(path).status == (404 if path == "/nothing" else 200)


@pytest.mark.parametrize("path", ["/static/../api/runs", "/static/%2e%2e/api/runs", "/v1/../api/runs"])
def test_open_paths_lead_to_no_records(server, path):
    assert server.request("GET", path).status in (401, 403, 404)


def test_a_link_hands_its_token_to_the_page_and_sets_no_cookie(server):
    answer = server.request("GET", f"/tools?since=7d&token={server.token}")
    assert (answer.status, answer.headers["Location"]) == (303, f"/tools?since=7d#token={server.token}")
    assert "Set-Cookie" not in answer.headers
    assert server.request("GET", "//example.com/?token=x").headers["Location"] == "/example.com/#token=x"
    behind_a_password = {"Authorization": "Basic YTpi", "Byref-Token": server.token}
    assert b"private words" in server.request("GET", "/", headers=behind_a_password).body
    assert b"private words" not in server.request("GET", "/", headers={"Accept": "text/html"}).body


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "localhost.example.com"},
        {"Host": "example.com@localhost"},
        {"Host": "192.0.2.1"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "example.com", "Origin": "http://example.com"},
    ],
    ids=str,
)
def test_foreign_hosts_and_origins_can_neither_read_nor_write(server, headers):
    assert server.request("GET", "/api/runs", headers=headers | bearer(server.token)).status == 403
    assert server.post("/v1/custom", run_record("foreign"), headers).status == 403
    assert server.store.run("foreign") is None


@pytest.mark.parametrize("host", ["localhost:4318", "LOCALHOST", "[::1]:9", "127.0.0.1:8000"])
def test_every_name_of_loopback_is_its_own_on_any_port_as_through_a_tunnel(server, host):
    headers = {"Host": host, "Origin": f"http://{host}"} | bearer(server.token)
    assert server.request("GET", "/api/runs", headers=headers).status == 200


def test_answers_are_not_cached_sniffed_or_framed(server):
    headers = server.get("/api/runs").headers
    assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")
    assert "default-src 'none'" in headers["Content-Security-Policy"]


def test_behind_a_proxy_writing_needs_the_key_which_cannot_read():
    with Observatory(None, "--allow-host", "https://Traces.example.com/") as server:
        statuses = [
            server.post("/", run_record(), h).status for h in ({}, bearer(server.token), bearer(server.key))
        ]
        assert statuses == [401, 401, 200]
        assert server.request("GET", "/api/runs", headers=bearer(server.key)).status == 401
        for host in "traces.example.com", "127.0.0.1":
            public = {"Host": host, "Origin": "https://traces.example.com"} | bearer(server.token)
            assert server.request("GET", "/api/runs", headers=public).status == 200


async def test_on_any_other_address_writing_needs_the_key_and_addresses_are_names():
    with Store() as store:
        assert access_for(store, "::1").key is None
        access = access_for(store, "0.0.0.0")  # the rules of that address, served on loopback
        async with TestClient(TestServer(make_app(store, access))) as client:
            for headers, status in [
                ({}, 401),
                (bearer(access.key), 200),
                (bearer(access.key) | {"Host": "192.0.2.1:4318"}, 200),
                (bearer(access.key) | {"Host": "example.com"}, 403),
            ]:
                assert (await client.post("/v1/custom", json=run_record(), headers=headers)).status == status


def test_the_link_outlives_a_restart_until_it_is_renewed(location):
    with Observatory(location) as first, Observatory(location) as second:
        assert first.token == second.token
    with Observatory(location, "--new-secrets") as renewed:
        assert renewed.request("GET", "/api/runs", headers=bearer(first.token)).status == 401


def test_secrets_from_the_environment_hold_on_loopback_too_and_are_not_printed():
    token, key = "t" * 16, "k" * 16
    with Observatory(env={"BYREF_READ_TOKEN": token, "BYREF_INGEST_KEY": key}) as server:
        assert token not in server.welcome and key not in server.welcome
        assert [server.post("/", run_record(), headers).status for headers in ({}, bearer(key))] == [401, 200]
        assert server.get("/api/runs").status == 200


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"BYREF_READ_TOKEN": "short"}, "16 to 200"),
        ({"BYREF_READ_TOKEN": "s" * 16, "BYREF_INGEST_KEY": "s" * 16}, "must differ"),
    ],
)
def test_weak_secrets_are_refused(env, said):
    with pytest.raises(RuntimeError, match=said):
        Observatory(env=env).start()
