"""A list of texts and rectangles that is measured before it is drawn, and scales as one image."""

from functools import lru_cache
from typing import Any, NamedTuple, override

from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.typing import ColorType

from somrl.explainability.linear_rule import NO_BREAK_SPACE
from somrl.plots import style

FONT_SIZE, LINE_HEIGHT = 10, 15  # points
WIDTH_MARGIN = 1.04  # hinting widens text at a low resolution


class Box(NamedTuple):
    """A rectangle in points. As on a page, y increases downwards."""

    left: float
    top: float
    width: float
    height: float

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The corners in data coordinates, where y increases upwards."""
        left, top, width, height = self
        return [(left + width * x, -top - height * y) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]


class ScaledText(Text):
    """Text whose size is in data units, so that it keeps its proportions in axes of any size."""

    def __init__(self, x: float, y: float, text: str, size: float, **kwargs: Any) -> None:
        super().__init__(x, y, text, size=size, va="center_baseline", in_layout=False, **kwargs)
        self.data_size = size

    @override
    def draw(self, renderer: RendererBase) -> None:
        pixels_per_unit = self.get_transform().get_matrix()[0, 0]
        self.set_fontsize(self.data_size * pixels_per_unit / renderer.points_to_pixels(1))
        super().draw(renderer)


class Drawing:
    """Texts and rectangles, with coordinates in points from the top left."""

    def __init__(self) -> None:
        self.width = self.height = 0.0
        self._texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self._boxes: list[tuple[Box, ColorType]] = []

    def add_text(
        self, x: float, top: float, text: str, align: str = "left", size: float = FONT_SIZE,
        weight: str = "normal", colour: ColorType = style.TEXT_COLOUR,
    ) -> float:  # fmt: skip
        """Add one line of plain text, and return the x of its right end."""
        height = LINE_HEIGHT * size / FONT_SIZE
        options = {"ha": align, "size": size, "weight": weight, "color": colour}
        if text:
            self._texts.append((x, top + height / 2, text.replace(NO_BREAK_SPACE, " "), options))
        x += measure_text(text, size, weight) * {"left": 1, "center": 0.5, "right": 0}[align]
        self.extend_to(x, top + height)
        return x

    def add_box(self, box: Box, colour: ColorType) -> None:
        self._boxes.append((box, colour))
        self.extend_to(box.left + box.width, box.top + box.height)

    def add_drawing(self, other: Drawing, left: float, top: float) -> None:
        self._texts += [(x + left, y + top, *rest) for x, y, *rest in other._texts]  # type: ignore[misc]
        for box, colour in other._boxes:
            self._boxes.append((box._replace(left=box.left + left, top=box.top + top), colour))
        self.extend_to(left + other.width, top + other.height)

    def extend_to(self, x: float, y: float) -> None:
        self.width, self.height = max(self.width, x), max(self.height, y)

    def render(self, ax: Axes) -> None:
        """Draw on `ax`, whose data coordinates become (x, -y)."""
        boxes, colours = zip(*self._boxes, strict=True)
        corners = [box.corners for box in boxes]
        ax.add_collection(PolyCollection(corners, fc=colours, lw=0, zorder=0), autolim=False)
        for x, y, text, options in self._texts:
            ax.add_artist(ScaledText(x, -y, style.escape_text(text), **options))
        ax.set(xlim=(0, self.width), ylim=(-self.height, 0), aspect="equal")
        ax.set_axis_off()


@lru_cache(4096)
def measure_text(text: str, size: float = FONT_SIZE, weight: str = "normal") -> float:
    """Return the width of one line of plain text, in points."""
    font = FontProperties(size=size, weight=weight)
    return WIDTH_MARGIN * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
