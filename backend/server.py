"""The command and environment that run Label Studio on loopback, without outbound requests."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import httpx

LOOPBACK = "127.0.0.1"
_INHERITED_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "SYSTEMROOT", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class LsServerConfig:
    """The settings of a managed Label Studio server.

    Attributes:
        image_directory: The only directory that it serves files from.
        email: With `password` and `token`, the owner's credentials.
        public_url: The URL of a reverse proxy in front of it, if any.
    """

    data_directory: Path
    image_directory: Path
    port: int
    backend_port: int
    email: str
    password: str = field(repr=False)
    token: str = field(repr=False)
    public_url: str = ""

    @property
    def base_url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def build_command(self) -> list[str]:
        """Return the Python module that starts the server, followed by its arguments."""
        return [
            *("backend.launch", "start", "--no-browser"),
            *("--internal-host", LOOPBACK, "--port", str(self.port), "--enable-legacy-api-token"),
        ]

    def build_environment(self) -> dict[str, str]:
        """Return the server's whole environment.

        Label Studio also reads unprefixed names such as HOST and DEBUG, so few are inherited.
        """
        settings = {
            "BASE_DATA_DIR": str(self.data_directory),
            "USERNAME": self.email,
            "PASSWORD": self.password,
            "USER_TOKEN": self.token,
            "DEBUG": "false",
            "LOG_LEVEL": "WARNING",
            "DISABLE_SIGNUP_WITHOUT_LINK": "true",
            "LOCAL_FILES_SERVING_ENABLED": "true",
            "LOCAL_FILES_DOCUMENT_ROOT": str(self.image_directory.parent),
            "ML_BLOCK_LOCAL_IP": "false",
            "SSRF_PROTECTION_ENABLED": "false",
            "COLLECT_ANALYTICS": "false",
            "LATEST_VERSION_CHECK": "false",
            "SENTRY_DSN": "",
            "FRONTEND_SENTRY_DSN": "",
            "ML_TIMEOUT_HEALTH": "10",
            "ML_TIMEOUT_SETUP": "10",
            "ML_TIMEOUT_PREDICT": "1800",
            "WEBHOOK_TIMEOUT": "10",
        }
        if self.public_url:
            settings |= {"HOST": self.public_url, "CSRF_TRUSTED_ORIGINS": self.public_url}
        # No setting disables the request for tips from GitHub. The backend, as proxy, rejects it.
        proxy_url = f"http://{LOOPBACK}:{self.backend_port}"
        return {
            **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
            **{f"LABEL_STUDIO_{name}": value for name, value in settings.items()},
            "http_proxy": proxy_url,
            "https_proxy": proxy_url,
            "no_proxy": f"{LOOPBACK},localhost",
            "XDG_DATA_HOME": str(self.data_directory),
            "XDG_CONFIG_HOME": str(self.data_directory),
        }

    def is_healthy(self) -> bool:
        """Return whether the server's health endpoint responds with success."""
        try:
            # The URL is plain HTTP, and the default context loads every CA certificate per poll.
            empty_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            response = httpx.get(f"{self.base_url}/health", trust_env=False, verify=empty_context)
            return response.is_success
        except httpx.TransportError:
            return False
