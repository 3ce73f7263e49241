import numpy as np

from learners.angiography.cine.linking import link_candidates
from learners.angiography.cine.motion import CineMotion
from learners.regions import Region, Suggestion
from learners.shapes import Box

STATIC_MOTION = CineMotion([np.zeros((512, 512), np.uint8)] * 4)


def make_candidate(left, right, score):
    return Region("stenosis", Box(left, 100, right, 115), score)


def test_link_candidates_keeps_neighbouring_lesions_apart_whichever_scores_higher():
    first, second = make_candidate(100, 150, 0.8), make_candidate(155, 200, 0.4)
    weak_first, strong_second = make_candidate(102, 152, 0.2), make_candidate(153, 200, 0.5)
    suggestions = {
        0: Suggestion((first, second)),
        2: Suggestion((strong_second,), 0, (weak_first,)),
    }
    tracks = link_candidates(suggestions, STATIC_MOTION)
    assert [(track.detections, track.shown_count) for track in tracks] == [
        ({0: first, 2: weak_first}, 1),
        ({0: second, 2: strong_second}, 2),
    ]


def test_link_candidates_continues_the_stronger_track_after_a_split():
    whole = Suggestion((make_candidate(100, 200, 0.8),))
    split = Suggestion((make_candidate(100, 150, 0.6), make_candidate(150, 200, 0.3)))
    tracks = link_candidates(dict(enumerate([whole, split, whole, whole])), STATIC_MOTION)
    assert [list(track.detections) for track in tracks] == [[0, 1, 2, 3], [1]]
