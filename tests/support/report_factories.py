"""Findings for the lesion report, and a stub model."""

import numpy as np

from annotator.imaging.records import Acquisition
from annotator.reports.lesions.analysis import SeriesAnalyzer, SeriesInput
from annotator.reports.lesions.findings import SeriesFindings, SeriesLesion, Severity, StudyKey
from learners.angiography.anatomy import Artery
from learners.regions import Author, Grade, Measurement, Region, Suggestion
from learners.shapes import Box
from tests.support.factories import make_lesion

LEFT_TREE = frozenset({Artery.LM, Artery.LAD, Artery.LCX})
RIGHT_TREE = frozenset({Artery.RCA})
STUDY = StudyKey("a" * 24, "b" * 24)


def make_series(series_id, arteries, *lesions, labelled_by=Author.MODEL, **fields):
    """Return findings with a lesion for each pair of a segment and a percentage.

    The percentage is measured in a model's series, and typed in a person's.
    """
    is_read = labelled_by is Author.PERSON
    built_lesions = []
    for segment, percent in lesions:
        grade = Grade.from_percent(percent) if is_read else None
        measurement = None if is_read else Measurement(10 - percent / 10, 10, 30)
        region = make_lesion(segment=segment, grade=grade, measurement=measurement)
        severity = Severity(percent, labelled_by, (percent - 2, percent + 2), grade)
        built_lesions.append(
            SeriesLesion(region, labelled_by, severity, series_id, 0, 4, series_id, None, b"", None)
        )
    return SeriesFindings(
        series_id, series_id, tuple(built_lesions), arteries, labelled_by, None, b"", **fields
    )


class ConstantModel:
    """A `Suggester` that predicts `regions` on every frame."""

    is_calibrated = False

    def __init__(self, *regions):
        self.regions = regions

    def suggest(self, images):
        return [self.regions for _ in images]

    def predict_unmeasured(self, images):
        return [Suggestion(self.regions) for _ in images]


def analyze_frames(frames, predicted=(), acquisition=None, catheter_french=None, **fields):
    """Analyse `frames`, whose upper half is the proximal RCA and whose lower half the mid RCA."""
    height, width = np.shape(frames[0])
    segment_model = ConstantModel(
        Region("1", Box(0, 0, width, height / 2), 1),
        Region("2", Box(0, height / 2, width, height), 1),
    )
    series = SeriesInput(STUDY, "series", frames, acquisition or Acquisition(), **fields)
    analyzer = SeriesAnalyzer(ConstantModel(*predicted), segment_model, catheter_french)
    return analyzer.analyze_series(series)
