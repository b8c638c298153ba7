"""What calibration learned of a model, and the text in which it travels with a workflow."""

import base64
import json
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from .budget import PRESETS
from .stream import Stream
from .trajectory import Trajectory

VERSION = 1
MAX_TEXT = 8192
MOST_PARTS = 8
MOST_FACTOR = 16.0
SIZE_RANGE = 4.0  # how many times larger or smaller a latent may be
SAME_MODEL = 0.8  # the share of a fingerprint that survives quantising and fine-tuning; strangers share half
_REMEDY = "Calibrate again, or clear the profile."


@dataclass(frozen=True)
class Part:
    """One sampler's run."""

    first_sigma: float
    last_sigma: float
    elements: tuple[int, ...]  # by stream
    factors: tuple[float, ...]  # by stream: the layout's noise ratio, over the one assumed
    advice: str  # the fastest preset that should stay close, or ""

    def covers(self, trajectory: Trajectory) -> bool:
        """Half of the run's steps, and its start, which tells most."""
        levels = trajectory.levels[:-1]
        inside = (levels <= 1.05 * self.first_sigma) & (levels >= self.last_sigma)
        return bool(inside[0] and inside.mean() >= 0.5)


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
        parts = [part for part in self.parts if part.covers(trajectory)]
        sized = [part for part in parts if _similar(part.elements, streams)]
        if model != self.model or agreed < SAME_MODEL * max(len(fingerprint), len(self.fingerprint)):
            why = "another model"
        elif not sized:
            why = "a very different size" if parts else "other noise levels"
        else:
            measured = [replace(one, measured=factor) for one, factor in zip(streams, sized[-1].factors, strict=True)]
            return measured, f"The profile is in use. {advice_text(sized[-1].advice)}"
        return streams, f"The profile was made for {why}, and is not used. {_REMEDY}"


def _similar(elements: Sequence[int], streams: Sequence[Stream]) -> bool:
    return len(elements) == len(streams) and 1 / SIZE_RANGE <= elements[0] / streams[0].elements <= SIZE_RANGE


def advice_text(preset: str) -> str:
    if not preset:
        return "Skipping is not worth it here: no preset both saves work and should stay close."
    return f"On this model, presets up to {preset} should stay close."


def parse_profile(text: str) -> Profile | None:
    """None for empty text. Quotes, spaces and line breaks from pasting are ignored."""
    if len(text) > MAX_TEXT:
        raise ValueError(f"profile is longer than {MAX_TEXT} characters, so it is not one. {_REMEDY}")
    bare = re.sub(r"""\\[rn]|[\s"'`“”‘’\ufeff\u200b]""", "", text).lower().rstrip(",")
    if not bare:
        return None
    found = re.fullmatch(r"oricache-(\d{1,4})-(.*)", bare)
    if found and int(found[1]) > VERSION:
        raise ValueError("profile comes from a later version of OriCache. Update the node pack, or clear the profile.")
    try:
        return _decode(found[2] if found and int(found[1]) == VERSION else "")
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, zlib.error) as error:
        raise ValueError("profile is damaged or incomplete. Paste all of it, calibrate again, or clear it.") from error


def _decode(body: str) -> Profile:
    unpacker = zlib.decompressobj()
    data = json.loads(unpacker.decompress(base64.b32decode(body + "=" * (-len(body) % 8), True), MAX_TEXT))
    parts = tuple(
        Part(
            float(part["first_sigma"]),
            float(part["last_sigma"]),
            tuple(map(int, part["elements"])),
            tuple(map(float, part["factors"])),
            str(part["advice"]),
        )
        for part in data["parts"]
    )
    sound = (
        len(part.elements) == len(part.factors) > 0
        and all(1 / MOST_FACTOR <= factor <= MOST_FACTOR for factor in part.factors)
        and math.isfinite(part.first_sigma + part.last_sigma + sum(part.elements))
        and part.advice in ("", *PRESETS)
        for part in parts
    )
    if not unpacker.eof or unpacker.unused_data or not all(sound):
        raise ValueError("not a whole profile")
    return Profile(str(data["model"]), str(data["fingerprint"]), parts)
