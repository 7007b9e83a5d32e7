"""Runs an MCP server, and ends it and all that it started once its owner is gone, even by `kill -9`.

Usage, as the leader of a process group: python guard.py OWNER_PID COMMAND...
The server talks to the owner directly, over the pipes that it inherits. POSIX only.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

OWNER_CHECK_SECONDS = 0.2
GRACE_SECONDS = 1.0


def _await_exit(server: subprocess.Popen[bytes], ended: threading.Event) -> None:
    status = server.wait()
    how = f"by signal {-status}" if status < 0 else f"with status {status}"
    with contextlib.suppress(OSError):  # the owner is gone
        os.write(2, f"\n[The server ended {how}.]\n".encode())
    ended.set()


def main(owner: int, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a handler, since the server would inherit SIG_IGN
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    os.close(0)  # while we hold the pipes, neither the owner nor the server sees the other close them
    os.close(1)
    ended = threading.Event()
    threading.Thread(target=_await_exit, args=(server, ended), daemon=True).start()
    while os.getppid() == owner and not ended.wait(OWNER_CHECK_SECONDS):
        pass
    ended.wait(GRACE_SECONDS)  # its input has closed, which asks it to end
    os.killpg(0, signal.SIGTERM)
    ended.wait(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
