"""A throwaway nginx with TLS on loopback, set up as docs/deployment.md says."""

import re
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support.endpoint import eventually
from support.needs import ROOT, program
from support.postgres import free_port

NAME = "traces.example.com"


class Proxy(NamedTuple):
    port: int
    certificate: Path  # self-signed, for NAME and 127.0.0.1
    log: Path


@contextmanager
def nginx(upstream, host):
    """`host` is what it sends as the Host header."""
    with tempfile.TemporaryDirectory(prefix="byref-nginx-") as name:
        folder, port = Path(name), free_port()
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        names = ["-subj", f"/CN={NAME}", "-addext", f"subjectAltName=DNS:{NAME},IP:127.0.0.1"]
        subprocess.run([program("openssl"), *request.split(), *names], cwd=folder, check=True)

        site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text("utf-8"), re.DOTALL)[
            1
        ]
        for documented, here in {
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/byref": name,
            "/var/log/nginx": name,
            "http://127.0.0.1:4318": upstream,
            "Host $http_host": f"Host {host}",
        }.items():
            assert documented in site
            site = site.replace(documented, here)
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        temporary = "".join(f"{kind}_temp_path {name};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {name}/pid; events {{}} "
            f"http {{ access_log off; {temporary} {site} }}"
        )
        with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
            try:
                eventually(lambda: _is_listening(port))
                yield Proxy(port, folder / "cert.pem", folder / "byref.log")
            finally:
                process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
