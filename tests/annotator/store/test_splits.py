import pytest
from sqlalchemy import select

from annotator.imaging.records import Split
from annotator.store.queries import splits
from annotator.store.tables import Frame
from tests.support.factories import add_labelled_frame, add_stills, draw_texture, fetch_rows


def test_split_assigner_samples_a_fifth_for_validation(workspace):
    frames = add_stills(workspace, map(draw_texture, range(100)))
    assert 19 <= sum(frame.split is Split.VALIDATION for frame in frames) <= 21


def test_split_assigner_puts_the_first_patient_in_training(store, monkeypatch):
    monkeypatch.setattr(splits, "VALIDATION_FRACTION", 1)
    add_stills(store, map(draw_texture, range(3)), patient="first")
    frames = add_stills(store, map(draw_texture, range(3, 6)), patient="second")
    assert [frame.split for frame in frames] == [Split.TRAIN] * 3 + [Split.VALIDATION] * 3


def test_split_assigner_groups_near_duplicates(store, monkeypatch):
    monkeypatch.setattr(splits, "VALIDATION_FRACTION", 0)
    held_out = add_labelled_frame(store, draw_texture(1), Split.VALIDATION)
    *_, near_duplicate, other = add_stills(store, [draw_texture(1) // 2 + 30, draw_texture(2)])
    assert (near_duplicate.split, near_duplicate.split_group_id) == (
        Split.VALIDATION,
        held_out.split_group_id,
    )
    assert other.split is Split.TRAIN


def test_split_assigner_excludes_training_frames_linked_to_validation(store):
    add_labelled_frame(store, draw_texture(1), Split.TRAIN, patient="linked")
    add_labelled_frame(store, draw_texture(2), Split.TRAIN, patient="apart")
    add_labelled_frame(store, draw_texture(3), Split.VALIDATION)
    add_stills(store, [draw_texture(3) // 2], patient="linked")
    frames = fetch_rows(store, select(Frame).order_by(Frame.id))
    assert [frame.split for frame in frames[:3]] == [Split.TRAIN, Split.TRAIN, Split.VALIDATION]
    assert [frame.is_trainable for frame in frames] == [False, True, False, False]


def test_split_assigner_holds_out_a_frame_declared_in_two_splits(store):
    for split in (Split.TRAIN, Split.TEST, Split.TRAIN):
        frame = add_labelled_frame(store, draw_texture(1), split)
    assert (frame.id, frame.split, frame.split_group.split) == (1, Split.TEST, Split.TEST)


@pytest.mark.parametrize("first_seed", range(0, 70, 14))
def test_split_assigner_samples_a_validation_patient_among_seven(workspace, first_seed):
    for seed in range(first_seed, first_seed + 7):
        frames = add_stills(workspace, [draw_texture(seed)], patient=str(seed))
    assert sum(frame.split is Split.VALIDATION for frame in frames) in (1, 2)


def test_split_assigner_holds_out_the_patient_of_a_held_out_duplicate(store, monkeypatch):
    monkeypatch.setattr(splits, "VALIDATION_FRACTION", 0)
    add_labelled_frame(store, draw_texture(1), Split.VALIDATION, patient="first")
    add_stills(store, [draw_texture(1)], patient="second")
    frames = add_stills(store, [draw_texture(2)], patient="second")
    assert [frame.split for frame in frames] == [Split.VALIDATION] * 2
