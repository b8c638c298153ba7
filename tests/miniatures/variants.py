"""Trained miniatures, changed to imitate other kinds of model."""

import torch


def rescaled(model, scale, given=0.0):
    """A flow model of `given` + `scale` × the miniature's latents. A small scale is like an edit of a given picture."""

    def wrapper(apply_model, call):
        sigma = call["timestep"]
        signal = 1 - sigma.view(-1, 1, 1, 1)
        spread = scale * signal + (1 - signal)
        x = (call["input"] - signal * given) / spread
        return given + scale * apply_model(x, sigma / spread.flatten(), **call["c"])

    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    return model


def unscaled(model, latent, scale, given=0.0):
    return model.model.process_latent_out((model.model.process_latent_in(latent) - given) / scale)


def distilled(model, inner_steps=4):
    """A stand-in for a few-step flow model: it predicts where the miniature's own Euler steps would end."""

    def wrapper(apply_model, call):
        x, sigma = call["input"], call["timestep"]
        for left in range(inner_steps, 0, -1):
            x = x.lerp(apply_model(x, sigma * left / inner_steps, **call["c"]), 1 / left)
        return x

    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    return model


def with_fp8_activations(model):
    """Rounds the input of every linear layer in the blocks, as fp8 multiplication does. Changes `model` itself."""
    largest = torch.finfo(torch.float8_e4m3fn).max

    def rounded(_, inputs):
        return inputs[0].clamp(-largest, largest).to(torch.float8_e4m3fn).to(inputs[0].dtype)

    for name, layer in model.model.diffusion_model.named_modules():
        if "blocks." in name and hasattr(layer, "in_features"):
            layer.register_forward_pre_hook(rounded)
    return model
