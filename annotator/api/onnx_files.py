"""Rebuilding a model directory from the single ONNX file that `models export` writes."""

import shutil
from pathlib import Path

from annotator.api.arguments import parse_task
from annotator.prediction.provenance import Provenance
from learners.errors import UserError
from learners.inference.model_settings import SETTINGS_FILE
from learners.inference.onnx_model import open_session
from learners.registry import LEARNERS


def unpack_onnx_file(onnx_path: Path, model_directory: Path) -> None:
    """Write the network, settings and provenance in `onnx_path` to `model_directory`."""
    metadata = open_session(onnx_path).get_modelmeta().custom_metadata_map
    if not {"learner", "settings"} <= metadata.keys():
        raise UserError(
            f"{onnx_path} has no learner and settings in its metadata; load its model directory, "
            "or a file that `annotator models export --out FILE.onnx` wrote"
        )
    learner = metadata["learner"]
    if learner not in LEARNERS:
        raise UserError(f"{onnx_path} needs the learner {learner!r}, which is not installed")
    # Version 0.3.0 did not record the tasks.
    task_names = metadata["tasks"].split(",") if "tasks" in metadata else LEARNERS[learner].tasks
    tasks = tuple(map(parse_task, task_names))
    shutil.copyfile(onnx_path, model_directory / "model.onnx")
    (model_directory / SETTINGS_FILE).write_text(metadata["settings"], "utf-8")
    Provenance(learner=learner, tasks=tasks, minutes=0).write(model_directory)
