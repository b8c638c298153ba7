"""A video: where it starts and ends, how long it is, and which noise it gets."""

import math
import zlib
from dataclasses import dataclass

import torch
from comfy.latent_formats import HunyuanVideo
from torch import Tensor

from ...caching.settings import check_choice, check_range
from ..sections import (
    FORWARD,
    INVERTED,
    MAX_SECONDS,
    MAX_WINDOW,
    WINDOW,
    blank,
    forward_sections,
    inverted_sections,
    seconds_of,
    section_count,
)
from .job import Draft, Job, item

OFF, FROM_NOISE, FROM_BACKDROP = TEXT_TO_VIDEO = ("off", "from noise", "from start_latent")


@dataclass(frozen=True, kw_only=True)
class VideoJob(Job):
    mode: str = FORWARD
    seconds: float = 5.0
    window: int = WINDOW
    text_to_video: str = OFF
    end_latent: Tensor | None = None
    end_image_embeds: Tensor | None = None
    end_strength: float = 1.0
    source_video: Tensor | None = None
    previous_video: Tensor | None = None
    previous_is_ours: bool = False  # from this pack's nodes, and so whole and at 30 frames a second
    previous_opening: Tensor | None = None  # the first frame of the run that made previous_video, if a run did

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("mode", self.mode, (FORWARD, INVERTED))
        check_choice("text_to_video", self.text_to_video, TEXT_TO_VIDEO)
        check_range("window", self.window, 1, MAX_WINDOW)
        check_range("end_strength", self.end_strength, 0, 1)
        if not 0 < self.seconds <= MAX_SECONDS:
            raise ValueError(
                f"seconds is {self.seconds:g}, and must be above 0 and at most {MAX_SECONDS}. "
                "For a longer video, continue this one through previous_video."
            )
        self.check_latent("previous_video", self.previous_video)
        self._check_end()
        self._check_source()

    def _check_end(self) -> None:
        if self.end_latent is not None and self.mode != INVERTED:
            raise ValueError(
                "F1 cannot take an end frame. Disconnect end_latent, or use the inverted mode and its model."
            )
        self.check_picture("end_latent", self.end_latent)
        if self.end_image_embeds is None:
            return
        if self.end_latent is None:
            raise ValueError("end_image_embeds needs its picture in end_latent too. Connect both, or neither.")
        self.check_embeds("end_image_embeds", self.end_image_embeds, "end_latent", self.end_latent)
        if self.end_image_embeds.shape[1:] != self.image_embeds.shape[1:]:
            raise ValueError("end_image_embeds and image_embeds come from different image encoders. Use one for both.")

    def _check_source(self) -> None:
        self.check_latent("source_video", self.source_video)
        if self.source_video is None and self.recipe.denoise < 1:
            raise ValueError(
                f"denoise is {self.recipe.denoise:g}, which needs a video to start from. "
                "Connect source_video, or set denoise to 1."
            )
        if self.source is not None and self.source.shape[2] <= max(self.known, 1):
            raise ValueError(
                f"source_video ends at {seconds_of(self.source.shape[2] - 1):.4g} s, where the new part begins. "
                "It must cover the whole result, from its first frame. Connect a longer clip."
            )

    @property
    def source(self) -> Tensor | None:
        """source_video, if any of it survives the noise. It lines up with the result, frame for frame."""
        return self.source_video if self.recipe.denoise < 1 else None

    @property
    def _start_frames(self) -> int:
        """Text to video leaves its start frame out of the result."""
        return 1 if self.text_to_video == OFF else 0

    @property
    def known(self) -> int:
        return self._start_frames if self.previous_video is None else self.previous_video.shape[2]

    @property
    def frames(self) -> int:
        asked = self.known + self.window * section_count(self.seconds, self.window)
        return asked if self.source is None else min(asked, self.source.shape[2])

    @property
    def sections(self) -> int:
        return math.ceil((self.frames - self.known) / self.window)

    @property
    def uses_seed_alone(self) -> bool:
        """False for a clip that may be a cut from this seed's own video, whose motion the same noise would replay."""
        if self.previous_video is None:
            return True
        opening = self.previous_opening
        return opening is not None and opening.cpu().equal(self.previous_video[:, :, :1].cpu())

    def draft(self, index: int) -> Draft:
        start = item(self.start_latent, index)
        generator = torch.Generator().manual_seed(self.recipe.seed)
        if self.text_to_video == FROM_NOISE:
            start = HunyuanVideo().process_out(torch.randn(start.shape, generator=generator))
        opening = start if self.previous_video is None else item(self.previous_video, index)
        if not self.uses_seed_alone:
            generator.manual_seed(self.recipe.seed ^ zlib.crc32(opening[:, :, 0].numpy().tobytes()))
        for _ in range(self._start_frames, self.known, self.window):  # the draws that one long run would have made
            torch.randn(blank(start, self.window).shape, generator=generator)

        video = blank(start, self.known + self.sections * self.window)
        if self.source is not None:  # its last frame is held to the end of the last section
            video = item(self.source, index)[:, :, torch.arange(video.shape[2]).clamp(max=self.frames - 1)]
        video[:, :, : self.known] = opening[:, :, : self.known]
        if self.mode == FORWARD:
            sections = forward_sections(video, self.known, self.window, start)
        else:
            end = None if self.end_latent is None else self.end_strength * item(self.end_latent, index)
            sections = inverted_sections(video, self.known, self.window, opening[:, :, -1:], end)
        return Draft(video, sections, self._embeds(index), generator)

    def _embeds(self, index: int) -> Tensor:
        """At full strength the end picture counts as much as the start picture."""
        embeds = item(self.image_embeds, index)
        if self.end_image_embeds is None:
            return embeds
        return embeds.lerp(item(self.end_image_embeds, index), self.end_strength / 2)
