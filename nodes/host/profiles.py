"""Ties profiles to ComfyUI's models."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..caching.trajectory import Trajectory
from ..caching.tuned.calibration import measured_part
from ..caching.tuned.profile import MOST_PARTS, Part, Profile
from .calls import network_of
from .schedule import ModelPatcher, Shapes, packed_shape, streams_of

VECTORS, BITS = 8, 32


def identity(patcher: ModelPatcher) -> tuple[str, str]:
    """The model's class, and which way some biases and norms lean. Quantised files and LoRAs leave those alone."""
    weights = sorted(network_of(patcher.model).named_parameters())
    vectors = [weight for _, weight in weights if weight.ndim == 1 and len(weight) >= BITS and not weight.is_meta]
    samples = (vector.detach()[:BITS].to("cpu", torch.float32) for vector in vectors[:: len(vectors) // VECTORS or 1])
    bits = [bit for sample in samples for bit in (sample > sample.median()).tolist()][: VECTORS * BITS]
    return type(patcher.model).__name__, "".join("01"[bit] for bit in bits)


@dataclass
class Calibration:
    """Gathers the parts of one patch node's profile, as each sampler behind it finishes."""

    parts: dict[tuple[int, ...], Part] = field(default_factory=dict)  # by the latent's size

    def add(self, patcher: ModelPatcher, shapes: Shapes, trajectory: Trajectory, ends: list[Tensor]) -> str | None:
        """From a run's first and last predictions. Returns the profile so far, or None if it would change nothing."""
        measurable = [one.shape for one in ends] == [packed_shape(shapes)] * 2
        if measurable and (part := measured_part(streams_of(patcher, shapes), trajectory, *ends)):
            self.parts = dict([*self.parts.items(), (part.elements, part)][-MOST_PARTS:])
        return Profile(*identity(patcher), tuple(self.parts.values())).as_text() if self.parts else None
