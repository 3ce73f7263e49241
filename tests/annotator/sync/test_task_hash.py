"""A full sync parses a task's annotations only if their outcome could differ."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from sqlalchemy import select

from annotator.store.queries.annotations import withdraw_annotation
from annotator.store.tables import Annotation, QueueItem, QueueItemState
from annotator.sync import task_hash
from annotator.workspace import WorkspaceContext
from backend.label_config import controls
from tests.support.factories import add_stills, draw_texture, fetch_rows
from tests.support.fake_project import FakeProject, FakeSynchronizer, get_labels, patch_predictor


@pytest.fixture
def project(workspace):
    """A project whose only task has a pulled annotation with a square at x = 10."""
    project = FakeProject(["ann"])
    add_stills(workspace, [draw_texture(0)])
    with patch_predictor():
        FakeSynchronizer(workspace, project).synchronize_project()
    project.submit(1, "ann", 10)
    FakeSynchronizer(workspace, project).pull_changes()
    return project


def pull_all_tasks(workspace, project):
    """Pull as after a restart, and return the number of results that were parsed."""
    with patch.object(controls, "parse_result", wraps=controls.parse_result) as parse_result:
        FakeSynchronizer(WorkspaceContext(workspace.directory), project).pull_changes()
    return parse_result.call_count


def test_unchanged_task_is_not_parsed_and_stays_annotated(workspace, project):
    assert pull_all_tasks(workspace, project) == 0
    assert list(get_labels(workspace).values()) == [[10]]
    assert fetch_rows(workspace, select(QueueItem.state)) == [QueueItemState.ANNOTATED]


def test_result_that_changed_without_a_new_timestamp_is_recorded(workspace, project):
    saved_at = project.tasks[1].annotations[1].updated_at
    project.update(1, 1, None, 30, updated_at=saved_at)
    pull_all_tasks(workspace, project)
    assert list(get_labels(workspace).values()) == [[30]]
    assert pull_all_tasks(workspace, project) == 0


def test_changed_label_mapping_is_applied_to_an_unchanged_task(workspace, project):
    project.control = replace(project.control, label_mapping={"stenosis": "ignore"})
    pull_all_tasks(workspace, project)
    assert list(get_labels(workspace).values()) == [[]]


def test_annotation_that_differs_in_the_database_is_recorded_again(workspace, project):
    with workspace.sessions.begin() as session:
        withdraw_annotation(session, session.scalars(select(Annotation)).one())
    pull_all_tasks(workspace, project)
    assert list(get_labels(workspace).values()) == [[10]]


def test_new_package_version_parses_each_task_once(workspace, project):
    with patch.object(task_hash, "_get_package_version", return_value="99.0"):
        assert [pull_all_tasks(workspace, project) for _ in range(2)] == [1, 0]
