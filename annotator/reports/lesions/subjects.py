"""The `--subjects` table, which maps the hospital's patient ids to the user's subject codes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from annotator.ingestion.origins.file_names import find_numbered_patient, normalize_patient
from annotator.risk.tabular.cells import format_identifier, normalise_text
from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable, read_table
from annotator.store.tables import IdentifierKind
from annotator.workspace import Pseudonymizer
from learners.errors import UserError

MAX_ID_DIGITS = 16
MAX_CODE_LENGTH = 64
_ID_SUFFIX = "(id|no|nr|num|number)"
# For each column, the patterns of its name, in order of preference.
_PATIENT_TITLES = (
    f"mrn|(hospital(patient)?|medicalrecord){_ID_SUFFIX}|medicalrecord",
    f"(dicom)?(patient|pat|pt){_ID_SUFFIX}?|pseudonym",
    "id",
)
_SUBJECT_TITLES = (
    f"(study|trial)?(subject|subj|participant)(code|{_ID_SUFFIX})?|usubjid",
    f"(study|trial|patient)?code|(study|trial|record|screening){_ID_SUFFIX}",
)
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
# A whole number as a spreadsheet formats it: with thousands separators, or with zero decimals.
_FORMATTED_NUMBER = re.compile(r"(\d{1,3}(?:[,. '\u2019]\d{3})+|\d+)(?:[.,]00?)?")


@dataclass(frozen=True)
class _SubjectRow:
    row_number: int
    patient: str = field(repr=False)
    code: str


class SubjectTable:
    """The rows of a CSV or Excel file. No message of it contains a patient's id.

    Raises:
        UserError: A column is missing, or the ids and the codes are not one to one.
    """

    def __init__(self, path: Path) -> None:
        self.name = path.name
        table = read_table(path)
        patients = _find_column(table, _PATIENT_TITLES, "patient_id")
        codes = _find_column(table, _SUBJECT_TITLES, "subject")
        self._rows = [
            _SubjectRow(row_number, patient, code)
            for row_number, patient_cell, code_cell in zip(
                table.row_numbers, patients.cells, codes.cells, strict=True
            )
            if (patient := format_identifier(patient_cell))
            and (code := format_identifier(code_cell))
        ]
        self._check_rows()

    def match_patients(self, patient_ids: Collection[str], key: Pseudonymizer) -> dict[str, str]:
        """Return the subject code of each of the pseudonyms `patient_ids` that a row names.

        A row matches its id as written. Failing that, it matches the same number with other
        leading zeros, which spreadsheets drop, if exactly one unmatched patient has it.
        """

        def find_matches(spellings: Iterator[str]) -> set[str]:
            pseudonyms = (key.pseudonymize(IdentifierKind.PATIENT, text) for text in spellings)
            return {pseudonym for pseudonym in pseudonyms if pseudonym in patient_ids}

        codes: dict[str, str] = {}
        unmatched_rows = []
        for row in self._rows:
            matches = find_matches(_list_spellings(row.patient))
            if row.patient.lower() in patient_ids:
                matches = {row.patient.lower()}
            if len(matches) == 1:
                codes[matches.pop()] = row.code
            else:
                unmatched_rows.append(row)
        codes_by_number: dict[str, list[str]] = {}
        for row in unmatched_rows:
            if len(matches := find_matches(_list_padded_numbers(row.patient)) - codes.keys()) == 1:
                codes_by_number.setdefault(matches.pop(), []).append(row.code)
        return codes | {
            patient_id: candidates[0]
            for patient_id, candidates in codes_by_number.items()
            if len(set(candidates)) == 1
        }

    def _check_rows(self) -> None:
        if not self._rows:
            raise UserError(f"{self.name} has no row with both a patient id and a subject code")
        rows_by_patient: dict[str, _SubjectRow] = {}
        rows_by_code: dict[str, _SubjectRow] = {}
        for row in self._rows:
            location = f"{self.name}, row {row.row_number}"
            if any(map(_SCIENTIFIC_NOTATION.fullmatch, (row.patient, row.code))):
                raise UserError(
                    f"{location}: a spreadsheet has rounded a number to scientific notation; "
                    "format the column as text and enter its values again"
                )
            if len(row.code) > MAX_CODE_LENGTH or not row.code.isprintable():
                raise UserError(
                    f"{location}: a subject code is one line of up to {MAX_CODE_LENGTH} characters"
                )
            earlier = rows_by_patient.setdefault(normalize_patient(row.patient), row)
            if earlier.code != row.code:
                raise UserError(
                    f"{location}: row {earlier.row_number} gives this patient another subject code"
                )
            if rows_by_code.setdefault(row.code.casefold(), earlier) is not earlier:
                raise UserError(
                    f"{location}: row {rows_by_code[row.code.casefold()].row_number} gives "
                    "this subject code to another patient"
                )


def _find_column(table: ClinicalTable, titles: tuple[str, ...], usual_name: str) -> ClinicalColumn:
    """A column is never chosen by its position, which could print ids or names as codes."""
    for pattern in titles:
        matches = [
            column
            for column in table.columns
            if re.fullmatch(pattern, re.sub(r"\(.*\)|[\W_]", "", normalise_text(column.name)))
        ]
        if len(matches) > 1:
            names = " and ".join(repr(column.name) for column in matches)
            raise UserError(f"{table.name}: both {names} could be {usual_name}; rename one")
        if matches:
            return matches[0]
    raise UserError(
        f"{table.name} has no column {usual_name}; its header row must name the columns "
        "patient_id and subject"
    )


def _list_spellings(patient: str) -> Iterator[str]:
    """Yield the keys that an importer could have made of the id, or of a name in its stead."""
    normalized = normalize_patient(patient)
    yield from {normalized, normalized.replace("id ", "name ", 1)}
    if numbered := find_numbered_patient(Path(patient)):
        yield numbered


def _list_padded_numbers(patient: str) -> Iterator[str]:
    if match := _FORMATTED_NUMBER.fullmatch(patient.lstrip("'")):
        digits = re.sub(r"\D", "", match[1]).lstrip("0")
        for digit_count in range(len(digits), MAX_ID_DIGITS + 1):
            yield normalize_patient(digits.zfill(digit_count))
