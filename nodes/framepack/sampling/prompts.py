"""Prompts as the network takes them, and which one each section gets."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..sections import seconds_of, section_count

MAX_TOKENS = 256
CUE = "framepack_cue"
TEXT = "framepack_text"
WRONG_ENCODER = (
    "{} comes from the wrong text encoder. Use DualCLIPLoader with type hunyuan_video, clip_l and llava_llama3."
)

Conditioning = list[list[Any]]


@dataclass(frozen=True, eq=False)
class Prompt:
    text: Tensor
    pooled: Tensor
    words: str | None  # known if ARCache FramePack Text Encode made it

    def same_as(self, other: "Prompt") -> bool:
        return self is other or (self.text.equal(other.text) and self.pooled.equal(other.pooled))

    def toward(self, other: "Prompt", share: float) -> "Prompt":
        """A mix of the two, token by token. The shorter one is padded with zeros."""
        tokens = max(self.text.shape[1], other.text.shape[1])
        old, new = (F.pad(one.text.float(), (0, 0, 0, tokens - one.text.shape[1])) for one in (self, other))
        pooled = torch.lerp(self.pooled.float(), other.pooled.float(), share)
        words = other.words and f"{share:.0%} of the way to: {other.words}"
        return Prompt(torch.lerp(old, new, share), pooled, words)


@dataclass(frozen=True)
class Cue:
    """When a prompt takes over. Only the sampler knows how long a section is."""

    section: int = 1  # counted from 1, in playback order
    seconds: float = 0.0  # replaces `section`, if above 0
    blend_seconds: float = 0.0

    def first_section(self, window: int) -> int:
        return section_count(self.seconds, window) + 1 if self.seconds else self.section

    def blended_sections(self, window: int) -> int:
        return section_count(self.blend_seconds, window) if self.blend_seconds else 0


def add_prompt(earlier: Conditioning, prompt: Conditioning, cue: Cue) -> Conditioning:
    if len(prompt) != 1:
        raise ValueError("prompt holds several conditionings. Connect one text node, and chain nodes through earlier.")
    return [*earlier, [prompt[0][0], {**prompt[0][1], CUE: cue}]]


def _read(name: str, text: Tensor, extras: dict[str, Any], network: Any) -> Prompt:
    pooled = extras.get("pooled_output")
    if text.shape[-1] != network.text_size or pooled is None or pooled.shape[-1] != network.pooled_size:
        raise ValueError(WRONG_ENCODER.format(name))
    if not (text.isfinite().all() and pooled.isfinite().all()):
        raise ValueError(f"{name} holds NaN or infinity. Run the text encoder at a higher precision (--fp32-text-enc).")
    if unused := [key for key in ("control", "area", "mask", "hooks", "start_percent") if extras.get(key) is not None]:
        raise ValueError(f"{name} carries a {unused[0]} setting, which FramePack cannot apply. Connect a plain prompt.")
    mask = extras.get("attention_mask")
    if mask is not None:
        text = text[:, mask[0].bool()]  # the host's refiner would average padding in
    return Prompt(text[:1, :MAX_TOKENS], pooled[:1], extras.get(TEXT))


def _by_first_section(
    name: str, conditioning: Conditioning, sections: int, window: int, network: Any
) -> dict[int, tuple[Prompt, Cue]]:
    if sum(CUE not in extras for _, extras in conditioning) != 1:
        raise ValueError(
            f"{name} must hold one prompt for each section, not a combination. "
            "To change the prompt part-way, use ARCache FramePack Section Prompt."
        )
    starts = {}
    for text, extras in conditioning:
        cue = extras.get(CUE, Cue())
        first = cue.first_section(window)
        place = f"section {first} ({seconds_of((first - 1) * window):.4g} s)"
        if first in starts:
            raise ValueError(
                f"Two prompts start at {place} in {name}, so one would never be used. "
                "Give a Section Prompt another from_section or from_seconds."
            )
        if first > sections:
            raise ValueError(
                f"A Section Prompt in {name} starts at {place}, but the video ends at "
                f"{seconds_of(sections * window):.4g} s. Raise seconds, start that prompt earlier, or bypass it."
            )
        starts[first] = _read(name, text, extras, network), cue
    return starts


def section_prompts(name: str, conditioning: Conditioning, sections: int, window: int, network: Any) -> list[Prompt]:
    """One prompt per section, in playback order. A blend sets out from the section before its first."""
    starts = _by_first_section(name, conditioning, sections, window, network)
    prompts: list[Prompt] = []
    for first, following in itertools.pairwise([*sorted(starts), sections + 1]):
        prompt, cue = starts[first]
        blended = cue.blended_sections(window)
        for passed in range(following - first):
            share = (passed + 1) / (blended + 1)
            prompts.append(prompts[first - 2].toward(prompt, share) if share < 1 else prompt)
    return prompts
