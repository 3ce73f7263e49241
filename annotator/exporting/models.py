"""Exporting a model as a directory or an ONNX file, and adding one to another workspace."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import onnx
from safetensors import SafetensorError, safe_open

from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester
from annotator.store.queries.models import list_models
from annotator.store.tables import Model
from annotator.workspace import WorkspaceContext
from learners.errors import UserError, build_damaged_model_error
from learners.inference.model_settings import SETTINGS_FILE
from learners.tasks import Task

ONNX_FILE_NAME = "model.onnx"
ADDED_MODEL_PREFIX = "added-"


def export_model(model_directory: Path, output_path: Path) -> Path:
    """Copy a model to `output_path`, with its settings in the metadata of its ONNX file.

    Args:
        output_path: A new `.onnx` file, or a new or empty directory, which `--model` accepts.

    Returns:
        The ONNX file, or the directory for a model that is not a single ONNX file.
    """
    provenance = Provenance.read(model_directory)
    if output_path.exists() and (output_path.is_file() or any(output_path.iterdir())):
        raise UserError(f"--out {output_path} exists and is not an empty directory")
    _validate_model(model_directory, provenance.tasks[0])
    is_single_file = all(
        (model_directory / name).exists() for name in (ONNX_FILE_NAME, SETTINGS_FILE)
    )
    if output_path.suffix.lower() == ".onnx":
        if not is_single_file:
            raise UserError(
                f"the model {model_directory.name} is not one ONNX file, "
                f"so --out must name a folder, not {output_path.name}"
            )
        onnx_path = output_path
    else:
        shutil.copytree(model_directory, output_path, dirs_exist_ok=True)
        if not is_single_file:
            return output_path
        onnx_path = output_path / ONNX_FILE_NAME
    _write_onnx_with_metadata(model_directory, provenance, onnx_path)
    return onnx_path


def add_model(workspace: WorkspaceContext, model_directory: Path, task: Task) -> str:
    """Copy a model into `workspace` without serving it, and return its name there.

    The name is a hash of the model's files, so adding the same model again changes nothing.
    """
    _validate_model(model_directory, task)
    provenance = Provenance.read(model_directory)
    directory_name = f"{ADDED_MODEL_PREFIX}{hash_model(model_directory)[:6]}"
    name = f"{task}-{directory_name}"
    with workspace.get_lock("open"), workspace.sessions.begin() as session:
        models = list_models(session)
        if not any(model.directory == directory_name for model in models):
            copy_model(model_directory, workspace.models_directory / directory_name)
        if not any(model.name == name for model in models):
            session.add(
                Model(name=name, task=task, learner=provenance.learner, directory=directory_name)
            )
    return name


def copy_model(model_directory: Path, target_directory: Path) -> None:
    """Copy a model into the models directory of another workspace."""
    shutil.copytree(model_directory, target_directory, dirs_exist_ok=True)
    # These ids refer to another database, and would be mistaken for rows of that one.
    no_ids: dict[str, list[int]] = {"readings": [], "unread_frames": []}
    Provenance.read(model_directory).model_copy(update=no_ids).write(target_directory)


def _write_onnx_with_metadata(model_directory: Path, provenance: Provenance, path: Path) -> None:
    model = onnx.load(model_directory / ONNX_FILE_NAME)
    metadata = {entry.key: entry.value for entry in model.metadata_props} | {
        "learner": provenance.learner,
        "tasks": ",".join(provenance.tasks),
        "settings": (model_directory / SETTINGS_FILE).read_text(),
    }
    onnx.helper.set_model_props(model, metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def hash_model(directory: Path) -> str:
    """Return the SHA-256 of the files in a model's `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _validate_model(model_directory: Path, task: Task) -> None:
    """Raise a `UserError` if the model cannot be loaded, run or fine-tuned."""
    model = Suggester(model_directory, task)
    # A slice cannot be predicted without its volume, so such a model is only loaded.
    if not task.spec.labels_slices:
        model.predict_unmeasured([np.zeros((512, 512), np.uint8)])
    # Inference on a CPU does not open the safetensors files, but the next round does.
    for path in model_directory.rglob("*.safetensors"):
        try:
            safe_open(path, "numpy")
        except SafetensorError:
            raise build_damaged_model_error(path) from None
