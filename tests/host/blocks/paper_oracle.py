"""OriCache as the paper has it, with Euler and CFG, written plainly. Shares no code with the pack."""

import comfy.samplers
import torch
from miniatures import kit


def modulated_input(network, args):
    if hasattr(network, "double_blocks"):
        first, _ = network.double_blocks[0].img_mod(args["vec"])
        shift, scale = first.shift, first.scale
    else:
        width = args["img"].shape[-1]
        shift, scale = network.joint_blocks[0].x_block.adaLN_modulation(args["vec"])[:, None].split(width, -1)[:2]
    return torch.nn.functional.layer_norm(args["img"], args["img"].shape[-1:], eps=1e-6) * (1 + scale) + shift


def score(kind, change, last_change):
    if kind == "combined":
        return (change - last_change).square().sum() / last_change.square().sum()
    if kind == "magnitude":
        return (change.norm() / last_change.norm() - 1) ** 2
    return (change / change.norm() - last_change / last_change.norm()).square().sum()


class Naive:
    def __init__(self, network, sigmas, tau, kind, order, alpha):
        self.__dict__.update(locals())
        self.probes, self.residuals, self.computed, self.total = [], [], [], 0
        doubles = getattr(network, "double_blocks", None) or network.joint_blocks
        self.keys = [("double_block", i) for i in range(len(doubles))]
        self.keys += [("single_block", i) for i in range(len(getattr(network, "single_blocks", ())))]

    def decide(self, z):
        self.probes.append(z.double())
        step = len(self.probes) - 1
        if step >= 2:
            self.total += score(self.kind, self.probes[-1] - self.probes[-2], self.probes[-2] - self.probes[-3])
        if step < 2 or step == len(self.sigmas) - 2 or self.total >= self.tau:
            self.computed.append(step)
            self.total = 0
        return step

    def forecast(self):
        (latest, r0), *earlier = list(zip(self.sigmas[self.computed], self.residuals, strict=True))[::-1]
        earlier = [(self.alpha**i, sigma, r) for i, (sigma, r) in enumerate(earlier[: self.order])]
        if not earlier:
            return r0
        reach = (latest - self.sigmas[self.step]) / sum(weight * (sigma - latest) for weight, sigma, _ in earlier)
        return r0 + reach * sum(weight * (r0 - r) for weight, _, r in earlier)

    def hook(self, key):
        def run(args, extra):
            if key == self.keys[0]:
                self.entered, self.step = args["img"].clone(), self.decide(modulated_input(self.network, args))
            compute = self.step in self.computed
            out = extra["original_block"](args) if compute else args
            if key == self.keys[-1]:
                image = out["img"][:, -self.entered.shape[1] :]
                if compute:
                    self.residuals.append(image - self.entered)
                else:
                    image[:] = self.entered + self.forecast()
            return out

        return run


@torch.inference_mode()
def sample(model, steps, seed, tau, kind="combined", order=0, alpha=0.5):
    """The latent and the computed steps."""
    sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", steps)
    naive = Naive(model.model.diffusion_model, sigmas, tau, kind, order, alpha)
    hooked = model.clone()
    for key in naive.keys:
        hooked.set_model_patch_replace(naive.hook(key), "dit", *key)
    latent = kit.sample(hooked, steps, seed)
    assert len(naive.probes) == steps, "both conditionings must run in one batch"
    return latent, naive.computed
