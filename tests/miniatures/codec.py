"""The miniatures' VAE and image encoder: fixed linear maps, with nothing to train."""

import torch
import torch.nn.functional as F

# 2×2 RGB pixels become the 16 channels of one latent cell.
_BASIS = torch.linalg.qr(torch.randn(16, 12, generator=torch.Generator().manual_seed(1)))[0]
_GAIN = 4.0
IMAGE_WIDTH = 12


def to_latent(pixels):
    """(N, 3, 2h, 2w) in [0, 1] to (N, 16, h, w), in the scale the network sees."""
    return torch.einsum("cp,nphw->nchw", _BASIS, F.pixel_unshuffle(pixels - 0.5, 2)) * _GAIN


def to_pixels(latent):
    return F.pixel_shuffle(torch.einsum("cp,nchw->nphw", _BASIS, latent.float().cpu() / _GAIN), 2) + 0.5


def image_tokens(pixels):
    """Four tokens of a picture's coarse colours, where FramePack has SigLIP's."""
    return F.pixel_unshuffle(F.adaptive_avg_pool2d(pixels - 0.5, 4), 2).flatten(2).mT * _GAIN
