"""The figure of skipped gaps in docs/methods.md."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from miniatures import kit
from oricache.nodes.caching.settings import OriCacheSettings
from oricache.nodes.host.patch import patch_model
from oricache.nodes.reporting.record import Record
from torch import Tensor

from .subjects import MEASURED_SEED

STEPS, TAU = 28, 3.0


def _traced(model: Any, tau: float) -> tuple[list[bool], Tensor, Tensor]:
    """Whether each step was computed, the latent that it was taken at, and its y."""
    records: list[Record] = []
    model, latents, ys = patch_model(model, OriCacheSettings(tau=tau), records=records), [], []

    def keep(guidance: dict[str, Any]) -> Tensor:
        latents.append(guidance["input"].flatten().clone())
        ys.append(((guidance["denoised"] - guidance["input"]) / guidance["sigma"]).flatten())
        return guidance["denoised"]

    model.set_model_sampler_post_cfg_function(keep)
    kit.sample(model, STEPS, MEASURED_SEED, batch=1, cfg=1.0)
    return [step.computed for step in records[0].steps], torch.stack(latents), torch.stack(ys)


def study(folder: Path) -> str:
    model = kit.load("flux", "native")
    (_, true_latents, true_ys), (computed, latents, ys) = _traced(model, 0), _traced(model, TAU)
    element = int(true_ys.std(0).argsort()[-len(true_ys[0]) // 20])  # one that changes more than most
    steps, done = torch.arange(STEPS), torch.tensor(computed)

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(steps, true_ys[:, element], color="grey", label="uncached")
    top.plot(steps[done], ys[done, element], "o", color="C0", label="computed")
    top.plot(steps[~done], ys[~done, element], "o", color="C1", fillstyle="none", label="forecast")
    top.set(ylabel="y, at one element")
    top.legend()
    bottom.plot(steps, (latents - true_latents).square().mean(1).sqrt(), ".-", color="C3")
    bottom.set(xlabel="step", ylabel="error of the latent (RMS)")
    for axes in (top, bottom):
        for step in steps[done].tolist():
            axes.axvline(step, color="C0", alpha=0.15)
    figure.savefig(folder / "gap.png", dpi=90)
    return "![Forecasts, and the latent's error, over a run](gap.png)"
