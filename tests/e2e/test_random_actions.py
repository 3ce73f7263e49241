"""The export equals a simple model of what people decided, whatever they do in Label Studio."""

import pytest
from sqlalchemy import select

from annotator.store.queries import ls_tasks
from annotator.store.tables import QueueItem
from tests.support.factories import add_stills, draw_texture, fetch_rows
from tests.support.random_actions import ACTION_WEIGHTS, RandomActions, is_dispute


@pytest.fixture
def simulation(demo_copy):
    workspace = demo_copy(queue_size=6).workspace
    # Every demo frame is queued already, so these refill the queue after all tasks are deleted.
    add_stills(workspace, [draw_texture(index) for index in range(60)])
    with RandomActions(workspace, seed=0) as simulation:
        yield simulation


def test_export_equals_the_decision_model_after_random_actions(simulation):
    simulation.workspace.settings.read_twice = 0.3
    actions = [*simulation.sample_actions(30), *ACTION_WEIGHTS]
    simulation.rng.shuffle(actions)
    for name in ["submit"] * 5 + actions:
        simulation.run_action(name)
    simulation.check_coco_export()
    assert simulation.action_counts.keys() == ACTION_WEIGHTS.keys()
    assert len(simulation.model.get_labels()) > 3


def test_only_the_third_reader_is_served_a_dispute_and_blinding_removes_predictions(simulation):
    task, third_reader = simulation.tasks[0], "second@example.org"
    simulation.submit_marks(task, simulation.owner, ((4, 10),))
    simulation.submit_marks(task, "first@example.org", ())
    simulation.sync_and_check()
    path = f"/api/dm/actions?id=next_task&project={simulation.project_id}"
    next_tasks = {
        email: simulation.request(email, "POST", path, {}) for email in simulation.clients
    }
    assert [email for email in next_tasks if is_dispute(next_tasks[email])] == [third_reader]
    assert "first@example.org marked nothing" in next_tasks[third_reader]["data"]["note"]
    assert next_tasks[third_reader]["predictions"][0]["result"]

    [queue_item] = fetch_rows(
        simulation.workspace, select(QueueItem).filter_by(ls_task_id=task["id"])
    )
    with simulation.workspace.sessions.begin() as session:
        ls_tasks.schedule_prediction_removal(session, [queue_item.frame_id])
    project = simulation.synchronizer.project
    assert (
        project.summarize_tasks(queue_item.ls_task_id)[queue_item.ls_task_id].prediction_count > 0
    )
    simulation.sync_and_check()
    assert (
        project.summarize_tasks(queue_item.ls_task_id)[queue_item.ls_task_id].prediction_count == 0
    )
