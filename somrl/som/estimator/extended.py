"""The extended Kohonen map, in which each unit also learns an output."""

from dataclasses import field
from typing import Any, override

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from somrl.common.settings import Count
from somrl.common.validation import is_all_finite
from somrl.som.codebook import Codebook
from somrl.som.estimator.hierarchical import HierarchicalSOM
from somrl.som.estimator.state import FitState
from somrl.som.estimator.validation import PLAIN_TYPES, as_table, get_column_names


class ExtendedSOM(HierarchicalSOM):
    """A flat or hierarchical map whose lowest units each store an output vector.

    Only the input selects the winner. The outputs learn with the same neighbourhood as the weights:

        out_j += rate N(j, winner) (y - out_j)

    One shape and one part make a flat map. With `width=0`, only the winner learns. `fit` and
    `partial_fit` require `y`. `HierarchicalSOM` and `BaseSOM` have the other settings and methods.

    Attributes:
        outputs: The length of the output vector.

    Examples:
        >>> x = np.random.default_rng(0).random((2000, 1))
        >>> som = ExtendedSOM([20], parts=[1], outputs=1, seed=0).fit(x, x**2)
        >>> float(som.output([0.5]).round(1).item())
        0.2
    """

    outputs: Count = field(kw_only=False)

    def _make_state(self, feature_count: int, seed: int) -> FitState:
        *upper, lowest = self._split_columns(feature_count - self.outputs)
        output_columns = range(feature_count - self.outputs, feature_count)
        codebook = Codebook(1, self.lattices, [*upper, [*lowest, *output_columns]])
        codebook.levels[-1].metric[:, -self.outputs :] = 0  # learnt, but never searched
        return FitState(codebook, seed, self.outputs)

    @override
    def _append_outputs(self, inputs: np.ndarray, y: Any) -> tuple[np.ndarray, list[str] | None]:
        names, shape = None, (len(inputs), self.outputs)
        if y is None:
            raise ValueError("ExtendedSOM requires y to be passed, but the target y is None")
        if type(y) not in PLAIN_TYPES:
            if nw.dependencies.is_pandas_series(y) and self.outputs == 1:
                y = y.to_frame()
            table = as_table(y)
            names, y = get_column_names(table), np.asarray(table, float)
        is_transposed = len(inputs) > 1 and np.squeeze(y).ndim > 1 and len(y) != len(inputs)
        if is_transposed or np.size(y) != len(inputs) * self.outputs:
            raise ValueError(f"y has shape {np.shape(y)}, expected (samples, outputs) = {shape}")
        outputs = np.ascontiguousarray(y, float).reshape(shape)
        if not is_all_finite(outputs) and np.isinf(outputs).any():
            raise ValueError(f"y is infinite in sample {np.isinf(outputs).any(axis=1).argmax()}")
        return np.concatenate([inputs, outputs], axis=1), names

    def output(self, X: ArrayLike) -> np.ndarray:
        """Return the output vector of each sample's winner.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            Outputs of shape (samples, outputs). They are the last columns of `prototypes`.
        """
        return self.prototypes[self.predict(X), -self.outputs :]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the column names of `transform`.

        Args:
            input_features: The input names. By default, those seen in `fit`.

        Returns:
            The input names followed by the output names, with shape (features + outputs,).
        """
        names = self.fit_state.output_names or [f"y{column}" for column in range(self.outputs)]
        return np.array([*super().get_feature_names_out(input_features), *names], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
