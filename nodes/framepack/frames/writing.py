"""Writes frames to an MP4 file as they come."""

import math
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import folder_paths
import torch
from torch import Tensor

from ..sections import FPS
from .decoding import Decoding

_SAMPLE_RATE = 48_000  # AAC takes only some rates
_LAYOUTS = {1: "mono", 6: "5.1"}  # any other number of channels becomes stereo


def write_videos(decoding: Decoding, audio: dict[str, Any] | None, crf: int) -> list[Path]:
    """One file for each video, in the folder that ComfyUI empties when it starts. A failure leaves none."""
    folder = Path(folder_paths.get_temp_directory())
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"framepack_{uuid.uuid4().hex}.mp4" for _ in decoding.videos]
    try:
        for index, (video, path) in enumerate(zip(decoding.videos, paths, strict=True)):
            with av.open(str(path), "w") as file:
                picture = file.add_stream("h264", rate=FPS, options={"crf": str(crf)})
                picture.width, picture.height, picture.pix_fmt = decoding.width, decoding.height, "yuv420p"
                if audio and audio["waveform"].numel():
                    waveform = audio["waveform"][index % len(audio["waveform"])]
                    _write_sound(file, waveform, int(audio["sample_rate"]), decoding.length / FPS)
                _write_frames(file, picture, decoding.frames(video))
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    return paths


def _write_sound(file: Any, waveform: Tensor, rate: int, seconds: float) -> None:
    """Cut to the video's length. It goes first, so that a fault in it shows before the long work."""
    stream = file.add_stream("aac", rate=_SAMPLE_RATE, layout=_LAYOUTS.get(len(waveform), "stereo"))
    interleaved = waveform[:, : math.ceil(seconds * rate)].T.reshape(1, -1).float().cpu().contiguous()
    sound = av.AudioFrame.from_ndarray(interleaved.numpy(), format="flt", layout=f"{len(waveform)}c")
    sound.sample_rate, sound.pts = rate, 0
    file.mux([*stream.encode(sound), *stream.encode(None)])


def _write_frames(file: Any, stream: Any, frames: Iterable[Tensor]) -> None:
    for frame in frames:
        pixels = (frame.float() * 255).round_().clamp_(0, 255).to("cpu", torch.uint8).contiguous()
        file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.numpy(), format="rgb24")))
    file.mux(stream.encode(None))
