"""Stand-ins for the VAEs, the text encoder and SigLIP, which stock nodes can use."""

import functools

import comfy.latent_formats
import comfy.model_patcher
import comfy.sd
import torch
import torch.nn.functional as F
from comfy.clip_vision import Output
from comfy.text_encoders.hunyuan_video import HunyuanVideoTokenizer

from . import codec, words

ZOOM = 4  # with the codec's 2×2 pixels, this makes the usual 8 per latent cell


class _Pictures(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def encode(self, pixels):
        return self.scale.process_out(codec.to_latent(F.avg_pool2d(pixels.cpu() / 2 + 0.5, ZOOM)))

    def decode(self, latent):
        return F.interpolate(codec.to_pixels(self.scale.process_in(latent)), scale_factor=ZOOM) * 2 - 1


class _Clips(_Pictures):
    """Keeps every fourth frame, and fades between them."""

    def encode(self, pixels):
        frames = [codec.to_latent(F.avg_pool2d(frame.cpu() / 2 + 0.5, ZOOM)) for frame in pixels.unbind(2)[::4]]
        return self.scale.process_out(torch.stack(frames, 2))

    def decode(self, latent):
        frames = torch.stack([codec.to_pixels(frame) for frame in self.scale.process_in(latent).unbind(2)], 2)
        count, height, width = frames.shape[2:]
        frames = F.interpolate(frames, (4 * count - 3, height, width), mode="trilinear", align_corners=True)
        return F.interpolate(frames, scale_factor=(1, ZOOM, ZOOM)) * 2 - 1


class VAE(comfy.sd.VAE):
    """The host's class, with its tiling and cropping, around the miniatures' codec."""

    def __init__(self, latent_format):
        super().__init__(sd={})
        scale = getattr(comfy.latent_formats, latent_format)()
        self.latent_channels, self.latent_dim = 16, scale.latent_dimensions
        self.first_stage_model = (_Clips if self.latent_dim == 3 else _Pictures)(scale)
        self.device = self.output_device = torch.device("cpu")
        self.vae_dtype = torch.float32
        self.patcher = comfy.model_patcher.ModelPatcher(self.first_stage_model, self.device, self.device)
        if self.latent_dim == 3:
            self.upscale_ratio = (lambda frames: max(0, 4 * frames - 3), 8, 8)
            self.downscale_ratio = (lambda frames: (frames + 3) // 4, 8, 8)
            self.upscale_index_formula = self.downscale_index_formula = (4, 8, 8)


class H3VideoDecoder:
    """MiniMax H3's sizes: 5k + 2 latent frames become 17k + 5, at 16 pixels to a cell."""

    def decode(self, latent):
        count, height, width = latent.shape[2:]
        size = ((count - 2) // 5 * 17 + 5, 16 * height, 16 * width)
        return F.interpolate(latent[:, :3].cpu(), size, mode="trilinear").sigmoid().movedim(1, -1)


class H3AudioDecoder:
    """MiniMax H3's sizes: each of a second's 40 latent frames becomes 800 stereo samples."""

    audio_sample_rate = 32000

    def decode(self, latent):
        return F.interpolate(latent.cpu().permute(0, 2, 3, 1).flatten(2), scale_factor=25, mode="linear").mT


hunyuan_tokenizer = functools.cache(HunyuanVideoTokenizer)


class TextEncoder:
    @property
    def tokenizer(self):
        return hunyuan_tokenizer()

    def tokenize(self, text, images=()):
        return text

    def encode_from_tokens_scheduled(self, text):
        if isinstance(text, dict):  # from ARCache FramePack Text Encode
            text = self.tokenizer.clip_l.tokenizer.decode([token for token, _ in text["l"][0]])
        return words.conditioning(text)


class ImageEncoder:
    def encode_image(self, image, crop=True):
        output = Output()
        output.last_hidden_state = codec.image_tokens(image.movedim(-1, 1))
        return output
