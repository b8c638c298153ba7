"""Ties profiles to ComfyUI's models."""

from dataclasses import dataclass, field

import torch

from ..caching.profile import MOST_PARTS, Part, Profile
from .calls import network_of
from .schedule import ModelPatcher

VECTORS, BITS = 8, 32


def identity(patcher: ModelPatcher) -> tuple[str, str]:
    """The model's class, and which way some biases and norms lean. Quantised files and LoRAs leave those alone."""
    weights = sorted(network_of(patcher.model).named_parameters())
    vectors = [weight for _, weight in weights if weight.ndim == 1 and len(weight) >= BITS and not weight.is_meta]
    samples = (vector.detach()[:BITS].to("cpu", torch.float32) for vector in vectors[:: len(vectors) // VECTORS or 1])
    bits = [bit for sample in samples for bit in (sample > sample.median()).tolist()][: VECTORS * BITS]
    return type(patcher.model).__name__, "".join("01"[bit] for bit in bits)


@dataclass
class Calibrated:
    """Gathers the parts of one patch node's profile, as each sampler behind it finishes."""

    parts: list[Part] = field(default_factory=list)

    def add(self, patcher: ModelPatcher, part: Part) -> str:
        """The profile so far. A run that starts no later than an earlier one takes its place."""
        self.parts = [*(earlier for earlier in self.parts if earlier.first_sigma > part.first_sigma), part][
            -MOST_PARTS:
        ]
        return Profile(*identity(patcher), tuple(self.parts)).as_text()
