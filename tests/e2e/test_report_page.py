"""A study's page in Chromium."""

import re

from annotator.reports.lesions.merging import merge_series
from annotator.reports.lesions.page import render_page
from annotator.reports.lesions.studies import StudyLabel
from learners.regions import Grade, Region
from tests.support.factories import get_phantom
from tests.support.report_factories import STUDY, analyze_frames


def test_page_is_self_contained_and_prints_on_one_sheet(browser, tmp_path):
    phantom = get_phantom(1, lesions=1)
    shape = phantom.stenoses[0].shape
    typed = Region("stenosis", shape, grade=Grade.P70_90, reader_percent=85, segment="1")
    read = analyze_frames([phantom.image], stenoses={0: (typed,)})
    unread = analyze_frames([phantom.image], [Region("stenosis", shape, 0.9, segment="2")])
    html = render_page(StudyLabel(STUDY, "<i>S1", 2, 180), merge_series([read, unread]), "starter")
    (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
    with browser.new_page() as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 6
        assert "<i>S1 · Follow-up 1, day 180" in page.inner_text("body")
        assert "not for diagnosis" in page.inner_text(".notice")
        read_heading, unread_heading = page.locator("h3").all_inner_texts()
        assert read_heading == "1. proximal RCA, 85% the reader's · read by a person"
        assert re.fullmatch(r"2\. mid RCA, \d+% automatic · model-labelled", unread_heading)
        assert page.locator("svg .person").count() == page.locator("svg .model").count() == 1
        assert page.inner_text("#arteries").count("not seen") == 3
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1
