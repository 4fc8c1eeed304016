"""Predict an action mask from features, with one decision tree for each action.

The maps cannot do this: their cells straddle the boundary of a mask rule.
"""

from typing import Any, NamedTuple, Self

import numpy as np
lazy from sklearn.svm import LinearSVC
lazy from sklearn.tree import DecisionTreeRegressor

from somrl.common.outliers import compute_clip_bounds

MAX_TOTAL_LEAVES = 4_096  # bounds an export's size if masks are noisy
MAX_DEPTH = 32
SMALL_TREE_LEAVES = 16


class MaskClassifier(NamedTuple):
    """Trees, with their nodes concatenated, over the features and some projections of them.

    inputs = [features, [z, z^2] @ projections], where z = features - centre.
    A node leads to children[node, inputs[input_indices[node]] > thresholds[node]]. A leaf is its
    own child. The actions whose leaves have the lowest masked rate, usually 0, are allowed.
    """

    centre: np.ndarray
    projections: np.ndarray  # (2 * features, projections): for oblique and curved boundaries
    roots: np.ndarray  # (actions,)
    input_indices: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2)
    masked_rates: np.ndarray
    depth: int

    @classmethod
    def fit(cls, features: np.ndarray, action_masks: np.ndarray) -> Self:
        """Fit to features of shape (states, features) and masks of shape (states, actions)."""
        labels = {column.tobytes(): ~column for column in action_masks.T}  # duplicates share a tree
        max_leaves = max(MAX_TOTAL_LEAVES // len(labels), SMALL_TREE_LEAVES)
        ranks = np.column_stack([_compute_ranks(column) for column in features.T])
        centre, projections = np.median(features, axis=0), np.empty((2 * features.shape[1], 0))
        roots, nodes, node_count, depth = {}, [], 0, 0
        for key, masked in labels.items():
            inputs, input_ranks = features, ranks
            tree = _fit_tree(ranks, masked, SMALL_TREE_LEAVES)
            if tree.n_leaves == SMALL_TREE_LEAVES:  # the rule is not a few thresholds on features
                weights = _fit_projection(features - centre, masked)
                projections = np.column_stack([projections, weights])
                inputs = np.column_stack([features, _append_squares(features - centre) @ weights])
                input_ranks = np.column_stack([ranks, _compute_ranks(inputs[:, -1])])
                tree = _fit_tree(input_ranks, masked, max_leaves)
            is_split, indices = tree.children_left >= 0, tree.feature.clip(0)
            thresholds = np.zeros(tree.node_count)
            for index in np.unique(indices[is_split]):
                values, selected = np.unique(inputs[:, index]), is_split & (indices == index)
                below = tree.threshold[selected].astype(int)
                thresholds[selected] = (values[below] + values[below + 1]) / 2
            indices[indices == features.shape[1]] += projections.shape[1] - 1
            children = np.array([tree.children_left, tree.children_right])
            children = np.where(is_split, children, np.arange(tree.node_count)).T + node_count
            nodes.append((indices, thresholds, children, np.float32(tree.value.ravel())))
            roots[key], depth = node_count, max(depth, tree.max_depth)
            node_count += tree.node_count
        root_indices = np.array([roots[column.tobytes()] for column in action_masks.T])
        arrays = map(np.concatenate, zip(*nodes, strict=True))
        return cls._make([centre, projections, root_indices, *arrays, depth])

    def predict_rates(self, features: np.ndarray) -> np.ndarray:
        """Return (states, actions): the fraction of similar training states that masked each."""
        inputs = np.hstack([features, _append_squares(features - self.centre) @ self.projections])
        rows, nodes = np.arange(len(inputs))[:, None], np.tile(self.roots, (len(inputs), 1))
        for _ in range(min(self.depth, MAX_DEPTH)):
            is_above = inputs[rows, self.input_indices[nodes]] > self.thresholds[nodes]
            nodes = self.children[nodes, is_above.astype(int)]
        return self.masked_rates[nodes]


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """scikit-learn's trees work in float32, which would lose a feature with a large offset."""
    return np.unique(values, return_inverse=True)[1].astype(np.float32)


def _fit_tree(ranks: np.ndarray, masked: np.ndarray, max_leaves: int) -> Any:
    model = DecisionTreeRegressor(max_depth=MAX_DEPTH, max_leaf_nodes=max_leaves, random_state=0)
    return model.fit(ranks, masked).tree_


def _append_squares(centred: np.ndarray) -> np.ndarray:
    return np.hstack([centred, centred**2])


def _fit_projection(centred: np.ndarray, masked: np.ndarray) -> np.ndarray:
    """Return the weights of the features and their squares that best separate masked states."""
    terms = _append_squares(centred.clip(*compute_clip_bounds(centred)))
    scale = np.where(np.ptp(terms, axis=0) > 0, terms.std(axis=0), np.inf)
    model = LinearSVC(C=100, dual=False).fit((terms - terms.mean(axis=0)) / scale, masked)
    return model.coef_[0] / scale
