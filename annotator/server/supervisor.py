"""The main loop of `annotator up`: runs the servers, the sync and the round scheduler."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from sqlalchemy.exc import OperationalError

from annotator.server.app import create_app, open_listener, serve_in_thread
from annotator.server.label_studio_process import LabelStudioProcess
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.frame_lookup import has_only_slices
from annotator.store.queries.project_links import list_project_links
from annotator.store.queries.structures import add_structures, list_labels
from annotator.sync.external_project import ExternalProjectSynchronizer
from annotator.sync.synchronizer import ManagedProjectSynchronizer, ProjectSynchronizer
from annotator.workspace import ExternalProjectConfig, WorkspaceContext
from backend.client import LabelStudioClient
from learners.errors import UserError
from learners.tasks import Task

POLL_INTERVAL_S = 5
MIN_SYNC_INTERVAL_S = 0.5
log = logging.getLogger(__name__)


class Supervisor:
    """A context manager that starts the servers on entry, and stops them on exit.

    Entry does not wait for Label Studio, so frames can be added while it boots.

    Args:
        tasks: The tasks to open a managed project for, besides those that already have one.
        external_config: The external project to join. None runs a managed Label Studio.
    """

    def __init__(
        self,
        workspace: WorkspaceContext,
        tasks: Sequence[Task],
        external_config: ExternalProjectConfig | None,
    ) -> None:
        self.workspace = workspace
        self.tasks = tasks
        self.service = WorkspaceService(workspace)
        self.synchronizers: list[ProjectSynchronizer] = []
        self.label_studio: LabelStudioProcess | None = None
        self._is_ready = False
        if external_config:
            self.synchronizers.append(ExternalProjectSynchronizer(workspace, external_config))
            self.client = self.synchronizers[0].client
        else:
            self.label_studio = LabelStudioProcess(workspace)
            self.client = LabelStudioClient(
                self.label_studio.config.base_url, workspace.secrets.token
            )

    def __enter__(self) -> Supervisor:
        workspace, settings = self.workspace, self.workspace.settings
        locked_message = f"{workspace.directory} is already in use by `annotator up`"
        with ExitStack() as stack:
            stack.enter_context(workspace.hold_lock("up", locked_message))
            listener = stack.enter_context(open_listener(settings.backend_port, "--backend-port"))
            if self.label_studio:
                open_listener(settings.port, "--port").close()
                workspace.port_file.write_text(str(settings.port))
                self.label_studio.start()
                stack.callback(self.label_studio.stop)
            app = create_app(workspace, self.service, self.client)
            stack.enter_context(serve_in_thread(app, listener))
            stack.callback(self._pull_final_annotations)
            stack.callback(self.service.scheduler.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, on_ready: Callable[[], None]) -> None:
        """Sync and schedule rounds until interrupted. `on_ready` is called after the first sync."""
        if self.label_studio:
            self.synchronizers = [
                ManagedProjectSynchronizer(self.workspace, self.client, task)
                for task in self._select_tasks()
            ]
            self.label_studio.wait_until_healthy()
        for synchronizer in self.synchronizers:
            synchronizer.synchronize_project()
        self._is_ready = True
        on_ready()
        while True:
            self._run_cycle()
            # Submits come in bursts, and this pause lets one sync cover a whole burst.
            time.sleep(MIN_SYNC_INTERVAL_S)
            self.service.wake_event.wait(POLL_INTERVAL_S)
            self.service.wake_event.clear()

    def _select_tasks(self) -> list[Task]:
        """Return the requested and the linked tasks, else the default for the stored frames."""
        with self.workspace.sessions.begin() as session:
            add_structures(session, self.workspace.settings.structures)
            linked_tasks = [link.task for link in list_project_links(session)]
            tasks = list(dict.fromkeys([*self.tasks, *linked_tasks]))
            for task in tasks:
                if not list_labels(session, task):
                    raise UserError(
                        f"the {task} task has no labels; "
                        'name the structures in annotator.toml: structures = ["aorta"]'
                    )
            return tasks or [Task.CT_CORONARY if has_only_slices(session) else Task.STENOSIS]

    def _run_cycle(self) -> None:
        with self._recover_from_errors(self.synchronizers):
            if self.label_studio and not self.label_studio.is_alive:
                log.warning("Label Studio stopped, and is being restarted")
                self.label_studio.stop()
                self.label_studio.start()
                for synchronizer in self.synchronizers:
                    synchronizer.reset()
                self.label_studio.wait_until_healthy()
        for synchronizer in self.synchronizers:
            with self._recover_from_errors([synchronizer]):
                synchronizer.synchronize_project()
        with self._recover_from_errors([]):
            self.service.scheduler.poll(synchronizer.task for synchronizer in self.synchronizers)

    @contextmanager
    def _recover_from_errors(self, synchronizers: Sequence[ProjectSynchronizer]) -> Iterator[None]:
        """Log a transient error, such as an outage or a full disk, and reset `synchronizers`."""
        try:
            yield
        except (UserError, OperationalError, OSError) as error:
            log.warning("%s; retrying on the next cycle", getattr(error, "orig", error))
            for synchronizer in synchronizers:
                synchronizer.reset()

    def _pull_final_annotations(self) -> None:
        """Pull once more, so that `status` and `export` are complete after shutdown."""
        for synchronizer in self.synchronizers if self._is_ready else ():
            with suppress(UserError):
                synchronizer.pull_changes()
