"""The subprocess of the Label Studio server that `annotator up` manages."""

import time
from importlib.metadata import version

from packaging.version import Version

from annotator.distributed.subprocesses import SupervisedProcess
from annotator.workspace import WorkspaceContext
from backend.server import LsServerConfig
from learners.errors import UserError

STARTUP_TIMEOUT_S = 600
MIN_PUBLIC_VERSION = Version("1.23.2")


class LabelStudioProcess:
    """The workspace's Label Studio server. It can be started again after it stops."""

    def __init__(self, workspace: WorkspaceContext) -> None:
        settings, secrets = workspace.settings, workspace.secrets
        installed_version = Version(version("label-studio"))
        if settings.public_address and installed_version < MIN_PUBLIC_VERSION:
            raise UserError(
                f"public_address needs the security fixes of Label Studio {MIN_PUBLIC_VERSION}, "
                f"but {installed_version} is installed; install with uv as docs/site.md says"
            )
        self.log_path = workspace.directory / "logs" / "label-studio.log"
        self.config = LsServerConfig(
            data_directory=workspace.label_studio_directory,
            image_directory=workspace.images_directory,
            port=settings.port,
            backend_port=settings.backend_port,
            email=secrets.email,
            password=secrets.password,
            token=secrets.token,
            public_url=settings.public_address,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive

    def start(self) -> None:
        """Launch the server without waiting for it."""
        self._process = SupervisedProcess(
            self.config.build_command(), self.log_path, self.config.build_environment()
        )

    def stop(self) -> None:
        """Terminate the server and its subprocesses."""
        self._process.stop()

    def wait_until_healthy(self) -> None:
        """Block until the server responds. Raise `UserError` if it exits or times out."""
        deadline = time.monotonic() + STARTUP_TIMEOUT_S
        while not self.config.is_healthy():
            if not self.is_alive or time.monotonic() > deadline:
                raise UserError(
                    f"Label Studio did not start on port {self.config.port}; see {self.log_path}"
                )
            time.sleep(0.25)
