from pathlib import PurePath

import pytest

from annotator.ingestion.origins.name_groups import find_name_groups


@pytest.mark.parametrize(
    "template",
    [
        "{word}_{run}_{frame:03}.png",
        "{word}{run}{frame}.png",
        "{word}/run{run}/{frame}.png",
        "images/{word}/{run}/IM{frame}.png",
        "site{run}/{word}_{frame}.png",
        "case{number}_run{run}_frame{frame}.png",
        "cohort_{number:04}_{run}_{frame}.png",
        "IMG-{number:04}-{run}{frame}.jpg",
        "p{number}_lao{run}_{frame}.png",
        "img_{number}_png.rf.{run}{frame}abc.jpg",
    ],
)
def test_find_name_groups_groups_only_related_paths(template):
    words = ["abel", "baker", "cohen", "diaz", "evans", "fox"]
    patients = {
        PurePath("/data", template.format(word=word, number=number, run=run, frame=frame)): word
        for number, word in enumerate(words)
        for run in range(2)
        for frame in range(3)
    }
    groups = find_name_groups(patients)
    assert len({(groups[path], word) for path, word in patients.items()}) == len(words)
    assert len(set(groups.values())) == len(words)


@pytest.mark.parametrize(
    ("template", "count"),
    [
        ("{}.png", 20),
        ("frame_{}.png", 20),
        ("f{:03}.png", 20),
        ("train/images/{}.png", 20),
        ("imagesTr/{}.png", 20),
        ("cohort_{}.png", 400),
    ],
)
def test_find_name_groups_does_not_group_a_numbered_collection(template, count):
    paths = [PurePath("/data", template.format(index)) for index in range(count)]
    assert find_name_groups([*paths, PurePath("/data/lesion/1.png")]) == {}


def test_find_name_groups_keeps_a_patients_long_runs_together():
    paths = [PurePath(f"/{p}/run{n % 6}/{n}.png") for p in ("abel", "fox") for n in range(400)]
    assert set(find_name_groups(paths).values()) == {"abel", "fox"}
