"""Permutation importance (Breiman, 2001) of an observation's entries for a policy."""

import numpy as np

from somrl.explainability.state_decoder import StateDecoder

MAX_SAMPLES_PER_GROUP = 1_000
MAX_TOTAL_SAMPLES = 12_800
MAX_GROUPS = 64
KEPT_GROUPS = 16


def compute_importance(decoder: StateDecoder, state: np.ndarray | None = None) -> np.ndarray:
    """Measure the mean regret of replacing each entry by its value in another training state.

    The regret is the preference lost by the action that is then selected, so a change between
    equally good actions counts for nothing. For an actor, it is the change of each action
    dimension, as a fraction of its range.

    More than `MAX_GROUPS` entries are permuted in groups, and only the `KEPT_GROUPS` most important
    groups are split further. The entries of the others get 0.

    Args:
        decoder: The decoder of the policy.
        state: The entries of the state to measure at. By default, the mean over training states.

    Returns:
        The importances, of shape (policy.actions.dimension_count, entry_count).
    """
    policy, entries = decoder.policy, np.arange(decoder.entry_count)
    scores = np.zeros((policy.actions.dimension_count, len(entries)))
    sample_count = min(MAX_SAMPLES_PER_GROUP, MAX_TOTAL_SAMPLES // min(len(entries), MAX_GROUPS))
    samples = decoder.visited_states[:sample_count]
    if not len(samples):
        return scores
    states = np.roll(samples, 1, axis=0) if state is None else np.tile(state, (len(samples), 1))
    encoded = decoder.encode(states)
    preferences, mask = policy.compute_preferences(encoded), policy.predict_mask(encoded)

    def compute_regret(group: np.ndarray | np.integer) -> np.ndarray:
        permuted = states.copy()
        permuted[:, group] = samples[:, group]
        permuted_preferences = policy.compute_preferences(decoder.encode(permuted))
        return policy.actions.compute_regret(preferences, permuted_preferences, mask)

    while len(entries) > MAX_GROUPS:
        groups = np.array_split(entries, MAX_GROUPS)
        groups.sort(key=lambda group: -compute_regret(group).sum())
        entries = np.concatenate(groups[:KEPT_GROUPS])
    scores[:, entries] = np.transpose(list(map(compute_regret, entries)))
    return scores


def select_top_indices(scores: np.ndarray, count: int) -> list[int]:
    """Return the indices of the `count` highest scores, in descending order of score."""
    return np.argsort(-scores, kind="stable")[:count].tolist()
