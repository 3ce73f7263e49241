"""Factories for test images, frames and annotations, and a stub learner."""

import json
from dataclasses import replace
from functools import cache
from itertools import count

import nibabel
import numpy as np
from sqlalchemy import select

from annotator.imaging.records import DecodedSeries, LabelledFrame
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.ingestion.frames import FrameIngester, get_stated_origin
from annotator.store.queries.annotations import record_annotation
from annotator.store.tables import Annotation, Frame
from learners.angiography.phantom.angiogram import draw_phantom
from learners.ct.phantom import scan as ct
from learners.regions import Region, Suggestion
from learners.shapes import Box
from learners.tasks import STENOSIS, Task
from learners.transforms.intensity import sample_smooth_noise

get_phantom = cache(draw_phantom)
_source_ids = count()


@cache
def get_ct_phantom(seed):
    return ct.draw_phantom(seed, spacing_mm=(1.0, 0.7, 0.7))


def save_nifti(values, path, spacing_mm=(1.0, 0.7, 0.7)):
    """Save `values`, given in display orientation, in a file with swapped and flipped axes."""
    affine = VoxelGrid.from_spacing(values.shape, spacing_mm).affine
    upright = nibabel.Nifti1Image(values.T, np.array(affine))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(upright.as_reoriented([[2, -1], [0, 1], [1, -1]]), path)
    return path


def draw_texture(seed, size=64):
    """Return a noise image that is not a near-duplicate of any other seed's."""
    noise = sample_smooth_noise(np.random.default_rng(seed), (size, size), 24)
    return np.clip(128 + 40 * noise, 0, 255).astype(np.uint8)


def make_lesion(left=10, top=10, size=20, **fields):
    """Return a square stenosis region."""
    return Region(STENOSIS, Box(left, top, left + size, top + size).to_polygon(), **fields)


def add_stills(workspace, images, patient=None):
    """Add each image as a series of its own, and return all frames of the workspace."""
    with workspace.sessions.begin() as session:
        ingester = FrameIngester(workspace, session)
        for image in images:
            ingester.add_series(DecodedSeries("x", [image], image.tobytes().hex()[:4000], patient))
    return fetch_rows(workspace, select(Frame).order_by(Frame.id))


def add_phantoms(workspace, splits):
    """Add the demo's first frames without labels, one in each of `splits`."""
    with workspace.sessions.begin() as session:
        ingester = FrameIngester(workspace, session)
        for seed, split in enumerate(splits):
            image = get_phantom(seed).image
            frame = LabelledFrame(f"synthetic-{seed}.png", image.shape, image.copy, {}, split)
            ingester.add_labelled_frame(frame, get_stated_origin(frame, has_split=True))


def add_labelled_frame(workspace, image, split=None, regions=(), **fields):
    """Import `image` with stenosis `regions`, and return the workspace's last frame."""
    frame = LabelledFrame("x.png", image.shape, lambda: image, {Task.STENOSIS: regions}, split)
    with workspace.sessions.begin() as session:
        FrameIngester(workspace, session).add_labelled_frame(replace(frame, **fields))
    return fetch_rows(workspace, select(Frame).order_by(Frame.id))[-1]


def annotate_frame(
    workspace, frame, *regions, reader="simulated", task=Task.STENOSIS, source=None, **fields
):
    """Store and return an annotation whose regions have the ids r0, r1 and so on."""
    annotation = Annotation(
        task=task,
        frame_id=frame.id,
        reader=reader,
        source=source or f"test/{next(_source_ids)}",
        regions={f"r{index}": region for index, region in enumerate(regions)},
        **fields,
    )
    with workspace.sessions.begin() as session:
        record_annotation(session, annotation)
    return annotation


def fetch_rows(workspace, query):
    """Return the first column of each row of `query`."""
    with workspace.sessions() as session:
        return session.scalars(query).all()


class StubLearner:
    """Always predicts a square at `left`, and records the examples that it was fitted on."""

    def __init__(self, weights="10"):
        self.left = int(weights)

    def fit(self, examples, task, start, run):
        seen = [
            [int(example.load().sum()), example.is_read, task in example.labels]
            for example in examples
        ]
        (run.folder / "stub.json").write_text(json.dumps({"left": self.left, "seen": seen}))

    def load(self, directory):
        return StubLearner(json.loads((directory / "stub.json").read_text())["left"])

    def predict(self, images, task):
        regions = (make_lesion(self.left, score=0.9),)
        return [Suggestion(regions, 0.5, (), image[0, :8].astype(np.float32)) for image in images]
