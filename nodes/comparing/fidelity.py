"""Measures a result against a reference, and keeps only what the sheet shows of it."""

import math
from dataclasses import dataclass
from statistics import fmean

import comfy.model_management
import torch
import torch.nn.functional as F
from kornia.metrics import ssim
from torch import Tensor

IDENTICAL = 1e-10  # a relative squared error; it reads as 100 dB
SSIM_WINDOW = 11
SSIM_BAND = 128  # rows at a time: a whole picture takes many times its size in memory, and is slower
CROP_SHARE, SMALLEST_CROP = 1 / 6, 16  # of each side; pixels
FFT_SIZE = 1024
STRIP = 128, 768  # a kept spectrogram's bands and columns


@dataclass(frozen=True)
class Media:
    pictures: Tensor | None = None  # (count, height, width, channels)
    audio: Tensor | None = None  # (batch, channels, samples), or a latent
    sample_rate: int | None = None  # None for a latent
    noun: str = "picture"  # what one of `pictures` is called


@dataclass(frozen=True)
class Spot:
    """A picture of the batch or video, and a box in it."""

    index: int
    name: str  # such as "frame 3 of 81"; empty if there is only one
    left: int
    top: int
    width: int
    height: int

    def crop(self, picture: Tensor) -> Tensor:
        return picture[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclass(frozen=True)
class View:
    """One picture and a small spectrogram."""

    picture: Tensor | None
    spectrogram: Tensor | None


@dataclass(frozen=True)
class Fidelity:
    closeness: float  # in dB: the pictures' PSNR, or with no pictures the audio's SNR
    figures: list[str]
    worst: Spot | None


def decibels(error: float) -> float:
    return -10 * math.log10(max(error, IDENTICAL)) + 0.0  # never -0


def _magnitudes(waveform: Tensor) -> Tensor:
    window = torch.hann_window(FFT_SIZE)
    channels = waveform.flatten(0, 1).float().cpu()
    return torch.stft(channels, FFT_SIZE, FFT_SIZE // 2, window=window, pad_mode="constant", return_complex=True).abs()


def audio_snr(audio: Tensor, reference: Tensor, decoded: bool) -> float:
    """Sound is compared by its spectrogram: a vocoder's phase can change wholly with no audible effect."""
    a, b = (_magnitudes(one) if decoded else one.float() for one in (audio, reference))
    return decibels(float((a - b).square().mean() / b.square().mean().clamp(min=IDENTICAL)))


def _picture_figures(picture: Tensor, reference: Tensor) -> tuple[float, float]:
    """The mean squared error, and SSIM."""
    comfy.model_management.throw_exception_if_processing_interrupted()
    device = comfy.model_management.get_torch_device()
    a, b = (one.to(device, torch.float32).movedim(-1, 0)[None] for one in (picture, reference))
    window = min(SSIM_WINDOW, (min(a.shape[2:]) - 1) | 1)  # odd, and within the picture
    by_row = []
    for top in range(0, a.shape[2] - window + 1, SSIM_BAND):
        band = slice(top, top + SSIM_BAND + window - 1)
        own, original = (one[:, :, band].contiguous() for one in (a, b))
        by_row.append(ssim(own, original, window, padding="valid").mean((0, 1, 3)))
    return float((a - b).square_().mean()), float(torch.cat(by_row).mean())


def _largest_difference(picture: Tensor, reference: Tensor, index: int, name: str) -> Spot:
    error = (picture.float().cpu() - reference.float().cpu()).square().mean(-1).nan_to_num(1.0)
    share = min(1, max(CROP_SHARE, SMALLEST_CROP / min(error.shape)))
    height, width = (round(side * share) for side in error.shape)
    stride = max(1, min(height, width) // 16)
    across = F.avg_pool2d(error[None], (1, width), (1, stride), ceil_mode=True)
    means = F.avg_pool2d(across, (height, 1), (stride, 1), ceil_mode=True)[0]
    row, column = divmod(int(means.argmax()), means.shape[1])
    left, top = min(column * stride, error.shape[1] - width), min(row * stride, error.shape[0] - height)
    return Spot(index, name, left, top, width, height)


def measure(media: Media, reference: Media) -> Fidelity:
    """The two have the same parts and shapes. Pictures are taken one at a time, to spare memory."""
    levels, figures, worst = [], [], None
    if media.pictures is not None and reference.pictures is not None:
        errors, ssims = zip(*map(_picture_figures, media.pictures, reference.pictures), strict=True)
        index = int(torch.tensor(errors).argmax())
        name = f"{reference.noun} {index + 1} of {len(errors)}" if len(errors) > 1 else ""
        worst = _largest_difference(media.pictures[index], reference.pictures[index], index, name)
        levels.append(decibels(fmean(errors)))  # a mean of dB would let identical pictures hide the others
        figures.append(f"PSNR {levels[0]:.1f} dB, SSIM {fmean(ssims):.3f}")
        if name:
            figures.append(f"worst is {name}, at {decibels(errors[index]):.1f} dB")
    if media.audio is not None and reference.audio is not None:
        levels.append(audio_snr(media.audio, reference.audio, decoded=bool(reference.sample_rate)))
        figures.append(f"audio SNR {levels[-1]:.1f} dB" + ("" if reference.sample_rate else " (from the latent)"))
    return Fidelity(levels[0], figures, worst)


def view(media: Media, spot: Spot | None) -> View:
    picture = spectrogram = None
    if media.pictures is not None and spot:
        picture = media.pictures[spot.index].to("cpu", torch.float32, copy=True)  # a slice would hold the whole video
    if media.audio is not None and media.sample_rate:
        magnitudes = _magnitudes(media.audio[:1]).mean(0)
        # Low notes get more of the height, as on a mel scale.
        bins = (torch.linspace(1, 0, 8 * STRIP[0]).square() * (len(magnitudes) - 1)).round().long()
        columns = F.adaptive_avg_pool1d(magnitudes, STRIP[1])
        spectrogram = F.adaptive_avg_pool2d(columns[bins][None], STRIP)[0]
    return View(picture, spectrogram)
