"""A throwaway PostgreSQL on loopback, from the system's package. One serves the whole test run."""

import atexit
import functools
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.needs import lacking


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return shutil.which(name) or (debian and debian[-1]) or lacking("PostgreSQL")


class Postgres:
    def __init__(self, durable=False):
        self._initdb, self._pg_ctl = _program("initdb"), _program("pg_ctl")
        self._folder = Path(tempfile.mkdtemp(prefix="byref-postgres-"))
        self._user = "postgres" if os.name == "posix" and os.geteuid() == 0 else None  # it refuses root
        self._numbers = itertools.count()
        self._options = "" if durable else "-c fsync=off"
        self.port = free_port()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            self._initdb, "--username=byref", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= {self._options}"
        self._run(self._pg_ctl, "start", "-l", self._folder / "log", "-o", options)

    def stop(self):
        """As in a crash: no goodbye to clients, and recovery at the next start."""
        self._run(self._pg_ctl, "stop", "--mode=immediate", check=False)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, options=""):
        """The URL of an empty database."""
        import psycopg

        server, name = f"postgresql://byref@127.0.0.1:{self.port}", f"test{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"


@functools.cache
def shared_postgres():
    postgres, owner = Postgres(), os.getpid()
    atexit.register(lambda: os.getpid() == owner and postgres.remove())
    return postgres
