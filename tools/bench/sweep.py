"""A seeded sweep of random recipes, which judges `tuned` by its worst runs."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from miniatures import kit
from tqdm import tqdm

from . import loading
from .ablations import ABLATIONS
from .figures import table
from .measuring import Meter, Store
from .recipes import Recipe
from .subjects import MEASURED_SEED, Plan

SEEDS = range(1280, 1680)  # nothing was tuned on these; lower ones have been, or have been looked at
MARGIN = 1.0  # dB; a run loses when it is further below fewer steps than this

# Each choice, with its weight.
MODELS = {"flux": 4, "sd35": 5, "fp8": 4, "rough": 5, "distilled": 4, "flow": 2, "noise-14.6": 1}
SAMPLERS = {
    "euler": 6, "res_multistep": 4, "dpmpp_2m": 2, "uni_pc": 2, "ipndm": 1, "deis": 1, "gradient_estimation": 1,
    "lms": 1, "heun": 1, "dpm_2": 1, "euler_ancestral": 1, "er_sde": 1, "dpmpp_2m_sde": 1,
    "res_multistep_ancestral": 1, "euler_cfg_pp": 1,
}  # fmt: skip
SCHEDULERS = {"simple": 4, "beta": 2, "normal": 1, "sgm_uniform": 1, "karras": 1, "linear_quadratic": 1}
STEPS = {6: 1, 8: 3, 10: 1, 12: 2, 16: 1, 20: 3, 24: 1, 28: 1, 40: 1}
DISTILLED_STEPS = {6: 1, 8: 4, 10: 1, 12: 1}
SHIFTS = {0.4: 2, 1: 2, 3: 3, 5: 1, 8: 1, 12: 1}
CFGS = {1: 4, 2: 1, 3.5: 3, 6: 1}
DENOISES = {1: 6, 0.75: 1, 0.5: 1}
TAUS = {0.75: 1, 1.5: 3, 3: 1, 6: 1}


@dataclass(frozen=True)
class Trial:
    number: int
    model: str
    recipe: Recipe
    tau: float

    def __str__(self) -> str:
        return f"{self.model}, {self.recipe.steps} of {self.recipe}, τ {self.tau:g}"

    def meter(self, store: Store) -> Meter:
        pictures = 2 if loading.is_pretrained(self.model) else 4
        return Meter(loading.pictures(self.model, self.recipe, pictures, MEASURED_SEED + self.number), store)


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    computed: float
    psnr: float
    fewer: float  # the PSNR of just fewer steps

    @property
    def lead(self) -> float:
        return self.psnr - self.fewer


def trials() -> list[Trial]:
    return [trial(number) for number in SEEDS]


def trial(number: int) -> Trial:
    chance = random.Random(number)

    def pick(weights: dict[Any, int]) -> Any:
        return chance.choices(list(weights), list(weights.values()))[0]

    model, sampler, scheduler = pick(MODELS), pick(SAMPLERS), pick(SCHEDULERS)
    steps = pick(DISTILLED_STEPS if model == "distilled" else STEPS)
    shift = 0 if model.startswith("noise") else pick(SHIFTS)
    unguided = model == "distilled" or loading.is_pretrained(model) or sampler.endswith("cfg_pp")
    recipe = Recipe(sampler, scheduler, steps, shift, 1 if unguided else pick(CFGS), pick(DENOISES))
    return Trial(number, model, recipe, pick(TAUS))


def measure(one: Trial, store: Store, name: str = "tuned", context: Callable[[], Any] = nullcontext) -> Outcome:
    """`context` may change the method, and `name` stands for that in the store."""
    meter, steps = one.meter(store), one.recipe.steps
    plan = Plan(steps, partial(kit.cached, tau=one.tau), context=context)
    ours = meter.row(f"{name}, tau {one.tau}", plan, steps)
    return Outcome(one, ours.mean("computed"), ours.psnr(), meter.fewer_steps(ours).psnr())


def summary(outcomes: Sequence[Outcome]) -> list[str]:
    """Runs that skip nothing are identical to the uncached one, and are left out of the PSNRs."""
    skipping = [one for one in outcomes if one.computed < one.trial.recipe.steps - 0.01] or outcomes
    psnrs, leads = sorted(one.psnr for one in skipping), [one.lead for one in skipping]
    return [
        f"{len(outcomes)}",
        f"{fmean(one.computed / one.trial.recipe.steps for one in outcomes):.0%}",
        f"{fmean(psnrs):.1f}",
        f"{fmean(psnrs[: math.ceil(len(outcomes) / 10)]):.1f}",
        f"{fmean(leads):+.1f}",
        f"{min(leads):+.1f}",
        f"{sum(lead < 0 for lead in leads)}",
        f"{sum(lead < -MARGIN for lead in leads)}",
    ]


GROUPS: dict[str, Callable[[Trial], bool]] = {
    "All": lambda one: True,
    "quality and balanced": lambda one: one.tau <= 1.5,
    "fast and draft": lambda one: one.tau > 1.5,
    "flux and sd35": lambda one: one.model in ("flux", "sd35"),
    "fp8": lambda one: one.model == "fp8",
    "rough": lambda one: one.model == "rough",
    "distilled": lambda one: one.model == "distilled",
    "pretrained": lambda one: loading.is_pretrained(one.model),
}
HEADING = ["Runs", "Work", "Mean PSNR", "Worst tenth", "Mean lead", "Least lead", "Lose", f"Lose by over {MARGIN:g} dB"]


def report(outcomes: Sequence[Outcome]) -> str:
    groups = {name: [one for one in outcomes if belongs(one.trial)] for name, belongs in GROUPS.items()}
    body = [[name, *summary(members)] for name, members in groups.items() if members]
    losses = [
        [str(one.trial), f"{one.computed:.3g}", f"{one.psnr:.1f}", f"{one.fewer:.1f}"]
        for one in sorted(outcomes, key=lambda one: one.lead)
        if one.lead < -MARGIN
    ]
    note = "A lead is our PSNR less that of just fewer steps, for the same work."
    tables = [table(["Recipes", *HEADING], body)]
    if losses:
        tables.append(table(["Runs that lose", "Computed", "PSNR", "Fewer steps"], losses))
    return "\n\n".join([note, *tables])


def sweep(trials: Sequence[Trial], store: Store) -> str:
    return report([measure(one, store) for one in tqdm(trials, desc="sweep", unit="recipe")])


def ablation(trials: Sequence[Trial], store: Store) -> str:
    body = []
    for kind, runs in tqdm(ABLATIONS.items(), desc="ablation"):
        changed = [replace(one, recipe=replace(one.recipe, **runs.changes)) for one in trials]
        body.append([kind, "Nothing", *summary([measure(one, store) for one in changed])])
        for name, context in runs.ablations.items():
            body.append(["", name, *summary([measure(one, store, name, context) for one in changed])])
    return table(["Recipes", "Changed", *HEADING], body)
