"""Things that artists put in a graph beside the cache. Each case changes a `Graph`, so that cases can be mixed."""

import itertools
from dataclasses import dataclass, field
from functools import partial

import comfy.controlnet
import comfy.hooks
import comfy.ops
import comfy.sample
import comfy.samplers
import comfy.sd
import nodes
import pytest
import torch
from comfy.ldm.flux.controlnet import ControlNetFlux
from comfy_extras import nodes_context_windows, nodes_custom_sampler
from inprocess import run_node
from miniatures import codec, drawing, kit, untrained, words
from node_helpers import conditioning_set_values

SIZE = 16


def drawn_latent(model, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return model.model.process_latent_out(codec.to_latent(drawing.pictures(drawing.random_words(1), 2 * SIZE)))


def cfg_guider(graph, model):
    return nodes_custom_sampler.CFGGuider.execute(model, graph.positive, graph.negative, 3.5)[0]


def one_sampler(graph, sample, sigmas):
    return sample(graph.latent, sigmas)


@dataclass
class Graph:
    model: object
    seed: int = 0
    steps: int = 28
    positive: list = field(default_factory=lambda: words.conditioning("red circle night"))
    negative: list = field(default_factory=lambda: words.conditioning(""))
    latent: torch.Tensor = field(default_factory=lambda: torch.zeros(1, 16, SIZE, SIZE))
    mask: torch.Tensor | None = None
    model_nodes: list = field(default_factory=list)
    guider: object = cfg_guider
    stages: object = one_sampler

    def run(self, cache=lambda model: model, cache_at=None):
        """`cache_at` is the cache's place among the model nodes: last by default."""
        chain, model = list(self.model_nodes), self.model
        chain.insert(len(chain) if cache_at is None else cache_at, cache)
        for node in chain:
            model = node(model)

        def sample(latent, sigmas, fresh_noise=True):
            noise = comfy.sample.prepare_noise(latent, self.seed) * fresh_noise
            euler = comfy.samplers.sampler_object("euler")
            return self.guider(self, model).sample(noise, latent, euler, sigmas, self.mask, disable_pbar=True)

        with torch.inference_mode():
            sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", self.steps)
            return self.stages(self, sample, sigmas)


def stock(path, **inputs):
    return lambda graph: graph.model_nodes.append(partial(run_node, f"comfy_extras.{path}", **inputs))


def controlnet(graph, start=0.0, end=1.0):
    config = graph.model.model.model_config.unet_config | {"depth": 1, "depth_single_blocks": 1}
    network = ControlNetFlux(latent_input=True, operations=comfy.ops.manual_cast, **config)
    untrained.randomise(network)
    control = comfy.controlnet.ControlNet(
        network, compression_ratio=1, load_device=graph.model.load_device, extra_conds=["y", "guidance"]
    )
    hint = drawn_latent(graph.model, 1).movedim(1, -1)
    graph.positive, graph.negative = nodes.ControlNetApplyAdvanced().apply_controlnet(
        graph.positive, graph.negative, control, hint, 0.1, start, end
    )


def inpainting(graph):
    graph.latent, graph.mask = drawn_latent(graph.model, 2), torch.zeros(1, SIZE, SIZE)
    graph.mask[:, 3:13, 4:14] = 1


def kontext_reference(graph):
    reference = {"reference_latents": [drawn_latent(graph.model, 3)[..., :8, :8]]}
    graph.positive = conditioning_set_values(graph.positive, reference)


def two_areas_of_one_size(graph):
    for text, left in (("blue square night", 0), ("yellow ring night", 4 * SIZE)):
        area = nodes.ConditioningSetArea().append(words.conditioning(text), 4 * SIZE, 8 * SIZE, left, 0, 1.0)[0]
        graph.positive = graph.positive + area


def prompt_switch(graph):
    limit = nodes.ConditioningSetTimestepRange().set_range
    graph.positive = limit(graph.positive, 0, 0.2)[0] + limit(words.conditioning("green diamond fog"), 0.2, 1)[0]


def _lora(model):
    generator, lora = torch.Generator().manual_seed(0), {}
    for key, weight in model.model.state_dict().items():
        if "blocks.0." in key and key.endswith("attn.qkv.weight"):
            for end, shape in (("up", (len(weight), 2)), ("down", (2, weight.shape[1]))):
                lora[f"{key[:-7]}.lora_{end}.weight"] = torch.randn(shape, generator=generator) / 4
    return lora


def lora_loader(graph):
    graph.model_nodes.append(lambda model: comfy.sd.load_lora_for_models(model, None, _lora(model), 1, 0)[0])


def scheduled_hook_lora(graph):
    hooks, keyframes = comfy.hooks.create_hook_lora(_lora(graph.model), 1, 0), comfy.hooks.HookKeyframeGroup()
    for strength, start in ((0.0, 0.0), (1.0, 0.3), (0.4, 0.62)):
        keyframes.add(comfy.hooks.HookKeyframe(strength, start))
    hooks.set_keyframes_on_hooks(keyframes)
    graph.positive = comfy.hooks.set_hooks_for_conditioning(graph.positive, hooks)


def cfg_drops_to_one(graph):
    class Dropping(comfy.samplers.CFGGuider):
        def predict_noise(self, x, timestep, *args, **kwargs):
            self.cfg = 3.5 if timestep[0] > 0.3 else 1.0
            return super().predict_noise(x, timestep, *args, **kwargs)

    def guider(graph, model):
        dropping = Dropping(model)
        dropping.set_conds(graph.positive, graph.negative)
        return dropping

    graph.guider = guider


def dual_cfg(graph):
    graph.guider = lambda graph, model: nodes_custom_sampler.DualCFGGuider.execute(
        model, graph.positive, words.conditioning("night"), graph.negative, 2.0, 2.0, "regular"
    )[0]


def two_models(graph):
    if not hasattr(nodes_custom_sampler, "DualModelGuider"):
        pytest.skip("this ComfyUI has no two-model guider")
    other = kit.load("flux")
    graph.guider = lambda graph, model: nodes_custom_sampler.DualModelGuider.execute(
        model, graph.positive, 3.5, other, graph.negative
    )[0]


class BlockHook:
    """As PuLID's: one object for a slot, to which later nodes add, each within its own range of sigma."""

    def __init__(self):
        self.additions = []

    def add(self, strength, lowest_sigma):
        self.additions.append((strength, lowest_sigma))

    def __call__(self, args, extra):
        out = extra["original_block"](args)
        for strength, lowest_sigma in self.additions:
            if args["transformer_options"]["sigmas"][0] >= lowest_sigma:
                out["img"] = out["img"] + strength * out["img"].roll(1, -1).tanh()
        return out


def block_hooks(graph, lowest_sigma=0.0):
    def add_hooks(model):
        model = model.clone()
        replacements = model.model_options["transformer_options"].setdefault("patches_replace", {})
        for index in (0, 1):
            replacements.setdefault("dit", {}).setdefault(("double_block", index), BlockHook()).add(0.4, lowest_sigma)
        return model

    graph.model_nodes += [add_hooks, add_hooks]


def _wrap_model_function(graph, wrapper):
    def wrap(model):
        model = model.clone()
        model.set_model_unet_function_wrapper(wrapper)
        return model

    graph.model_nodes.append(wrap)


def function_wrapper(graph):
    _wrap_model_function(graph, lambda apply, call: 0.97 * apply(call["input"], call["timestep"], **call["c"]))


def tiled_diffusion(graph, shifting=False):
    def in_tiles(apply, call):
        shift = 2 * (int(1e4 * call["timestep"][0]) % 4) * shifting
        x = call["input"].roll(shift, -1)
        total, count = torch.zeros_like(x), torch.zeros_like(x)
        for top, left in itertools.product((0, 4), repeat=2):
            tile = (..., slice(top, top + x.shape[-2] - 4), slice(left, left + x.shape[-1] - 4))
            total[tile] += apply(x[tile], call["timestep"], **call["c"])
            count[tile] += 1
        return (total / count).roll(-shift, -1)

    _wrap_model_function(graph, in_tiles)


def context_windows(graph, schedule="standard_static"):
    """Over the rows of the picture, as the trained miniatures have no frames."""
    node = nodes_context_windows.ContextWindowsManualNode
    graph.model_nodes.append(lambda model: node.execute(model, 12, 8, schedule, 1, False, "pyramid", 2, False)[0])


def high_resolution_pass(graph):
    def stages(graph, sample, sigmas):
        larger = torch.nn.functional.interpolate(sample(graph.latent, sigmas), size=SIZE + 4)
        return sample(larger, sigmas[graph.steps // 3 :])

    graph.stages = stages


def split_schedule(graph):
    half = graph.steps // 2
    graph.stages = lambda graph, sample, sigmas: sample(sample(graph.latent, sigmas[: half + 1]), sigmas[half:], False)


CASES = {
    "ControlNet": controlnet,
    "ControlNet part-way": partial(controlnet, start=0.22, end=0.58),
    "inpainting": inpainting,
    "Kontext reference": kontext_reference,
    "two areas": two_areas_of_one_size,
    "prompt switch": prompt_switch,
    "hook LoRA": scheduled_hook_lora,
    "CFG drops to 1": cfg_drops_to_one,
    "dual CFG": dual_cfg,
    "two models": two_models,
    "skip-layer guidance": stock(
        "nodes_slg.SkipLayerGuidanceDiT", scale=1.0, start_percent=0.22, end_percent=0.6, double_layers="1"
    ),
    "skip-layer negative": stock(
        "nodes_slg.SkipLayerGuidanceDiTSimple", start_percent=0.22, end_percent=0.6, double_layers="1"
    ),
    "PAG": stock("nodes_pag.PerturbedAttentionGuidance", scale=2.0),
    "APG": stock("nodes_apg.APG", eta=0.5, norm_threshold=15.0, momentum=-0.3),
    "CFGZeroStar": stock("nodes_cfg.CFGZeroStar"),
    "block hooks": block_hooks,
    "block hooks part-way": partial(block_hooks, lowest_sigma=0.33),
    "function wrapper": function_wrapper,
    "LoRA": lora_loader,
    "tiles": tiled_diffusion,
    "shifting tiles": partial(tiled_diffusion, shifting=True),
    "context windows": context_windows,
    "moving context windows": partial(context_windows, schedule="standard_uniform"),
    "second pass": high_resolution_pass,
    "split schedule": split_schedule,
}


def graph_with(model, *cases, **fields):
    graph = Graph(model, **fields)
    for case in cases:
        CASES[case](graph)
    return graph
