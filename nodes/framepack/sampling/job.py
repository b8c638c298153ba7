"""One video's inputs, checked before any long work."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...caching.settings import check_choice, check_range
from ...host.calls import network_of
from ..model.model import FramePack
from ..sections import CHANNELS, FORWARD, INVERTED, section_count
from .prompts import Conditioning, Prompt, section_prompts


@dataclass(frozen=True, kw_only=True)
class Job:
    """Latents are in the host's unscaled convention."""

    model: Any
    positive: Conditioning
    start: Tensor
    image_embeds: Tensor
    mode: str
    seconds: float
    seed: int
    steps: int
    guidance: float
    negative: Conditioning | None = None
    cfg: float = 1.0
    cfg_rescale: float = 0.0
    shift: float = 0.0  # 0 takes FramePack's own, from the size
    end: Tensor | None = None
    previous: Tensor | None = None
    previous_is_ours: bool = False  # from this pack's nodes, and so whole and at 30 frames a second
    resume: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.model.model, FramePack):
            kind = type(self.model.model).__name__
            raise ValueError(f"model is a {kind} model, not FramePack. Load it with ARCache FramePack Loader.")
        check_choice("mode", self.mode, (FORWARD, INVERTED))
        check_range("steps", self.steps, 1)
        for name in ("guidance", "cfg", "cfg_rescale", "shift"):
            check_range(name, getattr(self, name), 0)
        if not all(math.isfinite(patch[0]) for patches in self.model.patches.values() for patch in patches):
            raise ValueError("A LoRA's strength is NaN or infinite. Set it to a number, such as 1.")
        if self.cfg != 1 and self.negative is None:
            raise ValueError(f"cfg is {self.cfg:g}, which needs a negative prompt. Connect negative, or set cfg to 1.")
        if self.end is not None and self.mode != INVERTED:
            raise ValueError(
                "F1 cannot take an end frame. Disconnect end_latent, or use the inverted mode and its model."
            )
        if self.previous is not None and self.mode != FORWARD:
            raise ValueError(
                "Only F1 can continue a video. Disconnect previous_video, or use the forward (F1) mode and its model."
            )
        self._check_latent("start_latent", self.start, single=True)
        self._check_latent("end_latent", self.end, single=True)
        self._check_latent("previous_video", self.previous, single=False)
        if self.image_embeds.shape[-1] != network_of(self.model.model).image_size:
            raise ValueError(
                "image_embeds comes from the wrong image encoder. Load sigclip_vision_patch14_384.safetensors."
            )
        if not self.image_embeds.isfinite().all():
            raise ValueError("image_embeds holds NaN or infinity. Check the picture, or download SigLIP again.")

    def _check_latent(self, name: str, latent: Tensor | None, single: bool) -> None:
        if latent is None:
            return
        if latent.ndim != 5 or latent.shape[1] != CHANNELS:
            raise ValueError(
                f"{name} has shape {tuple(latent.shape)}, which is not HunyuanVideo's. "
                "Encode with hunyuan_video_vae_bf16."
            )
        if len(latent) != 1 or (single and latent.shape[2] != 1):
            raise ValueError(
                f"{name} holds {len(latent)} clips of {latent.shape[2]} latent frames. "
                f"Encode one {'picture' if single else 'video'}."
            )
        size, wanted = ("×".join(str(8 * n) for n in reversed(t.shape[3:])) for t in (latent, self.start))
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

    @property
    def sections(self) -> int:
        return section_count(self.seconds)

    def prompts(self) -> list[tuple[Prompt, ...]]:
        """For each section in generation order: the positive, then the negative if it is used."""
        inputs = {"positive": self.positive, "negative": self.negative if self.cfg != 1 else None}
        network = network_of(self.model.model)
        passes = [
            section_prompts(name, given, self.sections, network) for name, given in inputs.items() if given is not None
        ]
        return list(zip(*passes, strict=True))[:: 1 if self.mode == FORWARD else -1]
