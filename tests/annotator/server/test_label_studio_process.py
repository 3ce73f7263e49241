import pytest

from annotator.server import label_studio_process
from annotator.server.label_studio_process import LabelStudioProcess
from annotator.workspace import WorkspaceContext
from learners.errors import UserError

PUBLIC_URL = "https://reading.example.org"


def test_public_address_needs_a_release_with_the_security_fixes(workspace, monkeypatch):
    public_workspace = WorkspaceContext(workspace.directory, public_address=PUBLIC_URL)
    assert LabelStudioProcess(public_workspace).config.public_url == PUBLIC_URL

    monkeypatch.setattr(label_studio_process, "version", lambda _: "1.23.0")
    assert LabelStudioProcess(workspace).config.public_url == ""
    with pytest.raises(UserError, match=r"1\.23\.2, but 1\.23\.0 is installed"):
        LabelStudioProcess(public_workspace)
