"""Each family, with the host's own class at miniature size and random weights."""

import copy
from dataclasses import replace

import pytest
import torch
from comfy_extras import nodes_flux
from miniatures import kit, untrained
from oricache.nodes.host.blocks import families
from oricache.nodes.host.blocks.probe import read_probe

WITHOUT_HOOKS = {
    "Lumina 2", "Z-Image", "HiDream", "Cosmos Predict2", "Anima", "UNet", "SDXL", "SDXL refiner", "SVD", "Lotus",
    "Krea 2", "Krea 2 reference", "OmniGen2", "Boogu", "Ideogram 4", "ERNIE-Image", "PixelDiT", "PiD",
    "CogVideoX inpaint", "ACE-Step", "ACE-Step 1.5", "TripoSplat",
}  # fmt: skip
UNSAFE_HOOKS = {"Kandinsky 5 image", "Kandinsky 5 video", "Hunyuan3D 2.1", "SeedVR2", "Stable Audio 3"}
STEPS = 12


class Subject:
    def __init__(self, name, **changes):
        if not untrained.is_available(name):
            pytest.skip(f"this ComfyUI has no {name}")
        self.model, self.calls = untrained.build(name, **changes), 0
        self.inputs = dict(zip(("latent", "positive", "negative"), untrained.inputs(name), strict=True))
        last_block = self.model.model.diffusion_model.get_submodule(untrained.SPECS[name].blocks)[-1]
        for module in last_block.modules():
            module.register_forward_hook(self._count)

    def _count(self, *_):
        self.calls += 1

    def sample(self, model, steps=STEPS):
        """The result, flat, and how many times the last block's modules ran."""
        self.calls = 0
        result = kit.sample(model, steps, cfg=2.0, **self.inputs)
        return torch.cat([part.flatten() for part in result.unbind()]), self.calls


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return list(value.unbind()) if hasattr(value, "unbind") else []


@pytest.mark.parametrize("name", [name for name in untrained.SPECS if name != "causal Wan"])
def test_family(name, method, records):
    subject = Subject(name)
    if method == "paper" and name in WITHOUT_HOOKS | UNSAFE_HOOKS:
        with pytest.raises(ValueError, match="Set method to tuned"):
            kit.cached(subject.model, method=method)
        return
    before = copy.deepcopy(tensors_in(subject.inputs))
    stock, stock_calls = subject.sample(subject.model)
    assert stock.isfinite().all() and stock_calls

    watching, _ = subject.sample(kit.cached(subject.model, method=method, start_percent=1.0))
    assert watching.equal(stock)

    skipping, calls = subject.sample(kit.cached(subject.model, method=method, tau=20, max_consecutive_skips=1))
    record = records[-1]
    assert record.computed < STEPS - 2
    assert calls * STEPS == stock_calls * record.computed
    assert (skipping - stock).norm() < 0.25 * stock.norm()
    assert not record.notes
    assert all(now.equal(then) for now, then in zip(tensors_in(subject.inputs), before, strict=True))


def test_a_network_that_predicts_the_clean_picture_beats_fewer_steps(method, records):
    """With random weights its result is small and follows the last latent, so the rival is the yardstick."""
    subject = Subject("Chroma Radiance", use_x0=True)
    stock, _ = subject.sample(subject.model)
    assert subject.sample(kit.cached(subject.model, method=method, start_percent=1.0))[0].equal(stock)
    skipping, _ = subject.sample(kit.cached(subject.model, method=method, tau=20, max_consecutive_skips=1))
    assert records[-1].computed < STEPS - 2
    fewer, _ = subject.sample(subject.model, records[-1].computed)
    assert (skipping - stock).norm() < (fewer - stock).norm()


def test_a_model_that_keeps_state_runs_unchanged_and_says_so(method, records):
    subject = Subject("causal Wan")
    assert subject.sample(kit.cached(subject.model, method=method))[0].equal(subject.sample(subject.model)[0])
    assert "keeps state between calls" in records[0].headline()


def test_reference_tokens_dropped_after_the_first_step(method, records):
    """FluxKVCache fills its cache once, at a step that is always computed, so later steps can be skipped."""
    if not hasattr(nodes_flux, "FluxKVCache"):
        pytest.skip("this ComfyUI has no FluxKVCache")
    subject = Subject("FLUX.2 Klein edit")
    stock, _ = subject.sample(nodes_flux.FluxKVCache.execute(subject.model)[0])
    model = kit.cached(nodes_flux.FluxKVCache.execute(subject.model)[0], method=method, tau=20, max_consecutive_skips=1)
    assert (subject.sample(model)[0] - stock).norm() < 0.05 * stock.norm()
    assert records[0].computed < STEPS


def test_a_replacement_network_is_cached_with_no_knowledge_of_it(records):
    class Quantised(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner, self.dtype, self.patch_size = inner, inner.dtype, inner.patch_size

        def forward(self, *args, **kwargs):
            return self.inner(*args, **kwargs)

    subject = Subject("FLUX.1-dev")
    _, stock_calls = subject.sample(subject.model)
    subject.model.model.diffusion_model = Quantised(subject.model.model.diffusion_model)
    assert subject.sample(kit.cached(subject.model))[1] < stock_calls


@pytest.mark.parametrize("name", ["Wan 2.1 T2V", "FLUX.1-dev"])
def test_an_unknown_subclass_is_refused_by_paper_and_cached_by_tuned(name, records):
    subject = Subject(name)
    network = subject.model.model.diffusion_model
    network.__class__ = type("NextVersion", (type(network),), {})
    with pytest.raises(ValueError, match="Set method to tuned"):
        kit.cached(subject.model, method="paper")
    subject.sample(kit.cached(subject.model))
    assert records[0].computed < STEPS


def test_the_probe_sees_every_token_of_a_block_that_would_work_in_chunks():
    """No pinned ComfyUI has `chunk_tokens`, so the block is given that later behaviour."""

    def chunking(block, args, kwargs):
        if kwargs["transformer_options"].get("chunk_tokens"):
            block.img_attn.qkv(kwargs["img"][:, :4])

    model = untrained.build("FLUX.1-dev").model
    latent, ((text, extras),), _ = untrained.inputs("FLUX.1-dev")
    inputs, options = {"c_crossattn": text, "y": extras["pooled_output"]}, {"chunk_tokens": True}
    whole = read_probe(model, latent, torch.ones(1), inputs, {})
    model.diffusion_model.double_blocks[0].register_forward_pre_hook(chunking, with_kwargs=True)
    assert whole.shape[1] > 4 and read_probe(model, latent, torch.ones(1), inputs, options).equal(whole)
    assert options == {"chunk_tokens": True}


def test_a_module_that_has_moved_costs_only_that_familys_paper_method(monkeypatch, records):
    monkeypatch.setitem(families.FAMILIES, "WanModel", replace(families.FAMILIES["WanModel"], probe="blocks.0.moved"))
    wan, flux = Subject("Wan 2.1 T2V"), Subject("FLUX.1-dev")
    with pytest.raises(ValueError, match="Set method to tuned"):
        kit.cached(wan.model, method="paper")
    wan.sample(kit.cached(wan.model))
    flux.sample(kit.cached(flux.model, method="paper"))
    assert all(record.computed < STEPS for record in records)
