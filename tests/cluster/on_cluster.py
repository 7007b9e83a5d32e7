"""Started by test_ray.py, inside a network namespace."""

import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from byref import CallContext, Chat, RayExecutor, Stop, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import each, play, ref, shown

FAR = {"resources": {"far": 1}}
NEAR = {"resources": {"near": 1}}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        pytest.skip("run this through test_ray.py")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "object_store_memory": 1_500_000_000}
    running = Cluster(
        initialize_head=True, head_node_args={**node, "resources": {"near": 9}, "include_dashboard": False}
    )
    running.far = running.add_node(**node, resources={"far": 9})
    ray.init(running.address)
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield running
    ray.shutdown()
    running.shutdown()


def ones(count: int) -> np.ndarray:
    return np.ones(count)


@tool(read_only=True)
def double(array: np.ndarray) -> np.ndarray:
    return array * 2


async def total(arrays: list[np.ndarray]) -> float:
    return float(sum(array.sum() for array in arrays))


def test_500_mb_pass_through_three_tools_and_not_through_the_driver():
    executor = RayExecutor({"ones": NEAR, "double": FAR, "total": NEAR})

    def run(count):
        calls = [
            call("ones", count=count),
            call("double", array=ref("r1")),
            call("total", arrays=[ref("r2")]),
        ]
        return play([ones, double, total], calls, executor=executor)

    run(100_000)
    driver, samples, done = psutil.Process(), [], threading.Event()

    def watch():
        while not done.wait(0.01):
            samples.append(driver.memory_info().rss)

    before = driver.memory_info().rss
    threading.Thread(target=watch).start()
    try:
        chat = run(62_500_000)
        state = chat.state()
    finally:
        done.set()
    print(f"The driver grew by {(max(samples) - before) / 1e6:.1f} MB")
    assert chat.results["r3"] == 125_000_000
    assert "62500000" in shown(chat)[0].replace(",", "")
    assert "r1" in state["missing"]
    assert max(samples) - before < 50_000_000


def test_any_other_use_fetches():
    def rows(count: int) -> list[dict]:
        return [{"n": n} for n in range(count)]

    def last(row: dict, of: list[dict]) -> int:
        return row["n"] + len(of)

    def here(context: CallContext[str], array: np.ndarray) -> list:
        return [context.deps, os.getpid(), len(array)]

    calls = [
        call("rows", count=50_000),
        call("last", row=ref("r1[-1]"), of=ref("r1")),
        call("double", array=ref("r1")),
    ]
    calls += [
        call("ones", count=50_000),
        call("here", array=ref("r4")),
        call("read_result", reference="r1", offset=777),
    ]
    chat = play([rows, last, double, ones, here], calls, executor=RayExecutor(), deps="ann")
    assert chat.results["r2"] == 99_999
    assert "instance of ndarray" in shown(chat)[2]
    assert chat.results["r5"] == ["ann", os.getpid(), 50_000]
    assert "777" in shown(chat)[5]
    assert chat.results["r1"] == Chat(ScriptedModel([]), state=chat.state()).results["r1"] == rows(50_000)


def test_errors_timeouts_and_stop():
    def broken():
        raise ValueError("no good")

    slow = tool(lambda: time.sleep(60), name="slow", timeout=1)
    chat = play(
        [broken, slow, ones], [call("broken"), call("slow"), call("ones", count=1)], executor=RayExecutor()
    )
    assert shown(chat)[0] == "Error executing broken: no good"
    assert "outcome is unknown" in shown(chat)[1]
    assert "Not run" in shown(chat)[2]
    finish = tool(lambda: Stop(7), name="finish")
    assert Chat(ScriptedModel([call("finish")]), [finish], executor=RayExecutor())("go").output == 7
    with pytest.raises(UsageError, match="max_retries"):
        RayExecutor({"ones": {"max_retries": 3}})


def test_a_tool_whose_worker_dies_is_not_run_again(tmp_path):
    def crash(path: Path):
        with path.open("a") as file:
            file.write("x")
        os._exit(1)

    chat = play(
        [crash, ones], [call("crash", path=tmp_path / "ran"), call("ones", count=1)], executor=RayExecutor()
    )
    assert "worker was lost" in shown(chat)[0]
    assert ((tmp_path / "ran").read_text(), list(chat.results)) == ("x", ["r2"])


def test_code_items_and_deferred_tools():
    @tool(read_only=True)
    def rows(count: int) -> list[dict]:
        return [{"n": n} for n in range(count)]

    def pick(array: np.ndarray, n: int) -> list:
        return [os.getpid(), float(array[n]) + n]

    calls = [
        call("rows", count=50_000),
        call("call_tool", tool="ones", arguments={"count": 50_000}),
        call("compute", code="r1[-2:] + rows(50_000)[:1]"),
        each("pick", ref("r3"), shared={"array": ref("r2")}),
        call("ones", count=50_000),
        each("double", [{"array": ref("r5")}]),
        call("total", arrays=ref("r6.done[*].result")),
        each("pick", ref("r1[:2]"), shared={"array": ref("r5")}),
    ]
    chat = play([rows, pick, double, total, tool(ones, defer=True)], calls, executor=RayExecutor())
    picked = [entry["result"] for name in ("r4", "r8") for entry in chat.results[name]["done"]]
    assert [value for _, value in picked] == [49_999, 50_000, 1, 1, 2], shown(chat)
    assert os.getpid() not in [pid for pid, _ in picked]
    assert chat.results["r7"] == 100_000


def test_an_item_whose_worker_dies_has_an_unknown_outcome():
    crash = tool(lambda: os._exit(1), name="crash")
    result = play([crash], each("crash", [{}, {}]), executor=RayExecutor()).results["r1"]
    assert [name for name, entries in result.items() if entries] == ["not_run", "unknown"]


def test_killing_a_node_fails_only_its_calls(cluster, tmp_path):
    @tool(concurrent=True)
    def wait(name: str, until: str) -> str:
        (tmp_path / name).touch()
        while not (tmp_path / until).exists():
            time.sleep(0.05)
        return "finished"

    def kill():
        while not ((tmp_path / "far").exists() and (tmp_path / "near").exists()):
            time.sleep(0.05)
        cluster.remove_node(cluster.far, allow_graceful=False)
        (tmp_path / "killed").touch()

    threading.Thread(target=kill, daemon=True).start()
    tools = [ones, total, wait.with_options(name="far"), wait.with_options(name="near")]
    first = [
        call("ones", count=100_000),
        call("far", name="far", until="never"),
        call("near", name="near", until="killed"),
    ]
    second = [
        call("total", arrays=[ref("r1")]),
        call("read_result", reference="r1"),
        call("total", arrays=[]),
    ]
    chat = play(tools, first, second, executor=RayExecutor({"ones": FAR, "far": FAR, "near": NEAR}))
    _, far, near, lost, unread, fine = shown(chat)
    assert "worker was lost" in far
    assert "Call its tool again" in lost
    assert "Call its tool again" in unread
    assert (near, fine) == ("finished", "0.0")
