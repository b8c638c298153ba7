"""`tuned`'s plans at real sizes. A plan depends on no weights, so these are the plans that real models get."""

from collections.abc import Iterator

import comfy.model_sampling
import comfy.samplers
import numpy as np
import torch
from oricache.nodes.caching.settings import OriCacheSettings
from oricache.nodes.caching.tuned.budget import PRESETS
from oricache.nodes.caching.tuned.plan import Planner
from oricache.nodes.caching.tuned.stream import Stream
from oricache.nodes.host.dry_run import solver_of
from oricache.nodes.host.schedule import trajectory_of

from .data import rows_of
from .figures import table
from .recipes import FLUX_SHIFT, templates

FLUX_ELEMENTS = 16 * 128**2  # at 1024²
# By a word in the template's name. The table of templates gives no shifts, and any other is taken to be FLUX's.
SHIFTS = {"h3": 12, "z_image": 3, "wan": 5}
COUNTED = [
    ("euler", 8), ("euler", 20), ("euler", 28), ("euler", 50), ("res_multistep", 8),
    ("euler_ancestral", 20), ("er_sde", 20), ("dpmpp_2m_sde", 20), ("euler_cfg_pp", 20),
]  # fmt: skip


class FlowSampling(comfy.model_sampling.ModelSamplingDiscreteFlow, comfy.model_sampling.CONST):
    def __init__(self, shift: float) -> None:
        super().__init__()
        self.set_parameters(shift)
        self.sigmas.clamp_(max=1)

    def simple(self, steps: int) -> torch.Tensor:
        return comfy.samplers.calculate_sigmas(self, "simple", steps)


def planned(
    sampler_name: str, sampling: FlowSampling, sigmas: torch.Tensor, elements: int, cfg: float = 1.0, **settings: float
) -> list[int]:
    """The evaluations that are computed."""
    sampler, trajectory = comfy.samplers.sampler_object(sampler_name), trajectory_of(sigmas.tolist(), sampling)
    planner = Planner(OriCacheSettings(**settings), trajectory, [Stream(elements)])  # type: ignore[arg-type]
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


def with_turbo_lora(row: dict[str, str]) -> dict[str, str]:
    return row | {"steps": row["turbo_steps"], "cfg": "1"} if row["turbo_steps"] else row


def saving_by_work(tau: float, turbo: bool = False) -> float:
    rows = [with_turbo_lora(row) if turbo else row for row in rows_of("templates.tsv")]
    return 1 / float(np.average([template_work(row, tau) for row in rows], weights=[int(row["usage"]) for row in rows]))


def counts() -> str:
    """For a 1024² picture of FLUX's, at CFG 1."""
    sampling, body = FlowSampling(FLUX_SHIFT), []
    for sampler, steps in COUNTED:
        plans = (planned(sampler, sampling, sampling.simple(steps), FLUX_ELEMENTS, tau=tau) for tau in PRESETS.values())
        body.append([sampler, str(steps), *(str(len(plan)) for plan in plans)])
    return table(["Sampler", "Steps", *PRESETS], body)


def study() -> str:
    body = [
        [name, *(f"{saving_by_work(tau, turbo):.2f}×" for tau in PRESETS.values())]
        for name, turbo in (("As shipped", False), ("With their turbo LoRAs on", True))
    ]
    return f"Steps computed:\n\n{counts()}\n\nLess work:\n\n{table(['Templates', *PRESETS], body)}"
