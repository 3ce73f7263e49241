"""An in-memory Label Studio project that reuses ids as the real one does on SQLite."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from unittest.mock import patch

from annotator.prediction.suggester import Suggester
from annotator.store.queries.annotations import list_labelled_frames
from annotator.store.queries.project_links import link_project
from annotator.store.tables import get_utc_now
from annotator.sync.synchronizer import ManagedProjectSynchronizer
from backend.label_config.controls import LabelControl
from backend.label_config.rendering import render_label_config
from backend.messages import LsAnnotation, LsTaskState, LsTaskSummary, PredictionPayload
from learners.model_input import predict_inputs
from learners.tasks import Task
from tests.support.factories import StubLearner, make_lesion

SIZE_HW = (64, 64)


def patch_predictor():
    """Return a context manager under which every model instantly predicts one fixed square."""

    def predict_stub(suggester, images):
        return predict_inputs(StubLearner(), images, suggester.task)

    return patch.object(Suggester, "predict_unmeasured", predict_stub)


@dataclass
class FakeTask:
    payload: object
    predictions: list[tuple[str, PredictionPayload]]
    created_at: datetime = field(default_factory=get_utc_now)
    annotations: dict[int, LsAnnotation] = field(default_factory=dict)


@dataclass
class FakeClient:
    emails: set[str]

    def get_server_time(self):
        return datetime.now(UTC)

    def list_user_emails(self):
        return self.emails


class FakeProject:
    """Has the methods of `LsProject`, and `submit` and `update` for a reader's actions."""

    id = 1
    created_at = "1700000000.000000"

    def __init__(self, emails):
        self.client = FakeClient(set(emails))
        self.control = LabelControl.from_config(render_label_config(Task.STENOSIS), Task.STENOSIS)
        self.model_version = None
        self.tasks = {}

    def create_tasks(self, tasks, model_version):
        task_ids = []
        for payload, prediction in tasks:
            task_ids.append(self._create_task(payload, [(model_version, prediction)]))
            for email in payload.excluded_readers:
                self.submit(task_ids[-1], email, is_skipped=True)
        return task_ids

    def restore_tasks(self, tasks):
        task_ids = []
        for payload, annotations in tasks:
            task_ids.append(self._create_task(payload, []))
            for annotation_id, annotation in annotations.items():
                items = self.control.serialize_annotation(annotation)
                self.submit(task_ids[-1], "owner", items=items, import_id=annotation_id)
        return task_ids

    def create_predictions(self, predictions, model_version):
        for task_id, prediction in predictions.items():
            self.tasks[task_id].predictions.append((model_version, prediction))

    def set_model_version(self, model_version):
        self.model_version = model_version

    def update_task_data(self, task_id, payload):
        self.tasks[task_id].payload = payload

    def delete_task(self, task_id):
        del self.tasks[task_id]

    def delete_predictions(self, task_id, version_prefixes):
        task = self.tasks[task_id]
        task.predictions = [
            (version, prediction)
            for version, prediction in task.predictions
            if not version.startswith(version_prefixes)
        ]

    def count_tasks_and_predictions(self):
        return len(self.tasks), sum(len(task.predictions) for task in self.tasks.values())

    def summarize_tasks(self, min_id):
        return {
            task_id: LsTaskSummary(task.created_at, len(task.predictions))
            for task_id, task in self.tasks.items()
            if task_id >= min_id
        }

    def iter_changed_tasks(self, since):
        yield [self.get_task(task_id) for task_id in sorted(self.tasks)]

    def get_task(self, task_id):
        if (task := self.tasks.get(task_id)) is None:
            return None
        return LsTaskState(
            id=task_id,
            queue_item_id=task.payload.queue_item_id,
            frame_key=task.payload.frame_key,
            image_url="",
            annotations=list(task.annotations.values()),
            created_at=task.created_at,
            name=task.payload.name,
        )

    def submit(self, task_id, reader, *lefts, **fields):
        """Annotate a task with a square at each of `lefts`, and return the annotation's id."""
        annotation_ids = (key for task in self.tasks.values() for key in task.annotations)
        annotation_id = max(annotation_ids, default=0) + 1
        timestamp = get_utc_now()
        items = self._build_items(lefts)
        annotation = LsAnnotation(annotation_id, reader, items, False, 9, timestamp, timestamp)
        self.tasks[task_id].annotations[annotation_id] = replace(annotation, **fields)
        return annotation_id

    def update(self, task_id, annotation_id, editor, *lefts, **fields):
        annotations = self.tasks[task_id].annotations
        changes = {"items": self._build_items(lefts), "editor": editor, "updated_at": get_utc_now()}
        annotations[annotation_id] = replace(annotations[annotation_id], **changes | fields)

    def _build_items(self, lefts):
        regions = {f"mark{index}": make_lesion(left) for index, left in enumerate(lefts)}
        return self.control.serialize_annotation(PredictionPayload(regions, SIZE_HW))

    def _create_task(self, payload, predictions):
        task_id = max(self.tasks, default=0) + 1
        self.tasks[task_id] = FakeTask(payload, predictions)
        return task_id


class FakeSynchronizer(ManagedProjectSynchronizer):
    def __init__(self, workspace, project):
        self.fake_project = project
        super().__init__(workspace, project.client, Task.STENOSIS)
        with workspace.sessions.begin() as session:
            link_project(session, self.task, project.id, project.created_at)

    def _open_project(self):
        return self.fake_project


def get_labels(workspace):
    """Return the left edges of each labelled frame's regions, by frame key."""
    with workspace.sessions() as session:
        return {
            frame.key: [round(region.shape.geometry().bounds[0]) for region in regions]
            for frame, regions in list_labelled_frames(session, Task.STENOSIS)
        }
