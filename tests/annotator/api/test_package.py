import subprocess
import sys
from pathlib import Path

import pytest

import annotator


def list_imported_modules(script):
    command = [sys.executable, "-c", f"import sys; {script}; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_import_loads_no_heavy_package():
    module_names = list_imported_modules("import annotator")
    assert "annotator" in module_names
    assert not module_names & {"numpy", "pandas", "sqlalchemy", "torch"}


def test_prediction_on_a_cpu_loads_no_torch(monkeypatch):
    monkeypatch.setenv("ANNOTATOR_DEVICE", "cpu")
    module_names = list_imported_modules(
        "from annotator import *; import numpy; load_model().predict(numpy.eye(64))"
    )
    assert "onnxruntime" in module_names
    assert "torch" not in module_names


@pytest.mark.parametrize("name", annotator.__all__)
def test_public_name_resolves_and_is_documented(name):
    assert getattr(annotator, name).__name__ == name
    assert name in dir(annotator)
    assert f"`{name}" in (Path(__file__).parents[3] / "docs" / "api.md").read_text()


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="load_modle"):
        _ = annotator.load_modle
