"""`PacsSource`: the instances that match a DICOMweb query, read like files but in memory."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset

from annotator.imaging.dicom.header import classify_non_angiogram, get_text
from annotator.imaging.dicom.reader import decode_series, infer_transfer_syntax
from annotator.imaging.dicomweb.dates import parse_date_range
from annotator.imaging.dicomweb.search import (
    PacsQuery,
    find_instances,
    find_studies,
    get_min_instance_count,
)
from annotator.imaging.dicomweb.server import (
    Credentials,
    PacsServer,
    RequestError,
    ServerError,
    is_url,
)
from annotator.imaging.discovery.scan import ScanResult, SkipReason
from annotator.imaging.records import FileError
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress

DEFAULT_MODALITIES = ("XA",)

type ListedItem = PacsInstance | FileError | SkipReason
type Source = str | PathLike[str] | PacsSource


@dataclass(frozen=True)
class PacsInstance:
    """An instance that a search listed. `name` is for messages, and identifies nobody."""

    name: str
    server: PacsServer
    study_uid: str = field(repr=False)
    series_uid: str = field(repr=False)
    instance_uid: str = field(repr=False)

    def retrieve(self) -> Dataset:
        """Download the instance in its stored transfer syntax (WADO-RS).

        Raises:
            RequestError: This instance cannot be downloaded.
            ServerError: The server no longer answers a search either.
        """
        try:
            return self.server.request(self._retrieve_once)
        except ServerError as error:
            # One study on offline storage must not stop every pull at the same point.
            self.server.request(
                lambda client: client.search_for_instances(self.study_uid, limit=1), retry=False
            )
            raise RequestError(str(error)) from None

    def read(self, *, allow_burned_in: bool = False) -> ScanResult:
        """Download and decode the instance. Only a `ServerError` is raised."""
        try:
            dataset = self.retrieve()
            if kind := classify_non_angiogram(dataset):
                return SkipReason(kind)
            return decode_series(dataset, self.name, allow_burned_in=allow_burned_in)
        except ServerError:
            raise
        except UserError as error:
            return FileError(self.name, str(error))

    def _retrieve_once(self, client: DICOMwebClient) -> Dataset:
        dataset = client.retrieve_instance(self.study_uid, self.series_uid, self.instance_uid)
        if get_text(dataset, "SOPInstanceUID") != self.instance_uid:
            raise ValueError("the response is another instance, or is truncated")
        infer_transfer_syntax(dataset)
        return dataset


@dataclass(frozen=True)
class PacsStudies:
    """The result of a search for studies, whose instances have not been listed yet."""

    server: PacsServer
    query: PacsQuery
    studies: Sequence[Dataset] = field(repr=False)

    def iterate_instances(self, progress: ProgressCallback) -> Iterator[ListedItem]:
        """Yield each instance or why it is skipped, and an error for whatever is missing.

        Raises:
            ServerError: The server became unavailable.
        """
        matched_numbers = {get_text(study, "AccessionNumber").casefold() for study in self.studies}
        for position, number in enumerate(self.query.accession_numbers, 1):
            if number.casefold() not in matched_numbers:
                yield FileError(f"--accession, value {position:,}", "no study matches")
        studies = iterate_with_progress(self.studies, progress, "studies")
        for position, study in enumerate(studies, 1):
            name = f"study {position:,}"
            try:
                yield from self._iterate_study(study, name)
            except RequestError as error:
                yield FileError(name, str(error))

    def _iterate_study(self, study: Dataset, name: str) -> Iterator[ListedItem]:
        instances = find_instances(self.server, study)
        if len(instances) < (count := get_min_instance_count(study)):
            yield FileError(name, f"the server lists {len(instances):,} of {count:,} instances")
        for position, instance in enumerate(instances, 1):
            yield self._find_skip_reason(instance) or PacsInstance(
                f"{name}, instance {position:,}",
                self.server,
                get_text(study, "StudyInstanceUID"),
                get_text(instance, "SeriesInstanceUID"),
                get_text(instance, "SOPInstanceUID"),
            )

    def _find_skip_reason(self, instance: Dataset) -> SkipReason | None:
        """Return why `instance` need not be downloaded, if its search result already shows it."""
        if get_text(instance, "SOPClassUID") and (kind := classify_non_angiogram(instance)):
            return SkipReason(kind)
        modality, modalities = get_text(instance, "Modality").upper(), self.query.modalities
        if modality and modalities and modality not in modalities:
            return SkipReason("instance of another --modality")
        return None


class PacsSource:
    """The angiograms on a DICOMweb server that match a query. It stands wherever a path can.

    Args:
        url: The service's root, such as `https://pacs.example.org/dicom-web`.
        dates: A study date or a range, such as `2024-03` or `2024-01-01..2024-03-31`.
        modalities: DICOM modality codes.
        accession_numbers: If given, only the studies with one of these.
        token: A bearer token. By default, $ANNOTATOR_PACS_TOKEN.
        user: With `password`. By default, $ANNOTATOR_PACS_USER and $ANNOTATOR_PACS_PASSWORD.
        ca_file: The PEM certificate of a private certificate authority.
    """

    def __init__(
        self,
        url: str,
        *,
        dates: str | None = None,
        modalities: str | Iterable[str] = DEFAULT_MODALITIES,
        accession_numbers: str | Iterable[str] | None = None,
        token: str | None = None,
        user: str | None = None,
        password: str | None = None,
        ca_file: str | PathLike[str] | None = None,
    ) -> None:
        credentials = Credentials(token, user, password)
        self.server = PacsServer(url, credentials, Path(ca_file) if ca_file else None)
        self.query = PacsQuery(
            None if dates is None else parse_date_range(str(dates)),
            tuple(modality.upper() for modality in _split_values(modalities)),
            _split_values(accession_numbers or ()),
        )
        # An empty list that was meant to select some studies must not select all of them.
        if accession_numbers is not None and not self.query.accession_numbers:
            raise UserError("--accession holds no accession number")

    def __repr__(self) -> str:
        return f"PacsSource({self.server.url!r}, {self.query})"

    def scan(
        self, progress: ProgressCallback = ignore_progress, *, allow_burned_in: bool = False
    ) -> Iterator[ScanResult]:
        """Yield one result for each instance, study by study, as `scan_files` does for files.

        Raises:
            UserError: No study matches, or the server is unavailable or refuses the login.
        """
        for item in self.search().iterate_instances(progress):
            if isinstance(item, PacsInstance):
                yield item.read(allow_burned_in=allow_burned_in)
            else:
                yield item

    def search(self) -> PacsStudies:
        """Return the matching studies, or raise `UserError` as `scan` does."""
        try:
            studies = find_studies(self.server, self.query)
        except RequestError as error:
            raise UserError(
                f"the search at {self.server.url} failed: {error}. Check the login's rights, and "
                "that the URL is a DICOMweb service's root, which on Orthanc ends in /dicom-web"
            ) from None
        if not studies:
            raise UserError(f"no study at {self.server.url} matches {self._describe_query()}")
        return PacsStudies(self.server, self.query, studies)

    def _describe_query(self) -> str:
        query = self.query
        conditions = {
            f"--modality {','.join(query.modalities)}": query.modalities,
            f"--dates {query.dates}": query.dates,
            "--accession": query.accession_numbers,
        }
        return " and ".join(text for text, value in conditions.items() if value) or "the search"


def partition_sources(sources: Source | Iterable[Source]) -> tuple[list[Path], list[PacsSource]]:
    """Return the paths and the PACS queries in `sources`. A URL is a query for all angiograms."""
    paths, pacs_sources = [], []
    for source in [sources] if isinstance(sources, str | PathLike | PacsSource) else sources:
        if isinstance(source, PacsSource):
            pacs_sources.append(source)
        elif is_url(source):
            pacs_sources.append(PacsSource(str(source)))
        else:
            paths.append(Path(source))
    return paths, pacs_sources


def _split_values(values: str | Iterable[str]) -> tuple[str, ...]:
    """Return the distinct items of `values`, each of which may be a comma-separated list."""
    texts = [values] if isinstance(values, str) else map(str, values)
    items = (item.strip() for text in texts for item in re.split(r"[,;\n]", text))
    return tuple(dict.fromkeys(filter(None, items)))
