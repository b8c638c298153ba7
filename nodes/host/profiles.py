"""Ties profiles to ComfyUI's models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..caching.tuned.calibration import measured_part
from ..caching.tuned.profile import MOST_PARTS, Part, Profile
from .calls import network_of
from .schedule import ModelPatcher, packed_shape, streams_of, trajectory_of

VECTORS, BITS = 8, 32


def identity(patcher: ModelPatcher) -> tuple[str, str]:
    """The model's class, and which way some biases and norms lean. Quantised files and LoRAs leave those alone."""
    weights = sorted(network_of(patcher.model).named_parameters())
    vectors = [weight for _, weight in weights if weight.ndim == 1 and len(weight) >= BITS and not weight.is_meta]
    samples = (vector.detach()[:BITS].to("cpu", torch.float32) for vector in vectors[:: len(vectors) // VECTORS or 1])
    bits = [bit for sample in samples for bit in (sample > sample.median()).tolist()][: VECTORS * BITS]
    return type(patcher.model).__name__, "".join("01"[bit] for bit in bits)


@dataclass
class Ends:
    """A sampler's callback, which keeps the run's first and last predictions."""

    callback: Callable[..., None] | None
    predictions: list[Tensor] = field(default_factory=list)

    def __call__(self, step: int, denoised: Tensor, *rest: Any) -> None:
        self.predictions = [*self.predictions[:1], denoised.clone()]
        if self.callback:
            self.callback(step, denoised, *rest)


@dataclass
class Calibration:
    """Gathers the parts of one patch node's profile, as each sampler behind it finishes."""

    parts: dict[tuple[int, ...], Part] = field(default_factory=dict)  # by the latent's size

    def add(self, patcher: ModelPatcher, shapes: Sequence[Sequence[int]], sigmas: Tensor, ends: Ends) -> str | None:
        """The profile so far, or None while it would change nothing."""
        if [one.shape for one in ends.predictions] == [packed_shape(shapes)] * 2:
            trajectory = trajectory_of(sigmas.tolist(), patcher.get_model_object("model_sampling"))
            if part := measured_part(streams_of(patcher, shapes), trajectory, *ends.predictions):
                self.parts = dict([*self.parts.items(), (part.elements, part)][-MOST_PARTS:])
        return Profile(*identity(patcher), tuple(self.parts.values())).as_text() if self.parts else None
