"""Builds subjects from the miniatures, or from the user's own files."""

import functools
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import comfy.clip_vision
import comfy.sd
import comfy.utils
import numpy as np
import torch
from miniatures import encoders, kit, pretrained, rough, variants, video_kit, words
from oricache.nodes.framepack.frames import buckets
from oricache.nodes.framepack.model import files
from PIL import Image, ImageOps

from .recipes import Recipe
from .subjects import MEASURED_SEED, TUNING_SEED, Case, Pictures, Subject, Videos

BATCH = 8  # of miniature pictures
SCALES = {"sd35-edit": 0.1, "sd35-x8": 8.0}
LARGEST_MINIATURE = 50e6  # bytes


@functools.cache
def _model(name: str) -> Any:
    if name.startswith("noise-"):
        return pretrained.noise_model(float(name.removeprefix("noise-")))
    if name == "distilled":
        return variants.distilled(kit.load("sd35"))
    if name == "fp8":
        return variants.with_fp8_activations(kit.load("flux"))
    if name in ("flow", "rough"):
        return pretrained.flow_model() if name == "flow" else rough.load()
    return kit.load(Path(name) if Path(name).suffix else name)


@functools.cache
def _start(name: str, count: int) -> torch.Tensor:
    """Pictures for img2img to start from."""
    inputs = pretrained.inputs(count) if is_pretrained(name) else {"batch": count}
    return kit.sample(_model(name), 8, TUNING_SEED - 1, **inputs)


def pictures(name: str, recipe: Recipe, count: int | None, seed: int = MEASURED_SEED) -> Pictures:
    """`name` is a miniature or its file, `rough`, `distilled`, `fp8`, or the pretrained `flow` or `noise-<sigma>`."""
    model, real = _model("sd35" if name in SCALES else name), is_pretrained(name)
    scale, given = SCALES.get(name, 1.0), torch.zeros(())
    if name in SCALES:
        given = model.model.process_latent_in(kit.sample(model, 8, batch=1)) * (scale < 1)
        model = variants.rescaled(model, scale, given)
    count = count or (4 if real else BATCH)

    def case(seed: int, size: int, first: int) -> Case:
        positive = [[torch.zeros(size, 1, 1), {}]] if real else kit.prompts(size, first)
        return Case(seed, {"positive": positive, "start": _start(name, size) if recipe.denoise < 1 else None})

    return Pictures(
        name=f"{Path(name).stem if name.endswith('safetensors') else name}, {recipe}",
        model=kit.with_shift(model, recipe.shift) if recipe.shift else model,
        vae=None,
        recipe=recipe,
        negative=pretrained.PROMPT if real else words.conditioning(""),
        tuning=case(TUNING_SEED, min(2 if real else 4, count), 50),
        cases=[
            case(seed + first, min(BATCH, count - first), seed - MEASURED_SEED + first)
            for first in range(0, count, BATCH)
        ],
        size=32 if real else 128,
        scale=scale,
        given=given,
    )


def is_pretrained(name: str) -> bool:
    return name == "flow" or name.startswith("noise-")


def videos(path: Path, regime: str, options: Namespace) -> Videos:
    tuning, *cases = (Case(seed, video_kit.scene(seed)) for seed in _seeds(options.count or 4))
    recipe = Recipe("UniPC", options.mode, shift=video_kit.REGIMES[regime].shift, cfg=video_kit.REGIMES[regime].cfg)
    return Videos(
        name=f"{path.stem}, {recipe}", model=video_kit.load(path), vae=None, recipe=recipe, tuning=tuning, cases=cases,
        negative=words.conditioning(""), mode=options.mode, sections=options.sections,
    )  # fmt: skip


def from_files(options: Namespace, prompts: list[str]) -> Subject:
    """Through ComfyUI's own loaders. An encoder that is not given is the miniatures' stand-in."""
    video = is_framepack(options.model)
    model = video_kit.load(options.model) if video else comfy.sd.load_diffusion_model(str(options.model))
    needed = ["text_encoder", "vae", *["image_encoder", "start_image"] * video]
    missing = [f"--{name.replace('_', '-')}" for name in needed if not getattr(options, name)]
    if missing and model.model_size() > LARGEST_MINIATURE:
        sys.exit(f"{options.model.name} also needs {' and '.join(missing)}.")
    if options.shift and not video:
        model = kit.with_shift(model, options.shift)
    vae = options.vae and comfy.sd.VAE(sd=comfy.utils.load_torch_file(str(options.vae)))
    clip = _text_encoder(options, model)

    def encoded(text: str) -> Any:
        return clip.encode_from_tokens_scheduled(clip.tokenize(text))

    start = _start_inputs(options, vae) if video else {}
    texts = [prompts[0], *prompts[: options.count]]
    tuning, *cases = (
        Case(seed, {"positive": encoded(text), **start})
        for seed, text in zip(_seeds(len(texts) - 1), texts, strict=True)
    )
    shared: dict[str, Any] = {"name": options.model.stem, "model": model, "vae": vae}
    shared["recipe"] = Recipe(options.sampler, options.scheduler, shift=options.shift, cfg=options.cfg)
    shared |= {"negative": encoded(""), "tuning": tuning, "cases": cases}
    if video:
        return Videos(mode=options.mode, sections=options.sections, **shared)
    return Pictures(size=options.size or 1024, **shared)


def is_framepack(path: Path) -> bool:
    return "clean_x_embedder.proj.weight" in files.contents(path)


def _seeds(count: int) -> list[int]:
    return [TUNING_SEED, *range(MEASURED_SEED, MEASURED_SEED + count)]


def _text_encoder(options: Namespace, model: Any) -> Any:
    if not options.text_encoder:
        return encoders.TextEncoder()
    kind = options.text_encoder_type or type(model.model).__name__.replace("FramePack", "hunyuan_video")
    if kind.upper() not in comfy.sd.CLIPType.__members__:
        sys.exit(f"Set --text-encoder-type to one of: {', '.join(comfy.sd.CLIPType.__members__).lower()}.")
    return comfy.sd.load_clip([str(path) for path in options.text_encoder], clip_type=comfy.sd.CLIPType[kind.upper()])


def _start_inputs(options: Namespace, vae: Any) -> dict[str, Any]:
    if not options.start_image:
        return {name: value for name, value in video_kit.scene(0).items() if name != "positive"}
    picture = (
        torch.tensor(np.array(ImageOps.exif_transpose(Image.open(options.start_image)).convert("RGB")))[None] / 255
    )
    height, width = picture.shape[1:3]
    picture = buckets.fit(picture, *buckets.bucket_for(height, width, options.size or buckets.RESOLUTION))
    vision = comfy.clip_vision.load(str(options.image_encoder)) if options.image_encoder else encoders.ImageEncoder()
    latent = (vae or encoders.VAE("HunyuanVideo")).encode(picture)
    return {"start_latent": {"samples": latent}, "image_embeds": vision.encode_image(picture, crop=False)}
