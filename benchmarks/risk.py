"""What the risk models learn from diameter profiles, on synthetic angiograms in a workspace.

Usage: python -m benchmarks.risk
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from annotator.imaging.records import DecodedSeries, LabelledFrame
from annotator.ingestion.frames import FrameIngester
from annotator.risk.cohort import CohortOptions, ProfileLoader, build_risk_dataset
from annotator.risk.patients import load_workspace_profiles
from annotator.risk.tabular.reader import ClinicalTable, read_table
from annotator.risk.training import train_risk_model
from annotator.workspace import WorkspaceContext
from learners.angiography.phantom.angiogram import Phantom, draw_phantom
from learners.protocol import ignore_progress
from learners.risk.model import METHODS
from learners.tasks import Task

# The tests draw seeds under 100.
SEEDS = range(10_000, 10_120)


def simulate_table(path: Path) -> ClinicalTable:
    """Every other patient is diseased, which raises a marker by one standard deviation."""
    noise = np.random.default_rng(SEEDS[0]).normal(size=len(SEEDS))
    rows = [
        f"{seed},{seed % 2 + seed_noise:.2f},{seed % 2}"
        for seed, seed_noise in zip(SEEDS, noise, strict=True)
    ]
    path.write_text("\n".join(["patient,marker,disease", *rows]))
    return read_table(path)


def build_profile_loader(
    directory: Path, phantoms: Sequence[Phantom], table: ClinicalTable, is_labelled: bool
) -> ProfileLoader:
    """Return profiles from each phantom's true outline, or else from the starter model's."""
    workspace = WorkspaceContext(directory)
    with workspace.sessions.begin() as session:
        ingester = FrameIngester(workspace, session)
        for name, phantom in zip(map(str, SEEDS), phantoms, strict=True):
            if is_labelled:
                image = partial(np.copy, phantom.image)
                labels = {Task.VESSELS: phantom.vessels}
                ingester.add_labelled_frame(
                    LabelledFrame(name, (512, 512), image, labels, patient=name)
                )
            else:
                ingester.add_series(DecodedSeries(name, [phantom.image], name, name))
    profiles = load_workspace_profiles(workspace, ignore_progress, table.get_column("patient"))
    return lambda ids: profiles


def main(directory: Path) -> None:
    table = simulate_table(directory / "table.csv")
    phantoms = [draw_phantom(seed, lesions=seed % 2) for seed in SEEDS]
    true = build_profile_loader(directory / "read", phantoms, table, is_labelled=True)
    suggested = build_profile_loader(directory / "unread", phantoms, table, is_labelled=False)
    print("input | rows", *METHODS, "whole procedure", sep=" | ")
    for name, drop, load_profiles in (
        ("profiles from true outlines", ["marker"], true),
        ("profiles from the starter model", ["marker"], suggested),
        ("marker", [], None),
        ("marker, and profiles from the starter model", [], suggested),
    ):
        dataset = build_risk_dataset(table, CohortOptions("disease", drop=drop), load_profiles)
        report = train_risk_model(dataset, directory / "model", repeat_count=1, seed=0)
        aucs = [f"{scores['auc'].value:.3f}" for scores in report.models.values()]
        overall = report.scores["auc"]
        aucs.append(f"{overall.value:.3f} ({overall.low:.2f}-{overall.high:.2f})")
        print(name, report.rows, *aucs, sep=" | ")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
