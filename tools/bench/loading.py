"""Builds subjects from the miniatures, or from the user's own files."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import comfy.clip_vision
import comfy.sd
import comfy.utils
import numpy as np
import torch
from miniatures import encoders, kit, video_kit, words
from oricache.nodes.framepack import buckets, files
from PIL import Image, ImageOps

from .subjects import MEASURED_SEED, TUNING_SEED, Case, Pictures, Subject, Videos

BATCH = 8  # of miniature pictures
LARGEST_MINIATURE = 50e6  # bytes


def miniature(path: Path, regime: str, options: Namespace, dtype: torch.dtype = torch.float32) -> Subject:
    shared: dict[str, Any] = {"name": f"{path.stem}-{regime}", "vae": None, "negative": words.conditioning("")}
    if is_framepack(path):
        cases = [Case(seed, video_kit.scene(seed)) for seed in _seeds(options.count or 12)]
        return Videos(
            model=video_kit.load(path), tuning=cases[0], cases=cases[1:], mode=options.mode, sections=options.sections,
            shift=video_kit.REGIMES[regime].shift, cfg=video_kit.REGIMES[regime].cfg, **shared,
        )  # fmt: skip
    count = options.count or 48
    cases = [
        Case(MEASURED_SEED + first, {"positive": kit.prompts(min(BATCH, count - first), first)})
        for first in range(0, count, BATCH)
    ]
    tuning = Case(TUNING_SEED, {"positive": kit.prompts(min(4, count), 50)})
    return Pictures(
        model=kit.load(path, regime, dtype), tuning=tuning, cases=cases, size=128, cfg=kit.REGIMES[regime].cfg, **shared
    )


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
    shared: dict[str, Any] = {"name": options.model.stem, "model": model, "vae": vae, "cfg": options.cfg}
    shared |= {"negative": encoded(""), "tuning": tuning, "cases": cases}
    if video:
        return Videos(mode=options.mode, sections=options.sections, shift=options.shift, **shared)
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
