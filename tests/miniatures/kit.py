"""Loads the trained miniatures and samples them in process, for the tests and the benchmark."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import comfy.sample
import comfy.samplers
import comfy.sd
import torch
from comfy_extras.nodes_model_advanced import ModelSamplingSD3
from inprocess import run_node

from . import codec, words

WEIGHTS = Path(__file__).parent / "weights"
PROMPTS = [
    f"a {colour} {shape} on {scene}"
    for (shape, scene, _), colour in zip(
        itertools.product(words.SHAPES, words.SCENES, range(5)), itertools.cycle(words.COLOURS)
    )
]


@dataclass(frozen=True)
class Regime:
    shift: float
    cfg: float


# A 1024² picture settles its layout at far higher noise than a 32² one. The first regime imitates that.
REGIMES = {"megapixel": Regime(0.4, 3.5), "native": Regime(3.16, 1.0)}


def with_shift(model, shift):
    multiplier = getattr(model.get_model_object("model_sampling"), "multiplier", 1)
    shifted = ModelSamplingSD3().patch(model, shift, multiplier)[0]
    shifted.get_model_object("model_sampling").sigmas.clamp_(max=1)  # rounding past 1 breaks some samplers
    return shifted


def load(family, regime="megapixel", dtype=torch.float32):
    """Through the stock loader. `family` may also be a path."""
    path = family if isinstance(family, Path) else WEIGHTS / f"{family}.safetensors"
    model = comfy.sd.load_diffusion_model(str(path), {"dtype": dtype})
    if dtype != torch.float32:
        model.set_model_compute_dtype(dtype)
    return with_shift(model, REGIMES[regime].shift)


def cached(model, **settings):
    return run_node("oricache.nodes.patch_model.OriCachePatchModel", model, **settings)


def sigmas(model, scheduler, steps):
    return comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), scheduler, steps)


def prompts(count, first=0):
    """A conditioning with another prompt for each picture of the batch."""
    tokens, pooled = words.embed(
        torch.tensor([words.parse(PROMPTS[7 * (first + i) % len(PROMPTS)]) for i in range(count)])
    )
    return [[tokens, {"pooled_output": pooled}]]


def sample(model, steps=28, seed=0, batch=2, cfg=3.5, sampler="euler", scheduler="simple", size=(16, 16), **options):
    """As KSampler does. `options` are those of `comfy.sample.sample`, and `positive`, `negative` and `latent`."""
    latent = options.pop("latent", torch.zeros(batch, 16, *size))
    positive = options.pop("positive", None) or prompts(latent.shape[0], seed)
    negative = options.pop("negative", None) or words.conditioning("")
    noise = torch.zeros_like(latent) if options.get("disable_noise") else comfy.sample.prepare_noise(latent, seed)
    with torch.inference_mode():
        return comfy.sample.sample(
            model,
            noise,
            steps,
            cfg,
            sampler,
            scheduler,
            positive,
            negative,
            latent,
            seed=seed,
            disable_pbar=True,
            **options,
        )


def pixels(model, latent):
    """(N, 3, H, W) in [0, 1]. A latent of three channels is the pretrained model's, which works on pixels."""
    latent = model.model.process_latent_in(latent)
    return ((latent + 1) / 2 if latent.shape[1] == 3 else codec.to_pixels(latent)).clamp(0, 1)


def psnr(model, latent, reference):
    """The mean over the batch's pictures, in dB."""
    errors = (pixels(model, latent) - pixels(model, reference)).square().flatten(1).mean(1)
    return sum(-10 * math.log10(max(error, 1e-12)) for error in errors.tolist()) / len(errors)
