from pathlib import Path

import pytest

from annotator.demo import add_ct_demo, select_demo_directory
from annotator.store.queries.models import serves_phantom_model
from learners.errors import UserError
from learners.tasks import Task
from tests.support.factories import add_stills, draw_texture


@pytest.mark.parametrize(
    ("tasks", "option", "variable", "expected"),
    [
        ([], None, "", None),
        ([Task.STENOSIS, Task.CT_CORONARY], None, "", Path("ct-demo")),
        ([Task.CT_CORONARY], Path("mine"), "", Path("mine")),
        ([Task.CT_CORONARY], None, "mine", None),
    ],
)
def test_select_demo_directory_keeps_the_ct_demo_out_of_the_default_workspace(
    monkeypatch, tasks, option, variable, expected
):
    monkeypatch.setenv("ANNOTATOR_WORKSPACE", variable)
    assert select_demo_directory(tasks, option) == expected


def test_add_ct_demo_leaves_a_workspace_with_angiograms_unchanged(workspace):
    add_stills(workspace, [draw_texture(0)])
    with pytest.raises(UserError, match="has angiograms"):
        add_ct_demo(workspace)
    with workspace.sessions() as session:
        assert not serves_phantom_model(session)
