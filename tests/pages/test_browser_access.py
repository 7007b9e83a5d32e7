"""Signing in with Chromium, directly and through a proxy with TLS."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pages import shop
from pages.browsing import QUIET
from playwright.sync_api import expect

from support.endpoint import run_program
from support.needs import program
from support.observatory import Observatory, call_record
from support.proxy import NAME, nginx

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture
def neighbour():
    """Another server on this host, which keeps the headers that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.headers.append(str(self.headers))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.headers = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_signing_in_outlasts_the_browser_and_tells_other_ports_nothing(browser, neighbour, tmp_path):
    def start_browser():
        launch = browser.browser_type.launch_persistent_context
        return launch(tmp_path / "profile", executable_path=program("chromium"), args=QUIET)

    with Observatory() as server:
        server.store.add([call_record("picture", images=[f"data:image/png;base64,{PIXEL}"])])
        with start_browser() as context:
            page = context.new_page()
            page.goto(f"{server.url}/run?id=picture")
            page.get_by_label("Token").fill("not-the-token")
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
            page.get_by_label("Token").fill(f" {server.link} ")
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text("Run picture")
        with start_browser() as context:
            page = context.new_page()
            page.goto(f"{server.url}/run?id=picture&token=stale")
            expect(page.locator(".image img")).to_have_js_property("naturalWidth", 1)
            with page.expect_download() as download:
                page.goto(f"{server.url}/run/image?id=picture&at=tool_call&at=call&at=images&at=0")
            assert download.value.path().read_bytes() == base64.b64decode(PIXEL)

            page.goto(f"http://127.0.0.1:{neighbour.server_port}/")
            assert page.evaluate("document.cookie + JSON.stringify(localStorage)") == "{}"
            assert neighbour.headers and not any("Cookie" in each for each in neighbour.headers)
            assert context.cookies() == []

            page.goto(server.url)
            page.get_by_label("Sign out").click()
            expect(page.get_by_label("Token")).to_be_focused()


@pytest.mark.slow
@pytest.mark.parametrize("host", ["$http_host", "$proxy_host"])  # the second is nginx's default
def test_behind_a_proxy_with_tls(browser, tmp_path, host):
    with Observatory(tmp_path / "served", "--allow-host", NAME) as server, nginx(server.url, host) as proxy:
        chromium = browser.browser_type.launch(
            executable_path=program("chromium"), args=[*QUIET, f"--host-resolver-rules=MAP {NAME} 127.0.0.1"]
        )
        with chromium, chromium.new_context(ignore_https_errors=True) as context:
            page, public = context.new_page(), f"https://{NAME}:{proxy.port}"
            page.goto(f"{public}/?token={server.token}")
            assert page.url == f"{public}/"
            expect(page.locator("main")).to_contain_text(f"TCC_BASE_URL={public} TCC_API_KEY=KEY")

            source = f"""
                import runpy, byref
                runpy.run_path({shop.__file__!r})["report_chat"]()
                with byref.run("large").prompt("Two megabytes") as large:
                    large.response("word " * 400_000)
                assert byref.flush(60)
            """
            sender = {"TCC_BASE_URL": f"https://127.0.0.1:{proxy.port}", "TCC_API_KEY": server.key}
            run_program(source, **sender, SSL_CERT_FILE=str(proxy.certificate))
            expect(page.locator("#count")).to_have_text("2 runs")

            page.get_by_role("link", name=shop.PROMPT).click()
            page.get_by_role("button", name="Thumbs up").click()
            expect(page.get_by_role("button", name="Thumbs up")).to_have_attribute("aria-pressed", "true")
            with page.expect_download() as download:
                page.get_by_role("link", name="Download as .chat").click()
            assert shop.ANSWER in download.value.path().read_text("utf-8")
            page.get_by_role("link", name="Overview").click()
            expect(page.locator("#slowest li")).to_have_count(2)
        assert "POST /v1/custom 200" in proxy.log.read_text()
        assert server.token not in proxy.log.read_text()
