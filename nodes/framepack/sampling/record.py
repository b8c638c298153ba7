"""A video's record. Its steps, counts and time are this run's own: a restored section has none."""

import io
from dataclasses import dataclass, field
from typing import Any

from comfy.latent_formats import HunyuanVideo
from latent_preview import Latent2RGBPreviewer
from torch import Tensor

from ...reporting.record import Record


def filmstrip(latent: Tensor) -> bytes:
    """A JPEG file of the latent frames, one above another, at a pixel for each cell. Needs no VAE."""
    scale = HunyuanVideo()
    previewer = Latent2RGBPreviewer(scale.latent_rgb_factors, scale.latent_rgb_factors_bias)
    file = io.BytesIO()
    previewer.decode_latent_to_preview(scale.process_in(latent).flatten(2, 3)).save(file, "JPEG", quality=85)
    return file.getvalue()


@dataclass
class Progress:
    """What the editor's player needs to know."""

    sections: int = 0  # as asked for, even after a stop
    window: int = 0
    done: int = 0
    before: int = 0  # latent frames in front of the finished sections, in the video that a stop would pass on
    frames: int = 0  # latent frames in the finished sections


@dataclass
class VideoRecord(Record):
    video: Progress = field(default_factory=Progress)
    restored: list[int] = field(default_factory=list)  # as `Step.section`
    place_in_batch: str = ""

    def cut_short(self) -> None:
        self.sections = self.video.done
        self.playback = [row for row in self.playback if row[0] < self.sections]

    @property
    def planned(self) -> int:
        return max(self.expected - self.expected * len(self.restored) // max(self.sections, 1), len(self.steps))

    def headline(self) -> str:
        sentences = [f"{self.place_in_batch}."] if self.place_in_batch else []
        if self.restored:
            sentences.append(f"{len(self.restored)} of {self.video.sections} sections restored from an earlier run.")
        sampled = self.steps or self.status != "finished"
        return " ".join([*sentences, super().headline() if sampled else "Nothing was sampled."])

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"restored": list(self.restored), "video": dict(vars(self.video))}
