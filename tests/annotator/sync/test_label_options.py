from annotator.server.ml_backend import WorkspaceService
from annotator.sync.label_options import save_label_options
from annotator.workspace import ExternalProjectConfig


def test_label_options_accumulate_and_include_the_label_that_0_3_0_stored(workspace):
    workspace.save_external_project(
        ExternalProjectConfig(address="http://127.0.0.1", token="t", project=1, label="Enge")
    )
    save_label_options(workspace, None, ["Kalk=normal", "Stent=ignore"])
    save_label_options(workspace, None, ["Kalk=mild"])
    expected = {"Enge": "stenosis", "Kalk": "p20_50", "Stent": "ignore"}
    assert WorkspaceService(workspace).get_label_mapping() == expected
