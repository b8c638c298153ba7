"""Brings a clip to FramePack's frame rate, and to a length that its VAE encodes whole."""

import math

import torch
from torch import Tensor

from ..sections import FPS, FRAMES_PER_LATENT


def retimed(frames: int, fps: float) -> Tensor:
    """The source frame for each of 4n + 1. The first and last are kept, and the clip gains under 0.14 seconds."""
    latents = math.ceil((round(frames * FPS / fps) - 1) / FRAMES_PER_LATENT)
    count = FRAMES_PER_LATENT * max(latents, frames > 1) + 1
    return torch.linspace(0, frames - 1, count, dtype=torch.float64).round().long()
