"""Animation of the maps over the generations of a training run."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from somrl.agents import BaseAgent
from somrl.common.atomic_files import write_atomically
from somrl.common.labels import NameSpec
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.plots import style
from somrl.plots.map_adapter import Feature, MapAdapter, get_encoder
from somrl.plots.maps import MAX_SCATTER_STATES, lattice
from somrl.training.callbacks import Callback


class AtomicAnimation(FuncAnimation):
    """An animation that is saved atomically. Matplotlib's writers can leave a partial file."""

    @override
    def save(self, filename: str | Path, *args: Any, **kwargs: Any) -> None:
        path = Path(filename)
        if path.suffix in (".htm", ".html"):  # the page refers to a directory of frames by path
            return super().save(path, *args, **kwargs)
        with TemporaryDirectory() as directory:
            super().save(Path(directory, path.name), *args, **kwargs)
            for written in Path(directory).iterdir():  # a name such as `%03d.png` gives several
                write_atomically(path.with_name(written.name), written.read_bytes())


class Growth(Callback[BaseAgent]):
    """Callback that records each generation of the maps, for `animate`.

    Maps that learn continually have only one generation, so they are recorded at growing intervals.

    Attributes:
        generations: A frozen copy of the encoder at each generation, with a sample of its states.
    """

    every = 20

    def __init__(self) -> None:
        self.generations: list[QuantisingEncoder] = []

    @override
    def on_start(self, agent: BaseAgent, steps: int) -> None:
        self.on_step(agent)

    @override
    def on_step(self, agent: BaseAgent) -> None:
        encoder, self._task = get_encoder(agent), agent.task
        recorded = [snapshot.next_refit_step for snapshot in self.generations]
        if encoder.quantiser.generation and encoder.next_refit_step not in recorded:
            snapshot = QuantisingEncoder(deepcopy(encoder.quantiser), "frozen")
            snapshot.steps, snapshot.next_refit_step = encoder.steps, encoder.next_refit_step
            states = encoder.reservoir.states
            snapshot.reservoir.add(states[:: 1 + len(states) // MAX_SCATTER_STATES].copy())
            self.generations.append(snapshot)

    @override
    def on_end(self, agent: BaseAgent) -> None:
        self.on_step(agent)

    def animate(
        self,
        ax: Axes | None = None,
        *,
        which: int = 0,
        features: Sequence[Feature] | None = None,
        names: NameSpec | None = None,
    ) -> FuncAnimation:
        """Animate the `lattice` plot over the recorded generations, with fixed axis limits.

        Args:
            ax: Axes to draw on. By default, those of a new figure.
            which: Index of the map in a stack of maps.
            features: Indices or names of the two features on the axes, as for `lattice`.
            names: Feature names, as a list in flattened order or a mapping by key.

        Returns:
            A matplotlib animation. Use its `save` or `to_jshtml` method.

        Raises:
            ValueError: If no generation was recorded.
        """
        if not self.generations:
            raise ValueError("no generation was recorded: pass this as `callback` to a longer run")
        names = list(map(str, self._task.names.with_names(names).features))
        adapter, panel = MapAdapter(self.generations[0], which, names), style.ensure_axes(ax)
        for snapshot in self.generations:  # overlay all generations to find common axis limits
            lattice(snapshot, panel, which=which, features=features, names=names)
        xlim, ylim = panel.get_xlim(), panel.get_ylim()

        def draw_frame(snapshot: QuantisingEncoder) -> list[Axes]:
            panel.clear()
            lattice(snapshot, panel, which=which, features=features, names=names)
            panel.set(xlim=xlim, ylim=ylim)
            title = f"Generation {snapshot.quantiser.generation} at step {snapshot.steps:,}"
            return [style.label_axes(panel, adapter.format_title(title))]

        figure = panel.figure.figure  # the root figure, if the axes are in a subfigure
        return AtomicAnimation(figure, draw_frame, self.generations, interval=700)
