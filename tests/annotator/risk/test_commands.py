import csv
import json
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset
from scipy.special import expit
from typer.testing import CliRunner

from annotator.cli.risk import app
from annotator.imaging.dicom import header as dicom_header
from annotator.imaging.records import DecodedSeries, LabelledFrame
from annotator.ingestion.frames import FrameIngester
from annotator.risk.model_file import StoredRiskModel, load_risk_model, save_risk_model
from annotator.risk.patients import load_workspace_profiles, match_patients
from annotator.risk.tabular.reader import ClinicalColumn
from annotator.store.database import DATABASE_FILE_NAME
from annotator.store.tables import Patient
from annotator.workspace import WorkspaceContext
from learners.angiography.phantom.angiogram import draw_phantom
from learners.errors import UserError
from learners.protocol import ignore_progress
from learners.risk.cohort import PatientFeatures, RiskCohort
from learners.risk.model import METHODS, PlattCalibration, RiskModel, fit_risk_models
from learners.tasks import Task

NEW = "Pain;Patient ID;Age;Noise;Seen\ntypical;2;75;0,1;2020-01-05\nvague;3;35;0,1;2020-01-06\n"


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def create_workspace(directory, patients):
    workspace = WorkspaceContext(directory)
    with workspace.sessions.begin() as session:
        for seed, patient in enumerate(patients):
            image = np.random.default_rng(seed).integers(256, size=(32, 32), dtype=np.uint8)
            FrameIngester(workspace, session).add_series(
                DecodedSeries("x", [image], str(seed), patient)
            )
    return workspace


def build_id_column(*cells):
    return ClinicalColumn("id", cells, range(len(cells)), frozenset())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The model's directory and the JSON report, for a table with an id and a leak."""
    directory, rng = tmp_path_factory.mktemp("risk"), np.random.default_rng(0)
    lines = ["Patient ID,Age,Pain,Noise,Stent,Cath"]
    for number in range(100):
        age, pain = rng.integers(30, 80), rng.choice(["typical", "vague"])
        is_diseased = rng.random() < expit((age - 55) / 8 + (1 if pain == "typical" else -1))
        diagnosis = "CAD" if is_diseased else "N"
        lines.append(f"{number},{age},{pain},{rng.random():.2f},{is_diseased},{diagnosis}")
    (directory / "t.csv").write_text("\n".join(lines))
    options = ("--target", "cath", "--repeats", 1, "--json", "--out", directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        return directory, json.loads(run_command("train", directory / "t.csv", *options).stdout)


def test_train_reports_every_method_and_the_excluded_columns(trained):
    directory, report = trained
    assert 0.75 < report["auc"] == report["scores"]["auc"]["value"] < 0.95
    assert list(report["models"]) == list(METHODS)
    assert (report["disease"], list(report["left_out"])) == (["CAD"], ["Patient ID", "Stent"])
    assert {path.stem for path in directory.glob("*.png")} == {"roc", "calibration", "confusion"}


def test_predict_matches_columns_by_name_and_explains_each_row(trained, tmp_path):
    (tmp_path / "new.csv").write_text(NEW + "sharp;4;?;;\n?;5;;;\n")
    result = run_command(
        "predict", tmp_path / "new.csv", "--model", trained[0], "--out", tmp_path / "p.csv"
    )
    old, young, _, blank = csv.DictReader((tmp_path / "p.csv").read_text().splitlines())
    assert (old["Patient ID"], old["feature_1"], old["value_1"]) == ("2", "Age", "75")
    assert float(young["probability"]) < 0.2 < 0.8 < float(old["probability"])
    assert float(young["weight_1"]) < 0 < float(old["weight_1"])
    assert blank["probability"] == ""
    assert "row 4, column 'Pain': 'sharp'" in result.stderr


@pytest.mark.parametrize("has_stored_range", [True, False], ids=["current", "release-0.3.0"])
def test_predict_reads_values_far_outside_the_training_range_as_missing(
    trained, tmp_path, has_stored_range
):
    stored = load_risk_model(trained[0])
    if not has_stored_range:
        encodings = [each.model_copy(update={"valid_range": None}) for each in stored.encodings]
        stored = replace(stored, encodings=encodings)
    save_risk_model(stored, tmp_path)
    rows = [f"{age},typical,0.5" for age in ("", 999, -9, 99, 18)]
    (tmp_path / "new.csv").write_text("\n".join(["Age,Pain,Noise", *rows]))
    result = run_command(
        "predict", tmp_path / "new.csv", "--model", tmp_path, "--out", tmp_path / "p.json"
    )
    predictions = json.loads((tmp_path / "p.json").read_text())
    blank, high_code, low_code, old, young = (row["probability"] for row in predictions)
    assert young < blank == high_code == low_code < old
    assert "row 3, column 'Age': '999' (and 1 more) is far outside" in result.stderr


def test_predict_keeps_the_id_of_a_single_row(trained, tmp_path):
    (tmp_path / "one.csv").write_text("\n".join(NEW.splitlines()[:2]))
    run_command(
        "predict", tmp_path / "one.csv", "--model", trained[0], "--out", tmp_path / "p.json"
    )
    assert [row["Patient ID"] for row in json.loads((tmp_path / "p.json").read_text())] == ["2"]


@pytest.mark.parametrize(
    ("content", "out", "cause"),
    [("Pain,Noise\nvague,1\n", "p.csv", "needs: Age"), (NEW, "new.csv", "would overwrite")],
)
def test_predict_rejects_bad_input_without_modifying_it(trained, tmp_path, content, out, cause):
    (tmp_path / "new.csv").write_text(content)
    with pytest.raises(UserError, match=cause):
        run_command("predict", tmp_path / "new.csv", "--model", trained[0], "--out", tmp_path / out)
    assert (tmp_path / "new.csv").read_text() == content


def test_model_file_round_trips_and_rejects_corruption(tmp_path):
    table = np.random.default_rng(0).normal(size=(40, 3))
    cohort = RiskCohort(PatientFeatures.from_profiles(table), table[:, 0] > 0, np.arange(40))
    models = fit_risk_models(cohort, methods=["hybrid", "boosting"]).by_method
    for model in models.values():
        model = RiskModel(model.members, model.methods, PlattCalibration(0.7, 0.2))
        save_risk_model(StoredRiskModel(model, [], uses_profiles=False), tmp_path)
        loaded = load_risk_model(tmp_path).model
        assert (
            loaded.predict_log_odds(cohort.patients) == model.predict_log_odds(cohort.patients)
        ).all()
    (tmp_path / "model.safetensors").write_bytes(b"not a model")
    with pytest.raises(UserError, match="damaged"):
        load_risk_model(tmp_path)


def test_prioritise_stores_the_risk_and_no_cell(trained, tmp_path):
    workspace = create_workspace(tmp_path / "w", ["p2", "p3", "p9"])
    (tmp_path / "new.csv").write_text(NEW)
    command = ("prioritise", tmp_path / "new.csv", "--id", "Patient ID", "--model", trained[0])
    run_command(*command, "--columns", "age", "--workspace", workspace.directory)
    with workspace.sessions() as session:
        keys = (workspace.pseudonymize("patient", name) for name in ("p2", "p3", "p9"))
        old, young, unlisted = (session.get_one(Patient, key) for key in keys)
        assert unlisted.risk is None
        assert old.risk > young.risk
    assert "typical" not in "".join(
        sqlite3.connect(workspace.directory / DATABASE_FILE_NAME).iterdump()
    )


def test_match_patients_restores_leading_zeros_of_dicom_ids(tmp_path):
    headers = [Dataset(), Dataset()]
    headers[0].PatientID, headers[1].PatientID = "00417", "AB-12"
    patients = list(map(dicom_header.get_patient_key, headers))
    workspace = create_workspace(tmp_path, patients)
    keys = [workspace.pseudonymize("patient", patient) for patient in patients]
    assert match_patients(workspace, build_id_column(417.0, "ab-12", "5", "")) == [
        *keys,
        None,
        None,
    ]
    with pytest.raises(UserError, match="no value of 'id'"):
        match_patients(workspace, build_id_column("5"))


def test_profiles_come_from_annotations_or_the_served_model(tmp_path):
    workspace = WorkspaceContext(tmp_path)
    labelled = draw_phantom(1, lesions=1)
    unlabelled = draw_phantom(0)
    with workspace.sessions.begin() as session:
        ingester = FrameIngester(workspace, session)
        labels = {Task.VESSELS: labelled.vessels}
        ingester.add_labelled_frame(
            LabelledFrame("a", (512, 512), lambda: labelled.image, labels, patient="a")
        )
        ingester.add_series(DecodedSeries("b", [unlabelled.image], "b", "b"))
    outlined, suggested, absent = load_workspace_profiles(
        workspace, ignore_progress, build_id_column("a", "b", "c")
    )
    tightest_px = labelled.stenoses[0].measurement.minimal_diameter_px
    assert min(profile.min() for profile in outlined) == pytest.approx(tightest_px, abs=2)
    assert 8 < np.median(suggested[0]) < 18
    assert absent == []
