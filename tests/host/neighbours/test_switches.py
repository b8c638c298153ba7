"""Anything that starts or ends part-way stays as close as a graph without it, for two more steps at most."""

import functools

import comfy.controlnet
import pytest
import torch
from artist_graphs import Graph, graph_with
from miniatures import kit
from node_helpers import conditioning_set_values
from queued import running

pytestmark = pytest.mark.newest_only

PUSH = torch.randn(128, generator=torch.manual_seed(4))


def closeness(graph):
    graph.latent = graph.latent.expand(3, -1, -1, -1)  # one picture's figure is too much a matter of luck
    return kit.psnr(graph.model, graph.run(kit.cached), graph.run())


@functools.cache
def unswitched(model, *cases):
    """With the hook, or else these cases, on for the whole run."""
    return closeness(graph_with(model, *cases) if cases else with_hook(model, lambda _: True))


def with_hook(model, acts):
    def hook(args, extra):
        out = extra["original_block"](args)
        return out | {"img": out["img"] + 0.5 * PUSH * acts(float(args["transformer_options"]["sigmas"][0]))}

    model = model.clone()
    model.set_model_patch_replace(hook, "dit", "double_block", 0)
    return Graph(model)


def window(model, *percents):
    """With no name in it that would give the levels away."""
    high, low = map(model.get_model_object("model_sampling").percent_to_sigma, percents)
    return with_hook(model, lambda sigma: low <= sigma <= high)


def check(graph, trained, records, switches=2, *always):
    assert closeness(graph) > min(unswitched(trained("flux"), *always) - 5, 60)  # 8-bit rounding is 59 dB
    assert records[0].computed <= 13 + 2 * switches


@pytest.mark.parametrize(
    ("unit", "start", "end"), [("percent", 0.1, 0.3), ("at", 0.25, 0.5), ("percent", 0.44, 0.48), ("at", 0.6, 0.9)]
)
def test_a_window_that_the_graph_names(trained, records, unit, start, end):
    with running({"class_type": "ApplyAdapter", "inputs": {f"start_{unit}": start, f"end_{unit}": end}}):
        check(window(trained("flux"), start, end), trained, records)


def test_a_window_that_is_wired_from_primitives(trained, records):
    primitives = {
        name: {"class_type": "PrimitiveFloat", "inputs": {"value": at}} for name, at in (("a", 0.4), ("b", 0.5))
    }
    with running(
        {"class_type": "Sparse", "inputs": {"start_percent": ["a", 0], "end_percent": ["b", 0]}}, **primitives
    ):
        check(window(trained("flux"), 0.4, 0.5), trained, records)


def test_a_window_that_only_the_patch_knows(trained, records):
    sigma_start, sigma_end = 0.33, 0.28
    check(with_hook(trained("flux"), lambda sigma: sigma_end <= sigma <= sigma_start), trained, records)


@pytest.mark.parametrize(
    ("wired_to", "inputs"),
    [
        ("latent_image", {"start_percent": 0.4, "end_percent": 0.5}),
        ("model", {"start_percent": 0.0, "end_percent": 1.0}),
        ("model", {"strength_start": 0.4, "end_frame": 3}),
    ],
    ids=["an earlier sampler's", "the whole run", "no level"],
)
def test_numbers_that_switch_nothing_here_cost_nothing(trained, records, wired_to, inputs):
    with running({"class_type": "ApplyAdapter", "inputs": inputs}, wired_to):
        Graph(trained("flux")).run(kit.cached)
    assert records[0].computed == 13


@pytest.mark.parametrize(
    ("case", "switches", "always"),
    [
        ("ControlNet part-way", 2, "ControlNet"),
        ("prompt switch", 1, "PAG"),  # which changes nothing in FLUX
        ("hook LoRA", 2, "LoRA"),
        ("skip-layer guidance", 2, "PAG"),
    ],
)
def test_comfyuis_own_switches(trained, records, case, switches, always):
    check(graph_with(trained("flux"), case), trained, records, switches, always)


class CountingControl(comfy.controlnet.ControlBase):
    """Changes its strength once it has been shown some noise levels."""

    def __init__(self, count, network, later):
        super().__init__()
        self.strengths = 0.3, later
        self.count, self.network, self.levels, self.runs = count, network, set(), 0

    def get_control(self, x, sigma, *_):
        self.levels.add(float(sigma[0]))
        self.keyframe = self.strengths[len(self.levels) > self.count]
        if not self.keyframe:
            return None
        tokens = self.keyframe * PUSH.expand(
            len(x) if torch.is_tensor(x) else x.shape[0], x.shape[2] * x.shape[3] // 4, -1
        )
        self.runs += 1
        return {"input": [tokens, tokens], "output": []}


@pytest.mark.parametrize(("count", "later"), [(10, 0), (17, 0), (12, 0.1)])
@pytest.mark.parametrize("network", [None, torch.nn.Identity()], ids=["cheap", "with a network"])
def test_a_controlnet_that_counts_steps_sees_the_skipped_ones(trained, records, count, network, later):
    def run(cache):
        graph, control = Graph(trained("flux")), CountingControl(count, network, later)
        graph.positive, graph.negative = (
            conditioning_set_values(one, {"control": control}) for one in (graph.positive, graph.negative)
        )
        return graph.run(cache), control

    (cached, control), (stock, _) = run(kit.cached), run(lambda model: model)
    assert kit.psnr(trained("flux"), cached, stock) > 45 and records[0].computed <= 15
    if network:
        assert control.runs == sum(step.computed for step in records[0].steps[: None if later else count])
