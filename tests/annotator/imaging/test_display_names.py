from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotator.imaging.display_names import extract_words, find_directory_words, redact_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("IM000012", "IM000012"),
        ("run_3.dcm", "run_3.dcm"),
        ("MUELLER_run3.dcm", "*_run3.dcm"),
        ("muller-Li.dcm", "*-*.dcm"),
        ("Mu\u0308ller.dcm", "*.dcm"),
        ("LiRun.dcm", "*.dcm"),
        ("clip_px47.dcm", "clip_*.dcm"),
        ("1.2.840.113619.2.55.dcm", "*.dcm"),
        ("a_1951-03-07_19510307_7.3.1951.dcm", "a_*_*_*.dcm"),
        ("a\x1b[2J\n.dcm", "a?[2J?.dcm"),
    ],
)
def test_redact_name_replaces_only_identifying_parts(name, expected):
    assert redact_name(name, extract_words(["Müller^Li", "PX47"])) == expected


@given(st.from_regex(r"[A-Za-z]{4,9}", fullmatch=True), st.text(max_size=6), st.text(max_size=6))
def test_redact_name_replaces_a_surname_in_any_context(surname, before, after):
    assert surname not in redact_name(f"{before}{surname}_{after}", extract_words([surname]))


def test_find_directory_words_returns_a_name_shared_with_the_directory():
    assert find_directory_words(PurePath("DOE_JANE_cd/cine/jane-doe-cine.avi")) == {"doe", "jane"}
