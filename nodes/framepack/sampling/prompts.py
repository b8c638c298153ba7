"""Prompts as the network takes them, and which one each section gets."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..sections import SECTION_SECONDS

MAX_TOKENS = 256
FROM_SECTION = "framepack_from_section"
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


def place_of(section: int) -> str:
    return f"section {section} ({(section - 1) * SECTION_SECONDS:g} s)"


def add_prompt(earlier: Conditioning, prompt: Conditioning, section: int) -> Conditioning:
    """`earlier`, with `prompt` taking over from this section (counted from 1, in playback order)."""
    if len(prompt) != 1:
        raise ValueError("prompt holds several conditionings. Connect one text node, and chain nodes through earlier.")
    if any(extras.get(FROM_SECTION, 1) == section for _, extras in earlier):
        raise ValueError(
            f"Two prompts start at {place_of(section)}, so one would never be used. "
            "Give this Section Prompt another from_section or from_seconds."
        )
    return [*earlier, [prompt[0][0], {**prompt[0][1], FROM_SECTION: section}]]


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


def section_prompts(name: str, conditioning: Conditioning, sections: int, network: Any) -> list[Prompt]:
    """One prompt per section, in playback order."""
    starts = {extras.get(FROM_SECTION, 1): _read(name, text, extras, network) for text, extras in conditioning}
    if len(starts) != len(conditioning) or 1 not in starts:
        raise ValueError(
            f"{name} must hold one prompt for each section, not a combination. "
            "To change the prompt part-way, use ARCache FramePack Section Prompt."
        )
    if max(starts) > sections:
        raise ValueError(
            f"A Section Prompt in {name} starts at {place_of(max(starts))}, but the video ends at "
            f"{sections * SECTION_SECONDS:g} s. Raise seconds, start that prompt earlier, or bypass it."
        )
    return [starts[max(start for start in starts if start <= section)] for section in range(1, sections + 1)]
