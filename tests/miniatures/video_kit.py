"""Loads and samples a miniature FramePack in process, for the tests and the benchmark."""

from types import SimpleNamespace

import comfy.latent_formats
import torch
from inprocess import run_node
from oricache.nodes.framepack.model import checkpoint

from . import codec, drawing, words
from .kit import WEIGHTS, Regime

SCALE = comfy.latent_formats.HunyuanVideo()
SECTION_SECONDS = 1.2
REGIMES = {"megapixel": Regime(0.9, 3.5), "native": Regime(7.0, 1.0)}  # the pictures' two, moved to FramePack's shift


def load(path=WEIGHTS / "framepack.safetensors"):
    return checkpoint.load(path)


def scene(seed, size=8):
    """The sampler's inputs for a drawn start picture and a prompt that names it."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        chosen = drawing.random_words(1)
        picture = drawing.clips(chosen, 1, 2 * size)[:, 0]
    tokens, pooled = words.embed(chosen)
    return {
        "positive": [[tokens, {"pooled_output": pooled}]],
        "start_latent": {"samples": SCALE.process_out(codec.to_latent(picture))[:, :, None]},
        "image_embeds": SimpleNamespace(last_hidden_state=codec.image_tokens(picture)),
    }


def sample(model, sections=2, seed=0, size=8, **inputs):
    usual = {"mode": "forward (F1)", "seconds": sections * SECTION_SECONDS, "steps": 25, "guidance": 10.0}
    usual["resume"] = False  # neither served from a user's section store, nor written to it
    inputs = usual | scene(seed, size) | inputs
    with torch.inference_mode():
        node = "oricache.nodes.framepack_sampler.ARCacheFramePackSampler"
        return run_node(node, model=model, seed=seed, **inputs)["samples"]


def frames(latent):
    """One picture for each latent frame."""
    return codec.to_pixels(SCALE.process_in(latent)[0].transpose(0, 1)).clamp(0, 1)


def psnr(latent, reference):
    return float(-10 * (frames(latent) - frames(reference))[1:].square().mean().clamp(min=1e-12).log10())
