"""Finding one series' lesions and visible arteries, from the model or from readers' annotations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from annotator.imaging.records import Acquisition
from annotator.imaging.views import format_view
from annotator.overlays.lesion import render_lesion_png
from annotator.prediction.series import link_series
from annotator.prediction.suggester import Suggester
from annotator.reports.lesions.findings import (
    PERCENT_RANGE_BY_GRADE,
    Calibration,
    CalibrationSource,
    SeriesFindings,
    SeriesLesion,
    Severity,
    StudyKey,
)
from annotator.reports.lesions.images import render_frame_jpeg, render_thumbnail_jpeg
from annotator.reports.lesions.merging import group_by_segment
from learners.angiography import anatomy
from learners.angiography.cine.lesions import Lesion
from learners.angiography.cine.linking import link_candidates
from learners.angiography.cine.motion import CineMotion
from learners.angiography.measurement import CombinedMeasurement, combine_measurements, measure
from learners.angiography.measurement.catheter import measure_catheter_width
from learners.regions import Author, Region, Regions, Suggestion
from learners.shapes import Image, get_size_hw

MM_PER_FRENCH = 1 / 3


@dataclass(frozen=True)
class SeriesInput:
    """A cine, a still or the stills of one run, with what is known of it.

    Attributes:
        frames: Frames of one size, with burned-in text blanked.
        shifted_study_day: The study's start, in days from its patient's secret epoch.
        view: A view that the user stated, which overrides the angles.
        stenoses: The readers' consensus by frame index. An empty tuple is a negative.
        segments: The readers' outlines of SYNTAX segments by frame index.
        is_held_out: Whether it is in validation or test, where readers must see no model output.
    """

    study: StudyKey
    series_id: str
    frames: Sequence[Image]
    acquisition: Acquisition
    shifted_study_day: float | None = None
    view: str | None = None
    stenoses: Mapping[int, Regions] = field(default_factory=dict)
    segments: Mapping[int, Regions] = field(default_factory=dict)
    is_disputed: bool = False
    is_withheld: bool = False
    is_held_out: bool = False


@dataclass(frozen=True)
class _Track:
    """One lesion's regions by frame index, and the frame that represents it."""

    regions: Mapping[int, Region]
    best_index: int
    measurement: CombinedMeasurement | None


@dataclass(frozen=True)
class SeriesAnalyzer:
    """Turns a `SeriesInput` into findings.

    Attributes:
        segment_model: Tells which arteries a frame shows, and names unnamed lesions' segments.
        catheter_french: The catheter's size, which calibrates a series whose header does not.
    """

    stenosis_model: Suggester
    segment_model: Suggester
    catheter_french: float | None = None

    def analyze_series(self, series: SeriesInput) -> SeriesFindings:
        """Return the readers' findings if they read any frame of `series`, else the model's.

        An unread, held-out series gets none, because its readers may see the report.
        """
        is_unread = not (series.stenoses or series.is_disputed or series.is_withheld)
        awaits_blind_reading = is_unread and series.is_held_out
        segments = _SegmentLookup(self.segment_model, series)
        labelled_by: Author | None
        if series.stenoses:
            labelled_by, indices = Author.PERSON, sorted(series.stenoses)
            tracks = _link_annotations(series, segments)
        else:
            linked = link_series(self.stenosis_model, series.frames)
            samples = sorted(linked.samples)
            indices = sorted({samples[len(samples) // 3], samples[2 * len(samples) // 3]})
            labelled_by = Author.MODEL if is_unread and not awaits_blind_reading else None
            tracks = (
                _list_predicted_tracks(linked.lesions, segments, indices) if labelled_by else []
            )
        calibration = self._calibrate(series)
        return SeriesFindings(
            series.series_id,
            _format_view(series, indices[0]),
            tuple(_build_lesion(series, track, calibration) for track in tracks),
            segments.find_visible_arteries(indices),
            labelled_by,
            calibration,
            render_thumbnail_jpeg(series.frames[indices[-1]]),
            series.is_disputed,
            series.is_withheld,
            awaits_blind_reading,
        )

    def _calibrate(self, series: SeriesInput) -> Calibration | None:
        if mm_per_px := series.acquisition.mm_per_px:
            return Calibration(mm_per_px, CalibrationSource.HEADER)
        if self.catheter_french and (width_px := measure_catheter_width(series.frames)):
            mm_per_px = self.catheter_french * MM_PER_FRENCH / width_px
            return Calibration(mm_per_px, CalibrationSource.CATHETER)
        return None


class _SegmentLookup:
    """The SYNTAX segments of a series' frames: the readers', else predicted on first use."""

    def __init__(self, model: Suggester, series: SeriesInput) -> None:
        self._model = model
        self._frames = series.frames
        self._size_hw = get_size_hw(series.frames[0])
        self._segments = dict(series.segments)

    def get_segments(self, frame_index: int) -> Regions:
        if frame_index not in self._segments:
            [predicted] = self._model.suggest([self._frames[frame_index]])
            self._segments[frame_index] = anatomy.select_injected_tree(predicted)
        return self._segments[frame_index]

    def find_visible_arteries(self, frame_indices: Iterable[int]) -> frozenset[anatomy.Artery]:
        return frozenset(
            artery
            for index in frame_indices
            for artery in anatomy.find_visible_arteries(self.get_segments(index), self._size_hw)
        )

    def name_segment(self, region: Region, frame_index: int) -> Region:
        """Return `region` with the segment that it lies on, or with none, named by the model."""
        label = anatomy.locate_segment(region.shape, self.get_segments(frame_index), self._size_hw)
        return replace(region, segment=label, segment_author=Author.MODEL)


def _list_predicted_tracks(
    lesions: Sequence[Lesion], segments: _SegmentLookup, frame_indices: Sequence[int]
) -> list[_Track]:
    """A lesion is renamed if it has no segment, or one of the tree that was not injected."""
    injected_sides = {
        anatomy.is_right_segment(segment.label)
        for index in frame_indices
        for segment in segments.get_segments(index)
    }
    tracks = []
    for lesion in lesions:
        region, index = lesion.best_region, lesion.best_frame_index
        if not region.segment or injected_sides == {not anatomy.is_right_segment(region.segment)}:
            region = segments.name_segment(region, index)
        tracks.append(_Track({**lesion.regions, index: region}, index, lesion.measurement))
    return tracks


def _link_annotations(series: SeriesInput, segments: _SegmentLookup) -> list[_Track]:
    """Link the readers' regions by motion, then join the tracks that share a segment."""
    suggestions = {
        index: Suggestion(
            tuple(
                region if region.segment else segments.name_segment(region, index)
                for region in regions
            )
        )
        for index, regions in series.stenoses.items()
    }
    tracks = [
        _combine_annotations(track.detections, series.frames)
        for track in link_candidates(suggestions, CineMotion(series.frames))
    ]
    groups = group_by_segment(
        tracks, lambda track: track.regions[track.best_index].segment, lambda track: track.regions
    )
    return [
        _combine_annotations(
            {index: region for track in group for index, region in track.regions.items()},
            series.frames,
        )
        for group in groups
    ]


def _combine_annotations(regions: Mapping[int, Region], frames: Sequence[Image]) -> _Track:
    """The frame that a reader graded worst represents the lesion, else the typical one."""
    regions = {
        index: replace(region, measurement=measure(frames[index], region.shape))
        if region.measurement is None and not region.is_occlusion
        else region
        for index, region in regions.items()
    }
    combined = combine_measurements([region.measurement for region in regions.values()])
    typical_index = list(regions)[combined.representative_index if combined else 0]

    def rank_frame(index: int) -> tuple[bool, int, float, bool]:
        region = regions[index]
        min_percent = PERCENT_RANGE_BY_GRADE[region.grade][0] if region.grade else -1
        return not region.is_mild, min_percent, region.reader_percent or 0, index == typical_index

    best_index = max(regions, key=rank_frame)
    named = [region for region in regions.values() if region.segment_author is Author.PERSON]
    named += [regions[best_index], *regions.values()]
    source = next((region for region in named if region.segment), regions[best_index])
    best_region = replace(
        regions[best_index],
        segment=source.segment,
        segment_author=source.segment_author,
        is_stent=any(region.is_stent for region in regions.values()),
        attributes={
            name: value
            for region in (*regions.values(), regions[best_index])
            for name, value in region.attributes.items()
        },
    )
    return _Track({**regions, best_index: best_region}, best_index, combined)


def _build_lesion(series: SeriesInput, track: _Track, scale: Calibration | None) -> SeriesLesion:
    image, region = series.frames[track.best_index], track.regions[track.best_index]
    combined = None if region.is_occlusion else track.measurement
    region = replace(region, measurement=combined.measurement if combined else None)
    mm_per_px = scale.mm_per_px if scale else None
    return SeriesLesion(
        region=region,
        labelled_by=Author.PERSON if series.stenoses else Author.MODEL,
        severity=_assess_severity(region, track),
        series_id=series.series_id,
        frame_index=track.best_index,
        frame_count=len(track.regions),
        view=_format_view(series, track.best_index),
        calibration=scale,
        frame_jpeg=render_frame_jpeg(image, region.shape),
        profile_png=None if region.is_occlusion else render_lesion_png(image, region, mm_per_px),
    )


def _assess_severity(region: Region, track: _Track) -> Severity:
    """Take a reader's percentage, else a measurement that agrees with their grade, if any."""
    grade = region.grade
    if region.reader_percent is not None:
        typed = [each.reader_percent for each in track.regions.values()]
        percents = [round(percent) for percent in typed if percent is not None]
        return Severity(
            round(region.reader_percent), Author.PERSON, (min(percents), max(percents)), grade
        )
    low, high = PERCENT_RANGE_BY_GRADE[grade] if grade else (0, 100)
    if low == high:
        return Severity(low, Author.PERSON, (low, high), grade)
    combined = None if region.is_stent and not grade else track.measurement
    if combined and low <= (percent := round(combined.measurement.percent)) <= high:
        min_percent, max_percent = map(round, combined.percent_range)
        return Severity(percent, Author.MODEL, (min_percent, max_percent), grade)
    return Severity(None, None, (low, high) if grade else None, grade)


def _format_view(series: SeriesInput, frame_index: int) -> str:
    return series.view or format_view(series.acquisition.select_frame(frame_index))
