"""Decodes a long video in overlapping windows, with FramePack's cross-fade."""

from typing import Any

import comfy.model_management
import comfy.utils
import torch
from comfy.ldm.wan.vae import WanVAE
from torch import Tensor

from ..sections import CHANNELS, FRAMES_PER_LATENT, INVERTED, WINDOW

MODE_KEY = "framepack_mode"  # in the LATENT


def check_vae(vae: Any) -> None:
    """Wan's, which Qwen-Image also uses, has the same sizes and other latents."""
    sizes = (vae.latent_channels, vae.temporal_compression_decode(), vae.spacial_compression_decode())
    if sizes != (CHANNELS, FRAMES_PER_LATENT, 8) or isinstance(vae.first_stage_model, WanVAE):
        raise ValueError("This is not the HunyuanVideo VAE. Load hunyuan_video_vae_bf16.safetensors.")


def windows(latents: int, mode: str) -> list[range]:
    """The latent frames of each decode, in playback order. Neighbours share one section."""
    stops = range(latents, WINDOW, -WINDOW)[::-1] or [latents]
    spans = [range(max(0, stop - 2 * WINDOW), stop) for stop in stops]
    if mode == INVERTED and len(spans) > 1:
        return [range(spans[1].stop), *spans[2:], range(latents - WINDOW, latents)]
    return spans


def decode(vae: Any, video: Tensor, mode: str, tile_size: int) -> Tensor:
    """(frames, height, width, 3). Beside the result, only one window is held."""
    if video.ndim != 5 or video.shape[:2] != (1, CHANNELS):
        raise ValueError(
            f"samples has shape {tuple(video.shape)}, which is not one FramePack video. "
            "Connect the LATENT of ARCache FramePack Sampler."
        )
    check_vae(vae)
    spans = windows(video.shape[2], mode)
    progress = comfy.utils.ProgressBar(len(spans))
    tile = tile_size // vae.spacial_compression_decode()
    frames, written = torch.empty(0), 0
    for span in spans:
        comfy.model_management.throw_exception_if_processing_interrupted()
        part = video[:, :, span.start : span.stop]
        clip = vae.decode_tiled(part, tile_x=tile, tile_y=tile, overlap=tile // 4, tile_t=len(span), overlap_t=1)[0]
        if not written:
            frames = clip.new_empty(FRAMES_PER_LATENT * (video.shape[2] - 1) + 1, *clip.shape[1:])
        first = FRAMES_PER_LATENT * span.start
        shared = written - first
        fade_in = torch.linspace(0, 1, shared).to(clip).view(-1, 1, 1, 1)
        frames[first:written].lerp_(clip[:shared], fade_in)
        frames[written : first + len(clip)] = clip[shared:]
        written = first + len(clip)
        progress.update(1)
    return frames
