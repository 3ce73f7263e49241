"""Validating and storing the `--label` options of `annotator up`."""

from collections.abc import Sequence

from annotator.store.queries.label_mapping import get_label_mapping, update_label_mapping
from annotator.workspace import ExternalProjectConfig, WorkspaceContext
from backend.client import LabelStudioClient, translate_api_errors
from backend.label_config.parser import parse_label_config
from backend.label_mapping import parse_label_options
from learners.errors import UserError
from learners.tasks import STENOSIS


def save_label_options(
    workspace: WorkspaceContext,
    external_project: ExternalProjectConfig | None,
    options: Sequence[str],
) -> None:
    """Add `options` to the workspace's label mapping.

    Raises:
        UserError: A meaning is unknown, or a name is not in the config of `external_project`.
    """
    label_mapping = parse_label_options(options)
    if external_project and label_mapping:
        _check_names(external_project, list(label_mapping))
    # Version 0.3.0 stored its single stenosis label with the credentials.
    stored_label = workspace.secrets.joined and workspace.secrets.joined.label
    with workspace.sessions.begin() as session:
        if stored_label and stored_label not in get_label_mapping(session):
            label_mapping.setdefault(stored_label, STENOSIS)
        update_label_mapping(session, label_mapping)


def _check_names(external_project: ExternalProjectConfig, names: Sequence[str]) -> None:
    client = LabelStudioClient(external_project.address, external_project.token)
    project_id = external_project.project
    with translate_api_errors():
        config = parse_label_config(client.sdk.projects.get(project_id).label_config)
    for name in names:
        if name not in config.names:
            raise UserError(
                f"--label {name!r} is not in project {project_id}, whose names are "
                f"{', '.join(map(repr, config.names))}"
            )
