"""Fixtures for the end-to-end tests: the demo workspace, a browser and a simulated reader."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock
from playwright.sync_api import sync_playwright

from annotator.backup import back_up_workspace
from annotator.workspace import WorkspaceContext
from tests.e2e.reader import BrowserReader
from tests.support.app_process import QUIET_SETTINGS, AppProcess

REPOSITORY_ROOT = Path(__file__).parents[2]


def install_wheel(directory):
    """Build and install the wheel in a new environment, and return its `annotator` executable.

    The environment shares only this one's dependencies.
    """
    venv.create(directory)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", directory, REPOSITORY_ROOT],
        check=True,
    )
    target_options = ["--python", directory / "bin" / "python"]
    subprocess.run(
        [*pip, *target_options, "install", "--no-deps", *directory.glob("*.whl")], check=True
    )
    [site_packages] = directory.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin" / "annotator"


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id):
    """The demo's workspace. Tests run copies, since Label Studio's first start is slow."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "demo"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            executable = install_wheel(directory / "installed")
            for name in ("backend", "migrations"):
                (directory / name).mkdir()
                (directory / name / "__init__.py").write_text(
                    "raise SystemExit('the user owns this')"
                )
            assert (
                AppProcess(directory / "workspace", executable, **QUIET_SETTINGS)
                .start("--demo")
                .stop()
                == 0
            )
    return WorkspaceContext(directory / "workspace")


@pytest.fixture(scope="module")
def demo_copy(demo, tmp_path_factory):
    """A function that returns an `AppProcess` on a copy of the demo. Teardown stops them all."""
    apps = []

    def copy_demo(**settings):
        back_up_workspace(demo, directory := tmp_path_factory.mktemp("app") / "workspace")
        apps.append(AppProcess(directory, **(QUIET_SETTINGS | settings)))
        return apps[-1]

    yield copy_demo
    for app in apps:
        app.stop()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        executable = shutil.which("chromium") or shutil.which("google-chrome")
        with closing(playwright.chromium.launch(executable_path=executable)) as chromium:
            yield chromium


@pytest.fixture
def reader(app, browser, tmp_path, request):
    """A simulated reader who is logged in as the owner of the test module's `app`."""
    reader = BrowserReader(browser, app.workspace.settings.public_address or app.label_studio_url)
    reader.start_session(app.workspace.secrets.email, app.workspace.secrets.password)
    failure_count = request.session.testsfailed
    yield reader
    if request.session.testsfailed > failure_count:
        reader.page.screenshot(path=tmp_path / "last.png")
    reader.page.context.close()
