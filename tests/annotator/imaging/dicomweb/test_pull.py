"""`add URL` and `PacsSource`, against a real Orthanc."""

import json
import logging
import re
import subprocess
import tempfile
from itertools import count
from urllib.parse import parse_qs, quote, urlsplit

import cv2
import pytest
from pydicom import uid

import annotator
from annotator.imaging.dicomweb import server
from annotator.imaging.dicomweb.source import PacsSource
from annotator.imaging.records import DecodedSeries
from learners.errors import UserError
from tests.support.dicom_cd import IDENTIFIERS
from tests.support.factories import get_phantom
from tests.support.orthanc import PASSWORD, USER, Orthanc, run_proxy
from tests.support.pacs_studies import ACCESSION, NAME, make_instance

MARCH_STUDIES, SAME_DAY_STUDIES = [1, 2, 3, 4, 5], [11, 12, 13, 14, 15]
TOKEN = "eyJ.t0ken-value"


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    """Each study has one angiogram. Study 1 has an ultrasound image too, and study 9 only that."""
    ultrasound = {"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US"}
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        orthanc.client.store_instances(
            [
                *map(make_instance, MARCH_STUDIES),
                *(make_instance(n, StudyDate="20240401") for n in SAME_DAY_STUDIES),
                *(make_instance(n, 2, **ultrasound) for n in (1, 9)),
            ]
        )
        yield orthanc


@pytest.fixture
def proxy(orthanc):
    with run_proxy(orthanc) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def _use_no_retry_delay(monkeypatch):
    monkeypatch.setattr(server, "RETRY_DELAYS_S", (0, 0))


def list_study_numbers(url, **options):
    results = PacsSource(url, **options).scan()
    return [int(each.study.split(".")[-1]) for each in results if isinstance(each, DecodedSeries)]


def count_downloads(proxy):
    return sum("/instances/" in path for _, path, _ in proxy.requests)


def fail_once(pattern, make_reply, skip_count=0):
    """Return an `inject_fault` for one of the requests whose path matches `pattern`."""
    counter = count()
    return lambda path, response: (
        re.search(pattern, path) and next(counter) == skip_count and make_reply(response)
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, MARCH_STUDIES + SAME_DAY_STUDIES),
        ({"dates": "2.3.2024 to 4 March 2024"}, [2, 3, 4]),
        ({"dates": "2024-03-05.."}, [5, *SAME_DAY_STUDIES]),
        ({"accession_numbers": f"{ACCESSION}-5, {ACCESSION}-2"}, [2, 5]),
    ],
)
def test_scan_reads_the_matching_studies_even_if_the_server_ignores_the_query(
    proxy, options, expected
):
    assert list_study_numbers(proxy.url, **options) == expected
    proxy.rewrite_path = lambda path: re.sub(r"&(StudyDate|AccessionNumber)=[^&]*", "", path)
    assert list_study_numbers(proxy.url, **options) == expected


def limit_page_size(proxy, page_size, change_results=lambda results, _page_index: results):
    """Make `proxy` page its search results, after passing them through `change_results`."""
    page_indices = count()

    def select_page(path, response):
        offset = int(parse_qs(urlsplit(path).query).get("offset", [0])[0])
        results = change_results(response.json(), next(page_indices))
        page = results[offset : offset + page_size]
        return {"body": json.dumps(page).encode()} if page else {"status": 204, "body": b""}

    proxy.rewrite_path = lambda path: re.sub(r"offset=\d+&", "", path)
    proxy.inject_fault = select_page


def list_same_day_studies(proxy):
    """Search for one day, on which no study can be found again by splitting the range."""
    found = PacsSource(proxy.url, dates="2024-04-01").search()
    return sorted(int(study.StudyInstanceUID.split(".")[-1]) for study in found.studies)


@pytest.mark.parametrize("page_size", [1, 2, 3, 5])
def test_search_reads_every_page(proxy, page_size):
    limit_page_size(proxy, page_size)
    assert list_same_day_studies(proxy) == SAME_DAY_STUDIES


@pytest.mark.parametrize("empty_index", range(4))
def test_search_loses_no_study_to_an_empty_page(proxy, empty_index):
    limit_page_size(proxy, 2, lambda results, index: [] if index == empty_index else results)
    assert list_same_day_studies(proxy) == SAME_DAY_STUDIES


def test_search_loses_no_study_to_a_deletion_between_pages(proxy):
    limit_page_size(proxy, 2, lambda results, index: results[1:] if index else results)
    assert list_same_day_studies(proxy) == SAME_DAY_STUDIES[1:]


def test_search_finds_the_studies_beyond_a_servers_result_limit(tmp_path):
    with Orthanc(tmp_path, LimitFindResults=2) as orthanc:
        orthanc.client.store_instances([make_instance(number) for number in range(1, 10)])
        assert len(orthanc.client.search_for_studies()) < 9
        source = PacsSource(orthanc.url, user=USER, password=PASSWORD)
        assert len(source.search().studies) == 9


@pytest.mark.parametrize(
    ("pattern", "make_reply"),
    [
        (r"/instances\?", lambda _: {"body": b"[]"}),
        ("/instances/", lambda _: {"body": b""}),
        ("/instances/", lambda _: {"status": 503}),
        ("/instances/", lambda r: {"headers": {"Content-Length": len(r.content) + 1}}),
        (r"/studies\?", lambda response: {"body": response.content[:50]}),
    ],
)
def test_scan_repeats_a_request_after_a_temporary_fault(proxy, pattern, make_reply):
    proxy.inject_fault = fail_once(pattern, make_reply)
    assert list_study_numbers(proxy.url, dates="..2024-03-02") == [1, 2]


@pytest.mark.parametrize(
    ("pattern", "make_reply", "message"),
    [
        (r"77\.2/instances\?", lambda _: {"body": b"[]"}, "study 2: the server lists 0 of 1"),
        (r"77\.2\.1\.1", lambda _: {"status": 404}, "study 2, instance 1: .*HTTP 404"),
        (r"77\.2\.1\.1", lambda _: {"status": 504}, "study 2, instance 1: .*HTTP 504"),
        (r"77\.2\.1\.1", lambda r: {"body": r.content[:-999]}, "study 2, instance 1: .*truncated"),
    ],
)
def test_add_reports_a_lasting_fault_and_later_adds_only_what_was_missed(
    run, proxy, pattern, make_reply, message
):
    proxy.inject_fault = lambda path, response: re.search(pattern, path) and make_reply(response)
    code, output, errors = run("add", proxy.url, "--dates", "..2024-03-03")
    assert (code, output) == (1, "Added 2 frames and 0 readings.\n")
    assert re.search(message, errors)
    assert "Skipped: ultrasound image (1)" in errors

    proxy.inject_fault, proxy.requests = lambda *_: None, []
    code, output, _ = run("add", proxy.url, "--dates", "..2024-03-03")
    assert (code, output) == (0, "Added 1 frame and 0 readings; 2 already there.\n")
    assert count_downloads(proxy) == 1


def test_add_stops_if_the_server_becomes_unavailable_during_a_download(run, proxy):
    proxy.inject_fault = lambda *_: count_downloads(proxy) > 1 and {"status": 503}
    code, output, errors = run("add", proxy.url, "--dates", "2024-03")
    assert (code, output) == (1, "Added 1 frame and 0 readings.\n")
    assert errors.endswith("HTTP 503 (Service Unavailable). Repeat it to resume\n")
    assert errors.count("HTTP 503") == 1


def test_add_resumes_after_the_server_dies(tmp_path, caplog):
    workspace = annotator.Workspace(tmp_path / "workspace")
    with Orthanc(tmp_path) as orthanc:
        orthanc.client.store_instances([make_instance(number) for number in (1, 2, 3)])
        source = PacsSource(orthanc.url, user=USER, password=PASSWORD)
        result = workspace.add(source, progress=lambda *_: orthanc.kill())
        assert result.counts.new_frames == 1
        assert "does not answer. Repeat it to resume" in str(*result.errors)
        assert caplog.text == ""

        orthanc.start()
        result = workspace.add(source)
    assert (result.counts.new_frames, result.counts.existing, result.errors) == (2, 1, [])
    assert [each.frames for each in workspace.get_status().imports] == [3]


def test_add_writes_no_identifier_and_blanks_text(run, tmp_path, tmp_path_factory, monkeypatch):
    image = get_phantom(1000).image.copy()
    cv2.putText(image, NAME.upper(), (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    instance = make_instance(1, pixels=image)
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        orthanc.client.store_instances([instance])
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
        url = orthanc.url.replace("//", f"//{USER}:{quote(PASSWORD, safe='')}@")
        code, output, errors = run("add", url, "--accession", f"{ACCESSION}-1", "--keep-names")
    assert code == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    content = b"".join([*map(bytes, files), *(path.read_bytes() for path in files)])
    for secret in (*IDENTIFIERS, PASSWORD):
        assert secret.encode() not in content + (output + errors).encode()
    [stored_path] = tmp_path.glob("workspace/images/*/*.png")
    assert cv2.imread(stored_path, cv2.IMREAD_GRAYSCALE)[15:45, 20:200].std() < 1

    instance.save_as(tmp_path / "copy.dcm")
    monkeypatch.setattr(tempfile, "tempdir", None)
    assert run("add", "copy.dcm")[1] == "Added 0 frames and 0 readings; 1 already there.\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff{0}-2\r\n\r\n {0}-3 \r\nX404\r\n",
        "Trial list;\nSite;Accession No.\nA;{0}-2\n\nA;{0}-3\nB;X404\n",
        "accession\n{0}-2\n{0}-3\nX404\n",
    ],
)
def test_add_reads_accession_numbers_from_a_file(run, proxy, tmp_path, text):
    (tmp_path / "list.csv").write_text(text.format(ACCESSION))
    code, output, errors = run("add", proxy.url, "--accession", "list.csv", "--dry-run")
    assert (code, output.splitlines()[0]) == (1, "Would add 2 frames and 0 readings.")
    assert errors.endswith("--accession, value 3: no study matches\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{url}", "--dates", "2023"], "no study at {url} matches --modality XA and --dates 2023"),
        (["{url}", "--accession", "ACC*"], "value 1 must have"),
        (["{url}", "--accession", " "], "holds no accession number"),
        (["{url}", "--accession", "absent.txt"], "absent.txt: No such file"),
        (["{url}", "--patient-pattern", "x"], "which a PACS lacks"),
        (["{url}", "--ca-file", __file__], "no certificate in PEM format"),
        (["{url}?access_token=" + TOKEN], "without a query"),
        (["{root}"], "on Orthanc ends in /dicom-web"),
        ([".", "--dates", "2024"], "need a DICOMweb URL"),
    ],
)
def test_add_refuses_a_bad_query_and_creates_no_workspace(run, proxy, tmp_path, arguments, message):
    urls = {"url": proxy.url, "root": proxy.url.removesuffix("/dicom-web")}
    code, _, errors = run("add", *(argument.format(**urls) for argument in arguments))
    assert (code, message.format(**urls) in errors, TOKEN in errors) == (1, True, False)
    assert not (tmp_path / "workspace").exists()


def test_credentials_come_from_the_environment_and_are_never_shown(
    orthanc, proxy, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("ANNOTATOR_PACS_TOKEN", f"Bearer {TOKEN}\n")
    assert list_study_numbers(proxy.url, dates="2024-03-02") == [2]
    assert {header for _, _, header in proxy.requests} == {f"Bearer {TOKEN}"}
    with pytest.raises(UserError, match="refused the login with HTTP 401") as error:
        list_study_numbers(orthanc.url)
    assert error.value.__context__ is None

    monkeypatch.delenv("ANNOTATOR_PACS_TOKEN")
    monkeypatch.setenv("ANNOTATOR_PACS_USER", USER)
    monkeypatch.setenv("ANNOTATOR_PACS_PASSWORD", PASSWORD)
    assert list_study_numbers(orthanc.url, dates="2024-03-02") == [2]
    shown = f"{caplog.text} {error.value} {PacsSource(orthanc.url, accession_numbers=ACCESSION)}"
    assert not any(secret in shown for secret in (TOKEN, PASSWORD, *IDENTIFIERS))


def test_requests_follow_no_redirect_and_no_proxy_variable(orthanc, proxy, monkeypatch):
    with run_proxy(orthanc) as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/dicom-web"))
        monkeypatch.setenv("no_proxy", "")
        proxy.inject_fault = lambda *_: {"status": 307, "headers": {"Location": other.url}}
        with pytest.raises(UserError, match="redirects elsewhere"):
            list_study_numbers(proxy.url)
        assert other.requests == []


def test_scan_trusts_a_private_certificate_authority_only_if_named(orthanc, tmp_path):
    def create_certificate(name, *options):
        path = tmp_path / f"{name}.pem"
        command = f"openssl req -x509 -noenc -newkey ed25519 -subj /CN={name}".split()
        subprocess.run(
            [*command, "-keyout", path, "-out", path, *options], check=True, capture_output=True
        )
        return path

    authority = create_certificate("authority")
    certificate = create_certificate(
        "pacs", "-CA", authority, "-addext", "subjectAltName=IP:127.0.0.1"
    )
    with run_proxy(orthanc, certificate) as proxy:
        for url, ca_file in (
            (proxy.url, None),
            (proxy.url, create_certificate("other")),
            (proxy.url.replace("127.0.0.1", "localhost"), authority),
        ):
            with pytest.raises(UserError, match="signed by --ca-file"):
                list_study_numbers(url, token=TOKEN, ca_file=ca_file)
        assert proxy.requests == []
        assert list_study_numbers(proxy.url, dates="2024-03-02", ca_file=authority) == [2]
