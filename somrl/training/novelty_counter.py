"""Count the novel states of an evaluation."""

from collections import Counter

import numpy as np

from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.novelty import NOVELTY_THRESHOLD, NoveltyEstimator
from somrl.training.env_context import Task

BATCH_SIZE = 1_000


class NoveltyCounter:
    """Counts, in batches, the states that are novel and the features that make them novel."""

    def __init__(self, task: Task, estimator: NoveltyEstimator) -> None:
        self._task, self._estimator = task, estimator
        self._buffer: list[EncodedObservations] = []
        self._state_count, self._novel_count, self._feature_counts = 0, 0, Counter[int]()

    def add(self, encoded: EncodedObservations) -> None:
        if len(self._buffer) == BATCH_SIZE:
            self._flush()
        self._buffer.append(encoded)

    def compute_fractions(self) -> tuple[float, dict[str, float]]:
        """Return the fraction of novel states, and by feature name in descending order."""
        self._flush()
        labels = self._task.names.features if self._task.indexer else self._task.names.entries
        fractions: dict[str, float] = {}
        for index, count in self._feature_counts.most_common():  # a repeated name keeps its maximum
            fractions.setdefault(labels[index].name, count / self._state_count)
        return self._novel_count / self._state_count, fractions

    def _flush(self) -> None:
        batch = EncodedObservations(*map(np.concatenate, zip(*self._buffer, strict=True)))
        is_novel = self._estimator.compute_novelty(batch) > NOVELTY_THRESHOLD
        novel = EncodedObservations(batch.features[is_novel], batch.state[is_novel])
        self._state_count += len(is_novel)
        self._novel_count += int(is_novel.sum())
        self._feature_counts.update(
            self._estimator.find_novel_features(novel).nonzero()[1].tolist()
        )
        self._buffer.clear()
