"""The connection to one DICOMweb server: credentials, TLS, retries and sanitized errors."""

import logging
import os
import re
import ssl
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from dicomweb_client.api import DICOMwebClient
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth

from annotator.imaging import limits
from learners.errors import UserError

ENVIRONMENT_PREFIX = "ANNOTATOR_PACS"
RETRY_DELAYS_S = (1.0, 2.0, 4.0, 8.0)
MAX_RETRY_AFTER_S = 60
CONNECT_TIMEOUT_S = 10
# A PACS may first have to recall a study from slow storage.
READ_TIMEOUT_S = 120
_BUSY_STATUSES = (408, 429, 502, 503, 504)

# These log request URLs, which hold UIDs and accession numbers.
for _name in ("dicomweb_client", "retrying", "urllib3"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class RequestError(UserError):
    """One request failed, but others may succeed."""


class ServerError(UserError):
    """The server cannot be reached or refuses the login, so no request can succeed."""


@dataclass(frozen=True)
class Credentials:
    """A bearer token, or a user name and password for HTTP Basic authentication."""

    token: str | None = field(default=None, repr=False)
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token and (self.user or self.password):
            raise UserError("give the PACS a token or a user and password, not both")
        if self.password and not self.user:
            raise UserError("the PACS password needs a user name")
        if self.token and not re.fullmatch(r"[!-~]+", self.bearer_token):
            raise UserError("the PACS token must be printable ASCII without spaces")

    @property
    def bearer_token(self) -> str:
        """The token without the scheme and whitespace that are often copied with it."""
        return re.sub(r"(?i)^bearer ", "", (self.token or "").strip())


class PacsServer:
    """A DICOMweb service. No message or `repr` holds a secret, a UID or a response's text.

    Args:
        url: The service's root, such as `https://pacs.example.org/dicom-web`.
        credentials: If empty, the user and password in `url`, or else the variables
            `PREFIX_TOKEN`, `PREFIX_USER` and `PREFIX_PASSWORD` of `environment_prefix`.
        ca_file: The PEM certificates to trust instead of the public authorities.
    """

    def __init__(
        self,
        url: str,
        credentials: Credentials = Credentials(),
        ca_file: Path | None = None,
        environment_prefix: str = ENVIRONMENT_PREFIX,
    ) -> None:
        self.url, user, password = _parse_url(url)
        self._environment_prefix = environment_prefix
        self.ca_file = ca_file
        if credentials == Credentials():
            credentials = _read_credentials(environment_prefix, user, password)
        self.credentials = credentials
        self._tls_context = _load_ca_file(ca_file) if ca_file else None

    def __repr__(self) -> str:
        return f"PacsServer({self.url!r})"

    def request[Result](
        self, send: Callable[[DICOMwebClient], Result], *, retry: bool = True
    ) -> Result:
        """Return `send(client)`, and with `retry` repeat it after a temporary failure.

        `send` raises `ValueError` for an incomplete response, to have it requested again.

        Raises:
            RequestError: The server rejected the request, or its response stayed invalid.
            ServerError: The server stayed unavailable, or refused the login or the TLS handshake.
        """
        delays_s = iter(RETRY_DELAYS_S if retry else ())
        while True:
            try:
                with warnings.catch_warnings(action="ignore"):
                    return send(self._client)
            except UserError:
                raise
            # The parsers raise arbitrary types, and their text can quote a header value.
            except Exception as error:  # noqa: BLE001
                failure, is_temporary = self._classify_error(error)
                retry_after_s = _get_retry_after_s(error)
            if not is_temporary or (delay_s := next(delays_s, None)) is None:
                raise failure
            time.sleep(max(delay_s, retry_after_s))

    @cached_property
    def _client(self) -> DICOMwebClient:
        session = requests.Session()
        # A proxy variable or a redirect would send patient data to a host that nobody named.
        session.trust_env, session.max_redirects = False, 0
        if self._tls_context:
            session.verify = str(self.ca_file)
            adapter = HTTPAdapter()
            adapter.init_poolmanager(1, 1, ssl_context=self._tls_context)
            session.mount("https://", adapter)
        credentials = self.credentials
        if credentials.token:
            session.headers["Authorization"] = f"Bearer {credentials.bearer_token}"
        elif credentials.user:
            password = credentials.password or ""
            session.auth = HTTPBasicAuth(os.fsencode(credentials.user), os.fsencode(password))
        client = DICOMwebClient(
            self.url,
            session,
            callback=_check_response_size,
            # Above this size the client uploads with chunked encoding, which some servers reject.
            chunk_size=limits.MAX_FILE_BYTES,
            permissive_uid=True,
            timeout=(CONNECT_TIMEOUT_S, READ_TIMEOUT_S),
        )
        # The client's own retries do not cover a response that is empty or cannot be parsed.
        client.set_http_retry_params(retry=False)
        return client

    def _classify_error(self, error: Exception) -> tuple[UserError, bool]:
        """Return the error to raise instead of `error`, and whether a retry may succeed."""
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return self._classify_status(error.response.status_code)
        if isinstance(error, requests.TooManyRedirects):
            return ServerError(f"{self.url} redirects elsewhere; give the final URL"), False
        if isinstance(error, requests.exceptions.SSLError) and "EOF" not in str(error):
            hint = "check that it serves https"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                hint = "its certificate must be valid for that host and signed by --ca-file"
            return ServerError(f"the TLS handshake with {self.url} failed; {hint}"), False
        if isinstance(error, requests.ConnectionError | requests.Timeout):
            return ServerError(f"{self.url} does not answer"), True
        return RequestError("the server's response is incomplete or is not DICOMweb"), True

    def _classify_status(self, status: int) -> tuple[UserError, bool]:
        description = f"HTTP {status}"
        if status in HTTPStatus:
            description += f" ({HTTPStatus(status).phrase})"
        if status == HTTPStatus.UNAUTHORIZED:
            prefix = self._environment_prefix
            return ServerError(
                f"{self.url} refused the login with {description}; "
                f"set {prefix}_TOKEN, or {prefix}_USER and {prefix}_PASSWORD"
            ), False
        if status in _BUSY_STATUSES:
            return ServerError(f"{self.url} is unavailable: {description}"), True
        return RequestError(f"the server answered {description}"), status >= 500


def is_url(argument: object) -> bool:
    """Return whether `argument` is a string that starts with a scheme and `://`."""
    return isinstance(argument, str) and re.match(r"\s*\w+://", argument) is not None


def _parse_url(url: str) -> tuple[str, str | None, str | None]:
    """Return the root URL without credentials, its user and its password."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    # The URL is not quoted, since any part of a malformed one may be a secret.
    if not is_valid or parts.query or parts.fragment or "@" in parts.path:
        raise UserError(
            "the DICOMweb URL must have the form https://HOST[:PORT]/PATH, without a query; "
            f"a token belongs in {ENVIRONMENT_PREFIX}_TOKEN"
        )
    path = parts.path.rstrip("/").removesuffix("/studies")
    root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{path}"
    user, password = (part and unquote(part) for part in (parts.username, parts.password))
    return root, user, password


def _read_credentials(prefix: str, url_user: str | None, url_password: str | None) -> Credentials:
    token, user, password = (
        os.getenv(f"{prefix}_{name}") for name in ("TOKEN", "USER", "PASSWORD")
    )
    if url_user:
        return Credentials(user=url_user, password=url_password or password)
    return Credentials(token, user, password)


def _load_ca_file(path: Path) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise UserError(f"--ca-file {path} holds no certificate in PEM format") from None
    except OSError as error:
        raise UserError(f"--ca-file {path}: {error.strerror}") from None
    # Private authorities often lack the extensions that strict mode demands, such as Key Usage.
    # The signature, the validity period and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _check_response_size(response: requests.Response, **_options: object) -> None:
    """Refuse an oversized response before its body is read."""
    length = response.headers.get("Content-Length", "")
    if length.isdecimal() and int(length) > limits.MAX_FILE_BYTES:
        response.close()
        limits.check_file_size(int(length))


def _get_retry_after_s(error: Exception) -> int:
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    seconds = error.response.headers.get("Retry-After", "")
    return min(int(seconds), MAX_RETRY_AFTER_S) if seconds.isdecimal() else 0
