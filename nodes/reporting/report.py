"""Runs as text, as JSON and as a chart."""

import itertools
import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..caching.log import Step
from ..caching.reasons import Reason
from .canvas import ACCENT, FAINT, INK, LINE, MARGIN, Canvas, wrapped
from .presets import in_words
from .record import Record, duration, savings
from .results import Filed

NO_RUN = (
    "No sped-up sampler made this latent. A report covers the samplers whose model comes through "
    "OriCache Patch Model, and ARCache FramePack Sampler."
)
BOXES = "Filled: a computed step. Hollow: a skipped one."
LEGENDS = {
    "tuned": "Taller bars: harder to predict. Below the dashed line, predicting beat repeating the last step.",
    "paper": "Taller bars: more change since the last computed step. At the dashed line, a step is computed.",
}
SHORT_RUN, MANY_RUNS = 4, 4  # this many runs in a row, of at most that many steps, are reported as one
WIDTH, CELL, BARS, LABEL = 960, 14, 60, 44
TALLEST_BAR = 1.5  # times the dashed line's height
NARROWEST_BOX = 6  # pixels; an outline would fill a narrower one


def _spans(numbers: list[int]) -> str:
    """1, 2, 3, 7 as "1-3, 7"."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _joined(pieces: list[Record]) -> Record:
    steps = [step for piece in pieces for step in piece.steps]
    whole = replace(
        pieces[0],
        steps=steps,
        expected=len(steps),
        pieces=len(pieces),
        status=pieces[-1].status,
        notes=list(dict.fromkeys(note for piece in pieces for note in piece.notes)),
        seconds=sum(piece.seconds for piece in pieces),
    )
    whole.sampler_steps = sum(piece.sampler_steps for piece in pieces)
    return whole


def folded(records: list[Record]) -> list[Record]:
    """Some packs sample a step at a time, and start a run for each. Those become one, with the first's id."""

    def kind(record: Record) -> Any:
        short = record.sampler_steps <= SHORT_RUN and record.computed == len(record.steps) and not record.playback
        return (record.model, record.settings) if short else record.id

    groups = [list(group) for _, group in itertools.groupby(records, kind)]
    return [record for group in groups for record in ([_joined(group)] if len(group) >= MANY_RUNS else group)]


def _fate(step: Step) -> str:
    if step.reason is Reason.RIVAL:
        return "Left to the other cache"
    return f"Computed ({step.reason.value})" if step.reason else "Skipped"


def details(record: Record) -> str:
    if record.pieces > 1:
        return ""
    by_fate = defaultdict(list)
    for number, step in enumerate(record.steps, 1):
        by_fate[_fate(step)].append(number)
    fates = [f"{fate}: {_spans(numbers)}" for fate, numbers in by_fate.items()]
    return "\n".join([f"Settings: {in_words(record.settings, whole=True)}", f"Probe: {record.probe}", *fates])


def total(records: list[Record]) -> dict[str, Any]:
    return {
        "computed": sum(one.computed for one in records) if all(one.counted for one in records) else None,
        "evaluations": sum(len(one.steps) for one in records),
        "seconds": sum(one.seconds for one in records),
        "seconds_saved": sum(one.seconds_saved or 0 for one in records),
    }


def count_text(records: list[Record]) -> str:
    """A sentence, or nothing where another cache acted."""
    sums = total(records)
    unit = next((one.unit for one in records if one.unit != "step"), "step")
    return "" if sums["computed"] is None else f"{sums['computed']} of {sums['evaluations']} {unit}s computed."


def total_text(records: list[Record]) -> str:
    sums = total(records)
    if records[-1].status != "finished":
        return f"Stopped after {duration(sums['seconds'])}."
    return f"{savings(sums['seconds'], sums['seconds_saved'])} {count_text(records)}".strip()


def overview(records: list[Record]) -> str:
    """What there is to say of the runs together: nothing, if there is just one."""
    if len(records) < 2:
        return "" if records else NO_RUN
    return f"Total of {len(records)} runs: {total_text(records)}"


def as_text(records: list[Record]) -> str:
    records = folded(records)
    runs = [f"{one.summary()}\n{details(one)}".strip() for one in records]
    return "\n\n".join(filter(None, [overview(records), *runs]))


def as_json(runs: list[Filed]) -> str:
    measured = [run for run in runs if run.record.profile]
    return json.dumps(
        {
            "runs": [run.record.as_dict() for run in runs],
            "total": total([run.record for run in runs]),
            "profile": measured[-1].record.profile if measured else None,
            "profiles": {run.patch_node: run.record.profile for run in measured},
        }
    )


def _rows(record: Record) -> list[list[Step]]:
    if not record.counted:
        return []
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
    records, inner = folded(records), WIDTH - 2 * MARGIN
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
        pitch = (inner - indent) / max([1, *map(len, rows)])
        for number, steps in enumerate(rows, 1):
            if indent:
                canvas.write(MARGIN, y + tall - 2, [str(number)])
            _draw_row(canvas, record, steps, MARGIN + indent, y, tall, pitch)
            y += tall + CELL + 10
        y += MARGIN // 2
    canvas.write(MARGIN, y, footer)
    return canvas.image()
