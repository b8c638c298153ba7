"""The benchmark's questions. Each returns a section of the results page."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import comfy.samplers
from miniatures import kit, rough, untrained
from oricache.nodes.caching.settings import OriCacheSettings
from oricache.nodes.caching.tuned.budget import PRESETS
from oricache.nodes.caching.tuned.profile import parse_profile
from oricache.nodes.host.patch import patch_model
from oricache.nodes.reporting.record import Record
from tqdm import tqdm

from . import contenders, figures, savings
from .measuring import Meter, Row, counting
from .metrics import snr
from .recipes import Cell, Recipe, templates
from .subjects import MEASURED_SEED, Plan, Videos

Budgets = list[tuple[int, int]]  # steps, and how many of them are computed
Meters = Callable[[str, Recipe], Meter]  # for a model's name


def compare(meter: Meter, folder: Path, budgets: Budgets, methods: list[str], rivals: dict[str, Any]) -> str:
    """Only the methods whose names begin with one of `methods`. Each of `rivals` adds the budget that it spends."""
    subject = meter.subject
    video = isinstance(subject, Videos)
    field = contenders.for_videos if video else contenders.for_pictures
    rows = [meter.row("uncached", Plan(steps), steps, steps) for steps in dict(budgets)]
    for steps in dict(budgets):
        for name, patch in rivals.items():
            row = meter.row(name, Plan(steps, patch), steps)
            rows.append(Row(name, steps, round(row.mean("computed")), row.results))
    budgets = list(dict.fromkeys([*budgets, *((row.steps, row.budget) for row in rows if row.budget < row.steps)]))
    jobs = [
        (steps, budget, method, variants)
        for steps, budget in budgets
        for method, variants in field(meter, steps, budget).items()
        if method.lower().startswith(tuple(methods)) and variants
    ]
    for steps, budget, method, variants in tqdm(jobs, desc=subject.name, unit="row"):
        variant = contenders.best(meter, method, variants, steps, budget)
        rows.append(contenders.at_equal_work(meter, method, variant, steps, budget))
    rows.sort(key=lambda row: (row.steps, -row.budget))

    plot, sheet = (re.sub(r"[^\w.]+", "-", subject.name) + f"-{kind}.png" for kind in ("plot", "sheet"))
    (figures.plot_sections if video else figures.plot_fidelity)(rows, subject.name, folder / plot)
    fastest = min(budgets, key=lambda pair: pair[1])
    shown = [row for row in rows if row.steps == fastest[0] and row.budget in fastest]
    figures.contact_sheet({row.method: meter.shown(row) for row in shown}, folder / sheet)
    lengths = sorted({min(4, subject.sections), subject.sections}) if isinstance(subject, Videos) else [None]
    parts = [figures.comparison_table(rows, lengths)]
    for steps, budget in budgets if "tuned" in methods and not video else ():
        if others := [row for row in rows if (row.steps, row.budget) == (steps, budget) and row.method != "tuned"]:
            parts.append(savings.in_words(meter, others))
    return "\n\n".join([*parts, f"![Fidelity]({plot})", f"![Contact sheet]({sheet})"])


def _beside_fewer_steps(meter: Meter, tau: float = PRESETS["balanced"]) -> tuple[Row, Row]:
    steps = meter.subject.recipe.steps
    cached = meter.row(f"tuned, tau {tau}", Plan(steps, partial(kit.cached, tau=tau)), steps)
    return cached, meter.fewer_steps(cached)


def matrix(meters: Meters, cells: Iterable[Cell]) -> str:
    body = []
    for cell in tqdm(cells, desc="matrix", unit="cell"):
        rows = _beside_fewer_steps(meters(cell.model, cell.recipe))
        names = {name: n for name, n in figures.DIGITS.items() if name in rows[0].results[0]}
        pairs = [" / ".join(f"{row.mean(name):.{n}f}" for row in rows) for name, n in names.items()]
        work = f"{rows[0].mean('computed'):.3g} of {cell.recipe.steps}"
        body.append([cell.model, f"{cell.recipe}{' †' * cell.held_out}", work, *pairs])
    heading = ["Model", "Recipe", "Computed", *(figures.NAMES[name] for name in names)]
    return f"Each figure is ours / just fewer steps. † Kept out of all tuning.\n\n{figures.table(heading, body)}"


def recipes(meters: Meters, model: str) -> str:
    body, listed = [], templates()
    for template in tqdm(listed, desc="recipes", unit="recipe"):
        recipe, cells = template.recipe, []
        for tau in PRESETS.values():
            ours, fewer = _beside_fewer_steps(meters(model, recipe), tau)
            cells.append(f"{ours.mean('computed'):.3g}: {ours.psnr():.1f} / {fewer.psnr():.1f}")
        body.append([template.model, f"{template.usage:g}%", f"{recipe.steps} of {recipe}", *cells])
    note = f"Each recipe on the {model} miniature. A cell is steps computed: our PSNR / that of just fewer steps."
    return f"{note}\n\n{figures.table(['Template', 'Use', 'Recipe', *PRESETS], body)}"


def audio() -> str:
    """Random weights show whether each stream is followed on its own clock, and nothing about how it sounds."""
    body = []
    for name, sampler in (("MiniMax H3", "res_multistep"), ("LTX-2", "euler")):
        if not untrained.is_available(name):
            continue
        model = untrained.build(name)
        inputs = dict(zip(("latent", "positive", "negative"), untrained.inputs(name), strict=True))
        sample = partial(kit.sample, seed=MEASURED_SEED, cfg=1.0, sampler=sampler, **inputs)
        with counting(model.model.diffusion_model) as counts:
            reference, whole = sample(model, 20), sum(counts)
            cached = sample(kit.cached(model), 20)
        computed = round(20 * (sum(counts) - whole) / whole)
        streams = zip(cached.unbind(), sample(model, computed).unbind(), reference.unbind(), strict=True)
        cells = [f"{snr(ours, plain):.1f} / {snr(fewer, plain):.1f}" for ours, fewer, plain in streams]
        body.append([name, sampler, f"{computed} of 20", *cells])
    note = "Random weights. Each figure is the latent's signal-to-error ratio in dB: ours / just fewer steps."
    return f"{note}\n\n{figures.table(['Model', 'Sampler', 'Computed', 'Video', 'Audio'], body)}"


def roughness() -> str:
    errors = {
        "Real FLUX": rough.REAL_FLUX,
        "rough": rough.forecast_errors(rough.load(), MEASURED_SEED),
        "flux": rough.forecast_errors(kit.load("flux"), MEASURED_SEED),
    }
    body = [[name, *(f"{error:.3f}" for error in row.values())] for name, row in errors.items()]
    return figures.table(["Forecast error over steps", *(f"{a}–{b}" for a, b, _ in rough.REAL_FLUX)], body)


def samplers(meters: Meters, model: str, regime: kit.Regime) -> str:
    """At 20 steps with default widgets."""
    body = []
    for name in tqdm(comfy.samplers.SAMPLER_NAMES, desc=f"{model}: samplers"):
        ours, fewer = _beside_fewer_steps(meters(model, Recipe(name, "simple", 20, regime.shift, regime.cfg)))
        psnrs = (ours.psnr(), min(ours.values("psnr")), fewer.psnr())
        body.append([name, f"{20 / ours.mean('computed'):.2f}×", *(f"{psnr:.1f}" for psnr in psnrs)])
    return figures.table(["Sampler", "Less work", "PSNR", "Worst picture", "Fewer steps"], body)


def calibration(meters: Meters, cells: list[Cell]) -> str:
    """Calibrates on the tuning batch, and measures on the others."""
    body = []
    for cell in tqdm(cells, desc="calibration", unit="cell"):
        meter, steps = meters(cell.model, cell.recipe), cell.recipe.steps
        text = meter.store.remember(f"{meter.subject.name}/profile", partial(_profile, meter, steps))
        profile, guessed = parse_profile(text or ""), _beside_fewer_steps(meter)[0]
        measured = meter.row("calibrated", Plan(steps, partial(kit.cached, profile=text)), steps) if text else guessed
        factor = f"{profile.parts[0].factors[0]:.2f}" if profile else "as guessed"
        body.append([cell.model, str(cell.recipe), factor, f"{guessed.psnr():.1f}", f"{measured.psnr():.1f}"])
    return figures.table(["Model", "Recipe", "Layout, over the guess", "PSNR", "With the profile"], body)


def _profile(meter: Meter, steps: int) -> str | None:
    records: list[Record] = []
    patch = partial(patch_model, settings=OriCacheSettings(calibrate=True), records=records)
    meter.run(Plan(steps, patch), meter.subject.tuning)
    return records[-1].profile
