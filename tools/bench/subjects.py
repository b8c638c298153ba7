"""What is measured: a model that makes pictures or videos, with its encoders, prompts and seeds."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import comfy.sample
import comfy.samplers
import torch
from miniatures import kit, variants, video_kit
from oricache.nodes.framepack.frames.decoding import decode
from torch import Tensor

from .recipes import Recipe

TUNING_SEED, MEASURED_SEED = 10_000, 20_000  # the pack's constants were chosen on seeds below both


@dataclass(frozen=True)
class Plan:
    """One way to sample."""

    steps: int
    patch: Callable[[Any], Any] = lambda model: model
    inputs: dict[str, Any] = field(default_factory=dict)  # for the FramePack sampler
    work: float | None = None  # in steps, for a method whose saving is credited and not counted
    context: Callable[[], AbstractContextManager[Any]] = nullcontext


@dataclass(frozen=True)
class Case:
    seed: int
    inputs: dict[str, Any]  # a batch of prompts, or a video's prompt and start picture


@dataclass(frozen=True, kw_only=True)
class Subject:
    name: str
    model: Any
    vae: Any  # None for a miniature, whose pixels are read at their own size
    recipe: Recipe
    negative: Any
    tuning: Case
    cases: list[Case]

    def sample(self, plan: Plan, case: Case) -> Tensor:
        raise NotImplementedError

    def pictures(self, latent: Tensor) -> Tensor:
        """(count, height, width, 3) floats."""
        raise NotImplementedError

    def per_unit(self, values: list[float]) -> list[float]:
        """From a value for each of `pictures` to one for each picture or section reported."""
        return values


@dataclass(frozen=True, kw_only=True)
class Pictures(Subject):
    size: int
    scale: float = 1.0  # of a rescaled miniature's latents, around `given`
    given: Tensor | float = 0.0

    def sample(self, plan: Plan, case: Case) -> Tensor:
        positive = case.inputs["positive"]
        empty = torch.zeros(len(positive[0][0]), 4, self.size // 8, self.size // 8)
        latent = comfy.sample.fix_empty_latent_channels(self.model, empty, 8)
        if self.recipe.denoise < 1:
            latent = case.inputs["start"]
        torch.manual_seed(case.seed)  # some samplers draw from the global generator
        model, sampler = plan.patch(self.model), comfy.samplers.sampler_object(self.recipe.sampler)
        for seed, (sigmas, adds_noise) in enumerate(self.recipe.stages(self.model, plan.steps), case.seed):
            noise = comfy.sample.prepare_noise(latent, seed) * adds_noise
            arguments = (self.recipe.cfg, sampler, sigmas, positive, self.negative, latent)
            latent = comfy.sample.sample_custom(model, noise, *arguments, seed=seed, disable_pbar=True)
        return latent

    def pictures(self, latent: Tensor) -> Tensor:
        if self.vae is None:
            return kit.pixels(self.model, variants.unscaled(self.model, latent, self.scale, self.given)).movedim(1, -1)
        return self.vae.decode(latent).flatten(0, -4).float().cpu()


@dataclass(frozen=True, kw_only=True)
class Videos(Subject):
    mode: str
    sections: int

    def sample(self, plan: Plan, case: Case) -> Tensor:
        sections = min(self.sections, 2) if case is self.tuning else self.sections
        inputs = {"mode": self.mode, "cfg": self.recipe.cfg, "negative": self.negative, "shift": self.recipe.shift}
        inputs |= {"delta": 0.0} | case.inputs | plan.inputs
        return video_kit.sample(plan.patch(self.model), sections, case.seed, steps=plan.steps, **inputs)

    def pictures(self, latent: Tensor) -> Tensor:
        """Without the first frame, which is given."""
        if self.vae is None:
            return video_kit.frames(latent).movedim(1, -1)[1:]
        return decode(self.vae, latent, self.mode, 256)[1:].float().cpu()

    def per_unit(self, values: list[float]) -> list[float]:
        return torch.tensor(values).view(-1, 9 if self.vae is None else 36).mean(1).tolist()
