"""The picture sizes that FramePack was trained on."""

import comfy.utils
from torch import Tensor

_LANDSCAPE = ((416, 960), (448, 864), (480, 832), (512, 768), (544, 704), (576, 672), (608, 640))
BUCKETS = sorted({*_LANDSCAPE, *(size[::-1] for size in _LANDSCAPE)}, reverse=True)  # (height, width), tallest first
RESOLUTION = 640


def bucket_for(height: int, width: int, resolution: int = RESOLUTION) -> tuple[int, int]:
    """The bucket nearest in shape, the taller on a tie, scaled by `resolution` to multiples of 16."""
    rows, columns = min(BUCKETS, key=lambda size: abs(height * size[1] - width * size[0]))
    return round(rows * resolution / RESOLUTION / 16) * 16, round(columns * resolution / RESOLUTION / 16) * 16


def fit(image: Tensor, height: int, width: int) -> Tensor:
    return comfy.utils.common_upscale(image[..., :3].movedim(-1, 1), width, height, "lanczos", "center").movedim(1, -1)
