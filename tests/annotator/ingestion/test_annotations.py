import pytest
from sqlalchemy import select

from annotator.store.tables import Annotation
from learners.regions import Grade
from tests.support.factories import add_labelled_frame, draw_texture, fetch_rows, make_lesion


@pytest.mark.parametrize(
    ("changes", "expected_revisions"),
    [
        ({}, [1]),
        ({"score": 0.5}, [1]),
        ({"reader_percent": 80}, [1, 2]),
        ({"is_stent": True}, [1, 2]),
        ({"attributes": {"calcification": "severe"}}, [1, 2]),
    ],
)
def test_import_regions_revises_only_if_a_readers_value_changed(
    workspace, changes, expected_revisions
):
    for fields in ({}, changes):
        add_labelled_frame(
            workspace, draw_texture(0), regions=(make_lesion(grade=Grade.P70_90, **fields),)
        )
    assert sorted(fetch_rows(workspace, select(Annotation.revision))) == expected_revisions
