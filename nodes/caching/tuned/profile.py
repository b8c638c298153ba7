"""What calibration learned of a model, and the text in which it travels with a workflow."""

import base64
import json
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from ..trajectory import Trajectory
from .stream import Stream

VERSION = 1
MAX_TEXT = 8192
MOST_PARTS = 8
MOST_FACTOR = 16.0
SIZE_RANGE = 4.0  # how many times larger or smaller a latent may be
SAME_MODEL = 0.8  # the share of a fingerprint that survives quantising and fine-tuning; strangers share half


@dataclass(frozen=True)
class Part:
    """One sampler's run."""

    first_sigma: float
    last_sigma: float
    elements: tuple[int, ...]  # by stream
    factors: tuple[float, ...]  # by stream: the layout's noise ratio, over the one assumed
    advice: str = ""  # a field of format 1 that nothing reads

    def size_ratio(self, streams: Sequence[Stream]) -> float:
        """How many times larger or smaller the latent is."""
        ratio = self.elements[0] / streams[0].elements
        return max(ratio, 1 / ratio) if ratio > 0 and len(self.elements) == len(streams) else math.inf


@dataclass(frozen=True)
class Profile:
    model: str  # ComfyUI's class
    fingerprint: str  # of its weights, in 0s and 1s
    parts: tuple[Part, ...]

    def as_text(self) -> str:
        packed = zlib.compress(json.dumps(asdict(self), separators=(",", ":")).encode())
        return f"oricache-{VERSION}-{base64.b32encode(packed).decode().rstrip('=').lower()}"

    def applied(
        self, model: str, fingerprint: str, trajectory: Trajectory, streams: Sequence[Stream]
    ) -> tuple[Sequence[Stream], str]:
        """The streams as measured, or unchanged where the profile does not fit, and a note that says which."""
        agreed = sum(a == b for a, b in zip(self.fingerprint, fingerprint, strict=False))
        if model != self.model or agreed < SAME_MODEL * max(len(fingerprint), len(self.fingerprint)):
            return streams, "The profile was made for another model, and is not used. Clear it."
        early_enough = [part for part in self.parts if trajectory.levels[0] <= 1.05 * part.first_sigma]
        part = min(early_enough, key=lambda one: (one.size_ratio(streams), one.first_sigma), default=None)
        if part is None or part.size_ratio(streams) > SIZE_RANGE:
            why = "a very different size" if part else "other noise levels"
            return streams, f"The profile was made for {why}, so this run has the usual plan."
        measured = [replace(one, measured=factor) for one, factor in zip(streams, part.factors, strict=True)]
        return measured, "The profile is in use."


def parse_profile(text: str) -> Profile | None:
    """None for empty text. Quotes, spaces, line breaks and a JSON key from pasting are ignored."""
    if len(text) > MAX_TEXT:
        raise ValueError(f"profile is longer than {MAX_TEXT} characters, so it is not one. Clear it.")
    bare = re.sub(r"""\\[rn]|[\s"'`“”‘’\ufeff\u200b]""", "", text).lower().rstrip(",")
    if not bare:
        return None
    found = re.fullmatch(r"(?:{?profile[:=])?oricache-(\d{1,4})-(.*?)}?", bare)
    if found and int(found[1]) > VERSION:
        raise ValueError("profile comes from a later version of OriCache. Update the node pack, or clear the profile.")
    try:
        return _decode(found[2] if found and int(found[1]) == VERSION else "")
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, zlib.error) as error:
        raise ValueError("profile is damaged or incomplete. Paste all of it, or clear it.") from error


def _decode(body: str) -> Profile:
    unpacker = zlib.decompressobj()
    data = json.loads(unpacker.decompress(base64.b32decode(body + "=" * (-len(body) % 8), True), MAX_TEXT))
    parts = tuple(
        Part(
            float(part["first_sigma"]),
            float(part["last_sigma"]),
            tuple(map(int, part["elements"])),
            tuple(map(float, part["factors"])),
        )
        for part in data["parts"]
    )
    sound = (
        len(part.elements) == len(part.factors) > 0
        and all(1 / MOST_FACTOR <= factor <= MOST_FACTOR for factor in part.factors)
        and math.isfinite(part.first_sigma + part.last_sigma + sum(part.elements))
        for part in parts
    )
    if not unpacker.eof or unpacker.unused_data or not all(sound):
        raise ValueError("not a whole profile")
    return Profile(str(data["model"]), str(data["fingerprint"]), parts)
