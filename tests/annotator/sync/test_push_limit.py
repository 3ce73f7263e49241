from annotator.imaging.records import DecodedSeries
from annotator.ingestion.frames import FrameIngester
from annotator.sync import push_limit
from tests.support.factories import draw_texture
from tests.support.fake_project import FakeProject, FakeSynchronizer, patch_predictor


def test_synchronize_project_pushes_many_cines_over_several_passes(workspace, monkeypatch):
    monkeypatch.setattr(push_limit, "MAX_NEW_CINES_PER_PASS", 2)
    with workspace.sessions.begin() as session:
        for seed in range(5):
            cine = DecodedSeries("x", [draw_texture(seed)] * 2, str(seed))
            FrameIngester(workspace, session).add_series(cine)
    workspace.settings.read_twice = 0
    project, task_counts = FakeProject(["ann"]), []
    with patch_predictor():
        synchronizer = FakeSynchronizer(workspace, project)
        for _ in range(3):
            synchronizer.synchronize_project()
            task_counts.append(len(project.tasks))
    assert task_counts == [2, 4, 5]
