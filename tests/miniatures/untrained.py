"""The host's own model classes at miniature size, with random weights. Good for plumbing, not for fidelity."""

import comfy.model_management
import comfy.model_patcher
import comfy.nested_tensor
import comfy.ops
import comfy.supported_models
import torch
from comfy.ldm.ace.lyric_encoder import ConformerEncoder
from comfy.ldm.audio.embedders import NumberConditioner

from .specs import SPECS
from .words import WIDTH


def randomise(network, seed=0, gain=1.0):
    generator = torch.Generator().manual_seed(seed)
    for name, weight in network.named_parameters():
        values = torch.randn(weight.shape, generator=generator)
        if weight.ndim > 1:
            values *= 0.5 / weight[0].numel() ** 0.5
        else:
            values = 0.1 * values + gain * (not name.endswith("bias"))
        weight.data = values.to(weight)


def is_available(name):
    return hasattr(comfy.supported_models, SPECS[name].host_class)


def _duration_embedders(name, seed):
    """Stable Audio's are built from the checkpoint."""
    embedder = NumberConditioner(768, **({"fourier_features_type": "expo"} if name == "Stable Audio 3" else {}))
    randomise(embedder, seed)
    return {
        f"conditioner.conditioners.seconds_{which}.{key}": weight
        for which in ("start", "total")
        for key, weight in embedder.state_dict().items()
    }


def build(name, seed=0, dtype=torch.float32, **changes):
    spec = SPECS[name]
    config = getattr(comfy.supported_models, spec.host_class)(spec.config | changes)
    config.unet_config |= spec.config | changes  # some classes put their full sizes back
    config.set_inference_dtype(dtype, None)
    model = config.get_model(_duration_embedders(name, seed) if name.startswith("Stable Audio") else {})
    network = model.diffusion_model
    for module in spec.unused:
        delattr(network, module)
    if name == "ACE-Step":  # its configuration does not reach the lyric encoder's size
        width = spec.config["lyric_hidden_size"]
        network.lyric_encoder = ConformerEncoder(
            width, width, 2, width, 1, static_chunk_size=0, dtype=dtype, operations=comfy.ops.disable_weight_init
        )
    for key, buffer in network.state_dict().items():
        if key.endswith("inv_freq"):  # RoPE frequencies that come from the checkpoint
            buffer.copy_(torch.logspace(0, -3, len(buffer)))
    randomise(network, seed, spec.gain)
    return comfy.model_patcher.ModelPatcher(
        model.eval(), comfy.model_management.get_torch_device(), torch.device("cpu")
    )


def inputs(name, seed=0, batch=1):
    """A latent, and positive and negative conditioning, that suit the model."""
    spec, generator = SPECS[name], torch.Generator().manual_seed(seed)

    def filled(value):
        if isinstance(value, list):
            return [filled(item) for item in value]
        return torch.rand(value, generator=generator) if isinstance(value, tuple) else value

    extras = {key: filled(value) for key, value in spec.extras.items()}
    prompts = ([[filled((1, 4, spec.text_width)), {"pooled_output": filled((1, WIDTH)), **extras}]] for _ in range(2))
    if isinstance(spec.latent[0], tuple):
        return comfy.nested_tensor.NestedTensor([torch.zeros(batch, *shape) for shape in spec.latent]), *prompts
    return torch.zeros(batch, *spec.latent), *prompts
