"""`tuned`'s plans at real sizes. A plan depends on no weights, so these are the plans that real models get."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import comfy.model_sampling
import comfy.samplers
import numpy as np
import torch
from environment import ROOT
from oricache.nodes.caching.settings import OriCacheSettings
from oricache.nodes.caching.tuned.budget import PRESETS, full_count
from oricache.nodes.caching.tuned.plan import Planner
from oricache.nodes.caching.tuned.stream import Stream
from oricache.nodes.host.dry_run import solver_of
from oricache.nodes.host.schedule import resampled, trajectory_of

from .figures import table
from .recipes import FLUX_SHIFT, templates

# By a word in the template's name. The table of templates gives no shifts, and any other is taken to be FLUX's.
SHIFTS = {"h3": 12, "z_image": 3, "wan": 5}


class FlowSampling(comfy.model_sampling.ModelSamplingDiscreteFlow, comfy.model_sampling.CONST):
    def __init__(self, shift: float) -> None:
        super().__init__()
        self.set_parameters(shift)
        self.sigmas.clamp_(max=1)

    def simple(self, steps: int) -> torch.Tensor:
        return comfy.samplers.calculate_sigmas(self, "simple", steps)


def rows_of(name: str) -> list[dict[str, str]]:
    with (ROOT / "tests" / "data" / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def planned(
    sampler_name: str, sampling: FlowSampling, sigmas: torch.Tensor, elements: int, cfg: float = 1.0, **settings: float
) -> list[int]:
    """The evaluations that are computed."""
    sampler, trajectory = comfy.samplers.sampler_object(sampler_name), trajectory_of(sigmas.tolist(), sampling)
    planner = Planner(
        OriCacheSettings(**settings),  # type: ignore[arg-type]
        trajectory,
        [Stream(elements)],
        shortened=lambda steps: solver_of(sampler, resampled(trajectory.sigmas, steps), sampling, cfg),
    )
    solver = solver_of(sampler, sigmas, sampling, cfg)
    assert solver
    return [k for k, reason in enumerate(planner.plan(solver).reasons) if reason]


def _samplers(row: dict[str, str]) -> Iterator[tuple[FlowSampling, torch.Tensor]]:
    """A template's samplers: LTX-2's two stages, the halves of Wan 2.2's schedule, or whole schedules."""
    name, counts = row["template"], [int(count) for count in row["steps"].split("+")]
    sampling = FlowSampling(next((shift for word, shift in SHIFTS.items() if word in name), FLUX_SHIFT))
    if "ltx2" in name:
        stages = [torch.tensor(one) for one in next(t.recipe.manual for t in templates() if t.model == "LTX-2")]
    elif "wan2_2" in name:
        whole = sampling.simple(sum(counts))
        stages = [whole[: counts[0] + 1], whole[counts[0] :]]
    else:
        stages = [sampling.simple(count) for count in counts]
    return ((sampling, sigmas) for sigmas in stages[: len(counts)])


def template_work(row: dict[str, str], tau: float) -> float:
    """The share of a template's work that is done, where a step's work is in proportion to its latent's size."""
    done = whole = 0
    for (sampling, sigmas), elements in zip(_samplers(row), map(int, row["elements"].split("+")), strict=True):
        done += elements * len(planned(row["sampler"], sampling, sigmas, elements, float(row["cfg"]), tau=tau))
        whole += elements * (len(sigmas) - 1)
    return done / whole


def saving_by_work(tau: float) -> float:
    rows = rows_of("templates.tsv")
    return 1 / float(np.average([template_work(row, tau) for row in rows], weights=[int(row["usage"]) for row in rows]))


def distances_from_searched() -> dict[str, float]:
    """For each real model, how many steps our computed steps lie from those found by search, at equal counts."""
    distances = defaultdict(list)
    for row in rows_of("searched_schedules.tsv"):
        best, steps = [int(step) for step in row["computed_steps"].split(",")], int(row["steps"])
        tau = max(tau for tau in np.geomspace(0.1, 20, 400) if full_count(tau, steps) == len(best))
        sampling = FlowSampling(float(row["shift"]))
        ours = planned("euler", sampling, sampling.simple(steps), int(row["elements"]), tau=float(tau))
        distances[row["model"]].append(float(np.abs(np.subtract(ours, best)).mean()))
    return {model: fmean(values) for model, values in distances.items()}


def study() -> str:
    savings = table(list(PRESETS), [[f"{saving_by_work(tau):.2f}×" for tau in PRESETS.values()]])
    distances = distances_from_searched()
    searched = table(list(distances), [[f"{distance:.1f}" for distance in distances.values()]])
    return "\n\n".join(["Less work over the templates:", savings, "Steps from the searched schedules:", searched])
