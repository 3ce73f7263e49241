"""Active-learning strategies, each a function that ranks a pool of frames, and `select_frames`."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from learners.shapes import Float32Array

SHORTLIST_FACTOR = 3
SCORE_NOISE = 0.02
DISAGREEMENT_WEIGHT = 2
MAX_FRAMES_PER_SERIES = 1
MAX_FRAMES_PER_PATIENT = 8


@dataclass(frozen=True)
class FrameGroups:
    """The groups of a frame, each of which contributes a limited number of frames."""

    series: Hashable
    patient: Hashable
    duplicate_group: Hashable


@dataclass(frozen=True)
class SelectionCandidate:
    """An unlabelled frame.

    Attributes:
        risk: Its patient's probability of disease, if known.
        disagreement: The standard deviation of the uncertainty over the frames of its cine.
    """

    uncertainty: float
    embedding: Float32Array
    groups: FrameGroups
    risk: float | None = None
    disagreement: float = 0

    @property
    def acquisition_score(self) -> float:
        """How likely the model is to be wrong on this frame, for ranking."""
        return self.uncertainty + DISAGREEMENT_WEIGHT * self.disagreement


@dataclass(frozen=True)
class SelectedFrame:
    """An index into the pool, with the reason that is shown to the reader."""

    index: int
    reason: str


SelectionStrategy = Callable[
    [Sequence[SelectionCandidate], int, np.random.Generator], Iterable[SelectedFrame]
]
"""Ranks the whole pool, optimized for a batch of about the given number of frames."""


def rank_randomly(
    pool: Sequence[SelectionCandidate], count: int, rng: np.random.Generator
) -> Iterator[SelectedFrame]:
    """Yield `pool` in random order."""
    return (
        SelectedFrame(int(index), "it was drawn at random") for index in rng.permutation(len(pool))
    )


def rank_by_uncertainty(
    pool: Sequence[SelectionCandidate], count: int, rng: np.random.Generator
) -> Iterator[SelectedFrame]:
    """Yield `pool` by descending acquisition score, with a little noise to break ties."""
    scores = np.array([candidate.acquisition_score for candidate in pool])
    noisy_scores = scores * (1 + rng.normal(0, SCORE_NOISE, len(pool)))
    for index in np.argsort(-noisy_scores, kind="stable"):
        yield SelectedFrame(
            int(index), "the model is unsure" if scores[index] > 0.1 else "it is unread"
        )


def rank_by_uncertainty_and_diversity(
    pool: Sequence[SelectionCandidate], count: int, rng: np.random.Generator
) -> Iterator[SelectedFrame]:
    """Yield the most uncertain frames by weighted farthest-point sampling, then the rest."""
    ranked = list(rank_by_uncertainty(pool, count, rng))
    shortlist = ranked[: SHORTLIST_FACTOR * count]
    embeddings = _normalize_embeddings(pool)[[frame.index for frame in shortlist]]
    scores = np.array([pool[frame.index].acquisition_score for frame in shortlist]) + 1e-6
    distances = np.ones(len(shortlist))
    for _ in shortlist:
        best_index = int(np.argmax(scores * distances))
        yield shortlist[best_index]
        distances = np.minimum(
            distances, np.linalg.norm(embeddings - embeddings[best_index], axis=1)
        )
        distances[best_index] = -1
    yield from ranked[len(shortlist) :]


def rank_by_typicality(
    pool: Sequence[SelectionCandidate], count: int, rng: np.random.Generator
) -> Iterator[SelectedFrame]:
    """Yield the frame nearest each k-means centroid, then the rest. It needs no trained model."""
    from scipy.cluster.vq import kmeans, vq
    from sklearn.cluster import kmeans_plusplus

    embeddings = _normalize_embeddings(pool)
    medoid_indices = dict[int, None]()
    # A learner need not give embeddings.
    if embeddings.size:
        initial_centroids, _ = kmeans_plusplus(
            embeddings, min(count, len(pool)), random_state=rng.integers(2**31)
        )
        medoid_indices = dict.fromkeys(
            vq(kmeans(embeddings, initial_centroids)[0], embeddings)[0].tolist()
        )
    yield from (
        SelectedFrame(index, "it is typical of a group of frames") for index in medoid_indices
    )
    yield from (
        frame for frame in rank_randomly(pool, count, rng) if frame.index not in medoid_indices
    )


STRATEGIES: dict[str, SelectionStrategy] = {
    "random": rank_randomly,
    "uncertain": rank_by_uncertainty,
    "varied": rank_by_uncertainty_and_diversity,
    "typical": rank_by_typicality,
}


def select_frames(
    strategy: SelectionStrategy,
    pool: Sequence[SelectionCandidate],
    count: int,
    already_selected: Iterable[FrameGroups],
    rng: np.random.Generator,
) -> list[SelectedFrame]:
    """Return up to `count` frames of `pool`, in the order of `strategy`.

    A frame that exceeds a group's limit, counting `already_selected`, waits for the next pass over
    the ranking. Each pass raises every limit by its initial value.
    """
    if not pool or count <= 0:
        return []
    ranking: Iterable[SelectedFrame] = strategy(pool, count, rng)
    if any(candidate.risk is not None for candidate in pool):
        ranking = _prioritize_by_risk(list(ranking), pool)
    return list(islice(_apply_group_limits(ranking, pool, already_selected), count))


def _apply_group_limits(
    ranking: Iterable[SelectedFrame],
    pool: Sequence[SelectionCandidate],
    already_selected: Iterable[FrameGroups],
) -> Iterator[SelectedFrame]:
    counts = Counter(group for groups in already_selected for group in _get_group_limits(groups))
    pass_count = 0
    while ranking:
        pass_count += 1
        deferred = []
        for frame in ranking:
            limits = _get_group_limits(pool[frame.index].groups)
            if all(counts[group] < pass_count * limit for group, limit in limits.items()):
                counts.update(limits.keys())
                yield frame
            else:
                deferred.append(frame)
        ranking = deferred


def _get_group_limits(groups: FrameGroups) -> dict[tuple[str, Hashable], int]:
    return {
        ("series", groups.series): MAX_FRAMES_PER_SERIES,
        ("patient", groups.patient): MAX_FRAMES_PER_PATIENT,
        ("duplicate_group", groups.duplicate_group): 1,
    }


def _prioritize_by_risk(
    ranking: list[SelectedFrame], pool: Sequence[SelectionCandidate]
) -> list[SelectedFrame]:
    risks = np.array([pool[frame.index].risk for frame in ranking], dtype=float)
    risks = np.nan_to_num(risks, nan=0.5)
    ranks = (np.arange(len(ranking)) + len(ranking) / 4) * (1.05 - risks)
    return [
        SelectedFrame(
            ranking[index].index,
            ranking[index].reason + (", and disease is likely" if risks[index] > 0.7 else ""),
        )
        for index in np.argsort(ranks, kind="stable")
    ]


def _normalize_embeddings(pool: Sequence[SelectionCandidate]) -> Float32Array:
    """Return standardized embeddings, scaled to pairwise distances of about 1."""
    embeddings = np.stack([candidate.embedding for candidate in pool]).astype(np.float32)
    embeddings = (embeddings - embeddings.mean(axis=0)) / (embeddings.std(axis=0) + 1e-6)
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.asarray(embeddings / (np.sqrt(2) * lengths + 1e-6), np.float32)
