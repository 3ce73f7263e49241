"""The client's errors, against a local server with a self-signed certificate."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest

from backend.client import LabelStudioClient, LabelStudioError

SIGNING_KEY = "a signing key that only this test uses"


class HealthOnlyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" else 401)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


@pytest.fixture
def server_url(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command, *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), HealthOnlyHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_client_reports_and_can_trust_a_private_certificate_authority(
    server_url, tmp_path, monkeypatch
):
    with pytest.raises(LabelStudioError, match=r"certificate that is not trusted.*SSL_CERT_FILE"):
        LabelStudioClient(server_url, "token").get_server_time()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    assert LabelStudioClient(server_url, "token").get_server_time().tzinfo is not None


@pytest.mark.parametrize(
    "token",
    [
        pytest.param(jwt.encode({"exp": 1}, SIGNING_KEY), id="expired"),
        pytest.param(jwt.encode({"exp": 2**33}, SIGNING_KEY), id="revoked"),
        "legacy",
    ],
)
@pytest.mark.parametrize(
    "method", [LabelStudioClient.list_user_emails, LabelStudioClient.get_signup_path]
)
def test_client_reports_a_rejected_token_without_quoting_it(
    server_url, tmp_path, monkeypatch, token, method
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    with pytest.raises(LabelStudioError, match=r"rejects the token.*ANNOTATOR_TOKEN") as caught:
        method(LabelStudioClient(server_url, token))
    assert token not in str(caught.value)
