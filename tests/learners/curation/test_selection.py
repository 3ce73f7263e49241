import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest

from learners.curation.perceptual_hash import PerceptualHashIndex, compute_perceptual_hash
from learners.curation.selection import STRATEGIES, FrameGroups, SelectionCandidate, select_frames
from learners.regions import Suggestion


def make_candidate(frame_id, uncertainty=0.5, cluster=None, risk=None, **groups):
    embedding = np.float32(
        np.random.default_rng(frame_id).normal(0, 0.01, 4) + np.eye(4)[cluster or 0]
    )
    return SelectionCandidate(
        uncertainty,
        embedding,
        FrameGroups(**dict.fromkeys(("series", "patient", "duplicate_group"), frame_id) | groups),
        risk,
    )


def select_indices(strategy, pool, count, already_selected=()):
    return [
        frame.index
        for frame in select_frames(
            STRATEGIES[strategy], pool, count, already_selected, np.random.default_rng(0)
        )
    ]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("size", [0, 1, 30])
def test_select_frames_ranks_the_whole_pool(strategy, size):
    assert sorted(
        select_indices(strategy, [make_candidate(frame_id) for frame_id in range(size)], 50)
    ) == list(range(size))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_select_frames_accepts_empty_embeddings(strategy):
    pool = [
        replace(make_candidate(frame_id), embedding=Suggestion(()).embedding)
        for frame_id in range(9)
    ]
    assert sorted(select_indices(strategy, pool, 9)) == list(range(9))


def test_uncertain_strategy_ranks_by_descending_uncertainty():
    assert select_indices(
        "uncertain",
        [
            make_candidate(frame_id, uncertainty)
            for frame_id, uncertainty in enumerate((0.2, 0.9, 0, 0.5))
        ],
        3,
    ) == [1, 3, 0]


@pytest.mark.parametrize("strategy", ["varied", "typical"])
def test_diverse_strategies_cover_every_cluster(strategy):
    pool = [
        make_candidate(frame_id, 0.9 - frame_id / 50, cluster=frame_id // 3)
        for frame_id in range(9)
    ]
    assert {index // 3 for index in select_indices(strategy, pool, 3)} == {0, 1, 2}


@pytest.mark.parametrize(
    ("group_name", "limit"), [("series", 1), ("patient", 8), ("duplicate_group", 1)]
)
def test_select_frames_limits_each_group(group_name, limit):
    pool = [make_candidate(frame_id, 0.9, **{group_name: "same"}) for frame_id in range(12)] + [
        make_candidate(frame_id, 0.1) for frame_id in range(12, 24)
    ]
    assert sum(index < 12 for index in select_indices("uncertain", pool, 12)) == limit
    assert (
        sum(index < 12 for index in select_indices("uncertain", pool, 12, [pool[0].groups]))
        == limit - 1
    )


def test_select_frames_prioritizes_high_risk_patients():
    pool = [make_candidate(frame_id, risk=0.95 if frame_id % 2 else 0.05) for frame_id in range(20)]
    assert all(index % 2 for index in select_indices("random", pool, 8))


def test_perceptual_hash_index_finds_arcade_near_duplicates(shared_data):
    with (shared_data / "arcade" / "near_duplicates.csv").open() as table:
        pairs = [(row["a"], row["b"]) for row in csv.DictReader(table)]
    names, index = sorted({name for pair in pairs for name in pair}), PerceptualHashIndex()
    hashes = {
        name: compute_perceptual_hash(cv2.imread(shared_data / "arcade" / name, 0))
        for name in names
    }
    for frame_id, name in enumerate(names):
        index.add(frame_id, hashes[name])
    found_pairs = {
        (name, names[other])
        for name in names
        for other in index.find_similar(hashes[name])
        if names[other] < name
    }
    assert np.mean([tuple(sorted(pair, reverse=True)) in found_pairs for pair in pairs]) >= 0.95
    assert len(found_pairs) < 1.1 * len(pairs)


def test_select_frames_takes_the_series_in_turn_once_each_is_at_its_limit():
    pool = [make_candidate(index, 0.9 - index / 10, series=index // 3) for index in range(6)]
    assert select_indices("uncertain", pool, 6) == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("strategy", ["uncertain", "varied"])
def test_disagreement_within_a_cine_raises_the_rank(strategy):
    pool = [make_candidate(0, 0.5), replace(make_candidate(1, 0.4), disagreement=0.2)]
    assert select_indices(strategy, pool, 1) == [1]
