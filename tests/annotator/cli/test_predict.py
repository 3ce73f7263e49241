import csv
import json
from pathlib import Path

import cv2
import numpy as np

from tests.support.factories import get_phantom


def test_predict_writes_the_same_regions_to_csv_and_calls_no_frame_normal(run):
    cv2.imwrite("lesion.png", get_phantom(1).image)
    cv2.imwrite("blank.png", np.full((256, 256), 128, np.uint8))
    for name in ("out.json", "tables/out.CSV"):
        assert run("predict", "lesion.png", "blank.png", "--out", name)[0] == 0
    with Path("tables/out.CSV").open(encoding="utf-8-sig") as file:
        *lesion_rows, blank_row = csv.DictReader(file)
    annotations = json.loads(Path("out.json").read_text())["annotations"]
    assert annotations
    assert [float(row["score"]) for row in lesion_rows] == [each["score"] for each in annotations]
    assert {row["labelled_by"] for row in [*lesion_rows, blank_row]} == {"model"}
    assert (blank_row["frame"], blank_row["label"], blank_row["is_normal"]) == ("blank.png", "", "")
