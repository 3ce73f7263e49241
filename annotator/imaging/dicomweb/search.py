"""Lists the studies that match a query, and their instances, page by page (QIDO-RS)."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from statistics import median_low
from typing import Any

from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset, FileMetaDataset
from pydicom.tag import Tag

from annotator.imaging.dicom.header import get_text
from annotator.imaging.dicom.study_time import read_study_time
from annotator.imaging.dicomweb.dates import DateRange
from annotator.imaging.dicomweb.server import PacsServer
from learners.errors import UserError

MAX_ACCESSION_COUNT = 100_000
_STUDY_KEYWORDS = (
    *("StudyInstanceUID", "StudyDate", "StudyTime"),
    *("AccessionNumber", "NumberOfStudyRelatedInstances"),
)
_INSTANCE_KEYWORDS = ("SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID", "Modality")

type _DatasetByUid = dict[str, Dataset]
# Takes the client, and `offset` as a keyword. Returns DICOM JSON.
type _Search = Callable[..., list[dict[str, Any]]]


@dataclass(frozen=True)
class PacsQuery:
    """The studies that are within `dates`, and have one of the modalities and accession numbers.

    An empty field matches every study.
    """

    dates: DateRange | None = None
    modalities: tuple[str, ...] = ()
    accession_numbers: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for modality in self.modalities:
            if not re.fullmatch(r"[A-Z\d_]{1,16}", modality):
                raise UserError(f"--modality {modality!r} is not a DICOM code such as XA")
        if len(self.accession_numbers) > MAX_ACCESSION_COUNT:
            raise UserError(f"--accession is past the limit of {MAX_ACCESSION_COUNT:,} numbers")
        for position, number in enumerate(self.accession_numbers, 1):
            # A server reads * and ? as wildcards, and a backslash as a list.
            if not (re.fullmatch(r"[^*?\\]{1,64}", number) and number.isprintable()):
                raise UserError(
                    f"--accession: value {position:,} must have 1 to 64 printable characters, "
                    "without *, ? or a backslash"
                )


def find_studies(server: PacsServer, query: PacsQuery) -> list[Dataset]:
    """Return the attributes of each study that matches `query`, oldest first."""
    studies: _DatasetByUid = {}
    for number, modality in product(query.accession_numbers or [""], query.modalities or [""]):
        search_dates = partial(_search_studies, server, number, modality)
        dates = query.dates or DateRange()
        matching_studies = search_dates(dates)
        studies |= (
            matching_studies if number else _complete_results(search_dates, dates, matching_studies)
        )
    return sorted(
        studies.values(),
        key=lambda s: (get_text(s, "StudyDate"), get_text(s, "StudyTime"), s.StudyInstanceUID),
    )


def find_instances(server: PacsServer, study: Dataset) -> list[Dataset]:
    """Return the UIDs, SOP class and modality of each instance of `study`, in a stable order."""
    search = partial(
        DICOMwebClient.search_for_instances,
        study_instance_uid=study.StudyInstanceUID,
        fields=_INSTANCE_KEYWORDS,
    )
    instances = _search_all(server, search, _INSTANCE_KEYWORDS, "SOPInstanceUID")
    return [instances[uid] for uid in sorted(instances)]


def get_min_instance_count(study: Dataset) -> int:
    """Return the number of instances that the server counted for `study`, or else 1."""
    stated_count = get_text(study, "NumberOfStudyRelatedInstances")
    return max(1, int(stated_count) if stated_count.isdecimal() else 0)


def _search_studies(
    server: PacsServer, accession_number: str, modality: str, dates: DateRange
) -> _DatasetByUid:
    """Search, and check the results, since a server ignores a key that it does not support."""
    filters = {"AccessionNumber": accession_number, "ModalitiesInStudy": modality}
    if dates != DateRange():
        filters["StudyDate"] = dates.to_dicom()
    search = partial(
        DICOMwebClient.search_for_studies,
        search_filters={keyword: value for keyword, value in filters.items() if value},
        fields=_STUDY_KEYWORDS,
    )
    studies = _search_all(server, search, _STUDY_KEYWORDS, "StudyInstanceUID")
    return {uid: s for uid, s in studies.items() if _is_match(s, dates, accession_number)}


def _is_match(study: Dataset, dates: DateRange, accession_number: str) -> bool:
    stated_number = get_text(study, "AccessionNumber")
    if accession_number and stated_number.casefold() != accession_number.casefold():
        return False
    start = read_study_time(study)
    return start.date() in dates if start else dates == DateRange()


def _complete_results(
    search_dates: Callable[[DateRange], _DatasetByUid], dates: DateRange, studies: _DatasetByUid
) -> _DatasetByUid:
    """Return `studies`, the result for `dates`, with those that the server silently cut off.

    A server may cap the total over all pages. Then searching before, on and after the median date
    finds more studies, and each of those ranges is checked in turn.
    """
    days = [start.date() for start in map(read_study_time, studies.values()) if start]
    if not days or (dates.first and dates.first == dates.last):
        return studies
    results = {part: search_dates(part) for part in dates.split_at(median_low(days))}
    if any(result.keys() - studies.keys() for result in results.values()):
        for part, result in results.items():
            studies = studies | _complete_results(search_dates, part, result)
    return studies


def _search_all(
    server: PacsServer, search: _Search, keywords: Iterable[str], uid_keyword: str
) -> _DatasetByUid:
    """Return the results of all pages by their UID.

    Neither a short page nor an empty one proves the end: servers cap the page size, and may fail
    with an empty response. So each page starts with the last result of the one before. That also
    reveals a deletion during the search, which would otherwise shift a result out of every page.

    The page size is left to the server: Orthanc applies a `limit` before it matches modalities.
    """

    def fetch_page(client: DICOMwebClient, offset: int) -> _DatasetByUid:
        page = search(client, offset=offset or None)
        datasets = [_parse_result(result, keywords) for result in page]
        return {str(dataset[uid_keyword].value): dataset for dataset in datasets}

    def fetch_all(client: DICOMwebClient) -> _DatasetByUid:
        page = fetch_page(client, 0) or fetch_page(client, 0)
        results, end_offset = dict(page), len(page)
        while page:
            page = fetch_page(client, end_offset - 1)
            if next(iter(page), None) not in results:
                raise ValueError("the page does not overlap the previous one")
            end_offset += len(page) - 1
            if len(page) == 1:
                # Either the end, or a server whose pages hold one result.
                page = fetch_page(client, end_offset)
                end_offset += len(page)
            if page.keys() <= results.keys():
                break
            results |= page
        return results

    return server.request(fetch_all)


def _parse_result(result: Mapping[str, Any], keywords: Iterable[str]) -> Dataset:
    """Parse only `keywords`, so that an invalid value of another attribute does no harm."""
    tags = [Tag(keyword).json_key for keyword in keywords]
    dataset = Dataset.from_json({tag: result[tag] for tag in tags if tag in result})
    dataset.file_meta = FileMetaDataset()
    return dataset
