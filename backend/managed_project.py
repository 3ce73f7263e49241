"""Creates and configures the Label Studio projects that the workspace manages."""

from base64 import b64encode
from pathlib import Path

from label_studio_sdk import LabelStudio

from backend.client import LabelStudioClient, LabelStudioError, translate_api_errors
from backend.label_config.controls import LabelControl
from backend.label_config.parser import parse_label_config
from backend.label_config.upgrading import merge_label_configs
from backend.label_mapping import LabelMapping
from backend.project import LsProject
from learners.tasks import Task

BACKEND_TITLE = "angio-annotator"
BACKEND_USER = "label-studio"

_HIDDEN_COLUMNS = [
    f"tasks:{column}"
    for column in (
        *("data.frame", "data.entry", "data.cine", "inner_id", "file_upload", "storage_filename"),
        *("data.images", "data.frame_numbers", "data.frames_per_second", "data.banner"),
        *("annotations_results", "annotations_ids", "created_at", "updated_at", "updated_by"),
        *("predictions_score", "predictions_model_versions", "predictions_results"),
        *("total_predictions", "avg_lead_time", "draft_exists"),
    )
]
_QUEUE_VIEW = {
    "title": "Queue",
    "ordering": ["tasks:id"],
    "hiddenColumns": {"explore": _HIDDEN_COLUMNS, "labeling": _HIDDEN_COLUMNS},
}


def create_project(
    client: LabelStudioClient,
    task: Task,
    label_config: str,
    label_mapping: LabelMapping | None = None,
) -> LsProject:
    """Create a project for `task` with `label_config` that serves the lowest score first."""
    with translate_api_errors():
        created_project = client.sdk.projects.create(
            title=task.capitalize().replace("Ct-", "CT "),
            label_config=label_config,
            sampling="Uncertainty sampling",
            show_collab_predictions=True,
        )
    if project := LsProject.find(client, created_project.id, task, label_mapping):
        return project
    raise LabelStudioError(f"created project {created_project.id}, but does not list it")


def update_label_config(project: LsProject, rendered_config: str) -> None:
    """Give the project `rendered_config`, unless it has it. The owner's additions are kept."""
    control = project.control
    if control.config_version == parse_label_config(rendered_config).version:
        return
    with translate_api_errors():
        projects = project.client.sdk.projects
        config = merge_label_configs(projects.get(project.id).label_config, rendered_config)
        projects.update(project.id, label_config=config)
    project.control = LabelControl.from_config(config, control.task, control.label_mapping)


def connect_project(
    project: LsProject, backend_url: str, secret: str, image_directory: Path
) -> None:
    """Give the project its queue view, local file storage, ML backend and webhook.

    Idempotent, and updates a project whose workspace has moved or changed its ports.
    """
    sdk = project.client.sdk
    with translate_api_errors():
        # Without a view, a task opened by its URL is loaded twice and can render blank.
        if not sdk.views.list(project=project.id):
            sdk.views.create(project=project.id, data=_QUEUE_VIEW)
        storages = sdk.import_storage.local
        storage_paths = {storage.path for storage in storages.list(project=project.id)}
        if str(image_directory) not in storage_paths:
            storages.create(project=project.id, path=str(image_directory), title="Frames")
        _connect_backend(sdk, project.id, backend_url, secret)


def _connect_backend(sdk: LabelStudio, project_id: int, backend_url: str, secret: str) -> None:
    backend_settings = {
        "project": project_id,
        "url": backend_url,
        "title": BACKEND_TITLE,
        "is_interactive": True,
        "auth_method": "BASIC_AUTH",
        "basic_auth_user": BACKEND_USER,
        "basic_auth_pass": secret,
    }
    existing_backends = [
        backend for backend in sdk.ml.list(project=project_id) if backend.title == BACKEND_TITLE
    ]
    if not existing_backends:
        sdk.ml.create(**backend_settings)
    elif existing_backends[0].url != backend_url:
        sdk.ml.update(existing_backends[0].id, **backend_settings)
    # Event webhooks do not inherit the backend's credentials.
    credentials = b64encode(f"{BACKEND_USER}:{secret}".encode()).decode()
    auth_headers = {"Authorization": f"Basic {credentials}"}
    backend_urls = {backend_url, *(backend.url for backend in existing_backends)}
    webhook_urls = {f"{url}/webhook" for url in backend_urls}
    for webhook in sdk.webhooks.list(project=str(project_id)):
        if webhook.url in webhook_urls:
            sdk.webhooks.update(webhook.id, url=f"{backend_url}/webhook", headers=auth_headers)
