import re
from pathlib import PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydicom import Dataset, config

from annotator.imaging.dicom.study_time import read_study_time
from annotator.reports.lesions.findings import StudyKey
from annotator.reports.lesions.studies import StudyLabel, label_studies
from tests.support.report_factories import STUDY


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ([None], [(1, 0)]),
        ([190.1, 10.9, 10.4], [(3, 180), (2, 0), (1, 0)]),
        ([190.1, None], [(None, None)] * 2),
        ([10.0, 10.0], [(None, None)] * 2),
    ],
)
def test_label_studies_orders_visits_only_by_distinct_dates(days, expected):
    shifted_days = {StudyKey("patient", f"study{i}"): day for i, day in enumerate(days)}
    labels = {label.key: label for label in label_studies(shifted_days, {})}
    assert [(labels[key].visit, labels[key].days_from_baseline) for key in shifted_days] == expected


def test_label_studies_gives_no_visit_to_series_without_a_study():
    [label] = label_studies({StudyKey("patient", "patient"): None}, {})
    assert label.visit is None


@given(st.text(max_size=64))
@example("CON.1")
@example('..\\a/b:c*?"<>|. ')
def test_file_name_is_valid_on_windows(subject_code):
    name = StudyLabel(STUDY, subject_code, 1, 0).file_name
    assert re.fullmatch(r"[^\x00-\x1f<>:\"/\\|?*. ]+\.html", name)
    assert PureWindowsPath(name).stem.endswith(STUDY.study_id[:10])
    assert len(name.encode()) < 200


@pytest.mark.parametrize(
    ("date", "time", "expected"),
    [
        ("20240305", "101530.25", "2024-03-05 10:15"),
        ("2024.03.05", "10:15", "2024-03-05 10:15"),
        ("20240305", "noon", "2024-03-05 00:00"),
        ("20240305", "", "2024-03-05 00:00"),
        ("19000101", "1015", None),
        ("20241305", "1015", None),
        ("", "1015", None),
    ],
)
def test_read_study_time_ignores_invalid_values(date, time, expected):
    header = Dataset()
    with config.disable_value_validation():
        header.StudyDate, header.StudyTime = date, time
    start = read_study_time(header)
    assert (start and f"{start:%Y-%m-%d %H:%M}") == expected
