"""Decodes a long video in overlapping windows, with FramePack's cross-fade."""

from collections.abc import Iterator
from typing import Any

import comfy.model_management
import comfy.utils
import psutil
import torch
from comfy.ldm.wan.vae import WanVAE
from torch import Tensor

from ..sections import CHANNELS, FRAMES_PER_LATENT, INVERTED, WINDOW

MODE_KEY = "framepack_mode"  # in the LATENT
TILE_SIZE = 256
_CELL = 8  # pixels along a latent cell's side


def check_vae(vae: Any) -> None:
    """Wan's, which Qwen-Image also uses, has the same sizes and other latents."""
    sizes = (vae.latent_channels, vae.temporal_compression_decode(), vae.spacial_compression_decode())
    if sizes != (CHANNELS, FRAMES_PER_LATENT, _CELL) or isinstance(vae.first_stage_model, WanVAE):
        raise ValueError("This is not the HunyuanVideo VAE. Load hunyuan_video_vae_bf16.safetensors.")


def windows(latents: int, mode: str) -> list[range]:
    """The latent frames of each decode, in playback order. Neighbours share one section."""
    stops = range(latents, WINDOW, -WINDOW)[::-1] or [latents]
    spans = [range(max(0, stop - 2 * WINDOW), stop) for stop in stops]
    if mode == INVERTED and len(spans) > 1:
        return [range(spans[1].stop), *spans[2:], range(latents - WINDOW, latents)]
    return spans


class Decoding:
    """A batch of latent videos, each decoded only as its frames are asked for."""

    def __init__(self, vae: Any, videos: Tensor, mode: str, tile_size: int) -> None:
        if videos.ndim != 5 or videos.shape[1] != CHANNELS or not videos.numel():
            raise ValueError(
                f"samples has shape {tuple(videos.shape)}, which is not a FramePack video. "
                "Connect the LATENT of ARCache FramePack Sampler."
            )
        check_vae(vae)
        latents, rows, columns = videos.shape[2:]
        self.length, self.height, self.width = FRAMES_PER_LATENT * (latents - 1) + 1, _CELL * rows, _CELL * columns
        self.videos, self._vae, self._tile = videos, vae, tile_size // _CELL
        self._spans = windows(latents, mode)
        self._progress = comfy.utils.ProgressBar(len(videos) * len(self._spans))

    def frames(self, video: Tensor) -> Iterator[Tensor]:
        """One of `videos`, as frames of (height, width, 3). One window is held, and the end of the one before."""
        earlier = None
        for span, following in zip(self._spans, [*self._spans[1:], None], strict=True):
            clip = self._window(video[None, :, span.start : span.stop])
            if earlier is not None:
                fade_in = torch.linspace(0, 1, len(earlier)).to(clip).view(-1, 1, 1, 1)
                clip[: len(earlier)] = earlier.lerp_(clip[: len(earlier)], fade_in)
            final = FRAMES_PER_LATENT * (following.start - span.start) if following else len(clip)
            yield from (frame.clone() for frame in clip[:final])  # a view would keep the whole window alive
            earlier = clip[final:].clone()
            del clip

    def _window(self, part: Tensor) -> Tensor:
        comfy.model_management.throw_exception_if_processing_interrupted()
        tile, latents = self._tile, part.shape[2]
        clip = self._vae.decode_tiled(part, tile_x=tile, tile_y=tile, overlap=tile // 4, tile_t=latents, overlap_t=1)
        self._progress.update(1)
        return clip[0]


def decode(vae: Any, videos: Tensor, mode: str, tile_size: int) -> Tensor:
    """Every frame of every video, one video after another."""
    decoding = Decoding(vae, videos, mode, tile_size)
    shape = torch.Size((len(videos), decoding.length, decoding.height, decoding.width, 3))
    needed, free = shape.numel() * torch.float32.itemsize, _free_memory(vae.output_device)
    if needed > free:
        raise ValueError(
            f"These {shape[:2].numel()} frames need {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            "free. Use ARCache FramePack Decode Video instead, which writes them to a file as it goes."
        )
    images = torch.empty(shape, device=vae.output_device)
    for video, slots in zip(videos, images, strict=True):
        for frame, slot in zip(decoding.frames(video), slots, strict=True):
            slot.copy_(frame)
    return images.flatten(0, 1)


def _free_memory(device: torch.device) -> int:
    swap = psutil.swap_memory().free if device.type == "cpu" else 0
    return comfy.model_management.get_free_memory(device) + swap
