"""The base class of the single and the vector wrapper."""

import json
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Wrapper, spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorWrapper

from somrl.common.serialisation import write_archive
from somrl.common.settings import Count, validate_value
from somrl.encoding.history import LAYOUT_SETTINGS, get_layout_settings, make_layout
from somrl.encoding.quantising_encoder import LearningMode, QuantisingEncoder
from somrl.quantisers import MapStack, Quantiser, get_quantiser_class
from somrl.quantisers.ensemble import get_stepwise_defaults

GENERATION_SETTINGS = {"rule", "rarity"}  # they configure refits, and so imply generations


class BaseSOMObservation(RecordConstructorArgs):
    """The members that `SOMObservation` and `VectorSOMObservation` share."""

    _last_observation: Any = None
    _cached_spec: Any  # of `gymnasium.Wrapper`
    _agent_map_settings: dict[str, Any] | None = None  # if the user left `learning` open
    last_encoding = np.empty(0), np.empty(0)
    """The features and indices of the most recent observation."""
    final_encoding: tuple[np.ndarray, np.ndarray]
    """The features and indices of the final observations in the most recent same-step reset."""

    def _configure(
        self,
        space: spaces.Space,
        action_space: spaces.Space,
        quantiser: str = "som",
        learning: LearningMode | None = None,
        budget: int | None = None,
        **settings: Any,
    ) -> None:
        """Create the encoder, and record the arguments for `env.spec`."""
        learning = validate_value("learning", learning, LearningMode | None)
        budget = validate_value("budget", budget, Count | None)
        settings = {name: value for name, value in settings.items() if value is not None}
        if isinstance(settings.get("maps"), str | os.PathLike):
            path = settings["maps"] = os.fspath(settings["maps"])
            if conflicts := sorted(settings.keys() - {"maps", "seed"}):
                raise ValueError(f"maps={path!r} has its own saved settings: omit {conflicts}")
            fitted = QuantisingEncoder.from_file(path, space, action_space).quantiser
            self.set_encoder(
                QuantisingEncoder(fitted, learning or "frozen", budget, is_fitted=True)
            )
        elif learning == "frozen":
            raise ValueError("learning='frozen' requires fitted maps: pass their path as `maps`")
        else:
            length, keys = (settings.pop(name, None) for name in LAYOUT_SETTINGS)
            layout = make_layout(space, action_space, length, keys)
            quantiser_class = get_quantiser_class(quantiser)
            settings = quantiser_class.validate_settings(settings)
            defaults = {}
            is_plain = quantiser_class is MapStack and not settings.keys() & GENERATION_SETTINGS
            is_continual = learning == "continual" or (is_plain and not (learning or budget))
            if is_continual and issubclass(quantiser_class, MapStack):
                defaults = get_stepwise_defaults(settings)
            if is_continual and not learning:
                self._agent_map_settings = settings
            unfitted = quantiser_class(layout, **defaults | settings)
            mode: LearningMode = "continual" if is_continual else "generations"
            self.set_encoder(QuantisingEncoder(unfitted, mode, budget))
            settings = settings | get_layout_settings(layout)
        arguments = {"quantiser": quantiser, "learning": learning, "budget": budget, **settings}
        RecordConstructorArgs.__init__(self, **json.loads(json.dumps(arguments, default=int)))

    def set_encoder(self, encoder: QuantisingEncoder) -> None:
        """Use `encoder` from now on. A step outside its agent's training replaces it by a copy."""
        self.encoder = self._original_encoder = encoder

    def claim_encoder(self, is_stepwise: bool) -> QuantisingEncoder:
        """Return the encoder for an agent. Unfitted default maps give way to generations."""
        settings, self._agent_map_settings = self._agent_map_settings, None
        if settings is not None and not self.generation and not self.frozen:
            defaults = get_stepwise_defaults(settings) if is_stepwise else {}
            maps = MapStack(self.encoder.layout, **defaults | settings)
            self.set_encoder(QuantisingEncoder(maps, "generations"))
            self._saved_kwargs["learning"] = "generations"  # `spec` must describe the new maps
            self._saved_kwargs |= json.loads(json.dumps(defaults | settings, default=int))
            self._cached_spec = None
        return self.encoder.claim()

    def get_last_encoding(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and unit indices of the most recent observation.

        They are not read from `info`, because outer wrappers can overwrite it.

        Args:
            observation: The observation that the outermost wrapper returned.

        Returns:
            Features of shape (num_envs, features) and indices of shape (num_envs, maps).

        Raises:
            ValueError: If an outer wrapper modified `observation`.
        """
        expected = self._last_observation
        if observation is not expected and not np.array_equal(observation, expected):
            raise ValueError("a wrapper above SOMObservation changes its indices: put it beneath")
        return self.last_encoding

    def has_emitted(self, values: np.ndarray) -> bool:
        """Check whether indices come from the most recent observation.

        Args:
            values: Indices of shape (maps,) or (states, maps).

        Returns:
            Whether every state in `values` is among those of the most recent observation.
        """
        states = values.reshape(-1, self.encoder.map_count).tolist()
        return all(state in self.last_encoding[1].tolist() for state in states)

    @property
    def quantiser(self) -> Quantiser:
        """The quantiser that produces the indices."""
        return self.encoder.quantiser

    @property
    def prototypes(self) -> np.ndarray:
        """The prototypes in the units of the observations, with shape (maps, units, features)."""
        return self.quantiser.locate(self.encoder.reservoir.states)

    @property
    def generation(self) -> int:
        """0 until the first fit. It increases whenever the indices change meaning: see `carry`."""
        return self.quantiser.generation

    @property
    def frozen(self) -> bool:
        """Whether the maps have stopped learning, after `freeze` or at the end of the schedule."""
        return self.encoder.frozen

    def freeze(self) -> None:
        """Stop learning permanently. This warns if the maps have not been fitted yet."""
        if not self.generation:
            warnings.warn("freezing maps that were never fitted to any state", stacklevel=2)
        self.encoder.learning = self._original_encoder.learning = "frozen"

    def carry(self, table: np.ndarray) -> np.ndarray:
        """Transfer a table from the previous generation's indices to the current ones.

        Args:
            table: Shape (maps, units, ...) or (maps * units, ...).

        Returns:
            A new float array with the shape of `table`.

        Raises:
            ValueError: If `table` has neither of these shapes.
        """
        return self.quantiser.carry(table)

    def save(self, path: str | os.PathLike) -> None:
        """Write the maps to a file, for `SOMObservation(other_env, maps=path)`.

        Args:
            path: The file to write, by convention `NAME.somrl`.
        """
        write_archive(path, {"indexer": self.encoder.to_saved()})


def iter_layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper of `env` from the outermost inwards, and then the base environment."""
    while env is not None:
        yield env
        env = vars(env).get("env") if isinstance(env, Wrapper | VectorWrapper) else None


def find_wrapper(env: Any) -> BaseSOMObservation | None:
    """Return the outermost SOM wrapper of `env`, or None."""
    wrappers = (layer for layer in iter_layers(env) if isinstance(layer, BaseSOMObservation))
    return next(wrappers, None)
