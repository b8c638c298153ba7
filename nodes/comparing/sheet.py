"""Results beside their reference, as a picture and as text."""

from dataclasses import dataclass

from torch import Tensor

from ..reporting.canvas import ACCENT, FAINT, INK, LINE, MARGIN, Canvas, wrapped
from .fidelity import Spot, View

GAIN = 8
PAGE, GAP = 1000, 6  # the page has one width, so that its text keeps its size when a viewer fits it to the screen
FINEST = 2.25  # pixels to a unit of the page, for large pictures
TALLEST = 1.4  # a picture's height, over the width that it may take
STRIP_HEIGHT, STRIP_RANGE = 70, 70  # a spectrogram's height, and the dB between its black and its white
MARK = "#ff2d78"


@dataclass(frozen=True)
class Cell:
    title: str
    lines: list[str]
    view: View
    chosen: bool = False

    @property
    def caption(self) -> list[str]:
        return [self.title + (" (chosen)" if self.chosen else ""), *self.lines]


@dataclass(frozen=True)
class Row:
    cells: list[Cell]  # the reference first; all show the same spot
    spot: Spot | None


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    notes: list[str]

    def text(self) -> str:
        cells = [self.rows[0].cells[0], *(cell for row in self.rows for cell in row.cells[1:])]
        return "\n".join([*self.notes, *("; ".join([cell.title, *cell.lines]) for cell in cells if cell.lines)])

    def image(self) -> Tensor:
        first = self.rows[0].cells[0].view
        pitch = (PAGE - MARGIN) // max(len(row.cells) for row in self.rows)
        width = pitch - MARGIN
        size, scale = (0.0, 0.0), 1.0
        if first.picture is not None:
            down, across = first.picture.shape[:2]
            zoom = (width - GAP) * 2 / 3 / max(across, down / TALLEST)
            size, scale = (across * zoom, max(down * zoom, 2.0 * GAP)), min(max(1 / zoom, 1), FINEST)
        strips = 0 if first.spectrogram is None else 2 * (GAP + STRIP_HEIGHT)
        notes, legend = (wrapped("\n".join(lines), PAGE - 2 * MARGIN) for lines in (self.notes, self._legend()))
        captions = [LINE * max(len(cell.caption) for cell in row.cells) + GAP for row in self.rows]
        y: float = MARGIN + LINE * len(notes + legend)
        canvas = Canvas(PAGE, round(y + sum(MARGIN + c + size[1] + strips for c in captions) + MARGIN), scale)
        canvas.write(MARGIN, MARGIN, notes)
        canvas.write(MARGIN, MARGIN + LINE * len(notes), legend, FAINT)
        for row, caption in zip(self.rows, captions, strict=True):
            top = y + MARGIN + caption
            for index, cell in enumerate(row.cells):
                x, reference = MARGIN + index * pitch, row.cells[0].view if index else None
                canvas.write(x, y + MARGIN, cell.caption, ACCENT if cell.chosen else INK)
                _draw_picture(canvas, x, top, size, cell.view, reference, row.spot)
                _draw_sound(canvas, x, top + size[1] + GAP, width, cell.view, reference)
            if row.spot and row.spot.name:  # the reference has no figures, which leaves room
                canvas.write(MARGIN, top - GAP - LINE, [f"This row shows {row.spot.name}."], FAINT)
            y = top + size[1] + strips
        return canvas.image()

    def _legend(self) -> list[str]:
        first, lines = self.rows[0].cells[0].view, []
        if first.picture is not None:
            lines.append(
                "The box marks where the second column differs most from the first. "
                f"Beside each picture: that box enlarged, and under it the whole picture's difference × {GAIN}."
            )
        if first.spectrogram is not None:
            lines.append("Strips: the sound's spectrogram, and under it the difference, on the same scale.")
        return lines


def _draw_picture(
    canvas: Canvas, x: float, y: float, size: tuple[float, float], own: View, reference: View | None, spot: Spot | None
) -> None:
    if own.picture is None or spot is None:
        return
    across, down = size[0] / own.picture.shape[1], size[1] / own.picture.shape[0]
    beside, small = x + size[0] + GAP, (size[0] / 2, (size[1] - GAP) / 2)
    canvas.paste(x, y, own.picture, size)
    canvas.outline(x + spot.left * across, y + spot.top * down, (spot.width * across, spot.height * down), MARK)
    canvas.paste(beside, y, spot.crop(own.picture), small)
    canvas.outline(beside, y, small, MARK)
    if reference and reference.picture is not None:
        canvas.paste(beside, y + small[1] + GAP, (own.picture - reference.picture).abs() * GAIN, small)


def _draw_sound(canvas: Canvas, x: float, y: float, width: float, own: View, reference: View | None) -> None:
    if own.spectrogram is None:
        return
    strips, loudest = [own.spectrogram], own.spectrogram.max()
    if reference and reference.spectrogram is not None:
        strips, loudest = [*strips, (own.spectrogram - reference.spectrogram).abs()], reference.spectrogram.max()
    for index, strip in enumerate(strips):
        brightness = 1 + 20 * (strip / loudest).log10() / STRIP_RANGE
        canvas.paste(x, y + index * (STRIP_HEIGHT + GAP), brightness[..., None], (width, STRIP_HEIGHT))
