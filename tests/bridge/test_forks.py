import os

import pytest

from support.processes import run_script
from support.server import ModelServer

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import os, signal, sys, threading, time
import byref

def ask():
    assert byref.Chat(byref.Model("m", base_url=sys.argv[1]))("Hi").text == "Hello"

def start_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        work()
        sys.exit()
    return child

def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@pytest.fixture
def server():
    with ModelServer(lambda body: "Hello") as running:
        yield running


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_children_and_grandchildren_exit_normally_after_a_chat(server, host):
    script = """
def with_grandchild():
    ask()
    assert exit_code(start_child(lambda: None)) == 0

ask()
print(*[exit_code(start_child(work)) for work in (lambda: None, ask, with_grandchild)])
ask()
"""
    assert run_script(PRELUDE + script, server.url.replace("127.0.0.1", host)) == ["0", "0", "0"]


@pytest.mark.parametrize(
    "look_up",
    [
        'byref.tool(connect).invoke({"port": int(sys.argv[2])})',
        'import uvloop; uvloop.run(byref.Model("m", base_url=sys.argv[1]).ainvoke("Hi"))',
    ],
)
def test_a_child_exits_normally_after_a_look_up_in_a_tool_or_on_the_programs_own_uvloop(server, look_up):
    script = f"""
import asyncio

async def connect(port: int):
    _, writer = await asyncio.open_connection("localhost", port)
    writer.close()

{look_up}
print(exit_code(start_child(lambda: None)))
"""
    port = server.url.rpartition(":")[2].removesuffix("/v1")
    assert run_script(PRELUDE + script, server.url.replace("127.0.0.1", "localhost"), port) == ["0"]


@pytest.mark.parametrize(
    ("first_use", "module"),
    [
        ("ask", "asyncio.events"),
        ("ask", "uvloop.loop"),
        ("ask", "aiohttp.client"),
        ("define_tool", "pydantic_core"),
        ("record", "sqlite3.dbapi2"),
        ("import_directly", "msgspec"),
    ],
)
def test_a_child_works_though_another_thread_was_importing(server, first_use, module, without_coverage):
    script = f"""
def define_tool():
    def double(n: int):
        return 2 * n
    assert byref.tool(double).invoke(dict(n="2")) == 4

def record():
    byref.run().prompt("Hi").end()

def import_directly():
    import byref.testing

class SlowFinder:
    def find_spec(self, name, path, target):
        if name == "{module}" and not importing.is_set():
            importing.set()
            time.sleep(0.1)
            import logging
            logging.getLogger("needs the lock that logging holds during a fork")

importing = threading.Event()
sys.meta_path.insert(0, SlowFinder())
threading.Thread(target={first_use}).start()
assert importing.wait(60)
print(exit_code(start_child({first_use})))
"""
    assert run_script(PRELUDE + script, server.url) == ["0"]


def test_a_fork_gives_up_on_an_import_that_never_ends(tmp_path):
    (tmp_path / "endless.py").write_text("import __main__, time\n__main__.importing.set()\ntime.sleep(600)\n")
    script = """
byref.forks.LONGEST_WAIT_SECONDS = 0.1
sys.path.insert(0, sys.argv[1])
importing = threading.Event()
load = byref.tool(lambda: __import__("endless"), name="load")
threading.Thread(target=load.invoke, args=({},), daemon=True).start()
assert importing.wait(60)
print(exit_code(start_child(lambda: None)))
"""
    assert run_script(PRELUDE + script, tmp_path) == ["0"]
