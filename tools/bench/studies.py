"""The benchmark's questions. Each returns a section of the results page."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import comfy.samplers
import torch
from miniatures import kit
from oricache.nodes.caching import budget as budget_module
from oricache.nodes.caching import prediction
from oricache.nodes.caching.sampler_watch import SamplerWatch
from oricache.nodes.caching.trajectory import Trajectory
from oricache.nodes.host import calls, probe
from tqdm import tqdm

from . import contenders, figures
from .measuring import Meter, Row
from .subjects import Plan, Videos

Budgets = list[tuple[int, int]]  # steps, and how many of them are computed

PICTURE_BUDGETS = [(50, 10), (50, 14), (50, 17), (28, 13), (20, 11)]  # the last three are the default τ's
VIDEO_BUDGETS = [(25, 17), (25, 9)]
HARD_BUDGETS = [(50, 14), (50, 10)]


def compare(meter: Meter, folder: Path, budgets: Budgets | None, methods: list[str]) -> str:
    """Only the methods whose names begin with one of `methods`."""
    subject = meter.subject
    video = isinstance(subject, Videos)
    budgets = budgets or (VIDEO_BUDGETS if video else PICTURE_BUDGETS)
    field = contenders.for_videos if video else contenders.for_pictures
    jobs = [(steps, steps, "uncached", [contenders.fixed("", Plan(steps))]) for steps in dict(budgets)]
    jobs += [
        (steps, budget, method, variants)
        for steps, budget in budgets
        for method, variants in field(steps, budget).items()
        if method.lower().startswith(tuple(methods))
    ]
    rows = []
    for steps, budget, method, variants in tqdm(jobs, desc=f"{subject.name}: comparison", unit="row"):
        variant = contenders.best(meter, method, variants, steps, budget)
        rows.append(contenders.at_equal_work(meter, method, variant, steps, budget))

    plot, sheet = (f"{subject.name}-{kind}.png" for kind in ("plot", "sheet"))
    (figures.plot_sections if video else figures.plot_fidelity)(rows, subject.name, folder / plot)
    fastest = min(budgets, key=lambda pair: pair[1])
    shown = [row for row in rows if row.steps == fastest[0] and row.budget in fastest]
    figures.contact_sheet({row.method: meter.shown(row) for row in shown}, folder / sheet)
    lengths = sorted({min(4, subject.sections), subject.sections}) if isinstance(subject, Videos) else [None]
    return f"{figures.comparison_table(rows, lengths)}\n\n![Fidelity]({plot})\n\n![Contact sheet]({sheet})"


def _best_plans(meter: Meter, *methods: str) -> Iterator[tuple[str, int, int, Plan]]:
    for method in methods:
        for steps, budget in HARD_BUDGETS:
            variants = contenders.for_pictures(steps, budget)[method]
            variant = contenders.best(meter, method, variants, steps, budget)
            yield method, steps, budget, variant.plan(variant.knob)


def _psnr_table(heading: str, rows: list[Row]) -> str:
    names = dict.fromkeys(row.method for row in rows)
    body = [[name, *(f"{fmean(row.values('psnr')):.1f}" for row in rows if row.method == name)] for name in names]
    return figures.table([heading, *(f"PSNR, {budget} of {steps}" for steps, budget in HARD_BUDGETS)], body)


def _no_probe(*_: Any) -> None:
    raise probe.ProbeUnavailable("switched off")


ABLATIONS: dict[str, Callable[[], Any]] = {
    "hindsight correction": partial(mock.patch.object, SamplerWatch, "_follows_euler", return_value=False),
    "allowance for drift in hindsight": partial(mock.patch.object, prediction, "GIVE", 0.0),
    "trend (plain reuse)": partial(mock.patch.object, prediction, "damped", lambda _: 0.0),
    "damping": partial(mock.patch.object, prediction, "damped", float),
    "early weighting": partial(mock.patch.object, budget_module, "EARLY_OFFSET", 1e6),
    "weighting by the fall in sigma": partial(mock.patch.object, Trajectory, "fallen", return_value=0.0),
    "OriCache score": partial(mock.patch.object, budget_module, "SCORE_SWAY", 1.0),
    "block probe (as for an unknown model)": partial(mock.patch.object, calls, "read_probe", _no_probe),
}


def ablation(meter: Meter) -> str:
    rows = []
    for method, steps, budget, plan in tqdm(list(_best_plans(meter, "tuned")), desc=f"{meter.subject.name}: ablation"):
        rows.append(meter.row(method, plan, steps, budget))
        for part, context in ABLATIONS.items():
            rows.append(meter.row(f"without {part}", replace(plan, context=context), steps, budget))
    return _psnr_table("Variant", rows)


def roughness(meter: Meter, in_bf16: Meter) -> str:
    """The noise is 2% of each prediction's size, new at every call. The reference has none."""

    def noisy() -> Any:
        return meter.subject.model.model.diffusion_model.register_forward_hook(
            lambda _, __, out: out + 0.02 * out.square().mean().sqrt() * torch.randn_like(out)
        )

    rows = []
    plans = list(_best_plans(meter, "Spectrum", "tuned"))
    for method, steps, budget, plan in tqdm(plans, desc=f"{meter.subject.name}: roughness"):
        rows.append(meter.row(f"{method}, 2% noise", replace(plan, context=noisy), steps, budget))
        rows.append(in_bf16.row(f"{method}, bf16", plan, steps, budget))
    return _psnr_table("Method", rows)


def samplers(meter: Meter) -> str:
    """At 28 steps with default widgets, on the first batch."""
    body, case = [], meter.subject.cases[0]
    for name in tqdm(comfy.samplers.SAMPLER_NAMES, desc=f"{meter.subject.name}: samplers"):
        result = meter.score(f"samplers/{name}", Plan(28, kit.cached, sampler=name), case, 28)
        body.append(
            [name, f"{28 / result['computed']:.2f}×", f"{fmean(result['psnr']):.1f}", f"{min(result['psnr']):.1f}"]
        )
    return figures.table(["Sampler", "Less work", "PSNR", "Worst picture"], body)
