"""A page to draw on, which becomes an IMAGE."""

import textwrap

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

PAPER, INK, FAINT, ACCENT = "#ffffff", "#1b1b1f", "#8a8a94", "#1f5fbf"
MARGIN, LINE, FONT_SIZE = 20, 24, 17
_PLAIN = str.maketrans({"×": "x", "τ": "tau", "δ": "delta", "α": "alpha"})


def plain(text: str) -> str:
    """Without the symbols that Pillow's own font and some consoles lack."""
    return text.translate(_PLAIN)


def wrapped(text: str, width: int) -> list[str]:
    """The lines of `text` at this width in pixels."""
    return [part for line in text.splitlines() for part in textwrap.wrap(line, int(width / (0.5 * FONT_SIZE)))]


class Canvas:
    def __init__(self, width: int, height: int, scale: float = 1.0) -> None:
        """`scale` is the pixels to a unit of the sizes and positions given here. `draw` takes pixels."""
        self._scale = scale
        self._page = Image.new("RGB", self._pixels(width, height), PAPER)
        self._font = ImageFont.load_default(FONT_SIZE * scale)
        self.draw = ImageDraw.Draw(self._page)

    def _pixels(self, x: float, y: float) -> tuple[int, int]:
        return max(1, round(x * self._scale)), max(1, round(y * self._scale))

    def write(self, x: float, y: float, lines: list[str], colour: str = INK) -> None:
        for index, line in enumerate(lines):
            place = x * self._scale, (y + LINE * index) * self._scale
            self.draw.text(place, plain(line), colour, self._font)

    def paste(self, x: float, y: float, picture: Tensor, size: tuple[float, float]) -> None:
        """Enlarging keeps pixels sharp, so that it hides no flaw."""
        colours = picture[..., :3].expand(-1, -1, 3)
        image = Image.fromarray((colours.nan_to_num().clamp(0, 1) * 255).round().byte().cpu().numpy())
        target = self._pixels(*size)
        resampling = Image.Resampling.NEAREST if target[0] > 2 * image.width else Image.Resampling.LANCZOS
        self._page.paste(image.resize(target, resampling), self._pixels(x, y))

    def outline(self, x: float, y: float, size: tuple[float, float], colour: str) -> None:
        corners = self._pixels(x, y), self._pixels(x + size[0], y + size[1])
        for shade, width in ((PAPER, 3), (colour, 2)):  # two colours show on any picture
            self.draw.rectangle(corners, outline=shade, width=round(width * self._scale))

    def image(self) -> Tensor:
        return torch.from_numpy(np.array(self._page))[None] / 255
