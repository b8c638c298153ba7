"""Fits pictures to the sizes that FramePack was trained on."""

import comfy.utils
from PIL import ImageColor
from torch import Tensor

_LANDSCAPE = ((416, 960), (448, 864), (480, 832), (512, 768), (544, 704), (576, 672), (608, 640))
BUCKETS = sorted({*_LANDSCAPE, *(size[::-1] for size in _LANDSCAPE)}, reverse=True)  # (height, width), tallest first
RESOLUTION = 640


def bucket_for(height: int, width: int, resolution: int = RESOLUTION) -> tuple[int, int]:
    """The bucket nearest in shape, the taller on a tie, scaled by `resolution` to multiples of 16."""
    rows, columns = min(BUCKETS, key=lambda size: abs(height * size[1] - width * size[0]))
    return round(rows * resolution / RESOLUTION / 16) * 16, round(columns * resolution / RESOLUTION / 16) * 16


def flatten(image: Tensor, mask: Tensor | None, background: str) -> Tensor:
    """Puts a colour behind what the mask or the picture's own alpha makes clear. Clear pixels may hold anything."""
    try:
        colour = image.new_tensor(ImageColor.getrgb(background.strip())[:3]) / 255
    except ValueError:
        raise ValueError(f"background is {background!r}. Write a colour such as white or #808080.") from None
    flat = image[..., :3] if image.shape[-1] < 4 else colour.lerp(image[..., :3], image[..., 3:4])
    if mask is None:
        return flat
    clear = comfy.utils.reshape_mask(mask.to(image), (len(image), 1, *image.shape[1:3]))
    return flat.lerp(colour, clear.movedim(1, -1))


def fit(image: Tensor, height: int, width: int) -> Tensor:
    return comfy.utils.common_upscale(image[..., :3].movedim(-1, 1), width, height, "lanczos", "center").movedim(1, -1)
