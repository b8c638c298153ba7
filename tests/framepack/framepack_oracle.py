"""FramePack written out plainly, on diffusers' transformer and the host's UniPC. Shares no code with the pack."""

import math
from contextlib import nullcontext
from unittest.mock import patch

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


def forward_layout(start, history, window=9):
    far, near, latest = history[:, :, -19:].split([16, 2, 1], 2)
    clean = torch.cat([start, latest], 2)
    return _layout(range(20, 20 + window), (clean, [0, 19]), (near, [17, 18]), (far, range(1, 17)))


def inverted_layout(start, history, padding, end=None, window=9):
    following, near, far = history[:, :, :19].split([1, 2, 16], 2)
    places = torch.arange(1 + padding * window + window + 19).split([1, padding * window, window, 1, 2, 16])
    first, _, noisy, post, near_at, far_at = (part.tolist() for part in places)
    clean = torch.cat([start, following if end is None else end], 2)
    return _layout(noisy, (clean, first + post), (near, near_at), (far, far_at))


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
        x / (1 + sigmas[0] ** 2) ** 0.5,  # it scales the latent to unit variance
        levels,
        order=min(3, len(sigmas) - 2),
        method="multistep",
        lower_order_final=False,
    )
    return predictions[-1]


def levels(steps, frames, height, width):
    shift = min(7, math.exp(0.5 + 0.65 * (frames * height * width / 4 - 256) / 3840))
    even = torch.linspace(1, 0, steps + 1)
    return shift * even / (1 + (shift - 1) * even)


def video(network, inputs, mode, sections, steps, seed, prompts=None):
    """`inputs` has the sampler's names. `prompts` has one for each section, in generation order."""
    latents = {name: one["samples"] * SCALE for name, one in inputs.items() if isinstance(one, dict)}
    start, image = latents["start_latent"], inputs["image_embeds"].last_hidden_state
    cfg, rescale = inputs.get("cfg", 1), inputs.get("cfg_rescale", 0)
    window, denoise, strength = inputs.get("window", 9), inputs.get("denoise", 1), inputs.get("end_strength", 1)
    if "end_image_embeds" in inputs:
        image = (1 - strength / 2) * image + strength / 2 * inputs["end_image_embeds"].last_hidden_state
    shape = (1, 16, window, *start.shape[3:])
    generator = torch.Generator().manual_seed(seed)
    if inputs.get("text_to_video") == "from noise":
        start = torch.randn(start.shape, generator=generator)
    opening = latents.get("previous_video", start[:, :, :0] if "text_to_video" in inputs else start)
    for _ in range(1, opening.shape[2], window):  # the draws that made the opening
        torch.randn(shape, generator=generator)

    def section(index, place, layout):
        def predict(x, sigma):
            v = velocity(network, x, sigma, prompts[index] if prompts else inputs["positive"], image, layout)
            if cfg != 1:
                against = velocity(network, x, sigma, inputs["negative"], image, layout)
                guided = against + cfg * (v - against)
                v = rescale * guided * v.std() / guided.std() + (1 - rescale) * guided
            return x - sigma * v

        x = torch.randn(shape, generator=generator)
        if "source_video" in latents:
            source = latents["source_video"][:, :, opening.shape[2] + place * window :][:, :, :window]
            x = denoise * x + (1 - denoise) * source
        return solve(predict, x, denoise * levels(steps, *shape[2:]))

    history = torch.zeros(1, 16, 19, *start.shape[3:])
    if mode == "inverted":
        anchor = opening[:, :, -1:] if "previous_video" in inputs else start
        paddings = [3] + [2] * (sections - 3) + [1, 0] if sections > 4 else range(sections - 1, -1, -1)
        for index, padding in enumerate(paddings):
            end = strength * latents["end_latent"] if "end_latent" in inputs and index == 0 else None
            layout = inverted_layout(anchor, history, padding, end, window)
            history = torch.cat([section(index, sections - 1 - index, layout), history], 2)
        return torch.cat([opening, history[:, :, :-19]], 2) / SCALE
    history = torch.cat([history, opening], 2)
    for index in range(sections):
        history = torch.cat([history, section(index, index, forward_layout(start, history, window))], 2)
    return history[:, :, 19:] / SCALE


def one_frame(network, inputs, steps, seed, pictures, indices, target, compressed):
    """`pictures` are the unscaled clean frames, at these `indices`. `compressed` adds the empty 2x and 4x history."""
    clean = torch.cat(pictures, 2) * SCALE
    near, far = (torch.zeros(1, 16, frames, *clean.shape[3:]) for frames in (2, 16))
    layout = _layout([target], (clean, indices), (near, [11, 12]), (far, range(13, 29)))

    def predict(x, sigma):
        image = inputs["image_embeds"].last_hidden_state
        return x - sigma * velocity(network, x, sigma, inputs["positive"], image, layout)

    def clean_alone(tokens, clean, near, far, *rotations, pack=network._pack_history_states):
        return pack(tokens, clean, None, None, *rotations)

    noise = torch.randn(1, 16, 1, *clean.shape[3:], generator=torch.Generator().manual_seed(seed))
    with nullcontext() if compressed else patch.object(network, "_pack_history_states", clean_alone):
        return solve(predict, noise, levels(steps, *noise.shape[2:])) / SCALE


def assert_same_video(video, expected):
    assert expected.std() > 0.3
    torch.testing.assert_close(video, expected, atol=5e-4, rtol=0)
