"""Samples one seed uncached, at several values of τ, and in fewer steps, and measures each against the first."""

import itertools
import math
import re
import unicodedata
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace

from comfy.utils import ProgressBar
from torch import Tensor

from ..caching.settings import MAX_TAU, OriCacheSettings
from ..host.patch import patch_model, without_caches
from ..host.schedule import ModelPatcher
from ..reporting.presets import preset_of
from ..reporting.record import Record
from .fidelity import Media, Spot, measure, view
from .sampling import Job, Sampled
from .sheet import Cell, Row, Sheet

TAUS, MIN_PSNR = "τ values to try", "least PSNR"  # as the widgets show them
MAX_TRIALS = 8
MAX_TEXT = 200


def _check_commas(group: str) -> None:
    """Refuses a comma that may be a decimal one. 1,2,3 and 0.5,2,3 are plainly lists; 0,5,1 and 1,5,3 are not."""
    words = group.rstrip(",").split(",")
    numbers = [int(word) for word in words if word.isdecimal()]
    ordered = sorted(set(numbers)) in (numbers, numbers[::-1])
    is_list = len(words) > 2 and ("." in group or ordered)
    for whole, rest in itertools.pairwise(words):
        if rest.isdecimal() and not whole:
            raise ValueError(f'In "{TAUS}", ,{rest} could be 0.{rest} or {rest}. Type the one that you mean.')
        if rest.isdecimal() and whole.isdecimal() and not (is_list and int(whole)):
            raise ValueError(
                f'In "{TAUS}", {whole},{rest} could be one number or two. Type {whole}.{rest} or {whole}, {rest}.'
            )


def parse_taus(text: str) -> list[float]:
    example = "Type numbers such as 0.75, 1.5, 3."
    if len(text) > MAX_TEXT:
        raise ValueError(f'"{TAUS}" is longer than {MAX_TEXT} characters. {example}')
    text = unicodedata.normalize("NFKC", text).strip().strip("[]()\"'\ufeff")
    values = set()
    for group in text.replace(";", " ").split():
        _check_commas(group)
        for word in filter(None, group.split(",")):
            if not re.fullmatch(r"\d+\.?\d*|\.\d+", word) or float(word) > MAX_TAU:
                raise ValueError(f'"{TAUS}" holds {word!r}, which is not a number from 0 to {MAX_TAU:g}. {example}')
            values.add(float(word))
    values.discard(0)  # the uncached run is always made
    if not 0 < len(values) <= MAX_TRIALS:
        raise ValueError(f'"{TAUS}" holds {len(values)} values above 0, and needs 1 to {MAX_TRIALS}. {example}')
    return sorted(values)


@dataclass(frozen=True)
class Trial:
    tau: float
    cached: Sampled
    records: list[Record]  # one, unless the guider samples in its own way
    fewer: Sampled | None  # None if no shorter schedule does about the same work


@dataclass(frozen=True)
class _Measured:
    model: weakref.ref[ModelPatcher]
    rows: dict[float, tuple[Row, list[float]]]  # by τ
    notes: list[str]
    has_pictures: bool


_latest: dict[str | None, _Measured] = {}  # one comparison's figures and pictures, for another least PSNR


def _steps_for(evaluations: int, uncached: Sampled) -> int:
    """The fewest steps that take this many. A sampler takes the same number at each step, but fewer at its last."""
    per_step = math.ceil(uncached.evaluations / uncached.steps)
    return max(1, uncached.steps - (uncached.evaluations - evaluations) // per_step)


def _sample(job: Job, taus: list[float], settings: OriCacheSettings) -> tuple[Sampled, list[Trial]]:
    """All sampling comes before any decoding, so that the model is loaded once."""
    plain, sigmas = without_caches(job.model), job.schedule()
    records: dict[float, list[Record]] = {tau: [] for tau in taus}
    models = [patch_model(plain, replace(settings, tau=tau), records=records[tau]) for tau in taus]
    share = len(sigmas) - 1  # each run's part of the progress bar
    total = 1 + (1 + 2 * len(taus)) * share
    bar = ProgressBar(total)  # with no latent previews: the editor would keep the last one in place of the sheet

    def progress(run: int) -> Callable[..., None]:
        def callback(step: int, denoised: Tensor, x: Tensor, steps: int | None) -> None:
            bar.update_absolute(1 + run * share + min(share, (step + 1) * share // (steps or share)), total)

        return callback

    # One step first, so that loading and compiling count against no trial.
    job.sample(plain, sigmas[:2], lambda *_: bar.update_absolute(1, total))
    uncached, trials = job.sample(plain, sigmas, progress(0)), []
    shorter: dict[int, Sampled] = {}
    for index, (tau, model) in enumerate(zip(taus, models, strict=True)):
        cached, fewer = job.sample(model, sigmas, progress(2 * index + 1)), None
        if 0 < (computed := sum(record.computed for record in records[tau])) < uncached.evaluations:
            if (steps := _steps_for(computed, uncached)) not in shorter:
                shorter[steps] = job.sample(plain, job.shortened(steps), progress(2 * index + 2))
            if shorter[steps].evaluations < uncached.evaluations:  # an adaptive sampler ignores the schedule
                fewer = shorter[steps]
        trials.append(Trial(tau, cached, records[tau], fewer))
    return uncached, trials


def _row(job: Job, trial: Trial, uncached: Sampled, reference: Media) -> tuple[Row, list[float]]:
    """With the closeness of the cached result, then that of fewer steps."""

    def cell(title: str, work: str, sampled: Sampled, spot: Spot | None) -> tuple[Cell, Spot | None]:
        media = job.decode(sampled)  # dropped on return, so that only two videos are ever held
        fidelity = measure(media, reference)
        closeness.append(fidelity.closeness)
        speed = f"{sampled.seconds:.2f} s, {uncached.seconds / sampled.seconds:.1f}× as fast"
        spot = spot or fidelity.worst
        return Cell(title, [work, speed, *fidelity.figures], view(media, spot)), spot

    closeness: list[float] = []
    computed, evaluations = sum(one.computed for one in trial.records), sum(len(one.steps) for one in trial.records)
    preset = preset_of(trial.records[0].settings) if trial.records else None
    title = f"τ = {trial.tau:g}" + (f", {preset}" if preset else "")
    cached, spot = cell(title, f"{computed} of {evaluations} computed", trial.cached, None)
    first = Cell("original", [f"{uncached.evaluations} computed, {uncached.seconds:.2f} s"], view(reference, spot))
    cells = [first, cached]
    if fewer := trial.fewer:
        cells.append(cell(f"just fewer steps: {fewer.steps}", f"{fewer.evaluations} computed", fewer, spot)[0])
    return Row(cells, spot), closeness


def _notes(trials: list[Trial], reference: Media) -> list[str]:
    records = [record for trial in trials for record in trial.records]
    notes = [f"τ = {t.tau:g}: {r.headline()}" for t in trials for r in t.records if r.computed == len(r.steps)]
    notes += [note for record in records for note in record.notes]
    if not records:
        notes.append("Nothing was skipped: this guider samples in a way that the cache cannot see.")
    if reference.audio is not None and not reference.sample_rate:
        notes.append("The audio figure is from the latent. Connect audio_vae to measure the sound itself.")
    return list(dict.fromkeys(notes))


def _measured(job: Job, taus: list[float], settings: OriCacheSettings, key: str | None) -> _Measured:
    if (known := _latest.get(key)) and known.model() is job.model:
        return known
    _latest.clear()
    uncached, trials = _sample(job, taus, settings)
    reference = job.decode(uncached)
    rows = {trial.tau: _row(job, trial, uncached, reference) for trial in trials}
    notes = [job.recipe(), *_notes(trials, reference)]
    measured = _Measured(weakref.ref(job.model), rows, notes, reference.pictures is not None)
    if key:
        _latest[key] = measured
    return measured


def compare(
    job: Job, taus: list[float], settings: OriCacheSettings, min_psnr: float, key: str | None = None
) -> tuple[Sheet, float]:
    """With the largest τ that is close enough and no worse than fewer steps, or 0.

    `key` stands for all the other arguments but `min_psnr`.
    """
    measured = _measured(job, taus, settings, key)
    rows, chosen, beaten = {}, 0.0, []
    for tau, (row, closeness) in measured.rows.items():
        rows[tau] = replace(row, cells=list(row.cells))
        if closeness[-1] > closeness[0]:
            beaten.append(f"{tau:g}")
        elif closeness[0] >= min_psnr:
            chosen = tau
    goal = f"{min_psnr:g} dB" + ("" if measured.has_pictures else " of audio SNR")
    goal += " and beats fewer steps" * bool(beaten)
    if chosen:
        rows[chosen].cells[1] = replace(rows[chosen].cells[1], chosen=True)
        verdict = [f"The largest τ that reaches {goal} is {chosen:g}."]
    else:
        verdict = [f'No τ tried reaches {goal}, so the output is 0 (off). Try smaller values, or lower "{MIN_PSNR}".']
    if beaten:
        verdict.append(f"Just fewer steps stays closer than the cache at τ = {', '.join(beaten)}.")
    return Sheet(list(rows.values()), verdict + measured.notes), chosen
