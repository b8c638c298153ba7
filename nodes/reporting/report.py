"""A run's record as text and as a chart."""

import itertools
from collections import defaultdict

from torch import Tensor

from ..caching.record import Record, Step, savings
from .canvas import ACCENT, FAINT, INK, LINE, MARGIN, Canvas, wrapped

NO_RUN = (
    "No cached run made this latent. Connect samples to a latent from a sampler whose model comes through "
    "OriCache Patch Model, or from ARCache FramePack Sampler."
)
BOXES = "Filled: computed. Hollow: skipped."
LEGENDS = {
    "tuned": "Bars: how far each forecast missed. Dashed line: how far plain reuse would have.",
    "paper": "Bars: the accumulated score. Dashed line: the threshold.",
}
WIDTH, CELL, BARS, LABEL = 960, 14, 60, 44
TALLEST_BAR = 1.5  # times the dashed line's height
NARROWEST_BOX = 6  # pixels; an outline would fill a narrower one


def _spans(numbers: list[int]) -> str:
    """1, 2, 3, 7 as "1-3, 7"."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def details(record: Record) -> str:
    by_reason = defaultdict(list)
    for number, step in enumerate(record.steps, 1):
        by_reason[f"Computed ({step.reason.value})" if step.reason else "Skipped"].append(number)
    reasons = [f"{reason}: {_spans(numbers)}" for reason, numbers in by_reason.items()]
    return "\n".join([f"Settings: {record.setup(whole=True)}", f"Probe: {record.probe}", *reasons])


def overview(records: list[Record]) -> str:
    """What there is to say of the runs together: nothing, if there is just one."""
    if len(records) < 2:
        return "" if records else NO_RUN
    parts = [(one.seconds, one.seconds_saved or 0, one.computed, len(one.steps)) for one in records]
    return f"Total of {len(records)} runs: {savings(*map(sum, zip(*parts, strict=True)))}."


def as_text(records: list[Record]) -> str:
    return "\n\n".join(filter(None, [overview(records), *(f"{one.summary()}\n{details(one)}" for one in records)]))


def _rows(record: Record) -> list[list[Step]]:
    sections = defaultdict(list)
    for step in record.steps:
        sections[step.section].append(step)
    return [sections[index] for index in [index for index, _ in record.playback] or range(record.sections)]


def _draw_row(canvas: Canvas, record: Record, steps: list[Step], left: int, top: int, bars: int, pitch: float) -> None:
    base, boxed = top + bars, pitch >= NARROWEST_BOX
    for index, step in enumerate(steps):
        x0 = left + index * pitch
        x1 = x0 + (pitch - min(3, pitch / 4) if boxed else max(pitch - 1, 0))
        if level := record.bar(step):
            canvas.draw.rectangle((x0, base - bars * min(abs(level) / TALLEST_BAR, 1), x1, base), "#c4c7d0")
        if step.computed:
            canvas.draw.rectangle((x0, base + 3, x1, base + 3 + CELL), ACCENT)
        else:
            canvas.draw.rectangle((x0, base + 3 + (0 if boxed else CELL), x1, base + 3 + CELL), None, FAINT)
    threshold = base - bars / TALLEST_BAR
    for x in range(left, int(left + len(steps) * pitch) - 5, 10):
        canvas.draw.line((x, threshold, x + 5, threshold), INK)


def as_chart(records: list[Record]) -> Tensor:
    """One row for each run, or for each section of a video."""
    inner = WIDTH - 2 * MARGIN
    titles = [wrapped(record.summary(), inner) for record in records]
    bars = [BARS if record.sections == 1 else BARS // 3 for record in records]
    height = sum(
        LINE * len(title) + MARGIN + len(_rows(record)) * (tall + CELL + 10)
        for record, title, tall in zip(records, titles, bars, strict=True)
    )
    methods = sorted({record.settings.method for record in records})
    footer = wrapped("\n".join([overview(records), *(f"{BOXES} {LEGENDS[method]}" for method in methods)]), inner)
    canvas, y = Canvas(WIDTH, height + 2 * MARGIN + LINE * len(footer)), MARGIN
    for record, title, tall in zip(records, titles, bars, strict=True):
        canvas.write(MARGIN, y, title)
        y += LINE * len(title) + MARGIN // 2
        indent, rows = LABEL * (record.sections > 1), _rows(record)
        pitch = (inner - indent) / max(1, *map(len, rows))
        for number, steps in enumerate(rows, 1):
            if indent:
                canvas.write(MARGIN, y + tall - 2, [str(number)])
            _draw_row(canvas, record, steps, MARGIN + indent, y, tall, pitch)
            y += tall + CELL + 10
        y += MARGIN // 2
    canvas.write(MARGIN, y, footer)
    return canvas.image()
