"""A run's record as text and as a chart."""

import itertools
import math
from collections import defaultdict

from torch import Tensor

from ..caching.record import Record, Step
from .canvas import ACCENT, FAINT, INK, LINE, MARGIN, Canvas, wrapped

NO_RUN = (
    "No cached run made this latent. Connect samples straight to a sampler whose model comes through "
    "OriCache Patch Model, or to ARCache FramePack Sampler."
)
LEGEND = "Filled: computed. Hollow: skipped. Bars: the accumulated score. Dashed line: the threshold."
WIDTH, CELL, BARS, LABEL = 960, 14, 60, 36
TALLEST_BAR = 1.5  # thresholds


def _spans(numbers: list[int]) -> str:
    """1, 2, 3, 7 as "1-3, 7"."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _rows(record: Record) -> list[list[Step]]:
    return [list(steps) for _, steps in itertools.groupby(record.steps, lambda step: step.section)]


def _describe(record: Record) -> list[str]:
    settings = ", ".join(f"{name} {value}" for name, value in vars(record.settings).items())
    by_reason = defaultdict(list)
    for number, step in enumerate(record.steps, 1):
        by_reason[f"Computed ({step.reason.value})" if step.reason else "Skipped"].append(number)
    reasons = [f"{reason}: {_spans(numbers)}" for reason, numbers in by_reason.items()]
    return [record.summary(), f"Settings: {settings}", f"Probe: {record.probe}", *reasons]


def as_text(records: list[Record]) -> str:
    return "\n\n".join("\n".join(_describe(record)) for record in records) or NO_RUN


def _draw_row(canvas: Canvas, steps: list[Step], left: int, top: int, bars: int, pitch: float) -> None:
    base, gap = top + bars, min(3, pitch / 4)
    for index, step in enumerate(steps):
        x0, x1 = left + index * pitch, left + (index + 1) * pitch - gap
        level = step.accumulated / step.threshold if step.threshold else 0
        if math.isfinite(level) and level > 0:
            canvas.draw.rectangle((x0, base - bars * min(level / TALLEST_BAR, 1), x1, base), "#c4c7d0")
        cell = (x0, base + 3, x1, base + 3 + CELL)
        canvas.draw.rectangle(cell, ACCENT if step.computed else None, ACCENT if step.computed else FAINT)
    threshold = base - bars / TALLEST_BAR
    for x in range(left, int(left + len(steps) * pitch) - 5, 10):
        canvas.draw.line((x, threshold, x + 5, threshold), INK)


def as_chart(records: list[Record]) -> Tensor:
    """One row for each run, or for each section of a video in the order generated."""
    inner = WIDTH - 2 * MARGIN
    titles = [wrapped(record.summary(), inner) for record in records]
    bars = [BARS if record.sections == 1 else BARS // 3 for record in records]
    height = sum(
        LINE * len(title) + MARGIN + len(_rows(record)) * (tall + CELL + 10)
        for record, title, tall in zip(records, titles, bars, strict=True)
    )
    footer = wrapped(LEGEND if records else NO_RUN, inner)
    canvas, y = Canvas(WIDTH, height + 2 * MARGIN + LINE * len(footer)), MARGIN
    for record, title, tall in zip(records, titles, bars, strict=True):
        canvas.write(MARGIN, y, title)
        y += LINE * len(title) + MARGIN // 2
        indent, rows = LABEL * (record.sections > 1), _rows(record)
        for number, steps in enumerate(rows, 1):
            if indent:
                canvas.write(MARGIN, y + tall - 2, [str(number)])
            _draw_row(canvas, steps, MARGIN + indent, y, tall, (inner - indent) / len(rows[0]))
            y += tall + CELL + 10
        y += MARGIN // 2
    canvas.write(MARGIN, y, footer)
    return canvas.image()
