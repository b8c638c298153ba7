"""Trained miniatures, changed so that the built-in guess of where layout settles is wrong."""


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
