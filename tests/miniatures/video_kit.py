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


def clip(seed, frames, size=8):
    """A LATENT of a drawn shape in motion."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        pictures = drawing.clips(drawing.random_words(1), frames, 2 * size)[0]
    return {"samples": SCALE.process_out(codec.to_latent(pictures)).transpose(0, 1)[None]}


def timed_prompt(earlier, text, *timing, **named):
    node = "oricache.nodes.framepack_section_prompt.ARCacheFramePackSectionPrompt"
    return run_node(node, earlier, words.conditioning(text), *timing, **named)


def _run(node, model, seed, size, inputs):
    """Unless `inputs` says so, it is neither served from a user's section store, nor written to it."""
    with torch.inference_mode():
        return run_node(
            f"oricache.nodes.{node}", model=model, seed=seed, **{"resume": False} | scene(seed, size) | inputs
        )


def sample_latent(model, sections=2, seed=0, size=8, **inputs):
    """The whole LATENT, as the next node gets it."""
    seconds = sections * SECTION_SECONDS * inputs.get("window", 9) / 9
    usual = {"mode": "forward (F1)", "seconds": seconds, "steps": 25, "guidance": 10.0}
    return _run("framepack_sampler.ARCacheFramePackSampler", model, seed, size, usual | inputs)


def sample(model, sections=2, seed=0, size=8, **inputs):
    return sample_latent(model, sections, seed, size, **inputs)["samples"]


def one_frame(model, seed=0, size=8, **inputs):
    return _run("framepack_one_frame.ARCacheFramePackOneFrame", model, seed, size, inputs)["samples"]


def frames(latent):
    """One picture for each latent frame."""
    return codec.to_pixels(SCALE.process_in(latent)[0].transpose(0, 1)).clamp(0, 1)


def psnr(latent, reference):
    """Without a video's start picture."""
    errors = (frames(latent) - frames(reference))[min(1, latent.shape[2] - 1) :]
    return float(-10 * errors.square().mean().clamp(min=1e-12).log10())
