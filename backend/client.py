"""An HTTP client for a Label Studio server, and the translation of its errors."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from urllib.parse import urljoin, urlsplit

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError

from learners.errors import UserError

MAX_IMAGE_BYTES = 200_000_000
_FILE_PATH_PATTERN = re.compile(r"(/data/|/storage-data/|/tasks/\d+/resolve/)(?!.*\.\.)")


class LabelStudioError(UserError):
    """A failed request. `status_code` is None if there was no HTTP error response."""

    def __init__(self, cause: str, status_code: int | None = None) -> None:
        super().__init__(f"Label Studio {cause}")
        self.status_code = status_code


@contextmanager
def translate_api_errors() -> Iterator[None]:
    """Re-raise SDK and transport errors as `LabelStudioError`.

    The SDK's own messages quote the response headers, including the session cookie.
    """
    try:
        yield
    except ApiError as error:
        detail = error.body.get("detail") if isinstance(error.body, dict) else None
        raise _build_status_error(error.status_code, detail) from None
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise LabelStudioError(
                f"has a TLS certificate that is not trusted ({error}); for a private certificate "
                "authority, set SSL_CERT_FILE to its PEM file"
            ) from None
        raise LabelStudioError(f"is unreachable ({type(error).__name__})") from None


def _build_status_error(status_code: int | None, detail: object = None) -> LabelStudioError:
    cause = f"returned HTTP {status_code}" + (f": {detail}" if detail else "")
    if status_code == httpx.codes.UNAUTHORIZED:
        cause = (
            f"rejects the token ({detail or status_code}); create a new one under "
            "Account & Settings, and join again with it in ANNOTATOR_TOKEN"
        )
    return LabelStudioError(cause, status_code)


def _create_ssl_context() -> ssl.SSLContext:
    """Trust certifi's authorities, the system's, and those in SSL_CERT_FILE or SSL_CERT_DIR."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context


def _strip_secrets(url: str) -> str:
    """Return `url` without its credentials and query, so that an error message can quote it."""
    return re.sub(r"[?#].*", "", re.sub(r"^(\w+://)?.*@", r"\1", url))


class LabelStudioClient:
    """A connection to one Label Studio server.

    Attributes:
        sdk: The SDK's client. Call it inside `translate_api_errors`.
    """

    def __init__(self, base_url: str, token: str) -> None:
        self.base_url = base_url.rstrip("/")
        if not re.fullmatch(r"https?://[^/\s@]+", self.base_url):
            raise UserError(
                f"--label-studio {_strip_secrets(base_url)!r} must look like http://host:8080, "
                "with no path, query or credentials"
            )
        self._http = httpx.Client(trust_env=False, timeout=300, verify=_create_ssl_context())
        # The constructor raises for a personal token that has expired.
        with translate_api_errors():
            self.sdk = LabelStudio(base_url=self.base_url, api_key=token, httpx_client=self._http)
        self._emails_by_user_id: dict[int, str] = {}

    def list_user_emails(self) -> set[str]:
        """Return the email of every user on the server."""
        with translate_api_errors():
            emails = {user.id: user.email for user in self.sdk.users.list()}
        self._emails_by_user_id |= emails
        return set(emails.values())

    def get_user_email(self, user_id: int) -> str:
        """Return the user's email, or "user <id>" if the server does not list `user_id`."""
        if user_id not in self._emails_by_user_id:
            self.list_user_emails()
        return self._emails_by_user_id.setdefault(user_id, f"user {user_id}")

    def get_server_time(self) -> datetime:
        """Return the time on the server's clock, which may differ from the local one."""
        return parsedate_to_datetime(self._send_get("/health").headers["date"])

    def get_signup_path(self) -> str:
        """Return the URL path, with its invitation token, at which a new reader signs up."""
        response = self._send_get("/api/invite", self._get_auth_headers())
        return f"/user/signup/?token={response.json()['token']}"

    def download_image(self, url: str) -> bytes:
        """Return the encoded image at `url`, which may be relative to the server.

        Raises:
            UserError: `url` is not a file on this server, or it exceeds `MAX_IMAGE_BYTES`.
        """
        parts = urlsplit(urljoin(f"{self.base_url}/", url))
        if parts[:2] != urlsplit(self.base_url)[:2] or not _FILE_PATH_PATTERN.match(parts.path):
            raise UserError(f"the image URL is not a file on Label Studio at {self.base_url}")
        content = bytearray()
        with (
            translate_api_errors(),
            self._http.stream("GET", parts.geturl(), headers=self._get_auth_headers()) as response,
        ):
            if not response.is_success:
                raise LabelStudioError(
                    f"returned HTTP {response.status_code} for an image", response.status_code
                )
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_IMAGE_BYTES:
                    raise UserError(f"the image is larger than {MAX_IMAGE_BYTES // 10**6} MB")
        return bytes(content)

    def _send_get(self, path: str, headers: dict[str, str] | None = None) -> httpx.Response:
        with translate_api_errors():
            response = self._http.get(self.base_url + path, headers=headers)
        if not response.is_success:
            raise _build_status_error(response.status_code)
        return response

    def _get_auth_headers(self) -> dict[str, str]:
        """The SDK has no public accessor for the access token that it refreshes and caches."""
        with translate_api_errors():
            return dict(self.sdk._client_wrapper.get_headers())
