from dataclasses import replace
from pathlib import PurePath

import pytest

from annotator.imaging.discovery.scan import SkipReason, find_files, scan_files
from annotator.imaging.lazy_frames import LazyFrames
from annotator.imaging.records import DecodedSeries, FileError
from annotator.prediction.sequences import StillSequence, join_sequences
from tests.support.cines import draw_moving_phantom
from tests.support.factories import draw_texture

FRAMES = draw_moving_phantom(1, 12)


def make_stills(paths, images=FRAMES):
    return [
        DecodedSeries(PurePath(path).name, [image], path, path=PurePath(path))
        for path, image in zip(paths, images, strict=False)
    ]


def count_frames(scan_results):
    return [len(result.frames) for result in join_sequences(scan_results)]


@pytest.mark.parametrize(
    ("paths", "expected_counts"),
    [
        ([], []),
        ([f"{number}.png" for number in range(6)], [6]),
        ([f"run 2 ({number}) copy.png" for number in (8, 9, 10, 12, 13)], [5]),
        ([f"f{number}.png" for number in range(4)], [1] * 4),
        ([f"f{number}.png" for number in range(0, 12, 2)], [1] * 6),
        ([f"f{number}.png" for number in (1, 2, 3, 4, 5, 30)], [5, 1]),
        ([f"{number // 5}/f{number}.png" for number in range(10)], [5, 5]),
        ([f"v{number // 5}_{number}.png" for number in range(10)], [5, 5]),
        ([f"{letter}.png" for letter in "abcde"], [1] * 5),
    ],
)
def test_join_sequences_needs_nearly_consecutive_names(paths, expected_counts):
    assert count_frames(make_stills(paths)) == expected_counts


def test_join_sequences_needs_pixels_and_headers_that_agree():
    paths = [f"{number}.png" for number in range(10)]
    unrelated_images = [draw_texture(seed, 512) for seed in range(5)]
    assert count_frames(make_stills(paths, unrelated_images + FRAMES)) == [1] * 5 + [5]
    assert count_frames(replace(each, patient=each.name) for each in make_stills(paths)) == [1] * 10


def test_join_sequences_passes_other_results_through():
    stills = make_stills([f"{number}.png" for number in range(7)])
    stills[3] = replace(stills[3], frames=LazyFrames(lambda: 1, [].__getitem__))
    cine, skipped = DecodedSeries("cine.dcm", FRAMES, "cine"), SkipReason("other file")
    first, error, sequence, last = join_sequences([stills[0], skipped, *stills[1:], cine])
    assert (first, type(error), error.name) == (skipped, FileError, "3.png")
    assert [still.name for still in sequence.stills] == [f"{n}.png" for n in (0, 1, 2, 4, 5, 6)]
    assert last is cine


def test_join_sequences_tells_real_sequences_from_samples_and_stills(shared_data):
    def count_sequence_frames(directory):
        results = join_sequences(scan_files(find_files([shared_data / directory])[:60]))
        return [len(result.frames) for result in results if isinstance(result, StillSequence)]

    assert count_sequence_frames("danilov-sequences/14_070_3") == [25]
    assert count_sequence_frames("arcade/stenosis/val") == []
    assert count_sequence_frames("cadica-patients/val") == []
