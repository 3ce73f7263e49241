"""Builds the web app, which combines the ML backend and the dashboard, and serves it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from annotator.server.dashboard.routes import create_dashboard_router
from annotator.server.ml_backend import WorkspaceService
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from backend.routes import create_ml_backend_router
from backend.server import LOOPBACK
from learners.errors import UserError

MAX_REQUEST_BYTES = 250_000_000


def create_app(
    workspace: WorkspaceContext, service: WorkspaceService, client: LabelStudioClient
) -> FastAPI:
    """Return the app with the ML backend's and the dashboard's routes."""
    # A variable meant for another program would otherwise make FastAPI send traces of requests.
    app = FastAPI(
        openapi_url=None, max_body_size=MAX_REQUEST_BYTES, telemetry={"auto_configure": False}
    )
    app.include_router(create_ml_backend_router(service, client, workspace.secrets.backend))
    app.include_router(create_dashboard_router(workspace, service, client))
    app.add_exception_handler(UserError, _handle_invalid_request)
    app.add_exception_handler(RequestValidationError, _handle_invalid_request)
    return app


def _handle_invalid_request(_request: Request, error: Exception) -> Response:
    """Respond with 422. FastAPI's default would echo the request, which may hold a token."""
    cause = str(error)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}"
    return JSONResponse({"detail": cause}, 422)


def open_listener(port: int, flag: str) -> socket.socket:
    """Bind `port` on loopback. The error for an unavailable port names the option `flag`."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = "not permitted for this user" if isinstance(error, PermissionError) else "busy"
        raise UserError(f"port {port} is {cause}; choose another with {flag}") from None
    # asyncio does this only on its own sockets. Without it, a response body waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serve_in_thread(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """Serve `app` on `listener` in a background thread until the context exits."""
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2, lifespan="off")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)
