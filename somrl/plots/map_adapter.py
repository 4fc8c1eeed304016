"""One interface to the maps of an agent, a wrapper or a SOM, and checks of plot arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from somrl.agents import BasePolicy
from somrl.common.labels import NameSpec, SpaceLabels
from somrl.common.outliers import remove_outliers
from somrl.common.settings import format_unknown_name
from somrl.common.validation import as_samples
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.quantisers import MapStack
from somrl.som.codebook import Codebook, Level
from somrl.training.env_context import Env, read_metadata_names
from somrl.wrappers.base import find_wrapper
lazy from somrl.som.estimator import BaseSOM  # it imports scikit-learn

type Feature = int | str  # an index or a name
type MapOwner = BasePolicy | Env | BaseSOM | QuantisingEncoder


class MapAdapter:
    """One map of `owner`.

    Attributes:
        som: `owner` if it is a SOM, otherwise None.
        encoder: The encoder of any other owner.
        codebook: None for a quantiser that has no lattice.
        states: Array of shape (samples, inputs): those given, or the encoder's reservoir.
        names: Label of each feature, including the outputs of an `ExtendedSOM`.
        display_order: Feature indices in the user's order.
    """

    def __init__(
        self,
        owner: Any,
        map_index: int = 0,
        names: NameSpec | None = None,
        states: ArrayLike | None = None,
    ) -> None:
        self.som: BaseSOM | None = owner if hasattr(owner, "lattices") else None
        if self.som:
            fitted = self.som.fit_state
            self.codebook: Codebook | None = fitted.codebook
            self.map_count, self.unit_count, feature_count = fitted.codebook.shape
            defaults = [f"feature {index}" for index in range(feature_count)]
            defaults[: len(fitted.feature_names or ())] = fitted.feature_names or ()
            defaults[feature_count - len(fitted.output_names or ()) :] = fitted.output_names or ()
            self.names = resolve_names("features", names, defaults)
            self.display_order = list(range(feature_count))
            self._aliases = [self.names]
            self.states = np.empty((0, fitted.input_count))
            if states is not None:
                self.states = self.som.validate_samples(states)
        else:
            self.encoder = get_encoder(owner)
            quantiser, labels = self.encoder.quantiser, _get_labels(owner).with_names(names)
            self.codebook = quantiser.codebook if isinstance(quantiser, MapStack) else None
            self.map_count, self.unit_count = quantiser.maps, quantiser.units
            self.names = list(map(str, labels.features))
            self.display_order = labels.get_feature_indices(labels.get_display_order())
            self._aliases = _get_aliases(labels, self.encoder)
            self.states = self.encoder.reservoir.states
            if states is not None:
                self.states = as_samples(states, len(self.names))
        self.output_count = len(self.names) - self.states.shape[1]
        self.map_index = resolve_index("which", map_index, self.map_count)

    @property
    def levels(self) -> list[Level]:
        if self.codebook is None:
            raise ValueError("this plot needs a lattice, which only self-organising maps have")
        return self.codebook.levels

    def get_levels_to(self, level: int) -> list[Level]:
        """Return the levels from the top down to `level`, inclusive."""
        return self.levels[: resolve_index("level", level, len(self.levels)) + 1]

    def find_level(self, column: int) -> int:
        """Return the index of the level that holds the feature with index `column`."""
        return next(index for index, level in enumerate(self.levels) if column in level.columns)

    def get_prototypes(self, level: int = -1) -> np.ndarray:
        """Return an array of shape (units, features). An upper unit uses its first descendant."""
        if self.codebook is None:
            return self.encoder.quantiser.locate(remove_outliers(self.states))[self.map_index]
        return self.codebook.prototypes[self.map_index, :: self.count_descendants(level)]

    def count_descendants(self, level: int) -> int:
        """Return the number of lowest-level units under one unit of `level`."""
        net_count, units_per_net, _ = self.get_levels_to(level)[-1].vectors.shape[1:]
        return self.unit_count // (net_count * units_per_net)

    def find_winners(self, features: np.ndarray, level: int) -> np.ndarray:
        """Return the winning unit on `level` for each row of `features`."""
        if self.som:
            return self.som.fit_state.find_winners(features) // self.count_descendants(level)
        return self.encoder.encode(features)[:, self.map_index] // self.count_descendants(level)

    def flatten(self, observations: Any) -> np.ndarray:
        """Return the features of a sequence of observations, of shape (steps, features)."""
        if self.som:
            return self.som.validate_samples(observations)
        if self.encoder.history and not all(map(_has_history, observations)):
            raise ValueError("with history_length, observations must come from plots.episode")
        return np.concatenate(list(map(self.encoder.layout.flatten, observations)))

    def find_column(self, feature: Feature) -> int:
        """Return the index of `feature`."""
        return _find_index(feature, self._aliases)

    def select_columns(self, features: Sequence[Feature] | None) -> list[int]:
        """Return the feature indices for x and y: by default the lowest level's first two."""
        if features is not None:
            return check_feature_pair(features, list(map(self.find_column, features)))
        if self.codebook:
            return sorted(self.display_order, key=self.find_level, reverse=True)[:2]
        return self.display_order[:2]

    def format_title(self, text: str) -> str:
        return text if self.map_count == 1 else f"{text}, map {self.map_index} of {self.map_count}"


def get_encoder(owner: Any) -> QuantisingEncoder:
    """Return the quantising encoder of an agent or of a wrapped environment."""
    if isinstance(owner, QuantisingEncoder):
        return owner
    if isinstance(owner, BasePolicy):
        owner.check_has_values()
        if owner.task.indexer is None:
            raise ValueError("this plot needs maps, but the agent was trained without maps")
        return owner.task.indexer
    if hasattr(owner, "unwrapped") and (wrapper := find_wrapper(owner)):
        return wrapper.encoder
    raise ValueError(f"expected an agent, a SOMObservation or a map, got {type(owner).__name__}")


def has_lattice(agent: BasePolicy) -> bool:
    return bool(agent.task.indexer and isinstance(agent.task.indexer.quantiser, MapStack))


def find_entry(feature: Feature, labels: SpaceLabels, encoder: QuantisingEncoder | None) -> int:
    """Return the index of the observation entry that has this name or contains this feature."""
    aliases = [[label.name for label in labels.entries], [scalar.key for scalar in labels.scalars]]
    if any(feature in names for names in aliases):
        return _find_index(feature, aliases)
    if isinstance(feature, str):
        feature = _find_index(feature, _get_aliases(labels, encoder))
    column = resolve_index("feature", feature, labels.feature_ranges[-1].stop)
    return next(entry for entry, columns in enumerate(labels.feature_ranges) if column in columns)


def check_feature_pair(features: Sequence[Feature], indices: list[int]) -> list[int]:
    """Return `indices`, which were resolved from `features`, if they are two and distinct."""
    if not len(indices) == len(set(indices)) == 2:
        raise ValueError(f"features must be two different features, got {features!r}")
    return indices


def resolve_index(name: str, index: int, count: int) -> int:
    """Validate the argument `name`, and convert a negative index to a non-negative one."""
    if not isinstance(index, int | np.integer) or not -count <= index < count:
        raise ValueError(f"{name}={index!r} is not valid: it must be from 0 to {count - 1}")
    return int(index % count)


def resolve_names(category: str, names: NameSpec | None, defaults: list[str]) -> list[str]:
    """Return `names`, which must be as many as `defaults`, or `defaults` if it is None."""
    if names is not None and len(names) != len(defaults):
        raise ValueError(f"there are {len(defaults)} {category}, but {len(names)} names for them")
    return defaults if names is None else list(map(str, names))


def _get_labels(owner: Any) -> SpaceLabels:
    if isinstance(owner, BasePolicy):
        return owner.task.names
    names = {} if isinstance(owner, QuantisingEncoder) else read_metadata_names(owner)
    encoder, features = get_encoder(owner), names.get("feature_names", {})
    if history := encoder.history:
        return history.extend_labels(
            SpaceLabels(history.frame.space, history.action_space, features)
        )
    return SpaceLabels(encoder.layout.space, Discrete(1), features)


def _has_history(observation: Any) -> bool:
    return isinstance(observation, Mapping) and "t-1" in observation


def _get_aliases(labels: SpaceLabels, encoder: QuantisingEncoder | None) -> list[list[str]]:
    """Return the feature names with units, without units, and as `Layout` generates them."""
    names = [label.name for label in labels.features]
    return [list(map(str, labels.features)), names, encoder.layout.names if encoder else []]


def _find_index(feature: Feature, aliases: Sequence[list[str]]) -> int:
    if not isinstance(feature, str):
        return resolve_index("feature", feature, len(aliases[0]))
    for names in aliases:
        if feature in names:
            return names.index(feature)
    raise ValueError(format_unknown_name("feature", feature, aliases[0]))
