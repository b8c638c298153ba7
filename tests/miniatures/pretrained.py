"""A real pretrained diffusion model as a ComfyUI MODEL: Ho et al.'s 32×32 DDPM. It is downloaded, and has no prompt."""

import functools

import comfy.latent_formats
import comfy.model_base
import comfy.model_management
import comfy.model_patcher
import comfy.supported_models_base
import numpy as np
import torch
from comfy.model_base import ModelType
from huggingface_hub import snapshot_download

NAME = "google/ddpm-cifar10-32"
SHAPE = (3, 32, 32)
PROMPT = [[torch.zeros(1, 1, 1), {}]]
HIGHEST_SIGMA = 80.0  # beyond it, dividing by the signal's share magnifies the network's own error
BETAS = {"linear_start": 1e-4, "linear_end": 0.02}


class Unavailable(Exception):
    pass


def download(name):
    """The folder of a model's configuration and safetensors files."""
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        raise Unavailable(f"{name} could not be downloaded from huggingface.co ({type(error).__name__})") from error


@functools.cache
def unet():
    from diffusers import UNet2DModel

    network = UNet2DModel.from_pretrained(download(NAME), use_safetensors=True, low_cpu_mem_usage=False)
    return network.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def _sigmas():
    kept = torch.linspace(*BETAS.values(), 1000, dtype=torch.float64).neg().add(1).cumprod(0)
    return ((1 - kept) / kept).sqrt()


class NoisePredictor(torch.nn.Module):
    dtype = torch.float32

    def __init__(self):
        super().__init__()
        self.unet = unet()

    def forward(self, x, timestep, **_):
        return self.unet(x.contiguous(memory_format=torch.channels_last), timestep).sample.contiguous()


class FlowPredictor(NoisePredictor):
    def forward(self, x, timestep, **_):
        sigma = timestep.view(-1, 1, 1, 1) / 1000
        s = sigma.clamp(max=HIGHEST_SIGMA / (1 + HIGHEST_SIGMA))
        step = np.interp((s / (1 - s)).log().flatten().cpu(), _sigmas().log(), np.arange(1000))
        noise = super().forward(x / (s**2 + (1 - s) ** 2).sqrt(), torch.tensor(step).to(x))
        return (x - (x - s * noise) / (1 - s)) / sigma


class Pixels(comfy.latent_formats.LatentFormat):
    latent_channels = 3
    spacial_downscale_ratio = 1


def _patcher(network, kind):
    config = comfy.supported_models_base.BASE({"disable_unet_model_creation": True})
    config.latent_format = Pixels()
    model = comfy.model_base.BaseModel(config, kind)
    model.diffusion_model = network
    return comfy.model_patcher.ModelPatcher(model, comfy.model_management.get_torch_device(), torch.device("cpu"))


def noise_model(highest_sigma=HIGHEST_SIGMA):
    """Like SDXL, whose highest sigma is 14.6."""
    model, sigmas = _patcher(NoisePredictor(), ModelType.EPS), _sigmas()
    model.model.model_sampling.set_sigmas(sigmas[sigmas <= highest_sigma])
    return model


def inputs(batch):
    """For `kit.sample`."""
    return {"latent": torch.zeros(batch, *SHAPE), "positive": PROMPT, "negative": PROMPT, "cfg": 1.0}


def flow_model(shift=1.0):
    model = _patcher(FlowPredictor(), ModelType.FLOW)
    model.model.model_sampling.set_parameters(shift)
    model.model.model_sampling.sigmas.clamp_(max=1)  # rounding past 1 breaks some samplers
    return model
