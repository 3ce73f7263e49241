"""A temporary Orthanc with its DICOMweb plugin, and a proxy that injects faults before it."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from dicomweb_client.api import DICOMwebClient

from tests.support import socket_relay
from tests.support.app_process import find_free_port, wait_until
from tests.support.offline import UNSHARE_COMMAND

ORTHANC_DIRECTORY = Path(sys.prefix, "orthanc", "usr")
USER, PASSWORD = "curator", "s3cret/p@ss"


@cache
def _get_isolation_command():
    """Debian's Orthanc cannot bind to one address, so it gets a network namespace of its own.

    Where the system forbids that, `RemoteAccessAllowed` still makes it refuse other hosts.
    """
    script = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$0" "$@"'
    command = [*UNSHARE_COMMAND, "sh", "-c", script]
    return [] if subprocess.run([*command, "true"], capture_output=True).returncode else command


class Orthanc:
    """An Orthanc that requires `USER` and `PASSWORD`, and keeps its data in `directory`."""

    def __init__(self, directory, **settings):
        self.directory = directory
        self._port, self._private_port = find_free_port(), find_free_port()
        self.origin = f"http://127.0.0.1:{self._port}"
        self.url = f"{self.origin}/dicom-web"
        self.session = requests.Session()
        self.session.auth, self.session.trust_env = (USER, PASSWORD), False
        self.client = DICOMwebClient(self.url, self.session)
        settings |= {
            "HttpPort": self._private_port,
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": {USER: PASSWORD},
            "HttpThreadsCount": 8,
            "SyncStorageArea": False,
            "Locale": "C.UTF-8",
            "Plugins": [str(ORTHANC_DIRECTORY / "share/orthanc/plugins/libOrthancDicomWeb.so")],
        }
        (directory / "orthanc.json").write_text(json.dumps(settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_exception):
        self.kill()

    def start(self):
        executable = ORTHANC_DIRECTORY / "sbin" / "Orthanc"
        assert executable.exists(), "Orthanc is missing; `make test` installs it"
        command = [executable, "--logfile=orthanc.log", "orthanc.json"]
        with socket.create_server(("127.0.0.1", self._port)) as listener:
            relay = [
                sys.executable,
                "-I",
                socket_relay.__file__,
                listener.fileno(),
                self._private_port,
            ]
            self.process = subprocess.Popen(
                [*map(str, (*_get_isolation_command(), *relay, *command))],
                cwd=self.directory,
                pass_fds=[listener.fileno()],
                process_group=0,
            )
        wait_until(self._is_ready)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "orthanc.log").read_text()
        with suppress(requests.ConnectionError):
            return self.session.get(f"{self.origin}/system").ok


class _ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        proxy.requests.append((self.command, self.path, self.headers["Authorization"]))
        response = proxy.orthanc.session.request(
            self.command,
            proxy.orthanc.origin + proxy.rewrite_path(self.path),
            data=self.rfile.read(int(self.headers["Content-Length"] or 0)),
            headers={name: self.headers[name] for name in ("Accept", "Content-Type")},
        )
        reply = proxy.inject_fault(self.path, response) or {}
        body = reply.get("body", response.content)
        headers = {"Content-Type": response.headers["Content-Type"], "Content-Length": len(body)}
        self.send_response(reply.get("status", response.status_code))
        for name, value in (headers | reply.get("headers", {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_arguments):
        pass


@contextmanager
def run_proxy(orthanc, certificate_path=None):
    """Yield a server at `url` that forwards to `orthanc` with its login, and logs `requests`.

    Set `rewrite_path(path)` to change a request. Set `inject_fault(path, response)` to return the
    `status`, `headers` or `body` to answer with instead. `certificate_path` turns on TLS.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _ProxyHandler) as proxy:
        if certificate_path:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate_path)
            proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        scheme = "https" if certificate_path else "http"
        proxy.url = f"{scheme}://127.0.0.1:{proxy.server_port}/dicom-web"
        proxy.orthanc, proxy.requests = orthanc, []
        proxy.rewrite_path, proxy.inject_fault = str, lambda _path, _response: None
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
