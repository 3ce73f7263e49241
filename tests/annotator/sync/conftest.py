import pytest

from tests.support.factories import add_stills, draw_texture
from tests.support.fake_project import FakeSynchronizer, patch_predictor


@pytest.fixture
def synchronizer(workspace, project):
    add_stills(workspace, map(draw_texture, range(9)))
    workspace.settings.queue_size, workspace.settings.read_twice = 2, 0
    with patch_predictor():
        synchronizer = FakeSynchronizer(workspace, project)
        synchronizer.synchronize_project()
        yield synchronizer
