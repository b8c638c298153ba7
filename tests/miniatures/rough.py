"""The FLUX miniature, made as hard to forecast as real FLUX by a seeded disturbance of its last block."""

import functools
import math

import torch

from . import kit

STRENGTH = 0.265  # of the block's output
KNOTS = 128
MEMORY = 2.0  # the disturbance's correlation time, on `_clock`


def _clock(sigma):
    """Runs about equally far over each gap of real FLUX's best schedule, which are equally hard to forecast."""
    shift = kit.REGIMES["megapixel"].shift
    position = 1 - sigma / (shift + (1 - shift) * sigma)
    return math.log1p(position / 0.03) + 0.6 * position**4


@functools.lru_cache(4)
def _path(shape, seed):
    """An Ornstein–Uhlenbeck process at even times. Like real FLUX's velocity, it has no slope to follow."""
    path = torch.randn(KNOTS + 2, *shape, generator=torch.Generator().manual_seed(seed))
    kept = math.exp(-_clock(0) / KNOTS / MEMORY)
    for knot in range(1, len(path)):
        path[knot] = kept * path[knot - 1] + math.sqrt(1 - kept**2) * path[knot]
    return path


def load(seed=0):
    """The disturbance depends on sigma alone, so every run meets the same one. Caches of blocks meet it too."""
    model, now = kit.load("flux"), {}
    network = model.model.diffusion_model

    def note_sigma(_, args):
        now["knot"] = KNOTS * _clock(min(float(args[1][0]), 1)) / _clock(0)

    def disturb(_, __, out):
        knot, share = divmod(now["knot"], 1)
        before, after = _path(out.shape[1:], seed)[int(knot) :][:2].to(out)
        return out + STRENGTH * out.std(-1, keepdim=True) * torch.lerp(before, after, share)

    network.register_forward_pre_hook(note_sigma)
    network.single_blocks[-1].register_forward_hook(disturb)
    return model


# Of 50 steps: from, to and look-back, then real FLUX's error (Wang et al., "The Golden Path Hypothesis").
REAL_FLUX = {
    (4, 6, 2): 0.175, (6, 9, 3): 0.180, (9, 13, 5): 0.179, (13, 18, 5): 0.166,
    (18, 25, 5): 0.186, (25, 34, 5): 0.189, (34, 43, 5): 0.179, (43, 49, 3): 0.214,
}  # fmt: skip


def forecast_errors(model, seed=0, batch=4):
    """The mean error of a first-order forecast of the mean velocity, over each of those gaps."""
    sigmas = kit.sigmas(model, "simple", 50)
    xs, vs = [], []

    def keep(step, denoised, x, _):
        xs.append(x.clone())
        vs.append((x - denoised) / sigmas[step])

    kit.sample(model, 50, seed, batch, callback=keep)
    errors = {}
    for a, b, k in REAL_FLUX:
        back, gap = sigmas[a] - sigmas[a - k], sigmas[b] - sigmas[a]
        slope = (xs[a] - xs[a - k] - back * vs[a - k]) / back**2
        errors[a, b, k] = float(((xs[b] - xs[a]) / gap - vs[a] - gap * slope).abs().mean())
    return errors
