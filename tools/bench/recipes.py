"""How to sample: the matrix of solvers and schedulers, and the recipes of ComfyUI's templates."""

import re
from dataclasses import dataclass, replace
from typing import Any

import comfy.samplers
import numpy as np
from oricache.nodes.host.schedule import resampled
from torch import Tensor

from .data import rows_of

FLUX_SHIFT = 3.16


@dataclass(frozen=True)
class Recipe:
    sampler: str = "euler"
    scheduler: str = "simple"
    steps: int = 28
    shift: float = 0.0  # 0 leaves the model's own
    cfg: float = 1.0
    denoise: float = 1.0
    split: float = 0.0  # the share of the steps that the first of two samplers takes, on one schedule
    manual: tuple[tuple[float, ...], ...] = ()  # sigmas, for samplers that each add their own noise

    def __str__(self) -> str:
        shift = [f"shift {self.shift:g}"] * bool(self.shift)
        cfg, denoise = [f"CFG {self.cfg:g}"] * (self.cfg != 1), [f"denoise {self.denoise:g}"] * (self.denoise < 1)
        return ", ".join([self.sampler, self.scheduler, *shift, *cfg, *denoise, *["split"] * bool(self.split)])

    def stages(self, model: Any, steps: int) -> list[tuple[Tensor, bool]]:
        """Each sampler's sigmas and whether it adds noise, for this many steps in all."""
        if self.manual:
            ends = np.cumsum([len(sigmas) - 1 for sigmas in self.manual]) * steps / self.steps
            counts = np.diff([0, *ends.round().astype(int)])
            return [(resampled(sigmas, count), True) for sigmas, count in zip(self.manual, counts, strict=True)]
        sigmas = comfy.samplers.KSampler(model, steps, "cpu", self.sampler, self.scheduler, self.denoise).sigmas
        cut = round(self.split * steps)
        return [(sigmas[: cut + 1], True), (sigmas[cut:], False)] if cut else [(sigmas, True)]


@dataclass(frozen=True)
class Cell:
    model: str
    recipe: Recipe
    held_out: bool = True  # no constant was chosen on this model and recipe, at any seed


def _cells(model: str, *rows: tuple[Any, ...], held_out: bool = True) -> list[Cell]:
    return [Cell(model, Recipe(*row), held_out) for row in rows]


_TUNED_ON_FLUX: list[tuple[Any, ...]] = [
    ("euler", "simple", 28, 0.4, 3.5), ("euler", "simple", 50, 0.4, 3.5), ("euler", "simple", 28, 8, 3.5),
    ("euler", "simple", 28, FLUX_SHIFT), ("euler", "normal", 20, 1, 3.5), ("euler", "linear_quadratic", 28, 1, 3.5),
    ("res_multistep", "simple", 20, FLUX_SHIFT), ("dpmpp_2m", "karras", 28, 1, 3.5), ("dpmpp_2m", "beta", 20, 0.4, 3.5),
    ("dpmpp_2m", "simple", 28, 17, 3.5), ("uni_pc", "simple", 20, 1, 3.5), ("heun", "simple", 14, 0.4, 3.5),
    ("euler_ancestral", "simple", 20, 0.4, 3.5), ("dpmpp_2m_sde", "simple", 20, FLUX_SHIFT),
    ("euler_cfg_pp", "simple", 20, 0.4),
]  # fmt: skip
_SCHEDULES = [
    ("simple", 0.4), ("simple", FLUX_SHIFT), ("simple", 8), ("simple", 17),
    ("karras", 1), ("normal", FLUX_SHIFT), ("beta", FLUX_SHIFT), ("linear_quadratic", 1),
]  # fmt: skip

MATRIX = [
    *_cells("noise-80", ("dpmpp_2m", "karras", 25), ("euler", "normal", 20), held_out=False),
    *_cells("noise-14.6", ("dpmpp_2m", "karras", 25), ("euler_ancestral", "normal", 20), held_out=False),
    *_cells(
        "flow", ("euler", "simple", 20, 1), ("euler", "simple", 28, 3), ("res_multistep", "simple", 20, 1),
        ("res_multistep", "simple", 20, 3), ("euler_ancestral", "simple", 20, 1), ("er_sde", "simple", 20, 3),
        held_out=False,
    ),
    *_cells("noise-80", ("uni_pc", "normal", 20), ("dpmpp_2m_sde", "karras", 20)),
    *_cells("noise-14.6", ("euler", "karras", 30), ("deis", "beta", 24), ("heun", "karras", 20)),
    *_cells("noise-14.6", ("euler_cfg_pp", "normal", 20)),
    *_cells("flow", ("dpmpp_2m", "beta", 20, 1), ("euler", "linear_quadratic", 24, 1), ("euler", "simple", 20, 8)),
    *_cells("flux", *_TUNED_ON_FLUX, held_out=False),
    *_cells("sd35", *(
        (sampler, scheduler, 28, shift, 3.5)
        for sampler in ("euler", "res_multistep") for scheduler, shift in _SCHEDULES
    )),
    *_cells("sd35", *(
        (sampler, "simple", 20, shift, 3.5)
        for sampler in ("dpm_2", "dpmpp_2s_ancestral", "euler_ancestral", "er_sde") for shift in (0.4, FLUX_SHIFT)
    ), ("euler_cfg_pp", "simple", 20, FLUX_SHIFT)),
    *_cells("rough", ("euler", "simple", 28, 0.4, 3.5), ("res_multistep", "simple", 20, 0.4, 3.5), held_out=False),
    *_cells("rough", ("euler", "beta", 20, 1, 3.5), ("dpmpp_2m", "karras", 28, 1, 3.5), ("er_sde", "simple", 20, 1)),
]  # fmt: skip


# Models of another scale than is assumed: "edit" has a given picture plus a tenth of the usual variation.
MISJUDGED = [
    *_cells("sd35-edit", ("euler", "simple", 28, FLUX_SHIFT, 3.5), ("res_multistep", "simple", 20, 1)),
    *_cells("sd35-x8", ("euler", "simple", 28, FLUX_SHIFT, 3.5), ("res_multistep", "simple", 20, 8)),
]


@dataclass(frozen=True)
class Template:
    model: str
    usage: float  # percent
    recipe: Recipe


def templates() -> list[Template]:
    """A model's own shift is taken to be that of its other row, or else FLUX's."""
    found: list[Template] = []
    for row in rows_of("recipes.tsv"):
        first = next((other.recipe for other in found if row["model"].startswith(other.model)), Recipe())
        counts = [int(count) for count in row["steps"].split("+")]
        shift = float(row["shift"] or first.shift or FLUX_SHIFT)
        recipe = Recipe(row["sampler"], "simple", sum(counts), shift, float(row["cfg"]))
        if row["scheduler"] == "manual":
            listed = re.findall(r"(?:[\d.]+ )+0\b", row["sigmas_or_note"])
            manual = tuple(tuple(map(float, sigmas.split())) for sigmas in listed) or first.manual
            recipe = replace(recipe, scheduler="manual", shift=0.0, manual=manual)
        elif len(counts) > 1:
            recipe = replace(recipe, split=counts[0] / sum(counts))
        found.append(Template(row["model"], float(row["usage_percent"]), recipe))
    return found
