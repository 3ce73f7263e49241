"""Builds fixture.tar.xz with version 0.3.0's code, so it uses that version's names.

Run it in a checkout of commit b32d25e: `PYTHONPATH=. python build_fixture.py OUTPUT.tar.xz`.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from annotator.formats.records import LabelledFrame, Split
from annotator.loop.rounds import Request, run_round
from annotator.store.models import model_named, promote
from learners.angiography.appearance import prepare
from learners.angiography.network import UNet
from learners.angiography.pruning import prune
from learners.angiography.settings import UNetSettings
from learners.projective import warp_regions
from learners.weights import load_weights
from tests.making import add_stills, phantom, read

from annotator.formats.registry import export
from annotator.workspace import Workspace
from learners.angiography.unet import UNetLearner, write_unet
from learners.protocol import Budget, Example, Run
from learners.regions import Grade, Region
from learners.registry import STARTER
from learners.shapes import Box, Mask
from learners.tasks import STENOSIS, VESSEL, Task

SIZE_PX = 256


def draw_small_phantom(seed):
    image = cv2.resize(phantom(seed).image, (SIZE_PX, SIZE_PX), interpolation=cv2.INTER_AREA)
    lesions = warp_regions(phantom(seed).stenoses, np.diag([0.5, 0.5, 1]), image.shape)
    return image, tuple(Region(STENOSIS, lesion.shape) for lesion in lesions)


def run_command(directory, *arguments):
    command = [sys.executable, "-m", "annotator", *map(str, arguments)]
    subprocess.run(command, cwd=directory, check=True)


def shrink_starter(model_directory):
    """Prune the starter to a fraction of its size, and retrain it on phantoms."""
    phantoms = [draw_small_phantom(seed) for seed in range(40)]
    network = load_weights(UNet(), STARTER)
    prune(network, torch.from_numpy(np.stack([prepare(i, SIZE_PX) for i, _ in phantoms[:8]])), 0.6)
    examples = [Example(image.copy, {Task.STENOSIS: lesions}) for image, lesions in phantoms]
    with TemporaryDirectory() as directory:
        write_unet(network, UNetSettings(frame_px=SIZE_PX), Path(directory))
        run = Run(model_directory, Budget(1, steps=150))
        UNetLearner().fit(examples, Task.STENOSIS, Path(directory), run)
    (model_directory / "checkpoint.pt").unlink(missing_ok=True)


def write_data_sets(inputs):
    """Write polygons, graded boxes and a mask: each shape's `repr` is hashed on import."""

    def create_frame(seed, task, convert, split=Split.TRAIN, name=None):
        image, lesions = draw_small_phantom(seed)
        labels = {task: tuple(map(convert, lesions))}
        name, patient = name or f"{seed}.png", f"p{seed}"
        return LabelledFrame(name, image.shape, image.copy, labels, split, patient)

    def to_graded_box(lesion):
        bounds = map(round, lesion.shape.geometry().bounds)
        return Region(STENOSIS, Box(*bounds), grade=Grade.P70_90)

    def to_mask(lesion):
        return Region(VESSEL, Mask.of(lesion.shape.pixels((SIZE_PX, SIZE_PX))))

    splits = [Split.TRAIN] * 4 + [Split.VALIDATION] * 3 + [Split.TEST]
    polygons = [create_frame(i, Task.STENOSIS, lambda r: r, s) for i, s in enumerate(splits)]
    boxes = [create_frame(i, Task.STENOSIS, to_graded_box) for i in (8, 9)]
    export(polygons, Task.STENOSIS, "coco", inputs / "coco")
    export(boxes, Task.STENOSIS, "cadica", inputs / "cadica")
    export([create_frame(10, Task.VESSELS, to_mask)], Task.VESSELS, "masks", inputs / "masks")
    (inputs / "coco" / "annotator-manifest.json").unlink()


def write_clinical_table(path):
    rng, lines = np.random.default_rng(0), ["Patient ID,Age,Pain,Cath"]
    for index in range(80):
        age, pain = rng.integers(30, 80), rng.choice(["typical", "vague"])
        is_diseased = age + 12 * (pain == "typical") + rng.normal(0, 8) > 60
        lines.append(f"{index},{age},{pain},{'CAD' if is_diseased else 'N'}")
    path.write_text("\n".join(lines))


def build_fixture(root):
    workspace, inputs = Workspace(root / "workspace"), root / "inputs"
    starter = workspace.models / "unet-starter"
    shrink_starter(starter)
    write_data_sets(inputs)
    run_command(root, "add", inputs)
    for seed in (11, 12):
        image, lesions = draw_small_phantom(seed)
        frame = add_stills(workspace, [image], patient=f"p{seed}")[-1]
        read(workspace, frame, source=f"simulated/{seed}")
        read(workspace, frame, *lesions, source=f"simulated/{seed}", seconds=9.5)
    (workspace.folder / "annotator.toml").write_text("gate_frames = 2\n")
    workspace.settings.gate_frames = 2
    round_ = run_round(workspace, Task.STENOSIS, Request(steps=5))
    with workspace.sessions.begin() as session:
        promote(session, model_named(session, round_.model_name), "promoted by hand")
    workspace.engine.dispose()
    for name in ("model.onnx", "weights.safetensors"):  # Identical files compress to one.
        shutil.copy(workspace.models / "stenosis-1" / name, starter)
    write_clinical_table(root / "patients.csv")
    run_command(root, "risk", "train", "patients.csv", "--target", "Cath", "--repeats", 1)
    for plot in (workspace.folder / "risk").glob("*.png"):
        plot.unlink()
    (root / "expected").mkdir()
    run_command(root, "risk", "predict", "patients.csv", "--out", "expected/risk.json")
    run_command(root, "export", "--out", "expected/stenosis")
    run_command(root, "export", "--task", "vessels", "--out", "expected/vessels")
    images = root / "images"
    images.mkdir()
    for seed in range(13, 17):
        cv2.imwrite(images / f"{seed}.png", draw_small_phantom(seed)[0])
    run_command(root, "predict", "images", "--out", "expected/predictions.json")
    assert json.loads((root / "expected" / "predictions.json").read_text())["annotations"]
    shutil.copytree("docs", root / "manual", ignore=shutil.ignore_patterns("*.png"))


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        build_fixture(Path(directory))
        with tarfile.open(sys.argv[1], "w:xz", preset=9) as archive:
            archive.add(directory, ".", filter=remove_owner)
