"""How far a result is from the uncached one."""

import math
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from environment import ROOT
from miniatures import pretrained
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

IDENTICAL = 100.0  # dB
VGG = "timm/vgg16.tv_in1k"
SMALLEST = 32  # pixels; VGG halves a picture four times


def load_lpips() -> Any:
    """LPIPS 0.1 on VGG-16. Raises `pretrained.Unavailable` where the backbone cannot be downloaded."""
    import lpips

    backbone = safetensors.torch.load_file(Path(pretrained.download(VGG), "model.safetensors"))
    with torch.device("meta"):
        network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    weights = safetensors.torch.load_file(ROOT / "tests" / "data" / "lpips_vgg_linear.safetensors")
    weights |= {key: backbone["features." + key.split(".", 2)[2]] for key in network.state_dict() if "slice" in key}
    network.scaling_layer = lpips.ScalingLayer()
    network.load_state_dict(weights, strict=False, assign=True)
    return network.requires_grad_(False)


def fine_detail(pictures: Tensor) -> Tensor:
    """For each of (N, 3, H, W), the standard deviation of the picture minus its 3×3 mean."""
    return (pictures - F.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False)).flatten(1).std(1)


def picture_metrics(pictures: Tensor, references: Tensor, lpips: Any = None) -> dict[str, list[float]]:
    """One value for each of (N, H, W, 3)."""
    metrics: dict[str, list[float]] = {name: [] for name in ("psnr", "ssim", "detail", *["lpips"] * bool(lpips))}
    for picture, reference in zip(pictures.nan_to_num(), references.nan_to_num(), strict=True):
        pair = reference.numpy(), picture.numpy()
        psnr = math.inf if picture.equal(reference) else peak_signal_noise_ratio(*pair, data_range=1)
        metrics["psnr"].append(min(float(psnr), IDENTICAL))
        metrics["ssim"].append(float(structural_similarity(*pair, data_range=1, channel_axis=-1)))
        both = torch.stack([picture, reference]).movedim(-1, 1)
        kept, whole = fine_detail(both).clamp(min=1e-9)
        metrics["detail"].append(float(kept / whole))
        if lpips:
            both = F.interpolate(both, scale_factor=math.ceil(SMALLEST / min(both.shape[2:])))
            metrics["lpips"].append(float(lpips(both[:1], both[1:], normalize=True)))
    return metrics


def snr(signal: Tensor, reference: Tensor) -> float:
    """In dB. For audio, which has no peak to measure against."""
    return min(float(10 * (reference.square().mean() / (signal - reference).square().mean()).log10()), IDENTICAL)
