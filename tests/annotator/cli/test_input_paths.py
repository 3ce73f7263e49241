from pathlib import Path

import cv2
import pytest

from tests.support.factories import draw_texture


@pytest.mark.parametrize("command", ["add", "up"])
def test_mistaken_path_creates_no_workspace(run, command):
    Path("scans").mkdir()
    cv2.imwrite("scans/1.png", draw_texture(0))
    assert "nowhere: no such file" in run(command, "nowhere")[2]
    assert "needs a directory of its own" in run(command, "scans", "--workspace", "scans")[2]
    assert sorted(Path().rglob("*")) == [Path("scans"), Path("scans/1.png")]
