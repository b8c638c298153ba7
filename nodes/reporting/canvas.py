"""A page to draw on, which becomes an IMAGE."""

import textwrap

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

PAPER, INK, FAINT, ACCENT = "#ffffff", "#1b1b1f", "#8a8a94", "#1f5fbf"
MARGIN, LINE, FONT_SIZE = 20, 24, 17
_PLAIN = str.maketrans({"×": "x", "τ": "tau", "δ": "delta", "α": "alpha"})  # Pillow's own font lacks these


def wrapped(text: str, width: int) -> list[str]:
    """The lines of `text` at this width in pixels."""
    return [part for line in text.splitlines() for part in textwrap.wrap(line, int(width / (0.5 * FONT_SIZE)))]


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self._page = Image.new("RGB", (width, height), PAPER)
        self._font = ImageFont.load_default(FONT_SIZE)
        self.draw = ImageDraw.Draw(self._page)

    def write(self, x: float, y: float, lines: list[str], colour: str = INK) -> None:
        for index, line in enumerate(lines):
            self.draw.text((x, y + LINE * index), line.translate(_PLAIN), colour, self._font)

    def paste(self, x: int, y: int, picture: Tensor, size: tuple[int, int]) -> None:
        pixels = (picture[..., :3].nan_to_num().clamp(0, 1) * 255).round().byte().cpu().numpy()
        self._page.paste(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS), (x, y))

    def image(self) -> Tensor:
        return torch.from_numpy(np.array(self._page))[None] / 255
