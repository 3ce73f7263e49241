"""The `lesion_attributes` setting."""

import pytest

from annotator.settings import read_settings
from learners.errors import UserError


def read_attributes(tmp_path, table):
    (path := tmp_path / "annotator.toml").write_text(f"[lesion_attributes]\n{table}")
    return read_settings(path).lesion_attributes


def test_read_settings_removes_repeated_choices(tmp_path):
    attributes = read_attributes(tmp_path, 'TIMI_flow = ["0", "≥ 1", "0"]')
    assert attributes == {"TIMI_flow": ["0", "≥ 1"]}


@pytest.mark.parametrize(
    "table", ["flow = []", 'flow = "yes"', 'flow = ["$name"]', '"flow 2" = ["a"]']
)
def test_read_settings_names_an_invalid_attribute(tmp_path, table):
    with pytest.raises(UserError, match=r"lesion_attributes: .*flow.* is invalid"):
        read_attributes(tmp_path, table)
