"""One frame: a section of a single latent frame, placed some time after the start picture."""

from dataclasses import dataclass

import comfy.utils
import torch
from torch import Tensor

from ...caching.settings import check_choice, check_range
from ..sections import INVERTED, WINDOW, Section, blank
from .job import Draft, Job, item

AUTO, ALL, NEXT, NONE = EMPTY_FRAMES = ("auto", "all", "next only", "none")
NEXT_INDEX = WINDOW + 1  # of the frame that follows a whole section
MAX_INDEX = 100


@dataclass(frozen=True, kw_only=True)
class FrameJob(Job):
    mode: str = INVERTED
    window: int = 1
    target_index: int = WINDOW
    reference_latent: Tensor | None = None
    reference_index: int = NEXT_INDEX
    start_mask: Tensor | None = None
    reference_mask: Tensor | None = None
    empty_frames: str = AUTO

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("target_index", self.target_index, 1, MAX_INDEX)
        check_range("reference_index", self.reference_index, 0, MAX_INDEX)
        check_choice("empty_frames", self.empty_frames, EMPTY_FRAMES)
        self.check_picture("reference_latent", self.reference_latent)
        if any(len(prompt) > 1 for prompt in (self.positive, self.negative or [])):
            raise ValueError("One frame takes one prompt. Connect ARCache FramePack Text Encode directly.")
        if self.reference_mask is not None and self.reference_latent is None:
            raise ValueError("reference_mask needs a picture in reference_latent. Connect both, or neither.")
        for name, mask in (("start_mask", self.start_mask), ("reference_mask", self.reference_mask)):
            if mask is not None:
                self.check_batch(name, _as_batch(mask))
                if not (mask.isfinite().all() and mask.any()):
                    raise ValueError(f"{name} is empty or not finite. Paint the part to use, or disconnect it.")

    def draft(self, index: int) -> Draft:
        start = _masked(self.start_latent, self.start_mask, index)
        clean, clean_indices = [start], [0]
        if self.reference_latent is not None:
            clean.append(_masked(self.reference_latent, self.reference_mask, index))
            clean_indices.append(self.reference_index)
        empty = self.empty_frames
        if empty == AUTO:
            empty = ALL if self.reference_latent is None else NONE
        if empty != NONE:
            clean.append(blank(start, 1))
            clean_indices.append(NEXT_INDEX)
        near = range(NEXT_INDEX + 1, NEXT_INDEX + 3) if empty == ALL else range(0)
        far = range(NEXT_INDEX + 3, NEXT_INDEX + 19) if empty == ALL else range(0)
        history = [blank(start, len(far)), blank(start, len(near)), torch.cat(clean, 2)]
        section = Section(slice(0, 1), history, [*far, *near, *clean_indices, self.target_index])
        generator = torch.Generator().manual_seed(self.recipe.seed)
        return Draft(blank(start, 1), iter([section]), item(self.image_embeds, index), generator)


def _as_batch(mask: Tensor) -> Tensor:
    return mask.reshape(-1, 1, *mask.shape[-2:])


def _masked(latents: Tensor, mask: Tensor | None, index: int) -> Tensor:
    """The mask is cropped as Fit Image crops its picture."""
    latent = item(latents, index)
    if mask is None:
        return latent
    height, width = latent.shape[3:]
    return latent * comfy.utils.common_upscale(item(_as_batch(mask), index), width, height, "area", "center")
