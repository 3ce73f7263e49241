import pytest

from annotator.reports.lesions.pseudonym_key import UserPseudonymKey
from annotator.reports.lesions.subjects import SubjectTable
from learners.errors import UserError


def match_ids(tmp_path, text, *hospital_ids):
    (path := tmp_path / "subjects.csv").write_text(text)
    key = UserPseudonymKey()
    pseudonyms = [key.pseudonymize("patient", f"id {each}") for each in hospital_ids]
    codes = SubjectTable(path).match_patients(set(pseudonyms), key)
    return [codes.get(pseudonym) for pseudonym in pseudonyms]


@pytest.mark.parametrize(
    "text",
    [
        "patient_id,subject\nPX-47,007\n0012345,S-2\n",
        "Trial A\n\nSubject code;Name;MRN\n007;Testperson; px 47 \n;;\nS-2;Other;12345\n",
        'hospital id\tstudy id\nPX_47\t007\n"12,345"\tS-2\n999\t\n',
    ],
)
def test_subject_table_reads_ids_as_people_type_them(tmp_path, text):
    assert match_ids(tmp_path, text, "px 47", "0012345", "8") == ["007", "S-2", None]


def test_subject_table_never_guesses_between_ids_that_differ_in_zeros(tmp_path):
    assert match_ids(tmp_path, "mrn,subject\n12,A\n", "12", "012") == ["A", None]
    assert match_ids(tmp_path, "mrn,subject\n12,A\n", "0012", "012") == [None, None]
    assert match_ids(tmp_path, "mrn,subject\n12,A\n0012,B\n", "012") == [None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,name\nPX4711,Testperson\n", "no column subject"),
        ("PX4711,S1\nPX4712,S2\n", "no column patient_id"),
        ("mrn,subject,participant\nPX4711,S1,S1\n", "could be subject"),
        ("mrn,subject\nPX4711,S1\npx4711,S2\n", "row 3: row 2 gives this patient another"),
        ("mrn,subject\nPX4711,S1\nPX4712,s1\n", "row 3: row 2 gives this subject code"),
        ("mrn,subject\n4.711E+11,S1\n", "scientific notation"),
        ("mrn,subject\nPX4711,1.01E+02\n", "scientific notation"),
        ("mrn,subject\nPX4711,\n", "no row with both"),
    ],
)
def test_subject_table_rejects_ambiguity_without_printing_an_id(tmp_path, text, message):
    with pytest.raises(UserError, match=message) as error_info:
        match_ids(tmp_path, text)
    assert "711" not in str(error_info.value)


def test_user_key_is_private_stable_and_different_for_each_user():
    key = UserPseudonymKey()
    pseudonym = key.pseudonymize("patient", "id 1")
    assert key.path.stat().st_mode & 0o077 == 0
    assert UserPseudonymKey().pseudonymize("patient", "id 1") == pseudonym
    key.path.write_text("")
    with pytest.raises(UserError, match="damaged"):
        UserPseudonymKey()
    key.path.unlink()
    assert UserPseudonymKey().pseudonymize("patient", "id 1") != pseudonym
