"""The dashboard in a real browser."""

from contextlib import closing, contextmanager

from annotator.server.app import create_app, open_listener, serve_in_thread
from backend.client import LabelStudioClient


@contextmanager
def open_dashboard(browser, url, password):
    """Yield the page, and check at the end that it had no script error and used no other origin."""
    credentials, requested_urls, errors = {"username": "owner", "password": password}, [], []
    viewport = {"width": 1240, "height": 900}
    with closing(browser.new_context(http_credentials=credentials, viewport=viewport)) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
    assert all(requested.startswith(url) for requested in requested_urls)
    assert not errors


@contextmanager
def serve_dashboard(browser, service):
    """Serve the dashboard of `service` without Label Studio, and yield its page."""
    workspace = service.workspace
    with open_listener(0, "--backend-port") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = create_app(workspace, service, LabelStudioClient(url, "unused"))
        with (
            serve_in_thread(app, listener),
            open_dashboard(browser, url, workspace.secrets.password) as page,
        ):
            yield page
