"""What both samplers are asked to make, checked before any long work."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...caching.settings import check_range
from ...host.calls import network_of
from ..model.model import FramePack
from ..sections import CHANNELS, Section
from .prompts import Conditioning, Prompt, section_prompts

MIN_DENOISE = 0.01
ENCODE_EACH = (
    "VAE Encode reads several pictures, or an animation, as one clip. Use the latent output of ARCache FramePack "
    "Fit Image, with its vae connected, which encodes each picture by itself."
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How every section is sampled."""

    seed: int = 0
    steps: int = 25
    guidance: float = 10.0
    cfg: float = 1.0
    cfg_rescale: float = 0.0
    shift: float = 0.0  # 0 takes FramePack's own, from the size
    denoise: float = 1.0  # every noise level is multiplied by this

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1)
        check_range("denoise", self.denoise, MIN_DENOISE, 1)
        for name in ("guidance", "cfg", "cfg_rescale", "shift"):
            check_range(name, getattr(self, name), 0)


class Given(NamedTuple):
    """All that one section is sampled from, beside the recipe and its prompts. It is part of the section's key."""

    history: list[Tensor]
    frame_indices: list[int]
    image_embeds: Tensor
    noise: Tensor
    source: Tensor


@dataclass(frozen=True)
class Draft:
    """One result of a batch, while it is made."""

    video: Tensor  # what is still to be generated holds the source video, or zeros
    sections: Iterator[Section]  # in generation order
    image_embeds: Tensor
    generator: torch.Generator

    def given(self, section: Section) -> Given:
        """Draws the section's noise."""
        source = self.video[:, :, section.frames].clone()
        noise = torch.randn(source.shape, generator=self.generator)
        return Given(section.history, section.frame_indices, self.image_embeds, noise, source)


def item(batch: Tensor, index: int) -> Tensor:
    """One start picture's part of an input, which has one part for each picture or one for all."""
    return batch[index % len(batch)][None].float().cpu()


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """The fields are the nodes' inputs. Latents stay unscaled, so that a continuation sees what one long run would."""

    model: Any
    positive: Conditioning
    start_latent: Tensor
    image_embeds: Tensor
    recipe: Recipe
    mode: str
    window: int
    negative: Conditioning | None = None
    resume: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.model.model, FramePack):
            kind = type(self.model.model).__name__
            raise ValueError(f"model is a {kind} model, not FramePack. Load it with ARCache FramePack Loader.")
        if not all(math.isfinite(patch[0]) for patches in self.model.patches.values() for patch in patches):
            raise ValueError("A LoRA's strength is NaN or infinite. Set it to a number, such as 1.")
        if self.recipe.cfg != 1 and self.negative is None:
            raise ValueError(
                f"cfg is {self.recipe.cfg:g}, which needs a negative prompt. Connect negative, or set cfg to 1."
            )
        self.check_picture("start_latent", self.start_latent)
        self.check_embeds("image_embeds", self.image_embeds, "start_latent", self.start_latent)

    @property
    def sections(self) -> int:
        return 1

    @property
    def known(self) -> int:
        """The latent frames that open the result, and are not generated."""
        return 0

    @property
    def frames(self) -> int:
        """The result's latent frames."""
        return self.known + self.sections * self.window

    @abstractmethod
    def draft(self, index: int) -> Draft:
        """For this start picture of the batch."""

    def prompts(self) -> list[tuple[Prompt, ...]]:
        """For each section in playback order: the positive, then the negative if it is used."""
        inputs = {"positive": self.positive, "negative": self.negative if self.recipe.cfg != 1 else None}
        network = network_of(self.model.model)
        passes = [
            section_prompts(name, given, self.sections, self.window, network)
            for name, given in inputs.items()
            if given is not None
        ]
        return list(zip(*passes, strict=True))

    def check_batch(self, name: str, batch: Tensor) -> None:
        if len(batch) not in (1, len(self.start_latent)) or not len(batch):
            raise ValueError(
                f"{name} is a batch of {len(batch)}, but start_latent is one of {len(self.start_latent)}. "
                "Give one for each start picture, or one for all."
            )

    def check_latent(self, name: str, latent: Tensor | None) -> None:
        if latent is None:
            return
        if latent.ndim != 5 or latent.shape[1] != CHANNELS or not latent.shape[2]:
            raise ValueError(
                f"{name} has shape {tuple(latent.shape)}, which is not HunyuanVideo's. "
                "Encode with hunyuan_video_vae_bf16."
            )
        self.check_batch(name, latent)
        size, wanted = ("×".join(str(8 * n) for n in reversed(t.shape[3:])) for t in (latent, self.start_latent))
        if size != wanted:
            raise ValueError(
                f"{name} is {size} but start_latent is {wanted}. Fit both to one size with ARCache FramePack Fit Image."
            )
        if latent.shape[3] % 2 or latent.shape[4] % 2:
            raise ValueError(
                f"{name} is {size}, and both sides must be multiples of 16. Use ARCache FramePack Fit Image."
            )
        if not latent.isfinite().all():
            raise ValueError(f"{name} is not finite. Run the VAE at a higher precision (--bf16-vae or --fp32-vae).")

    def check_picture(self, name: str, latent: Tensor | None) -> None:
        self.check_latent(name, latent)
        if latent is not None and latent.shape[2] > 1:
            raise ValueError(f"{name} is a clip, and must be a still picture. {ENCODE_EACH}")

    def check_embeds(self, name: str, embeds: Tensor, latent_name: str, latent: Tensor) -> None:
        if embeds.shape[-1] != network_of(self.model.model).image_size:
            raise ValueError(f"{name} comes from the wrong image encoder. Load sigclip_vision_patch14_384.safetensors.")
        if not embeds.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity. Check the picture, or download SigLIP again.")
        if len(embeds) != len(latent):
            remedy = ENCODE_EACH if len(embeds) > len(latent) else "Give CLIP Vision Encode the same pictures."
            raise ValueError(
                f"{name} and {latent_name} must hold the same pictures, but hold {len(embeds)} and {len(latent)}. "
                + remedy
            )
