"""FramePack written out plainly, on diffusers' transformer and the host's UniPC. Shares no code with the pack."""

import math

import torch
from comfy.extra_samplers import uni_pc

SCALE = 0.476986


def velocity(network, x, sigma, prompt, image, layout):
    text, extras = prompt[0]
    timestep = (1000 * sigma).bfloat16().float().reshape(1)
    mask, guidance = torch.ones(text.shape[:2]), torch.tensor([9984.0])
    return network(x, timestep, text, mask, extras["pooled_output"], image, guidance=guidance, **layout).sample


def _layout(noisy, clean, near, far):
    layout = {"indices_latents": torch.tensor(noisy)}
    for name, (latents, indices) in {"clean": clean, "history_2x": near, "history_4x": far}.items():
        layout |= {f"latents_{name}": latents, f"indices_latents_{name}": torch.tensor(indices)}
    return layout


def forward_layout(start, history):
    far, near, latest = history[:, :, -19:].split([16, 2, 1], 2)
    return _layout(range(20, 29), (torch.cat([start, latest], 2), [0, 19]), (near, [17, 18]), (far, range(1, 17)))


def inverted_layout(start, history, padding, end=None):
    following, near, far = history[:, :, :19].split([1, 2, 16], 2)
    o = 9 * padding
    clean = torch.cat([start, following if end is None else end], 2)
    return _layout(range(o + 1, o + 10), (clean, [0, o + 10]), (near, [o + 11, o + 12]), (far, range(o + 13, o + 29)))


def solve(predict, x, sigmas):
    """The last prediction that the host's UniPC makes, with its orders never lowered."""
    predictions = []

    def model(latent, sigma):
        predictions.append(predict(latent, sigma))
        return predictions[-1]

    if len(sigmas) == 2:
        return predict(x, sigmas[:1])
    levels, schedule = sigmas.clamp(min=0.001), uni_pc.SigmaConvert()
    noise_of = uni_pc.model_wrapper(lambda latent, sigma: uni_pc.predict_eps_sigma(model, latent, sigma), schedule)
    uni_pc.UniPC(noise_of, schedule, variant="bh1").sample(
        x / 2**0.5, levels, order=min(3, len(sigmas) - 2), method="multistep", lower_order_final=False
    )
    return predictions[-1]


def video(network, inputs, mode, sections, steps, seed, cfg=1.0, rescale=0.0, prompts=None):
    """`prompts` has one for each section, in generation order."""
    start, image = inputs["start_latent"]["samples"] * SCALE, inputs["image_embeds"].last_hidden_state
    height, width = start.shape[3:]
    shift = min(7, math.exp(0.5 + 0.65 * (9 * height * width / 4 - 256) / 3840))
    even = torch.linspace(1, 0, steps + 1)
    sigmas = shift * even / (1 + (shift - 1) * even)
    generator = torch.Generator().manual_seed(seed)
    history = torch.zeros(1, 16, 19, height, width)

    def section(index, layout):
        def predict(x, sigma):
            v = velocity(network, x, sigma, prompts[index] if prompts else inputs["positive"], image, layout)
            if cfg != 1:
                against = velocity(network, x, sigma, inputs["negative"], image, layout)
                guided = against + cfg * (v - against)
                v = rescale * guided * v.std() / guided.std() + (1 - rescale) * guided
            return x - sigma * v

        return solve(predict, torch.randn(1, 16, 9, height, width, generator=generator), sigmas)

    if mode == "inverted":
        paddings = [3] + [2] * (sections - 3) + [1, 0] if sections > 4 else range(sections - 1, -1, -1)
        for index, padding in enumerate(paddings):
            end = inputs["end_latent"]["samples"] * SCALE if "end_latent" in inputs and index == 0 else None
            history = torch.cat([section(index, inverted_layout(start, history, padding, end)), history], 2)
        return torch.cat([start, history[:, :, :-19]], 2) / SCALE
    opening = inputs["previous_video"]["samples"] * SCALE if "previous_video" in inputs else start
    history = torch.cat([history, opening], 2)
    for _ in range(1, opening.shape[2], 9):  # the draws that made the opening
        torch.randn(1, 16, 9, height, width, generator=generator)
    for index in range(sections):
        history = torch.cat([history, section(index, forward_layout(start, history))], 2)
    return history[:, :, 19:] / SCALE
